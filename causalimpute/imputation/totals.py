"""What is drawn for many units together before any is imputed, so that averages skip the units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.design import Rows
from causalimpute.design.r_factors import members_of
from causalimpute.imputation.tiles import Assumptions, Tiler
from causalimpute.outcome_model import OutcomeModel

LEAST_UNITS = 32  # in the average row or cell; with fewer, imputing each unit is as quick

# Of each unit: (arms, draws, units) -> (any, draws, units).
type Statistic = Callable[[Array], Array]


class Filler(Protocol):
    def fill(self, tile: Array, draws: slice) -> None: ...


class Totals(ABC):
    """A total for each cell of rows, which is then shared at random among the cell's units.

    So the sums that come from the totals are those of the very tables that other estimands see.
    """

    def __init__(self, model: OutcomeModel, assumptions: Assumptions, rows: Rows) -> None:
        self.model, self.assumptions, self.rows = model, assumptions, rows
        self.arms = len(model.design.arms)

    @property
    @abstractmethod
    def cells(self) -> list[Array]:
        """The rows of each cell. A cell lies in one stratum, and they come in order of stratum."""

    @abstractmethod
    def total(self, cell: int) -> Array: ...

    @abstractmethod
    def split(
        self, total: Array, sizes: Array, rng: np.random.Generator
    ) -> Sequence[Array] | Array:
        """Shares of a total for pieces with these numbers of units."""

    @abstractmethod
    def tiler(self, rows: Array, share: Array, stream: tuple[int, int]) -> Filler:
        """For one unit from each of `rows`, which lie in one cell and have this share."""

    @abstractmethod
    def sum(self, row: int, units: int, share: Array, statistic: Statistic | None) -> Array:
        """Over `units` like those of `row`, with this share: (arms or statistics, draws)."""

    @abstractmethod
    def can_sum(self, statistic: Statistic | None) -> bool: ...

    def stratum(self, row: int) -> int:
        return int(self.rows.arm[row] + self.arms * np.isnan(self.rows.y[row]))

    @property
    def by_row(self) -> bool:
        """Whether rows are so large that each gets its share before its units do."""
        count = self.rows.count
        return count is not None and bool(count.mean() >= LEAST_UNITS)

    def shares_by_row(self, wanted: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Each row, or each in the mask `wanted`, with its share."""
        sizes = self.rows.sizes
        for cell, rows in enumerate(self.cells):
            if len(rows) and (wanted is None or wanted[rows].any()):
                rng = generator(self.assumptions.seed, Stream.SHARES, cell)
                for row, share in zip(rows, self.split(self.total(cell), sizes[rows], rng)):
                    if wanted is None or wanted[row]:
                        yield row, share

    def sums(self, code: Array, count: int, statistic: Statistic | None = None) -> Array | None:
        """Over the rows with each code, leaving out those with -1: (count, arms, draws).

        None if the units must be imputed one by one.
        """
        if not self.can_sum(statistic) or (pieces := self._pieces(code)) is None:
            return None
        sums = np.empty(0)
        for row, units, share in pieces:
            found = self.sum(row, units, share, statistic)
            sums = sums if sums.size else np.zeros((count, *found.shape))
            sums[code[row]] += found
        return sums

    def _pieces(self, code: Array) -> Iterator[tuple[int, int, Array]] | None:
        if not self.by_row:
            return None
        sizes = self.rows.sizes
        return ((row, sizes[row], share) for row, share in self.shares_by_row(code >= 0))


class NoiseTotals(Totals):
    """Under normal errors, each stratum's summed noise: (draws, missing arms)."""

    def __init__(
        self, model: OutcomeModel, assumptions: Assumptions, rows: Rows, noise: Sequence[Array]
    ) -> None:
        super().__init__(model, assumptions, rows)
        self._noise = noise

    @property
    def cells(self) -> list[Array]:
        return members_of(self.rows.stratum(self.arms), 2 * self.arms)

    def total(self, cell: int) -> Array:
        return self._noise[cell]

    def split(self, total: Array, sizes: Array, rng: np.random.Generator) -> Array:
        return split_total(total, sizes, rng)

    def tiler(self, rows: Array, share: Array, stream: tuple[int, int]) -> Tiler:
        units, y, stratum = self.rows.units.take(rows), self.rows.y[rows], self.stratum(rows[0])
        return Tiler(self.model, self.assumptions, units, y, stratum, share, stream)

    def can_sum(self, statistic: Statistic | None) -> bool:
        return statistic is None and self.assumptions.shift is None

    def sum(self, row: int, units: int, share: Array, statistic: Statistic | None) -> Array:
        # The outcome is linear in the noise, so the units' mean is that of one with the mean noise.
        tile = np.empty((self.arms, self.model.size, 1))
        self.tiler(np.array([row]), share / units, (0, 0)).fill(tile, slice(0, self.model.size))
        return units * tile[..., 0]


def split_total(total: Array, sizes: Array, rng: np.random.Generator) -> Array:
    """Sums of standard normals over pieces of the given sizes, given their grand total."""
    sizes = np.reshape(sizes, (-1, 1, 1))
    pieces = rng.standard_normal((len(sizes), *total.shape)) * np.sqrt(sizes)
    pieces += (total - pieces.sum(axis=0)) * (sizes / max(sizes.sum(), 1))
    return pieces
