"""Who is matched to whom, and the imputations and standard errors that follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import pinvh, solve_triangular

from causalimpute.arrays import Array
from causalimpute.design import Rows
from causalimpute.design.r_factors import r_factor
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
    factor = r_factor(within / np.sqrt(2 * np.bincount(arm))[arm, None])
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


class Correction:
    """Each arm's regression, fitted to its units by their use as matches (Abadie and Imbens 2011).

    Each arm needs two more units in use than there are covariates.
    """

    def __init__(self, matches: Matches, x: Array, arm: Array) -> None:
        self.matches, self.x, self.arm = matches, x, arm
        self.uses = matches.uses(np.ones(len(arm)))
        self._inverses = [self._inverse(k) for k in (0, 1)]

    def fits(self, y: Array) -> Array:
        """Each arm's regression line at every unit, up to a constant, as (arms, units)."""
        return np.array([self.x @ (self._inverses[k] @ (y @ self._weighted(k))) for k in (0, 1)])

    def weights(self, among: Array) -> Array:
        """What the slopes add to each outcome's weight in the summed effect `among` some units."""
        added = np.zeros(len(self.arm))
        for k in (0, 1):
            seekers = among & (self.arm != k)
            imbalance = (seekers - self.matches.uses(seekers)) @ self.x
            added += self._weighted(k) @ (self._inverses[k] @ imbalance)
        return added

    def _weighted(self, k: int) -> Array:
        """The covariates about arm `k`'s mean, times each unit's weight in its regression."""
        weights = self.uses * (self.arm == k)
        return weights[:, None] * (self.x - weights @ self.x / weights.sum())

    def _inverse(self, k: int) -> Array:
        products = self.x.T @ self._weighted(k)
        # The coordinates have unit variance, so less than this is a direction with no variation.
        return pinvh(products, atol=1e-11 * self.uses.sum(), rtol=0)


def fewest_in_use(matches: Matches, arm: Array) -> int:
    """How many units serve as matches, in the arm where fewer do."""
    return int(np.bincount(arm[matches.uses(np.ones(len(arm))) > 0], minlength=2).min())


def abadie_imbens_se(
    matches: Matches, effects: Array, variances: Array, correction: Correction | None, among: Array
) -> float:
    """The standard error of the mean effect `among` some units, as an estimate for a population.

    The spread of the units' effects counts each outcome's noise as if no match were used twice.
    The second sum adds what reuse brings (Abadie and Imbens 2006, with weights for ties), and what
    the error of a correction's slopes does.
    """
    weights = among + matches.uses(among)
    if correction is not None:
        weights += correction.weights(among)
    reuse = weights**2 - among - matches.uses(among, power=2)
    variance = among.sum() * effects[among].var() + max(reuse @ variances, 0)
    if correction is not None:  # residuals are smaller than errors
        variance *= len(among) / (len(among) - 2 * correction.x.shape[1])
    return float(np.sqrt(variance) / among.sum())


def paired_se(matches: Matches, effects: Array, arm: Array, among: Array) -> float:
    """The standard error from the spread between pairs, which share no units."""
    own = np.where(among, effects, 0)
    by_pair = ((own + matches.mean(own)) / np.maximum(among + matches.mean(among), 1))[arm == 1]
    by_pair = by_pair[~np.isnan(by_pair)]
    return float(by_pair.std(ddof=1) / np.sqrt(len(by_pair)))
