"""Outcomes of any shape: `P(Y <= y) = Phi(h(y) - eta)`, with an increasing `h` for each arm.

`h` is piecewise linear in the outcome's pooled normal score, and its slopes are the parameter
"steepness": (draws, 1, pieces). An outcome says that the unit's score lies in an interval, whether
it is a level, a value that many share, or a censored time. A narrow one counts by its density.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.r_factors import r_factor
from causalimpute.exceptions import CausalImputeError
from causalimpute.families.base import Likelihood, Parameter, Parameters
from causalimpute.families.ranks import MOST_PIECES, Ranks
from causalimpute.priors import Prior

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
_STEEPEST = 100.0
_GRID_STEP = 0.5  # of the table of means, in SDs of the score; its error is 1e-4 of a rise at most
_MANY_VALUES = 1_000_000  # enough to repay the import of numba
_OPEN = 20.0  # SDs that stand for an open end in the PyMC model


@dataclass(frozen=True, eq=False)
class Semiparametric(Likelihood):
    """Until it has learnt from a design's outcomes, it is only a name."""

    name = "semiparametric"
    scale = "probit"
    support = "finite"
    jumps = True
    every_level: ClassVar[bool] = False

    ranks: Ranks | None = None

    def learn(self, design: Design) -> Self:
        if design.in_memory is None:
            raise CausalImputeError(
                f"{design.outcome} is ordered, and the {self.name} family needs every row at once. "
                'Pass family="gaussian" for the mean score, or count identical rows in memory and '
                "pass weights=."
            )
        rows = design.rows
        seen = np.flatnonzero(~np.isnan(rows.y))
        y, censored = rows.recorded[seen], design.horizon is not None
        self._check_levels(design, len(np.unique(y[y >= 0] if censored else y)))
        ranks = Ranks.of(y, rows.arm[seen], rows.sizes[seen], censored, self.every_level)
        scores = ranks.centres[ranks.code(y)]
        return replace(self, ranks=replace(ranks, unit=_typical_steepness(design, seen, scores)))

    def _check_levels(self, design: Design, levels: int) -> None:
        if levels < 3 and design.horizon is not None:
            raise CausalImputeError(
                f"{design.outcome} has events at fewer than two distinct times before the horizon "
                f"of {design.horizon:g}, so it shows no curve. Take a later horizon, or analyse "
                "whether the event happened."
            )
        if levels < 3:
            raise CausalImputeError(
                f"The {self.name} family needs three distinct outcomes or more, and "
                f'{design.outcome} has {levels}. For two, use family="bernoulli".'
            )
        if self.every_level and levels > MOST_PIECES + 2:
            raise CausalImputeError(
                f"{design.outcome} has {levels:,} levels, past the ordinal family's limit of "
                f'{MOST_PIECES + 2}. Use family="semiparametric".'
            )

    @property
    def _ranks(self) -> Ranks:
        if self.ranks is None:
            raise CausalImputeError(f'Name this family as text: family="{self.name}".')
        return self.ranks

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        # The prior is worth half a unit in each piece of each arm, like Jeffreys' for shares.
        pieces = 0 if self.ranks is None else len(self.ranks.knots) - 1
        default = Prior("Gamma", alpha=0.5, beta=0.5 / unit)
        return (Parameter("steepness", default, log_flat_is_proper=False, pieces=pieces),)

    def calibrate(
        self, mean: Array, variance: Array, size: Array, exposure: Array
    ) -> tuple[float, float]:
        """With these, the model gives the pooled distribution back."""
        ranks = self._ranks
        return -ranks.unit * float(ranks.corners[0] + ranks.mean_ramps.sum()), ranks.unit

    def in_support(self, y: Array) -> Array:
        """Outcomes that are never negative have means that are not."""
        signed = self.ranks is None or self.ranks.values[0] < 0
        return np.ones(y.shape, bool) if signed else y >= 0

    # The density, for PyMC and in NumPy

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.CustomDist(
            name,
            p["eta"],
            p["steepness"],
            logp=self._log_density_graph,
            random=self._random,
            signature="(),(j)->()",
            class_name="Transformation",
            **kwargs,
        )

    def _log_density_graph(self, y: Any, eta: Any, steepness: Any) -> Any:
        import pytensor.tensor as pt

        def log_cdf(z: Any) -> Any:  # neither branch overflows, so the gradient is never NaN
            size = pt.switch(z < 0, -z, z) / np.sqrt(2)
            tail = pt.log(pt.erfcx(size) / 2) - size**2
            return pt.switch(z < 0, tail, pt.log1p(-pt.exp(tail)))

        ranks = self._ranks
        code = ranks.code(y, pt)
        start, end, is_point = (
            pt.as_tensor(table)[code] for table in (ranks.lower, ranks.upper, ranks.is_point)
        )
        lower, upper = ((ranks.ramps(u, pt) * steepness).sum(axis=-1) - eta for u in (start, end))
        lower = pt.switch(pt.isinf(start), pt.minimum(upper, 0) - _OPEN, lower)
        upper = pt.switch(pt.isinf(end), pt.maximum(lower, 0) + _OPEN, upper)
        middle, half = -pt.abs(lower + upper) / 2, (upper - lower) / 2
        top = log_cdf(middle + half)
        interval = top + pt.log1mexp(log_cdf(middle - half) - top)
        return pt.switch(is_point, pt.log(2 * half) - middle**2 / 2 - LOG_ROOT_TWO_PI, interval)

    def _random(self, eta: Array, steepness: Array, rng: Any = None, size: Any = None) -> Array:
        shape = size or np.broadcast_shapes(np.shape(eta), steepness.shape[:-1])
        steepness = np.broadcast_to(steepness, (*shape, steepness.shape[-1]))
        z = (eta + rng.standard_normal(shape)).reshape(-1, 1)
        p = {"eta": 0.0, "steepness": steepness.reshape(len(z), 1, -1)}
        return self.from_score(z, p).reshape(shape)

    def _interval(self, code: Array, p: Parameters) -> tuple[Array, Array]:
        """The ends of each unit's normal score: (draws, units)."""
        ranks, ends = self._ranks, []
        for scores in (ranks.lower[code], ranks.upper[code]):
            end = p["steepness"][:, 0] @ ranks.ramps(scores).T - p["eta"]
            end[:, np.isinf(scores)] = scores[np.isinf(scores)]
            ends.append(end)
        return ends[0], ends[1]

    def log_density(self, y: Array, p: Parameters) -> Array:
        code = self._ranks.code(y)
        (lower, upper), point = self._interval(code, p), self._ranks.is_point[code]
        density = np.empty(lower.shape)
        density[:, ~point] = log_normal_mass(lower[:, ~point], upper[:, ~point])
        lower, upper = lower[:, point], upper[:, point]
        density[:, point] = np.log(upper - lower) - (lower + upper) ** 2 / 8 - LOG_ROOT_TWO_PI
        return density

    # Imputation

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        code = self._ranks.code(y)
        lower, upper = self._interval(code, p)
        if uniform is None:
            return upper
        with np.errstate(invalid="ignore"):  # an open interval is among those replaced
            z = lower + uniform * (upper - lower)
        wide = np.flatnonzero(~self._ranks.is_point[code])
        z[:, wide] = _truncated_normal(*(a.take(wide, axis=1) for a in (lower, upper, uniform)))
        return z

    def from_score(self, z: Array, p: Parameters) -> Array:
        ranks, steepness, level = self._ranks, p["steepness"][:, 0], z + p["eta"]
        cuts = steepness @ ranks.ramps(ranks.corners).T
        passed = np.zeros(level.shape, np.uint8)
        for cut in cuts.T:
            passed += level > cut[:, None]
        if not ranks.is_point.any():
            return ranks.values[passed]
        # Each piece is a line, and so is what lies beyond the ends.
        slope = 1 / np.pad(steepness, [(0, 0), (1, 1)], constant_values=1)
        start = np.r_[0, np.arange(len(ranks.knots))]
        offset = ranks.corners[start] - cuts[:, start] * slope
        at = passed + np.arange(len(slope))[:, None] * slope.shape[1]
        level *= slope.take(at)
        level += offset.take(at)
        return ranks.value_at(level)

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        nodes, rises = self._ranks.steps()
        return self._ranks.ramps(nodes).T, rises

    def mean(self, p: Parameters) -> Array:
        """The lowest value, plus each rise times the chance of passing it."""
        (ramps, rises), eta = self._steps, p["eta"]
        cuts, sd = p["steepness"][:, 0] @ ramps, np.sqrt(1 + p.get("eta_var", np.zeros((1, 1))))

        def exact(eta: Array) -> Array:
            total = np.full((len(cuts), eta.shape[1]), self._ranks.values[0])
            cdf = _quick_cdf if total.size * len(rises) > _MANY_VALUES else special.ndtr
            for cut, rise in zip(cuts.T, rises):
                total += rise * cdf((eta - cut[:, None]) / sd)
            return total

        first, last = np.floor(eta.min() / _GRID_STEP) - 2, np.floor(eta.max() / _GRID_STEP) + 3
        if sd.shape[1] > 1 or not 1.5 * (last - first) < eta.shape[1] * (1 - 2 / len(rises)):
            return exact(eta)
        table = exact(np.arange(first, last + 1)[None] * _GRID_STEP)
        return _interpolate(table, eta / _GRID_STEP - first).clip(*self._ranks.values[[0, -1]])


class Ordinal(Semiparametric):
    """Every level has a piece of its own: an ordered probit with thresholds for each arm."""

    name = "ordinal"
    every_level = True

    @property
    def ends(self) -> tuple[float, float] | None:
        if self.ranks is None or self.ranks.censored:
            return None
        return float(self.ranks.values[0]), float(self.ranks.values[-1])


def _typical_steepness(design: Design, seen: Array, scores: Array) -> float:
    """By least squares of the scores in each arm, within the finest groups that are not tiny."""
    rows, ratios = design.rows, []
    weight = rows.sizes[seen]
    variance = np.average((scores - np.average(scores, weights=weight)) ** 2, weights=weight)
    for k in range(len(design.arms)):
        own = rows.arm[seen] == k
        if not own.any():
            continue
        columns, size = np.column_stack([rows.units.basis[seen[own]], scores[own]]), weight[own]
        if size.sum() < 2 * columns.shape[1]:
            columns = columns[:, [0, -1]]
        factor = r_factor(columns * np.sqrt(size)[:, None])
        residual = columns @ np.append(-np.linalg.lstsq(factor[:, :-1], factor[:, -1])[0], 1)
        left = max(size.sum() - columns.shape[1] + 1, 1)
        least = size @ residual**2 / left
        for codes in rows.units.groups:
            group = np.unique(np.asarray(codes)[seen[own]], return_inverse=True)[1]
            means = np.bincount(group, size * residual) / np.bincount(group, size)
            if len(means) < left / 2:
                least = min(least, size @ (residual - means[group]) ** 2 / (left - len(means)))
        ratios.append(least / variance)
    # An arm whose outcomes are all alike has no residuals, and must not decide for the others.
    ratios = np.clip(ratios, max(np.mean(ratios) / 4, _STEEPEST**-2), None)
    return float(np.mean(ratios**-0.5))


def log_normal_mass(lower: Array, upper: Array) -> Array:
    """The log probability of a standard normal interval, from the tail that it lies in."""
    lower, upper = np.minimum(lower, -upper), np.minimum(upper, -lower)
    with np.errstate(divide="ignore", invalid="ignore"):
        mass = np.log(special.ndtr(upper) - special.ndtr(lower))
        if (far := upper < -30).any():
            top = special.log_ndtr(upper[far])
            mass[far] = top + np.log1p(-np.exp(special.log_ndtr(lower[far]) - top))
    return mass


def _quick_cdf(z: Array) -> Array:
    from causalimpute.families.elementary import tails

    return tails(z.astype(np.float32).clip(-7.9, 7.9).ravel())[0].reshape(z.shape)


def _truncated_normal(lower: Array, upper: Array, uniform: Array) -> Array:
    flip = lower > -upper
    lower, upper = np.minimum(lower, -upper), np.minimum(upper, -lower)
    bottom, share = special.ndtr(lower), np.where(flip, 1 - uniform, uniform)
    level = np.clip(bottom + share * (special.ndtr(upper) - bottom), 1e-300, 1 - 1e-16)
    z = np.clip(special.ndtri(level), lower, upper)
    return np.where(flip, -z, z)


def _interpolate(table: Array, position: Array) -> Array:
    """Each row of `table` at fractional columns, by the quintic through the nearest six."""
    windows = np.lib.stride_tricks.sliding_window_view(table, 6, axis=1)
    coefficients = windows @ np.linalg.inv(np.vander(np.arange(-2, 4))).T
    cell = position.astype(np.intp)
    within = position - cell
    cell += np.arange(len(table))[:, None] * windows.shape[1] - 2
    highest, *others = np.moveaxis(coefficients, -1, 0).reshape(6, -1)
    total = highest.take(cell)
    for coefficient in others:
        total *= within
        total += coefficient.take(cell)
    return total
