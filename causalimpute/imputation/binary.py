"""A binary outcome's completed table, where many units are alike.

The number of events among identical units' missing outcomes is binomial. It is drawn first, at no
cost per unit, and then shared among the units at random. So these counts are those of the very
tables that other estimands see.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator
from causalimpute.design import Rows
from causalimpute.imputation.tiles import Assumptions
from causalimpute.outcome_model import OutcomeModel

_LEAST_UNITS = 32  # in the average cell; with fewer, imputing each unit is as quick
_NEARLY_NORMAL = 1000  # a binomial variance past which Cornish-Fisher has the CDF to 0.00002


@dataclass(frozen=True)
class Cells:
    """Sets of units with the same covariates, arm and outcome, in order of arm."""

    first: Array  # one unit of each cell
    code: Array  # each unit's cell
    sizes: Array

    @classmethod
    def of(cls, rows: Rows) -> Cells | None:
        """None unless the rows repeat enough."""
        first, code = rows.units.distinct(rows.arm, rows.y)
        if len(first) * _LEAST_UNITS > len(code):
            return None
        order = np.argsort(rows.arm[first], kind="stable")
        code = np.argsort(order)[code]
        return cls(first[order], code, np.bincount(code))


@dataclass(frozen=True, eq=False)
class BinaryCounts:
    model: OutcomeModel
    assumptions: Assumptions
    cells: Cells

    @classmethod
    def of(cls, model: OutcomeModel, assumptions: Assumptions) -> BinaryCounts | None:
        """None unless each unit has one missing outcome, whose chance has a closed form."""
        design = model.design
        if not model.family.binary or len(design.arms) > 2 or design.counts[1].any():
            return None
        if "binary cells" not in design.cache:
            design.cache["binary cells"] = Cells.of(design.rows)
        cells = design.cache["binary cells"]
        return None if cells is None else cls(model, assumptions, cells)

    @cached_property
    def chances(self) -> Array:
        """Of an event under the other arm, given the observed outcome: (draws, cells)."""
        rows, first = self.model.design.rows, self.cells.first
        units, treated, sign = rows.units.take(first), rows.arm[first] == 1, 2 * rows.y[first] - 1
        probits = [
            special.ndtri(np.clip(self.model.family.mean(p), 1e-12, 1 - 1e-12))
            for p in (self.model.parameters(units, k) for k in (0, 1))
        ]
        own, other = sign * np.where(treated, *probits[::-1]), np.where(treated, *probits)
        rho = sign * self.assumptions.copula.matrices[:, 0, 1, None]
        return np.clip(bivariate_normal_cdf(own, other, rho) / special.ndtr(own), 0, 1)

    @cached_property
    def events(self) -> Array:
        """Among each cell's missing outcomes: (draws, cells)."""
        if not self.assumptions.noise:
            return self.chances * self.cells.sizes
        # By the inverse CDF, so that every rho has the same random numbers.
        z = generator(self.assumptions.seed, Stream.TOTALS).standard_normal(self.chances.shape)
        return binomial_quantile(z, self.cells.sizes, self.chances)

    def sums(self, code: Array, count: int) -> Array:
        """The table's sums over the cells with each code: (count, arms, draws)."""
        rows, first = self.model.design.rows, self.cells.first
        sums, arm = np.zeros((count, 2, self.model.size)), rows.arm[first]
        np.add.at(sums, (code, arm), (rows.y[first] * self.cells.sizes)[:, None])
        np.add.at(sums, (code, 1 - arm), self.events.T)
        return sums

    def shared(self, cell: int, sizes: list[int]) -> list[Array]:
        """A cell's events in each draw, shared at random among pieces of these sizes."""
        if not self.assumptions.noise:
            return [self.chances[:, cell] * size for size in sizes]
        rng = generator(self.assumptions.seed, Stream.SHARES, cell)
        left, units, pieces = self.events[:, cell].astype(np.int64), sum(sizes), []
        for size in sizes:
            pieces.append(rng.hypergeometric(left, units - left, size))
            left, units = left - pieces[-1], units - size
        return pieces


@dataclass(frozen=True)
class BinaryTiler:
    """Makes the tiles of a chunk of identical units."""

    assumptions: Assumptions
    arm: int
    outcome: float
    events: Array  # among the chunk's missing outcomes, in each draw
    stream: tuple[int, int]

    def fill(self, tile: Array, draws: slice) -> None:
        tile[self.arm], events, size = self.outcome, self.events[draws, None], tile.shape[2]
        if not self.assumptions.noise:
            tile[1 - self.arm] = events / size
            return
        # The units with the lowest random keys have the events.
        rng = generator(self.assumptions.seed, Stream.TILES, *self.stream, draws.start)
        keys = rng.random(tile.shape[1:])
        last = np.take_along_axis(np.sort(keys), np.maximum(events - 1, 0), axis=1)
        np.less_equal(keys, np.where(events > 0, last, -1), out=tile[1 - self.arm])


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
            below = special.bdtr(count[moving] - (step < 0), trials[moving], chance[moving])
            moving[moving] = (below < level[moving]) == (step > 0)
            count += step * moving
            moving &= (count < trials) & (count > 0)
    return count
