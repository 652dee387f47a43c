"""NUTS through nutpie, for any regression."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import NUMPY, Likelihood
from causalimpute.inference.coordinates import Layout, choose_coordinates, unpack
from causalimpute.inference.glm.modes import separate_modes
from causalimpute.inference.sampler import Declined, Draws, Sampler, beyond_kernel
from causalimpute.parallel import progress, pytensor_lock, serial_blas, thread_count
from causalimpute.posterior import Settings
from causalimpute.priors import log_density_graph
from causalimpute.spec import Regression

_SERIAL_ROWS = 300
_compiled: dict[Layout, Any] = {}
STATISTICS = {  # by ArviZ's names, and nutpie's
    "diverging": "diverging",
    "acceptance_rate": "mean_tree_accept",
    "energy": "energy",
    "step_size": "step_size",
    "tree_depth": "depth",
    "n_steps": "n_steps",
}


@serial_blas()
def sample_nuts(
    regression: Regression, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    """Chains begin in every mode that is found, so that R-hat shows whether they stay apart."""
    try:
        modes = separate_modes(regression)[: settings.chains]
    except Declined, np.linalg.LinAlgError:  # NUTS has a sturdier search of its own
        modes = []
    if len(modes) < 2:
        return _sample_from(modes[0].point if modes else None, regression, settings, rng, label)
    chains, shares = np.ones(len(modes), int), np.array([mode.share for mode in modes])
    while chains.sum() < settings.chains:
        chains[np.argmax(shares * settings.chains - chains)] += 1
    runs = [
        _sample_from(mode.point, regression, replace(settings, chains=count), rng, label)
        for mode, count in zip(modes, chains.tolist())
    ]
    values, statistics = (
        {name: np.concatenate([run[name] for run in own]) for name in own[0]} for own in zip(*runs)
    )
    return values, statistics


def _sample_from(
    start: Array | None,
    regression: Regression,
    settings: Settings,
    rng: np.random.Generator,
    label: str | None,
) -> Draws:
    layout, data = choose_coordinates(regression, start)
    compiled = _bind(regression, layout, data)
    # Below this size a gradient is over before another thread could take the interpreter's lock.
    cores = thread_count() if len(data["y"]) > _SERIAL_ROWS else 1
    # The coordinates leave little to tune, except in multilevel models.
    tune, first_target = (400, 0.9) if layout.groups else (150, 0.8)
    draws, statistics = run_nuts(compiled, settings, rng, label, tune, first_target, cores)

    values = unpack(draws["z"].values.reshape(-1, regression.size), layout, data, NUMPY)[0]
    return named(regression, values), statistics


NUTS = Sampler("nuts", beyond_kernel, sample_nuts)


def named(regression: Regression, values: dict[str, Any]) -> dict[str, Array]:
    """The parameters among what `unpack` gives."""
    effects = zip(regression.group_terms, values["effects"])
    kept = {name: values[name] for name in regression.variables}
    return kept | {term.effect: np.stack(columns, axis=-1) for term, columns in effects}


def run_nuts(
    compiled: Any,
    settings: Settings,
    rng: np.random.Generator,
    label: str | None,
    tune: int,
    first_target: float,
    cores: int,
) -> tuple[Any, dict[str, Array]]:
    """The posterior group and statistics of a nutpie model. `settings` override the tuning.

    Divergences mean that the steps were too long for some corner, so unless the user chose, it
    tries again with shorter ones.
    """
    targets = [settings.target_accept] if settings.target_accept else [first_target, 0.95, 0.99]
    for attempt, target in enumerate(targets, 1):
        trace = _run(
            compiled,
            label,
            seed=int(rng.integers(2**32)),
            target_accept=target,
            tune=(settings.tune or tune) * attempt,
            draws=settings.draws,
            chains=settings.chains,
            cores=min(cores, settings.chains),
        )
        if not trace["sample_stats"]["diverging"].values.any():
            break
    stats = {ours: trace["sample_stats"][name].values.ravel() for ours, name in STATISTICS.items()}
    return trace["posterior"], stats


def _run(compiled: Any, label: str | None, **settings: Any) -> Any:
    """Sample in the background: left to wait, nutpie swallows Ctrl-C and returns short chains."""
    import nutpie

    with progress((settings["tune"] + settings["draws"]) * settings["chains"], label) as bar:
        sampler = nutpie.sample(
            compiled,
            blocking=False,
            save_warmup=False,
            progress_bar=False,
            progress_callback=lambda runs: bar.update(sum(r.finished_draws for r in runs) - bar.n),
            **settings,
        )
        try:
            return sampler.wait()
        except BaseException:
            sampler.cancel()
            raise


@contextmanager
def compiling() -> Iterator[None]:
    """Around PyTensor's compiler, which keeps its code on disk and is not for several threads."""
    try:
        with pytensor_lock, np.errstate(all="ignore"):  # it does sums with infinite bounds
            yield
    except OSError as error:
        raise CausalImputeError(
            f"NUTS compiles code, and cannot write to the folder for it ({error}). Before Python "
            "starts, name another in the environment: PYTENSOR_FLAGS=base_compiledir=FOLDER."
        ) from error


def _bind(regression: Regression, layout: Layout, data: dict[str, Array]) -> Any:
    """nutpie's model of this regression, around the code compiled for its layout."""
    from nutpie.compiled_pyfunc import from_pyfunc

    arrays = {name: np.array(array, order="C") for name, array in data.items()}
    size, arguments = regression.size, tuple(arrays.values())
    with compiling():
        if layout not in _compiled:
            _compiled[layout] = _compile(layout, regression.part.likelihood, arrays)
        function = _compiled[layout]
        function(np.zeros(size), *arguments)  # numba compiles at the first call

    def density_and_gradient(z: Array) -> tuple[float, Array]:
        try:
            density, gradient = function(z, *arguments)
        except ZeroDivisionError:  # a scale underflowed, far along a diverging path
            return -np.inf, np.zeros(size)
        return float(density), gradient

    return from_pyfunc(
        size,
        lambda: density_and_gradient,
        lambda *_: lambda z: {"z": z},
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )


def _compile(layout: Layout, likelihood: Likelihood, arrays: dict[str, Array]) -> Any:
    """A function of the coordinates and the data, of any sizes, that PyTensor caches on disk.

    nutpie's own compiler fixes the sizes, and starts anew in every process.
    """
    import pymc  # noqa: F401  (registers the rewrite that drops parameter checks)
    import pytensor
    import pytensor.tensor as pt
    from pytensor.graph import rewrite_graph

    z = pt.dvector()
    data = {name: pt.tensor(dtype=a.dtype, shape=(None,) * a.ndim) for name, a in arrays.items()}
    density = rewrite_graph(
        log_posterior(z, layout, likelihood, data, pt),
        include=["canonicalize", "stabilize", "local_remove_check_parameter"],
    )
    outputs = [density, pt.grad(density, z)]
    function = pytensor.function([z, *data.values()], outputs, "NUMBA", on_unused_input="ignore")
    function.vm.jit_fn.targetoptions["nogil"] = True
    return function.vm.jit_fn


def log_posterior(
    z: Any, layout: Layout, likelihood: Likelihood, data: dict[str, Any], pt: Any
) -> Any:
    """The density of `Model.pymc_model`, up to a constant, in the layout's coordinates."""
    values, density = unpack(z, layout, data, pt)
    density -= 0.5 * pt.sum((data["prior_rows"] @ values["step"] + data["prior_error"]) ** 2)
    for b, ((name, keys), on_coefficients) in enumerate(layout.prior_blocks):
        x = values["beta" if on_coefficients else "bounded"][data[f"prior{b}_index"]]
        density += log_density_graph(name, {key: data[f"prior{b}_{key}"] for key in keys}, x).sum()

    eta = data["eta"] + data["x"] @ values["step"]
    for i, columns in enumerate(values["effects"]):
        for t, effect in enumerate(columns):
            eta += effect[data[f"codes{i}"]] * data[f"columns{i}"][t]
    by_row, by_arm = {"eta": eta}, {}
    for name in layout.family_parameters:
        separate = len(dict(layout.places)[name]) > 1
        by_arm[name] = values[name] if separate else values[name][0]
        by_row[name] = values[name][data["arm"]] if separate else values[name][0]
    if by_arm:
        density += pt.sum(data["counts"] * likelihood.log_normaliser(by_arm, pt))
    return density + pt.sum(data["weight"] * likelihood.log_kernel(data["y"], by_row, pt))
