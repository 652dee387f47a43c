"""The probit sampler: a transformation model's posterior in NumPy, with nothing to compile.

Newton's method finds the mode, and the GLM sampler's Hamiltonian chains start from there. A sample
of the rows steers their paths, which cannot bias the draws. The test of each path uses every row,
or on large data a sample whose error is measured and found negligible.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array
from causalimpute.effects.expansion import error_sd, negligible_error
from causalimpute.families.ranks import Ranks
from causalimpute.inference.glm.hamiltonian import sample_chains
from causalimpute.inference.probit.coordinates import Coordinates
from causalimpute.inference.probit.density import Density, log_posterior
from causalimpute.inference.sampler import (
    Declined,
    Draws,
    Sampler,
    hamiltonian_numerics,
    metropolis_statistics,
)
from causalimpute.inference.search import line_search
from causalimpute.inference.sites import RIDGE
from causalimpute.posterior import Settings
from causalimpute.spec import Regression
from causalimpute.spec.terms import FixedEffects

_STEERING_ROWS = 24  # of each kind in each arm
_JUDGING_ROWS = 300
_OTHER_FAMILY = "it is for the semiparametric and ordinal families"
_BARRIER = 1.0  # the logarithm that the coordinates' Jacobian adds near zero


def _obstacle(regression: Regression) -> str | None:
    if regression.part.likelihood.ranks is None:
        return _OTHER_FAMILY
    if not all(isinstance(term, FixedEffects) for term in regression.predictors[0].terms):
        return "it has multilevel or flexible terms"
    if regression.coefficients.other_than_normal:
        return "a coefficient has a prior that is not normal"
    if any(p.form != ("Gamma", ("alpha", "beta")) for p in regression.scalars["steepness"].priors):
        return "a steepness has a prior other than Gamma(alpha, beta)"
    return None


def _mode(
    density: Density, regression: Regression, ranks: Ranks, tolerance: float = 1e-4
) -> tuple[Array, Array]:
    """The mode and the covariance there. A faint copy of the default prior keeps them finite."""
    coefficients, width = regression.coefficients, density.width
    precision = density.precision.copy()
    precision[:width, :width] += RIDGE**2 * coefficients.root.T @ coefficients.root
    density = replace(density, precision=precision, counts=density.counts + _BARRIER)
    point = np.r_[coefficients.mean, np.full(len(density.counts), ranks.unit)]
    for _ in range(100):
        (height,), (gradient,) = density.evaluate(point[None])
        covariance = _inverse(density.information(point))
        if (distance := gradient @ (step := covariance @ gradient)) < tolerance:
            break
        share = min(1, 0.9 / max(np.max(-step[width:] / point[width:]), 1e-9))  # stay positive
        moved, _ = line_search(density.heights, point, height, share * step, share * distance)
        if moved is point:
            break
        point = moved
    return point, covariance


def _inverse(matrix: Array) -> Array:
    root = solve_triangular(np.linalg.cholesky(matrix), np.eye(len(matrix)), lower=True)
    return root.T @ root


@np.errstate(all="ignore")
def coefficient_spread(regression: Regression, ranks: Ranks) -> Array:
    """A root of the coefficients' covariance at the mode, without any group effects."""
    steepness = regression.scalars["steepness"]
    plain = replace(
        regression, scalars={"steepness": replace(steepness, priors=steepness.defaults)}
    )
    density = log_posterior(plain, ranks)
    # Under separation the slope vanishes long before the mode.
    return np.linalg.cholesky(_mode(density, plain, ranks, 1e-8)[1])[: density.width]


@hamiltonian_numerics()
def _draw(
    regression: Regression, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    ranks, size = regression.part.likelihood.ranks, settings.draws * settings.chains
    if ranks is None:
        raise Declined(_OTHER_FAMILY)
    exact = log_posterior(regression, ranks)
    mode, covariance = _mode(exact, regression, ranks)
    coordinates, centre, spread = Coordinates.around(mode, covariance, exact.width)

    def is_accurate(judging: Density, position: Array, extremity: Array, checks: int) -> bool:
        def error_at(draws: Array) -> Array:
            point = coordinates.point(position[draws])
            return judging.heights(point) - exact.heights(point)

        return error_sd(error_at, extremity, checks) <= negligible_error(size)

    def run(judging: Density) -> list[Array]:
        for guide in (steering, judging):
            target = partial(coordinates.evaluate, guide, judging)
            *found, mixed = sample_chains(target, centre, spread, size, rng, label)
            if mixed:
                return found
        raise Declined("its posterior is too far from normal")

    steering, rows = exact.sampled(mode, covariance, _STEERING_ROWS, rng), _JUDGING_ROWS
    while any(len(own.weight) >= 1.5 * rows for own in exact.intervals):
        judging, rows = exact.sampled(mode, covariance, rows, rng), 3 * rows
        z = rng.standard_normal((200, len(mode)))  # a first test, which can save a wasted run
        if is_accurate(judging, centre + z @ spread, np.sum(z**2, axis=1), checks=8):
            position, height, acceptance = run(judging)
            if is_accurate(judging, position, -height, checks=24):
                break
    else:
        position, _, acceptance = run(exact)
    beta, steepness = np.hsplit(coordinates.point(position[:size]), [exact.width])
    return {"beta": beta, "steepness": steepness}, metropolis_statistics(acceptance[:size])


PROBIT = Sampler("probit", _obstacle, _draw)
