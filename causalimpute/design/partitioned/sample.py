"""A bounded, weighted sample of a Dask frame's rows, for the families that no R factor sums up.

Rows that repeat are counted and not sampled, so a test with a few segments is held whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, generator
from causalimpute.design.rows import Rows, Units

SAMPLED_VALUES = 2**22  # of the basis: 34 MB
_ROWS_TO_JUDGE_BY = 5000


@dataclass(frozen=True)
class RowSample:
    """Its rows' `count` is how many units each stands for, which need not be a whole number."""

    rows: Rows  # with the data's index, but none of its columns
    code: Array  # the stratum that each was drawn from
    complete: bool  # whether the counts are exact
    most: int  # rows in each stratum, roughly

    @classmethod
    def of(cls, rows: Rows, code: Array, most: int, share: float = 1.0) -> RowSample:
        """`share` is about how much of the whole frame these rows are."""
        whole = cls(replace(rows, data=rows.data.iloc[:, :0]), code, True, most)
        if (counted := whole.counted()) is not whole:
            return counted.thinned(most)
        return whole.thinned(int(most * share) + 1)

    @classmethod
    def by_outcome(cls, rows: Rows, arms: int, share: float) -> RowSample:
        """Zeros are sampled apart from the rest, so that rare events are not lost among them."""
        most = SAMPLED_VALUES // (2 * arms * (rows.units.basis.shape[1] + 1))
        return cls.of(rows, 2 * rows.stratum(arms) + (rows.y != 0), most, share)

    @classmethod
    def merge(cls, parts: Sequence[RowSample]) -> RowSample:
        pieces = [(p.rows.units.basis, p.rows.y, p.rows.arm, p.rows.sizes, p.code) for p in parts]
        basis, y, arm, count, code = map(np.concatenate, zip(*pieces))
        first, *others = (part.rows.data.index for part in parts)
        rows = Rows(Units(basis), y, arm, pd.DataFrame(index=first.append(others)), count=count)
        merged = cls(rows, code, all(part.complete for part in parts), parts[0].most).counted()
        return merged.thinned(merged.most) if np.bincount(code).max() > 2 * merged.most else merged

    def counted(self) -> RowSample:
        """With each distinct row once, if the first rows show that many repeat."""
        if 10 * len(self._distinct(slice(_ROWS_TO_JUDGE_BY))[0]) > 9 * min(
            len(self.code), _ROWS_TO_JUDGE_BY
        ):
            return self
        first, cell = self._distinct(slice(None))
        return self._take(first, np.bincount(cell, self.rows.count).astype(float))

    def _distinct(self, chosen: slice) -> tuple[Array, Array]:
        y = np.nan_to_num(self.rows.y[chosen])
        return self.rows.units.take(chosen).distinct(self.code[chosen], self.rows.arm[chosen], y)

    def thinned(self, most: int) -> RowSample:
        """Rows are kept in proportion to their counts, and weighted back (Horvitz and Thompson)."""
        rows, code = self.rows, self.code
        sizes, total = np.bincount(code), np.bincount(code, rows.count)
        if sizes.max() <= most:
            return self._take(np.arange(len(code)), rows.sizes.astype(float))
        chance = np.where(sizes > most, most / np.maximum(total, 1), 1.0)[code]
        if rows.count is not None:
            chance *= rows.count
        # Each column's extremes show every level, and any far-out unit.
        for column in (*rows.units.basis.T[1:], np.where(np.isnan(rows.y), 0.0, rows.y)):
            chance[[column.argmin(), column.argmax()]] = 1
        kept = np.flatnonzero(generator(len(code)).random(len(code)) < chance)
        count = (1.0 if rows.count is None else rows.count[kept]) / np.minimum(chance[kept], 1)
        count *= total[code[kept]] / np.bincount(code[kept], count)[code[kept]]
        return replace(self._take(kept, count), complete=False)

    def _take(self, kept: Array, count: Array) -> RowSample:
        return replace(self, rows=replace(self.rows.take(kept), count=count), code=self.code[kept])
