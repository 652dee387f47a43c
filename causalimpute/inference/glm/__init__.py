"""The GLM sampler: a regression's posterior in NumPy, with nothing to compile.

Hamiltonian Monte Carlo draws from the log posterior, in which a polynomial may stand for most of
the rows. Such draws are kept only if the exact density then shows its error to be negligible.
"""

from collections.abc import Mapping

import numpy as np

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.glm.density import Density
from causalimpute.inference.glm.draws import draw_points, expanded_log_likelihood
from causalimpute.inference.glm.laplace import laplace
from causalimpute.inference.glm.modes import separate_modes
from causalimpute.inference.glm.partitioned import draw_partitioned
from causalimpute.inference.sampler import (
    Declined,
    Draws,
    Sampler,
    beyond_kernel,
    hamiltonian_numerics,
    metropolis_statistics,
)
from causalimpute.posterior import Settings
from causalimpute.spec import Regression

_MANY_ROWS = 5000


def _obstacle(regression: Regression) -> str | None:
    if reason := beyond_kernel(regression):
        return reason
    if regression.part.likelihood.conjugate:
        return "its likelihood is Gaussian"
    return "it has multilevel terms" if regression.groupings else None


@hamiltonian_numerics()
def _draw(
    regression: Regression, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    size = settings.draws * settings.chains
    if (rows := regression.cells.sampled_from) is not None:
        density, points = draw_partitioned(regression, rows, size, rng, label)
    elif len(modes := separate_modes(regression)) > 1:
        raise Declined("its posterior has several modes")
    else:
        density = Density(regression)
        centre, spread = laplace(density, modes[0].point if modes else None)
        points = draw_points(density, centre, spread, size, rng, label)
    values = {name: points.point[:size, places] for name, places in density.places.items()}
    return values, metropolis_statistics(points.acceptance[:size])


def draw_or_refuse(
    regression: Regression, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    """For a large Dask frame, on which no other sampler can take over."""
    try:
        if settings.sampler not in ("auto", GLM.name):
            raise Declined(f'you asked for sampler="{settings.sampler}"')
        return _draw(regression, settings, rng, label)
    except Declined as declined:
        raise CausalImputeError(
            f"On a large Dask frame this family has only the glm sampler, and {declined}. Simplify "
            'the model, pass family="gaussian", which estimates the same differences of means, or '
            "fit a sample in memory: data.sample(frac=...).compute()."
        ) from None


def quick_log_likelihood(regression: Regression, values: Mapping[str, Array]) -> Array | None:
    """At each draw, up to a constant, if polynomials give it with a negligible error."""
    if _obstacle(regression) or len(regression.cells.y) < _MANY_ROWS:
        return None
    density = Density(regression)
    point = np.hstack([values[name] for name in density.places])
    try:
        with hamiltonian_numerics():
            centre, spread = laplace(density, point.mean(axis=0))
            return expanded_log_likelihood(density, centre, spread, point)
    except Declined:
        return None


GLM = Sampler("glm", _obstacle, _draw)
