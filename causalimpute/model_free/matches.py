"""Who is matched to whom, and the imputations and standard errors that follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array
from causalimpute.design import Rows
from causalimpute.design.triangle import triangle
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.model_free.covariates import Covariate, independent_columns
from causalimpute.model_free.experiment import label_codes
from causalimpute.model_free.neighbours import Donors, Points

_VARIANCE_NEIGHBOURS = 2


@dataclass(frozen=True)
class Matches:
    """A unit's matches are all the units at the points linked to its own, equally weighted."""

    point: Array  # (units,)
    links: sparse.csr_array  # (points, points)

    @property
    def sizes(self) -> Array:
        """How many matches each unit has."""
        return self._total(np.ones(len(self.point)))

    def mean(self, values: Array) -> Array:
        """The mean over each unit's matches; NaN for a unit with none."""
        sizes = self.sizes
        return self._total(values) / np.where(sizes, sizes, np.nan)

    def uses(self, seekers: Array, power: int = 1) -> Array:
        """For each unit, the sum of (a power of) its weights in the imputations of `seekers`."""
        weights = seekers / np.maximum(self.sizes, 1) ** power
        return (self.links.T @ np.bincount(self.point, weights))[self.point]

    def _total(self, values: Array) -> Array:
        return (self.links @ np.bincount(self.point, values))[self.point]


def whiten(covariates: list[Covariate], arm: Array) -> tuple[Array, float]:
    """Coordinates in which Mahalanobis distance is Euclidean, and their rounding error.

    The covariance is the average of the two arms' own, which a gap between them cannot inflate.
    """
    if not covariates:
        return np.empty((len(arm), 0)), 0.0
    x, overall = independent_columns(covariates, np.zeros_like(arm))
    within, kept = independent_columns([covariates[j] for j in overall], arm)
    if lost := [covariates[j].name for i, j in enumerate(overall) if i not in kept]:
        raise CausalImputeError(
            f"{listing(lost)} separates the arms exactly, alone or with other covariates, so no "
            "unit has a comparable match. Remove any column that repeats the treatment, or use "
            "fewer covariates."
        )
    factor = triangle(within / np.sqrt(2 * np.bincount(arm))[arm, None])
    inverse = solve_triangular(factor, np.eye(len(factor)))
    largest = np.abs(x).max(axis=0) + [abs(covariates[j].origin) for j in overall]
    return x @ inverse, float(np.linalg.norm(np.spacing(largest) @ np.abs(inverse)))


class Search:
    """Nearest neighbours among the units of either arm."""

    def __init__(self, rows: Rows, x: Array, noise: float, stratum: Array, label: str | None):
        first, self.point = rows.units.distinct(stratum, rows.arm)
        self.points = Points(x[first], stratum[first], np.bincount(self.point))
        self.members = [np.flatnonzero(rows.arm[first] == k) for k in (0, 1)]
        diameter, tolerance = float(np.linalg.norm(np.ptp(x, axis=0))), 1e-10 + 2 * noise
        self.donors = [
            Donors(self.points.take(m), diameter, tolerance, label) for m in self.members
        ]

    def across(self, neighbours: int, caliper: float) -> Matches:
        return self._matches(self.members[::-1], neighbours, caliper)

    def variances(self, y: Array, arm: Array, needed: Array) -> Array:
        """The outcome's variance at each `needed` unit, from its neighbours in its own arm."""
        wanted = np.bincount(self.point, needed) > 0
        # Each unit finds itself first.
        near = self._matches([m[wanted[m]] for m in self.members], _VARIANCE_NEIGHBOURS + 1, np.inf)
        sizes = near.sizes
        local = (y - near.mean(y)) ** 2 * sizes / np.maximum(sizes - 1, 1)
        # A unit alone in its stratum gets its whole arm's variance, which errs on the wide side.
        overall = np.array([y[arm == k].var(ddof=1) for k in (0, 1)])
        return np.where(sizes > 1, local, overall[arm])

    def _matches(self, seekers: list[Array], wanted: int, caliper: float) -> Matches:
        """Link the points `seekers[k]` to donors in arm `k`."""
        pairs = []
        for own, donors, members in zip(seekers, self.donors, self.members):
            if len(own):
                seeker, donor = donors.links(self.points.take(own), wanted, caliper)
                pairs.append([own[seeker], members[donor]])
        return _linked(self.point, np.hstack(pairs))


def _linked(point: Array, pairs: Array) -> Matches:
    shape = (point.max() + 1,) * 2
    return Matches(point, sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=shape))


def given_pairs(rows: Rows, names: Any) -> Matches:
    """The user's own pairs. A label that one unit has to itself leaves that unit unmatched."""
    pair, labels = label_codes(rows, "pairs", names)
    counts = np.bincount(2 * pair + rows.arm, minlength=2 * len(labels)).reshape(-1, 2)
    if len(crowded := np.flatnonzero(counts.max(axis=1) > 1)):
        raise CausalImputeError(
            f"A pair is one treated unit and one control, but "
            f"{listing(labels[i] for i in crowded)} of {names!r} hold several units of one arm. "
            f"Correct the labels, or for larger matched sets pass exact={names!r}."
        )
    members = np.empty((2, len(labels)), np.intp)
    members[rows.arm, pair] = np.arange(len(pair))
    whole = members[:, counts.all(axis=1)]
    return _linked(np.arange(len(pair)), np.hstack([whole, whole[::-1]]))


def regression_fits(matches: Matches, x: Array, y: Array, arm: Array) -> Array:
    """Each arm's regression line at every unit, up to a constant, as (arms, units).

    It is fitted to the units used as matches, weighted by their use (Abadie and Imbens 2011).
    """
    uses, fits = matches.uses(np.ones(len(y))), np.empty((2, len(y)))
    for k in (0, 1):
        used = (arm == k) & (uses > 0)
        if used.sum() < x.shape[1] + 2:
            raise CausalImputeError(
                f"bias_correction=True fits {x.shape[1] + 1} coefficients in each arm, and one arm "
                f"has only {used.sum()} units in use as matches. Use fewer covariates or more "
                "neighbours, or leave the correction off."
            )
        rows = np.column_stack([np.ones(used.sum()), x[used], y[used]])
        # Without the factor's first row and column, the slopes are free of the intercept.
        factor = triangle(rows * np.sqrt(uses[used])[:, None])[1:, 1:]
        left, scales, right = np.linalg.svd(factor[:, :-1], full_matrices=False)
        # The coordinates have unit variance, so a smaller scale is a direction with no variation.
        seen = scales > 1e-8 * np.sqrt(uses[used].sum())
        fits[k] = x @ (right[seen].T @ (factor[:, -1] @ left[:, seen] / scales[seen]))
    return fits


def abadie_imbens_se(matches: Matches, effects: Array, among: Array, variances: Array) -> float:
    """The standard error of the mean effect `among` some units, as an estimate for a population.

    The spread of the units' effects counts each outcome's noise as if no match were used twice.
    The second sum adds what reuse brings (Abadie and Imbens 2006, with weights for ties).
    """
    uses = matches.uses(among)
    reuse = uses**2 + 2 * uses * among - matches.uses(among, power=2)
    return float(np.sqrt(among.sum() * effects[among].var() + reuse @ variances) / among.sum())


def paired_se(matches: Matches, effects: Array, among: Array, arm: Array) -> float:
    """The standard error from the spread between pairs, which share no units."""
    own = np.where(among, effects, 0)
    by_pair = ((own + matches.mean(own)) / np.maximum(among + matches.mean(among), 1))[arm == 1]
    by_pair = by_pair[~np.isnan(by_pair)]
    return float(by_pair.std(ddof=1) / np.sqrt(len(by_pair)))
