"""Draws of the mixture: by Hamiltonian Monte Carlo in NumPy where that mixes, and else by NUTS."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.compliance.density import Density
from causalimpute.compliance.modes import find_modes
from causalimpute.compliance.pymc_model import build_strata_model
from causalimpute.compliance.spec import StrataSpec
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.convergence import MIN_ESS, diagnose
from causalimpute.inference.general import sample_pymc_model
from causalimpute.inference.glm.hamiltonian import Chains
from causalimpute.inference.sampler import Declined, Draws, beyond_kernel
from causalimpute.inference.sampling import check_size, sample
from causalimpute.parallel import serial_blas
from causalimpute.posterior import Run, Settings

_LEAST_DRAWS = 1000  # that are made, so that their mixing can be judged
_MOST_STEPS, _MOST_THINNING = 10, 8
_LOST = 7.0  # an error in a path's energy which shows that its steps were too long
_ENOUGH, _BEARABLE = 0.2, 0.1  # effective draws for each that is kept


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
                raise CausalImputeError(
                    f"The {settings.sampler} sampler cannot fit this model: {reason}. "
                    'Use sampler="auto" or "nuts".'
                ) from None
    return Run(*sample_pymc_model(spec, settings, rng, label, build_strata_model), "pymc", settings)


@serial_blas()
@np.errstate(all="ignore")  # a path that overflows is rejected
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
    try:
        position, acceptance = _draw(density, max(size, _LEAST_DRAWS), rng, label)
    except np.linalg.LinAlgError:
        raise Declined("its posterior is too narrow or too wide to be whitened") from None
    point = density.point(position[:size])
    values = {name: np.ascontiguousarray(point[:, at]) for name, at in density.places.items()}
    return values, {"diverging": np.zeros(size, bool), "acceptance_rate": acceptance[:size]}


def _draw(
    density: Density, size: int, rng: np.random.Generator, label: str | None
) -> tuple[Array, Array]:
    """Positions and chances of acceptance from many short chains, end to end.

    A mixture has longer tails than a regression, so the chains run on until enough of their draws
    are effective, and are then thinned.
    """
    modes, count = find_modes(density, rng), max(round(1.5 * math.sqrt(size)), 64, density.size)
    if several := len(modes.centres) > 1:
        chains = Chains(modes.folded, np.zeros(density.size), np.eye(density.size), count, rng)
    else:
        chains = Chains(density.evaluate, modes.centres[0], modes.spreads[0], count, rng)
    _warm_up(chains)
    length, paths, errors = math.ceil(size / count), [], []
    for thinning in range(1, _MOST_THINNING + 1):
        z, _, _, error = chains.run(length, label)
        paths.append(chains.centre + z @ chains.spread)
        errors.append(error)
        kept, error = (
            np.concatenate(np.vstack(a)[::thinning].swapaxes(0, 1)) for a in (paths, errors)
        )
        position = modes.unfolded(kept, rng) if several else kept
        effective = diagnose(position, 1)["ess"].fillna(0).min() / len(position)
        enough = effective > max(_ENOUGH, 1.5 * MIN_ESS / size)
        if enough or effective * _MOST_THINNING / thinning < _BEARABLE:
            break
    if effective < _BEARABLE:
        raise Declined("its posterior is too far from normal")
    return position, np.exp(-np.maximum(error, 0))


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
