"""Draws of the mixture: by Hamiltonian Monte Carlo in NumPy, or NUTS on the PyMC model."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.compliance.cubic import fit_cubic
from causalimpute.compliance.density import Density
from causalimpute.compliance.modes import find_modes
from causalimpute.compliance.pymc_model import build_strata_model
from causalimpute.compliance.spec import StrataSpec
from causalimpute.effects.expansion import negligible_error
from causalimpute.inference.convergence import MIN_ESS
from causalimpute.inference.general import sample_pymc_model
from causalimpute.inference.glm.hamiltonian import Chains, Target
from causalimpute.inference.sampler import (
    Declined,
    Draws,
    beyond_kernel,
    cannot_fit,
    hamiltonian_numerics,
    metropolis_statistics,
)
from causalimpute.inference.sampling import check_size, sample
from causalimpute.posterior import Run, Settings

_LEAST_DRAWS = 1000  # that are made, so that their mixing can be judged
_MOST_STEPS, _MOST_ROUNDS = 10, 24
_MOST_GRADIENTS = 1e9  # of single rows, over all rounds: a minute or two
_LOST = 7.0  # an error in a path's energy which shows that its steps were too long
_FIT_TO_STEER, _STEERED_STEPS = 0.6, 4  # the SD of a cubic's error, and the steps along it
_ENOUGH = 0.25  # effective draws for each that is kept


def sample_strata(spec: StrataSpec, settings: Settings, progressbar: bool) -> Run:
    if len(spec.components) == 1:  # everyone complies, so there is no mixture
        run = sample(spec.components["complier"], settings, progressbar)
        return replace(run, values={f"complier_{n}": draws for n, draws in run.values.items()})
    for regression in spec.regressions:
        check_size(regression, settings)
    label, rng = "Sampling" if progressbar else None, generator(settings.seed, Stream.SAMPLER)
    if settings.sampler not in ("nuts", "pymc"):
        try:
            return Run(*_sample_in_numpy(spec, settings, rng, label), "glm", settings)
        except Declined as reason:
            if settings.sampler != "auto":
                raise cannot_fit(settings.sampler, reason) from None
    return Run(*sample_pymc_model(spec, settings, rng, label, build_strata_model), "pymc", settings)


@hamiltonian_numerics()
def _sample_in_numpy(
    spec: StrataSpec, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    if settings.sampler == "direct":
        raise Declined("it is a mixture")
    if spec.design.groupings:
        raise Declined("it has multilevel terms")
    for reason in filter(None, map(beyond_kernel, spec.regressions)):
        raise Declined(reason)
    density, size = Density(spec), settings.draws * settings.chains
    position, acceptance = _draw(density, max(size, _LEAST_DRAWS), rng, label)
    point = density.point(position[:size])
    values = {name: np.ascontiguousarray(point[:, at]) for name, at in density.places.items()}
    return values, metropolis_statistics(acceptance[:size])


def _draw(
    density: Density, size: int, rng: np.random.Generator, label: str | None
) -> tuple[Array, Array]:
    """Positions and chances of acceptance, by the cheapest target that gives the posterior."""
    modes, count = find_modes(density, rng), max(round(1.5 * math.sqrt(size)), 64, density.size)
    centre, spread = modes.centres[0], modes.spreads[0]

    def run(
        target: Target, rows: int = density.rows, unfold: Callable[[Array], Array] = np.asarray
    ) -> tuple[Array, Array]:
        _warm_up(chains := Chains(target, centre, spread, count, rng))
        return _sample(chains, unfold, size, rows * chains.steps, label)

    if len(modes.centres) > 1:
        centre, spread = np.zeros(density.size), np.eye(density.size)
        return run(
            modes.folded, density.rows * len(modes.centres), lambda z: modes.unfolded(z, rng)
        )
    if (cubic := fit_cubic(density, centre, spread, rng)) is None:
        return run(density.evaluate)
    error = cubic.error(density, centre + rng.standard_normal((count, density.size)) @ spread)
    if error <= negligible_error(size):
        position, acceptance = run(cubic.evaluate, rows=1)
        if cubic.error(density, position) <= negligible_error(size):
            return position, acceptance

    def steered(position: Array, value: bool) -> tuple[Array, Array]:
        height, gradient = cubic.evaluate(position)
        return density.height(position) if value else height, gradient

    if error < _FIT_TO_STEER:
        # No number of steps mends the cubic's own error, so there is nothing to tune.
        chains = Chains(steered, centre, spread, count, rng)
        chains.steps = _STEERED_STEPS
        errors = chains.run(6)[-1][2:]
        if np.mean(errors > _LOST) < 0.005 and np.exp(-np.maximum(errors, 0)).mean() > 0.7:
            return _sample(chains, np.asarray, size, density.rows, label)
    return run(density.evaluate)


def _sample(
    chains: Chains, unfold: Callable[[Array], Array], size: int, cost: int, label: str | None
) -> tuple[Array, Array]:
    """The chains end to end, run on and thinned until enough of their draws are effective.

    Draws that never get there are still given, and the fit then warns of them. With few compliers
    the posterior is a funnel, in which NUTS takes longer and does worse. `cost` is the number of
    rows that one path evaluates.
    """
    length, paths, errors = math.ceil(size / len(chains.z)), [], []
    most = int(np.clip(_MOST_GRADIENTS // (cost * size), 1, _MOST_ROUNDS))
    for rounds in range(1, most + 1):
        z, _, _, error = chains.run(length, label)
        paths.append(chains.centre + z @ chains.spread)
        errors.append(error)
        thinning = rounds - rounds // 4  # slow chains are also slow to forget their start
        kept, error = (np.vstack(a)[::thinning][-length:].swapaxes(0, 1) for a in (paths, errors))
        position = unfold(np.concatenate(kept))
        effective = _effective_share(position.reshape(kept.shape))
        hopeless = rounds >= 4 and effective * most / rounds < _ENOUGH / 2
        if effective > max(_ENOUGH, 1.5 * MIN_ESS / size) or hopeless:
            break
    return position, np.exp(-np.maximum(error.ravel(), 0))


def _effective_share(draws: Array) -> float:
    """Of (chains, draws, parameters), the least that the spread of the chains' means implies."""
    draws = np.concatenate([draws, np.abs(draws - draws.mean(axis=(0, 1)))], axis=2)  # and tails
    between = draws.shape[1] * draws.mean(axis=1).var(axis=0, ddof=1)
    return float(np.min(np.nan_to_num(draws.var(axis=(0, 1)) / between)))


def _warm_up(chains: Chains) -> None:
    """Where the normal approximation was poor, the chains need longer to reach the tails."""
    chains.warm_up()
    for round_ in range(5):
        chains.steps = min(chains.steps, _MOST_STEPS)
        z, force, _, error = chains.run(8 if round_ else 3)
        if not (rough := np.mean(error > _LOST) > 0.01) and (round_ or chains.steps <= 2):
            return
        chains.whiten(z, force)
        chains.steps = min(math.ceil(chains.steps * (1.5 if rough else 1)), _MOST_STEPS)
