"""Where an experiment's rows come from: one block in memory, or a Dask frame's many."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.rows import Rows

type Work[T] = Callable[[Rows, Array | None], T]
type Merge[T] = Callable[[list[T]], T]


@dataclass(frozen=True)
class Subgroups:
    """The division of the units that a `by=` makes."""

    by: Any
    labels: pd.Index
    counts: Array  # (subgroups, strata)
    codes: Array | None  # each unit's position in `labels`, if the rows are in memory
    find_factors: Callable[[], Array]
    combinations: pd.MultiIndex | None = None  # of several columns, which `labels` only number

    @cached_property
    def factors(self) -> Array:
        """The R factors of `[basis, y]`: (subgroups, strata, width + 1, width + 1)."""
        return self.find_factors()


class Source(ABC):
    """The experiment's rows, a block at a time. The basis is centred at the design's origin."""

    @property
    @abstractmethod
    def examples(self) -> Rows:
        """Rows in memory that show every level in every stratum that has it."""

    @property
    @abstractmethod
    def stand_ins(self) -> Rows:
        """The rows, or a sample of them whose counts make it stand for all."""

    @abstractmethod
    def subgroups(self, by: Any) -> Subgroups:
        """The subgroups of a column's name, or of one label for each unit."""

    @abstractmethod
    def reduce[T](self, work: Work[T], merge: Merge[T], by: Any = None) -> T:
        """Merge the results of `work(rows, subgroup)` on every block that has rows.

        `subgroup` is each unit's position in `subgroups(by).labels`, or None without `by`, which
        may also be the `Subgroups` themselves. `merge` takes a list of results, its own among
        them, and a lone result may never reach it. Both may be pickled.
        """

    def sharing[T](
        self, work: Callable[[Rows], T], merge: Merge[T], other: Callable[[Any], None]
    ) -> T:
        """Merge `work` on every block. Where passes are dear, `other(source)` shares this one."""
        return self.reduce(lambda rows, _: work(rows), merge)

    def _divide(self, by: Any) -> Subgroups:
        return by if isinstance(by, Subgroups) else self.subgroups(by)


@dataclass(frozen=True)
class InMemory(Source):
    rows: Rows
    arms: int

    @property
    def examples(self) -> Rows:
        return self.rows

    @property
    def stand_ins(self) -> Rows:
        return self.rows

    def subgroups(self, by: Any) -> Subgroups:
        codes, labels = self.rows.subgroups(by)
        division = self.arms, codes, len(labels)
        counts = self.rows.counts(*division)
        return Subgroups(by, labels, counts, codes, partial(self.rows.factors, *division))

    def reduce[T](self, work: Work[T], merge: Merge[T], by: Any = None) -> T:
        return work(self.rows, None if by is None else self._divide(by).codes)
