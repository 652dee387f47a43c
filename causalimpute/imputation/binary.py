"""A binary outcome's completed table, where many units are alike.

A unit's outcomes under all the arms form one of a few patterns, so the numbers of identical units
with each pattern are multinomial. They are drawn first, at no cost per unit.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, blocks, generator
from causalimpute.design import Design, Units
from causalimpute.design.r_factors import members_of
from causalimpute.imputation.tiles import Assumptions
from causalimpute.imputation.totals import LEAST_UNITS, Statistic, Totals
from causalimpute.outcome_model import OutcomeModel

_MOST_ARMS = 6
_MOST_MERGED = 10**9  # units; NumPy's hypergeometric takes no more
_NEARLY_NORMAL = 1000  # a binomial variance past which Cornish-Fisher has the CDF to 0.00002
_REACH = 7.0  # of the quadrature, in SDs


class PatternCounts(Totals):
    """A cell's units share an arm, an outcome and covariates. Its total is (draws, patterns)."""

    @classmethod
    def of(cls, model: OutcomeModel, assumptions: Assumptions) -> PatternCounts | None:
        """None unless the rows repeat, and the patterns' chances can be computed."""
        design, arms = model.design, len(model.design.arms)
        if not model.family.binary or design.in_memory is None or assumptions.shift is not None:
            return None
        rho = assumptions.copula.matrices[:, *np.triu_indices(arms, 1)]
        if arms > _MOST_ARMS or (arms > 2 and (np.ptp(rho, axis=1).any() or rho.min() < 0)):
            return None
        # Each further arm doubles the patterns.
        if len(_cells(design)[0]) * LEAST_UNITS * 4 ** (arms - 2) > design.size:
            return None
        return cls(model, assumptions, design.rows)

    @property
    def cells(self) -> list[Array]:
        design, (first, code, _) = self.model.design, _cells(self.model.design)
        if "rows of binary cells" not in design.cache:
            design.cache["rows of binary cells"] = members_of(code, len(first))
        return design.cache["rows of binary cells"]

    def _possible(self, row: int) -> tuple[Array, Array]:
        """Which patterns agree with the row's outcome, and those as (arms, patterns)."""
        patterns, y = all_patterns(self.arms), self.rows.y[row]
        agree = np.isnan(y) | (patterns[self.rows.arm[row]] == y)
        return agree, patterns[:, agree].astype(float)

    def _chances(self, row: int, rho: Array) -> Array:
        """Of every pattern, for a unit like those of `row` before its outcome is seen."""
        return unit_patterns(self.model, self.rows.units.take(np.array([row])), rho)

    def total(self, cell: int) -> Array:
        first, _, sizes = _cells(self.model.design)
        rho = np.broadcast_to(self.assumptions.copula.matrices[:, 0, 1], self.model.size)
        chances = self._chances(first[cell], rho)
        chances = np.maximum(chances[:, self._possible(first[cell])[0]], 1e-300)
        if not self.assumptions.noise:
            return sizes[cell] * chances / chances.sum(axis=1, keepdims=True)
        # A chain of binomials, by the inverse CDF, so that every rho has the same random numbers.
        z = generator(self.assumptions.seed, Stream.TOTALS, cell).standard_normal(chances.shape)
        chances /= np.cumsum(chances[:, ::-1], axis=1)[:, ::-1]
        counts, left = np.empty(chances.shape, np.int64), np.full(len(z), sizes[cell])
        for j in range(chances.shape[1] - 1):
            counts[:, j] = binomial_quantile(z[:, j], left, chances[:, j])
            left = left - counts[:, j]
        counts[:, -1] = left
        return counts

    def split(self, total: Array, sizes: Array, rng: np.random.Generator) -> list[Array]:
        if not self.assumptions.noise:
            return [total * (size / sizes.sum()) for size in sizes]
        left, pieces = total.copy(), []
        for size in sizes[:-1]:  # a multivariate hypergeometric, a pattern at a time
            piece, later = np.empty_like(left), left.sum(axis=1)
            piece[:, -1] = size
            for j in range(left.shape[1] - 1):
                later -= left[:, j]
                piece[:, j] = rng.hypergeometric(left[:, j], later, piece[:, -1])
                piece[:, -1] -= piece[:, j]
            pieces.append(piece)
            left -= piece
        return [*pieces, left]

    def tiler(self, rows: Array, share: Array, stream: tuple[int, int]) -> _PatternTiler:
        return _PatternTiler(self.assumptions, self._possible(rows[0])[1], share, stream)

    def can_sum(self, statistic: Statistic | None) -> bool:
        return statistic is None or self.assumptions.noise

    def sum(self, row: int, units: int, share: Array, statistic: Statistic | None) -> Array:
        patterns = self._possible(row)[1]
        return (patterns if statistic is None else statistic(patterns[:, None])[:, 0]) @ share.T

    def _pieces(self, code: Array) -> Iterator[tuple[int, int, Array]] | None:
        first, cell, sizes = _cells(self.model.design)
        if not np.array_equal(code[first][cell], code):  # some cell is divided
            return super()._pieces(code)
        return ((row, sizes[i], self.total(i)) for i, row in enumerate(first) if code[row] >= 0)


def _cells(design: Design) -> tuple[Array, Array, Array]:
    """In order of stratum: one row of each cell, each row's cell, and the cells' units."""
    if "binary cells" not in design.cache:
        rows = design.rows
        first, code, sizes = rows.alike
        if design.size >= _MOST_MERGED:
            first, code, sizes = *[np.arange(len(code))] * 2, rows.sizes
        order = np.lexsort([rows.arm[first], np.isnan(rows.y[first])])
        design.cache["binary cells"] = first[order], np.argsort(order)[code], sizes[order]
    return design.cache["binary cells"]


@dataclass(frozen=True)
class _PatternTiler:
    """Makes the tiles of a chunk of identical units."""

    assumptions: Assumptions
    patterns: Array  # (arms, patterns)
    counts: Array  # (draws, patterns)
    stream: tuple[int, int]

    def fill(self, tile: Array, draws: slice) -> None:
        if not self.assumptions.noise:
            tile[:] = (self.patterns @ self.counts[draws].T)[..., None] / tile.shape[2]
            tile[self.patterns.all(axis=1)] = 1  # an observed event, without rounding error
            return
        # The patterns go to the units in the order of random keys.
        rng = generator(self.assumptions.seed, Stream.TILES, *self.stream, draws.start)
        keys, ends = rng.random(tile.shape[1:]), np.cumsum(self.counts[draws, :-1], axis=1)
        last = np.take_along_axis(np.sort(keys), np.maximum(ends - 1, 0), axis=1)
        passed = (keys > cut[:, None] for cut in np.where(ends > 0, last, -1).T)
        tile[:] = self.patterns[:, sum(passed, np.int8(0))]


def all_patterns(arms: int) -> Array:
    """Whether there is an event under each arm: (arms, patterns), the last arm changing fastest."""
    return np.array(list(itertools.product([False, True], repeat=arms))).T


def unit_patterns(model: OutcomeModel, unit: Units, rho: Array) -> Array:
    arms = range(len(model.design.arms))
    risks = np.hstack([model.family.mean(model.parameters(unit, k)) for k in arms])
    return pattern_chances(np.clip(risks, 1e-12, 1 - 1e-12), rho)


def pattern_chances(risks: Array, rho: Array) -> Array:
    """(draws, patterns), from each arm's risk (draws, arms) and the scores' common correlation."""
    probits, arms = special.ndtri(risks), risks.shape[1]
    if arms == 2:
        both, (first, second) = bivariate_normal_cdf(probits[:, 0], probits[:, 1], rho), risks.T
        return np.column_stack([1 - first - second + both, second - both, first - both, both])
    # Under rho = 1, one uniform number decides all the events.
    patterns, each = all_patterns(arms), risks[..., None]
    chances = np.where(patterns, each, 1).min(axis=1) - np.where(patterns, 0, each).max(axis=1)
    # Otherwise they are independent given a shared normal. The trapezoid rule averages over it,
    # and is exact to eight digits if its step is the SD of the integrand's steepest edge.
    loading, spread = np.sqrt(rho), np.sqrt(np.maximum(1 - rho, 1e-6))
    halvings = np.ceil(np.log2(np.hypot(1, loading / spread * arms**0.5))).astype(int)
    for level in np.unique(halvings[rho < 1]):
        nodes = np.arange(-_REACH, _REACH + 1e-9, 0.5**level)
        alike = np.flatnonzero((halvings == level) & (rho < 1))
        for block in blocks(len(alike), 2**17 // len(nodes) // 2**arms):
            at = alike[block]
            joint = np.tile(special.softmax(-(nodes**2) / 2), (len(at), 1, 1))
            for probit in probits[at].T:
                shifted = probit[:, None] - loading[at, None] * nodes
                event = joint * special.ndtr(shifted / spread[at, None])[:, None]
                joint = np.stack([joint - event, event], axis=2).reshape(len(at), -1, len(nodes))
            chances[at] = joint.sum(axis=2)
    return np.maximum(chances, 0)


def bivariate_normal_cdf(h: Array, k: Array, rho: Array) -> Array:
    """By Owen's T function."""
    h, k = (np.where(x == 0, 1e-15, x) for x in (h, k))
    root = np.sqrt(np.maximum(1 - rho**2, 1e-30))
    wedges = sum(special.owens_t(a, (b - rho * a) / (a * root)) for a, b in ((h, k), (k, h)))
    return (special.ndtr(h) + special.ndtr(k) - (h * k < 0)) / 2 - wedges


def binomial_quantile(z: Array, trials: Array, chance: Array) -> Array:
    """The count at normal score `z`: a Cornish-Fisher guess, moved until the CDF agrees."""
    z, trials, chance = np.broadcast_arrays(z, trials, chance)
    variance, level = trials * chance * (1 - chance), special.ndtr(z)
    guess = trials * chance + np.sqrt(variance) * z + (1 - 2 * chance) * (z**2 - 1) / 6
    count = np.clip(np.round(guess), 0, trials)
    for step in (1, -1):
        moving = (variance < _NEARLY_NORMAL) & ((count < trials) if step > 0 else (count > 0))
        while moving.any():
            most = count[moving] - (step < 0)  # SciPy's bdtr is NaN past 2**31 trials
            below = 1 - special.betainc(most + 1, trials[moving] - most, chance[moving])
            moving[moving] = (below < level[moving]) == (step > 0)
            count += step * moving
            moving &= (count < trials) & (count > 0)
    return count
