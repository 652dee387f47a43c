"""Each arm's quantiles in the population, from its observed outcomes and the design alone.

A quantile is uncertain because the share of outcomes below a given value is. That share is a mean,
so it has a design-based error, which the arm's quantile function turns into outcomes (Woodruff).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator
from causalimpute.design.censoring import CellCurves
from causalimpute.design.r_factors import members_of
from causalimpute.effects.design_based import response
from causalimpute.effects.design_based.estimator import Estimator
from causalimpute.effects.domains import Domains
from causalimpute.effects.links import MeanLink
from causalimpute.exceptions import CausalImputeError, check_number, listing
from causalimpute.parallel import serial_blas

MAX_LEVELS = 1_000
_PLOTTED_LEVELS = np.arange(1, 20) / 20
_FEW_NEGATIVE = 0.02
_FARTHEST_SCORE = 8.0
_HALVINGS = 10  # of the unit interval; levels closer than this share their random numbers


def check_levels(q: Any) -> Array:
    if np.size(np.array(q, object)) > MAX_LEVELS:
        raise CausalImputeError(f"q holds more than {MAX_LEVELS:,} levels. Ask for fewer.")
    levels = np.array([check_number("q", level) for level in np.ravel(np.array(q, object))])
    if not len(levels) or not ((levels >= 0) & (levels <= 1)).all():
        raise CausalImputeError(f"q holds levels between 0 and 1, as [0.25, 0.5]; got {q!r}.")
    return levels


class Distribution:
    """Weighted outcomes, in rising order."""

    def __init__(self, y: Array, weights: Array, count: Array, uncensoring: Array) -> None:
        """`weights` are those of one of each row's `count` units, before censoring moves them.

        `size` ignores that move: a late survivor's great weight does not unsettle earlier times.
        """
        # A negative weight is an extrapolation, which a distribution cannot take.
        mass = np.maximum(weights, 0) * count
        order = np.flatnonzero(mass * uncensoring > 0)
        self.size = mass.sum() ** 2 / (mass @ weights) if len(order) else 0.0  # Kish's
        order = order[np.argsort(y[order])]
        self.y, self._count, mass = y[order], count[order], mass[order] * uncensoring[order]
        # Those who reach the horizon stand for a point mass, however few of them were followed.
        self._count = self._count * np.where(self.y == self.y[-1:], uncensoring[order], 1)
        self.weights = mass / (mass.sum() or 1)
        self.below = np.r_[0, np.cumsum(self.weights)]

    def cdf(self, values: Array, inclusive: bool = True) -> Array:
        return self.below[np.searchsorted(self.y, values, "right" if inclusive else "left")]

    def split(self, level: float) -> tuple[float, float, float]:
        """The value at a level, its probability, and how much of that lies below the level."""
        value = self.y.take(np.searchsorted(self.below[1:], level), mode="clip")
        lower, upper = self.cdf(value, inclusive=False), self.cdf(value)
        return value, float(upper - lower), float(np.clip((level - lower) / (upper - lower), 0, 1))

    @cached_property
    def _curve(self) -> tuple[Array, Array]:
        """Outcomes against normal scores, continued in a straight line past the extremes."""
        first = np.flatnonzero(np.r_[True, self.y[1:] > self.y[:-1]])
        weight, count = (np.add.reduceat(a, first) for a in (self.weights, self._count))
        # Tied units share their weight, so that their order makes no difference.
        half = weight / count / 2
        levels = self.below[first, None] + np.column_stack([half, weight - half])
        kept = np.column_stack([count > 0, count > 1])
        z = special.ndtri(np.clip(levels[kept], 1e-14, 1 - 1e-14))
        y = self.y[first].repeat(kept.sum(axis=1))
        reach = min(3, len(y) - 1)
        ends = []
        for end, step, far in ((0, 1, -_FARTHEST_SCORE), (-1, -1, _FARTHEST_SCORE)):
            inner = end + step * reach
            tied = not reach or y[end] == y[end + step]  # then it is likely a bound
            slope = 0.0 if tied else (y[end] - y[inner]) / (z[end] - z[inner])
            ends.append(y[end] + slope * (far - z[end]))
        low = max(ends[0], 0) if y[0] >= 0 else ends[0]
        return np.r_[-_FARTHEST_SCORE, z, _FARTHEST_SCORE], np.r_[low, y, ends[1]]

    def quantile(self, levels: Array) -> Array:
        return np.interp(special.ndtri(levels), *self._curve)


class Quantiles:
    def __init__(
        self, domains: Domains, draws: int, seed: int, inflation: Array | float = 1.0
    ) -> None:
        """`inflation` multiplies the errors, for clusters that the design does not show."""
        self.domains, self.draws, self.seed, self.inflation = domains, draws, seed, inflation
        rows, self.arms = domains.design.rows, len(domains.design.arms)
        self._cell = domains.codes() * self.arms + rows.arm
        self.estimator, weights = _weighted(domains)
        self.members = members_of(self._cell, domains.count * self.arms)
        sizes, y = rows.sizes, rows.y
        follow_up = rows.follow_up
        self._curves = None if follow_up is None else CellCurves(follow_up, self._cell, rows.mass)
        uncensoring = np.ones(len(y))
        if self._curves is not None:
            y, uncensoring = self._curves.redistributed()
        self.distributions = [
            Distribution(y[own], weights[own], sizes[own], uncensoring[own]) for own in self.members
        ]
        self._known: dict[float, tuple[Array, Array]] = {}

    @property
    def is_reweighted(self) -> bool:
        """Whether the quantiles also rest on a model of who was seen in each arm."""
        return self.estimator.weight is not None or self.domains.design.propensity is not None

    def plotted_levels(self) -> Array:
        """From 0.05 to 0.95, or so far through the rest where most outcomes are tied at the least.

        Every effect below that share, as of the zeros of revenue, is zero.
        """
        least = min(own.y[0] for own in self.distributions)
        tied = min(float(own.cdf(least)) for own in self.distributions)
        if not 0.5 < tied < 1 - 1e-9:
            return _PLOTTED_LEVELS
        return tied + (1 - tied) * np.r_[-0.1, 0, _PLOTTED_LEVELS]

    def values_of(self, f: Callable[[Array, int], Array], restrict: bool = True) -> Array:
        """Each row's `f(outcome, cell)`, or under censoring its pseudo-value. NaN if missing."""
        if self._curves is not None:
            return self._curves.pseudo_values(f, restrict)
        y = self.domains.design.rows.y
        values = np.empty(len(y))
        for cell, own in enumerate(self.members):
            values[own] = f(y[own], cell)
        return np.where(np.isnan(y), np.nan, values)

    def followed(self, time: float) -> Array:
        """The share of each subgroup and arm that censoring would spare until then."""
        shares = np.ones(len(self.members))
        for cell, curve in self._curves.curves.items() if self._curves is not None else ():
            shares[cell] = curve.followed(time)
        return shares.reshape(-1, self.arms)

    def supported(self, level: float) -> Array:
        """For each subgroup, whether every arm has an outcome to each side of the level."""
        sizes = np.reshape([own.size for own in self.distributions], (-1, self.arms))
        return (sizes * min(level, 1 - level) > 1 - 1e-9).all(axis=1)

    def require(self, level: float) -> Array:
        """Draws (draws, subgroups, arms), or a refusal if the data are too few to give any."""
        if (supported := self.supported(level)).all():
            draws, supported = self.at(level)
        if not supported.all():
            labels = self.domains.labels
            where = "" if labels is None else f" in the subgroups {listing(labels[~supported])}"
            raise CausalImputeError(
                f"An arm has too few units or clusters{where} to show the quantile at {level:g}. "
                "Ask for a level nearer the middle or for larger subgroups, or rely on the model "
                "with impute(rho).qte()."
            )
        return draws

    def at(self, level: float) -> tuple[Array, Array]:
        """Draws, and for each subgroup whether it has enough units and clusters."""
        if level not in self._known:
            self._known[level] = self._draw(level)
        return self._known[level]

    @serial_blas()
    def _draw(self, level: float) -> tuple[Array, Array]:
        shape = self.domains.count, self.arms
        splits = [own.split(level) if own.size else (0, 0, 0) for own in self.distributions]
        value, mass, part = np.array(splits, float).T
        below = self.values_of(lambda y, cell: (y < value[cell]) + (y == value[cell]) * part[cell])
        found = self.estimator.of(below)

        # Ties at the value were split evenly. Splitting them at random would add this variance.
        sizes = np.array([max(own.size, 1) for own in self.distributions])
        ties = (mass * part * (1 - part) / sizes).reshape(shape)
        # Among independent units a share's variance is known, and needs no t.
        grouped = bool(self.estimator.assignment.sampled)
        dof = np.where(grouped & (found.variance > ties), found.dof, 1e9)
        found = replace(found, variance=found.variance + ties, dof=dof, skewness=0 * ties)
        errors = found.errors(
            _brownian_bridge(level, (2, self.draws, *shape), self.seed),
            generator(self.seed, Stream.BOOTSTRAP, 4),
        )
        logit = MeanLink(positive=True, ceiling=1.0)
        levels = logit.add(np.array(level), errors * self.inflation + level - found.mean)
        columns = zip(self.distributions, levels.reshape(self.draws, -1).T)
        draws = [own.quantile(at) if own.size else 0 * at for own, at in columns]
        estimable = self.supported(level) & (found.sampled >= 2).all(axis=1)
        restricted = np.stack(draws, axis=1).clip(max=self.domains.design.horizon or np.inf)
        return restricted.reshape(self.draws, *shape), estimable


@serial_blas()
def _weighted(domains: Domains) -> tuple[Estimator, Array]:
    """The estimator of shares, and each unit's weight in it.

    Weights that balance the covariates' means serve for a mean, but a distribution needs the
    chances themselves: of being observed, and of one's arm if the arms are far from alike.
    """
    rows, estimator = domains.design.rows, Estimator(domains.design, domains.subgroups, rate=False)
    missing = np.isnan(rows.y)
    if missing.any():
        estimator = replace(estimator, weight=response.by_covariates(domains.design)(rows))
    weights = estimator.weights() * ~missing
    negative = np.average(weights < 0, weights=rows.count)
    if negative > _FEW_NEGATIVE and not (domains.design.groupings or domains.design.propensity):
        chances = response.by_covariates(domains.design, assignment=True)
        estimator = replace(estimator, weight=chances(rows))
        weights = estimator.weights() * ~missing
    return estimator, weights


def _brownian_bridge(level: float, shape: tuple[int, ...], seed: int) -> Array:
    """Standard normals, correlated between levels as an empirical distribution's errors are.

    They are built by halving (Levy), so a level's numbers do not depend on the others asked for.
    """
    level = min(max(level, 2.0**-_HALVINGS), 1 - 2.0**-_HALVINGS)
    total, variance = np.zeros(shape), 0.0
    for depth in range(_HALVINGS):
        cell, within = divmod(level * 2**depth, 1)
        if height := min(within, 1 - within) * 2 ** (-depth / 2):
            rng = generator(seed, Stream.BOOTSTRAP, 3, depth, int(cell))
            total += height * rng.standard_normal(shape)
            variance += height**2
    return total / np.sqrt(variance)
