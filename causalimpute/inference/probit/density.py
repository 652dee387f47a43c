"""The log posterior of a transformation model, which is concave in its parameters.

A point is the coefficients and then the steepnesses. Each end of a unit's score is linear in it.
So the priors and the units that count by their density are a quadratic and some logarithms,
whatever their number, and only the intervals cost anything per row.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.linalg import block_diag

from causalimpute.arrays import Array, blocks
from causalimpute.families.ranks import Ranks
from causalimpute.families.transformation import LOG_ROOT_TWO_PI, log_normal_mass
from causalimpute.spec import Regression

_CACHED_VALUES = 2**14
_ROWS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Intervals:
    """Rows of one arm whose score is below `upper @ own`, and above `lower @ own` if given."""

    loading: Array  # from a point to the arm's own parameters
    upper: Array
    lower: Array | None
    weight: Array

    def take(self, rows: Array, weight: Array) -> Intervals:
        lower = None if self.lower is None else self.lower[rows]
        return Intervals(self.loading, self.upper[rows], lower, weight)

    @property
    def _ends(self) -> list[Array]:
        return [self.upper] if self.lower is None else [self.upper, self.lower]

    def _scores(self, own: Array, rows: slice) -> tuple[list[Array], Array]:
        """The scores at the ends, and the log probabilities between them."""
        upper = own @ self.upper[rows].T
        if self.lower is not None:
            lower = own @ self.lower[rows].T
            return [upper, lower], log_normal_mass(lower, upper)
        return [upper], np.log(special.ndtr(upper)) if upper.min() > -30 else special.log_ndtr(
            upper
        )

    def evaluate(self, points: Array, sloped: bool) -> tuple[Array, Array]:
        own = points @ self.loading.T
        value, gradient = np.zeros(len(own)), np.zeros(own.shape)
        for rows in blocks(len(self.weight), max(_CACHED_VALUES // len(own), 64)):
            scores, mass = self._scores(own, rows)
            value += mass @ self.weight[rows]
            for z, columns, sign in zip(scores * sloped, self._ends, (1, -1)):
                gradient += sign * ((_hazard(z, mass) * self.weight[rows]) @ columns[rows])
        return value, gradient @ self.loading

    def information(self, point: Array) -> Array:
        total = np.zeros((len(self.loading),) * 2)
        for rows in blocks(len(self.weight), _ROWS_AT_ONCE):
            (scores, mass), weight = self._scores(self.loading @ point, rows), self.weight[rows]
            slopes = 0.0
            for z, columns, sign in zip(scores, self._ends, (1, -1)):
                pulled = columns[rows].T * (sign * _hazard(z, mass))
                total += (pulled * (weight * z)) @ columns[rows]
                slopes = slopes + pulled
            total += (slopes * weight) @ np.transpose(slopes)
        return self.loading.T @ total @ self.loading


def _hazard(z: Array, log_mass: Array) -> Array:
    return np.exp(-0.5 * z * z - log_mass - LOG_ROOT_TWO_PI)


@dataclass(frozen=True)
class Density:
    """`d @ pull - d @ precision @ d / 2`, with `d` from `origin`; logarithms; and intervals."""

    origin: Array
    pull: Array
    precision: Array
    counts: Array  # the multiple of each steepness's logarithm
    intervals: tuple[Intervals, ...]

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return len(self.pull) - len(self.counts)

    def evaluate(self, points: Array, sloped: bool = True) -> tuple[Array, Array]:
        """The value at (draws, size) points, and if `sloped` the gradient."""
        step, steepness = points - self.origin, points[:, self.width :]
        gradient = self.pull - step @ self.precision
        value = np.sum(step * (self.pull + gradient), axis=1) / 2 + np.log(steepness) @ self.counts
        gradient[:, self.width :] += self.counts / steepness
        for intervals in self.intervals:
            added, slope = intervals.evaluate(points, sloped)
            value += added
            gradient += slope
        return value, gradient

    def heights(self, points: Array) -> Array:
        return self.evaluate(points, sloped=False)[0]

    def information(self, point: Array) -> Array:
        logarithms = np.r_[np.zeros(self.width), self.counts / point[self.width :] ** 2]
        rows = sum(intervals.information(point) for intervals in self.intervals)
        return self.precision + np.diag(logarithms) + rows

    def sampled(
        self, mode: Array, covariance: Array, size: int, rng: np.random.Generator
    ) -> Density:
        """With about `size` rows of each kind, and all that the others add to second order.

        A row is kept in proportion to the cube of its score's posterior SD, as its remainder is.
        """
        kept, counts = [], self.counts.copy()
        for rows in self.intervals:
            if len(rows.weight) < 1.5 * size:
                kept.append(rows)
                continue
            spread = rows.upper @ (rows.loading @ covariance @ rows.loading.T)
            remainder = rows.weight * np.einsum("ij,ij->i", spread, rows.upper) ** 1.5
            chance = np.minimum(size * remainder / remainder.sum(), 1)
            # A systematic sample, in order of the score, leaves no stretch of it out.
            order = np.argsort(rows.upper @ (rows.loading @ mode))
            steps = np.floor(np.cumsum(np.r_[rng.random(), chance[order]]))
            chosen = order[np.diff(steps) > 0]
            kept.append(rows.take(chosen, rows.weight[chosen] / chance[chosen]))
            if rows.lower is not None:  # its probability goes as its width, so that part is exact
                lost = rows.weight.copy()
                lost[chosen] -= kept[-1].weight
                counts += (lost @ (rows.upper != rows.lower) @ rows.loading)[self.width :]
        rough = Density(mode, 0 * mode, 0 * self.precision, counts, tuple(kept))
        pull = self.evaluate(mode[None])[1][0] - rough.evaluate(mode[None])[1][0]
        return replace(rough, pull=pull, precision=self.information(mode) - rough.information(mode))


def log_posterior(regression: Regression, ranks: Ranks) -> Density:
    """For normal or flat priors on the coefficients, and gamma ones on the steepnesses."""
    cells, known = regression.cells, regression.coefficients.normal_rows
    priors = regression.scalars["steepness"].priors
    shapes, rates = (np.array([p.params[name] for p in priors]) for name in ("alpha", "beta"))
    pieces, code = len(ranks.knots) - 1, ranks.code(cells.y)
    sets = np.eye(len(rates)).reshape(-1, pieces, len(rates))
    pull = np.r_[known[:, -1] @ known[:, :-1], -rates]
    precision = block_diag(known[:, :-1].T @ known[:, :-1], np.zeros((len(rates),) * 2))
    counts, intervals = shapes - 1, []

    def columns(rows: Array, scores: Array) -> Array:
        return np.hstack([-cells.units.basis[rows], ranks.ramps(scores[code[rows]])])

    point, floored, capped = (
        table[code]
        for table in (ranks.is_point, np.isfinite(ranks.lower), np.isfinite(ranks.upper))
    )
    for k, maps in enumerate(regression.maps):
        own, chosen = cells.arm == k, sets[k % len(sets)]
        loading, narrow = block_diag(maps, chosen), np.flatnonzero(own & point)
        for rows in (narrow[block] for block in blocks(len(narrow), _ROWS_AT_ONCE)):
            middle = (columns(rows, ranks.lower) + columns(rows, ranks.upper)) / 2
            precision += loading.T @ ((middle.T * cells.weight[rows]) @ middle) @ loading
        piece = np.searchsorted(ranks.knots, code[narrow]) - 1
        counts += np.bincount(piece, cells.weight[narrow], pieces) @ chosen

        below, above, between = (
            np.flatnonzero(own & ~point & kind)
            for kind in (capped & ~floored, floored & ~capped, floored & capped)
        )
        ends = np.vstack([columns(below, ranks.upper), -columns(above, ranks.lower)])
        intervals.append(Intervals(loading, ends, None, cells.weight[np.r_[below, above]]))
        both = columns(between, ranks.upper), columns(between, ranks.lower)
        intervals.append(Intervals(loading, *both, cells.weight[between]))
    filled = tuple(rows for rows in intervals if len(rows.weight))
    return Density(0 * pull, pull, precision, counts, filled)
