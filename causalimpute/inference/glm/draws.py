"""Draws from a density, with polynomials in place of its rows where their error is negligible."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from causalimpute.arrays import Array, blocks
from causalimpute.effects.expansion import error_sd, negligible_error
from causalimpute.inference.glm.density import Density, Term
from causalimpute.inference.glm.hamiltonian import sample_chains
from causalimpute.inference.glm.polynomial import Polynomial, expand
from causalimpute.inference.sampler import Declined

# The bound on the sum of the units' errors in each attempt, in tolerances. They largely cancel,
# so the first is generous. The last keeps every row exact.
_SLACKS = (6.0, 0.2, 0.0)


class Points(NamedTuple):
    point: Array  # (draws, parameters)
    height: Array  # the log density, up to a constant
    acceptance: Array


def draw_points(
    density: Density,
    centre: Array,
    spread: Array,
    size: int,
    rng: np.random.Generator,
    label: str | None,
) -> Points:
    """At least `size`, given the Laplace approximation."""
    steps = 1e-3 * np.linalg.norm(spread, axis=0)
    # An error of SD `e` in the log density moves no posterior mean by more than `e` posterior SDs.
    tolerance, given = negligible_error(size), _polynomials(density.blocks)
    for slack in _SLACKS:
        allowed = slack * tolerance / density.regression.counts.sum()
        terms = expand(density, centre, spread, allowed, size) if slack else density.blocks
        exact = _polynomials(terms) == given
        if not exact:  # a few draws from the normal approximation can save a wasted run
            trial = normal_points(density, centre, spread, rng)
            if not expansion_error(density, terms, trial, checks=8) <= tolerance:
                continue
        target = partial(density.evaluate, terms, steps)
        position, height, acceptance, mixed = sample_chains(
            target, centre, spread, size, rng, label
        )
        points = Points(density.point(position), height, acceptance)
        if exact or expansion_error(density, terms, points, checks=24) <= tolerance:
            break
    if not mixed:
        raise Declined("its posterior is too far from normal")
    return points


def expanded_log_likelihood(
    density: Density, centre: Array, spread: Array, point: Array
) -> Array | None:
    """At draws that were made before. None unless some polynomial is accurate there."""
    tolerance = negligible_error(len(point))
    for slack in _SLACKS[:-1]:
        allowed = slack * tolerance / density.regression.counts.sum()
        terms = expand(density, centre, spread, allowed, len(point) // 2)
        found = [density.log_likelihood(terms, point[at])[0] for at in blocks(len(point), 250)]
        points = Points(point, np.concatenate(found), np.ones(len(point)))
        if expansion_error(density, terms, points, checks=24) <= tolerance:
            return points.height
    return None


def normal_points(
    density: Density, centre: Array, spread: Array, rng: np.random.Generator
) -> Points:
    z = rng.standard_normal((200, density.size))
    return Points(density.point(centre + z @ spread), -np.sum(z**2, axis=1) / 2, np.ones(len(z)))


def expansion_error(density: Density, terms: Sequence[Term], points: Points, checks: int) -> float:
    """The SD of the terms' error over these draws."""

    def error_at(draws: Array) -> Array:
        at = points.point[draws]
        return density.log_likelihood(terms, at)[0] - density.log_likelihood(density.blocks, at)[0]

    return error_sd(error_at, -points.height, checks)


def _polynomials(terms: Sequence[Term]) -> int:
    return sum(isinstance(term, Polynomial) for term in terms)
