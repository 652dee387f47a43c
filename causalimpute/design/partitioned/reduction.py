"""A pass over the partitions that turns each into blocks of rows, and merges some work on those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, blocks
from causalimpute.design.coding import Coding
from causalimpute.design.formula import Formula
from causalimpute.design.frames import clean_columns
from causalimpute.design.new_units import refuse_pooling
from causalimpute.design.partitioned import graph
from causalimpute.design.reader import Reader
from causalimpute.design.rows import Rows
from causalimpute.design.screening import Screened, screen
from causalimpute.design.source import Merge
from causalimpute.design.table import Table

_VALUES_AT_ONCE = 2**24  # of the basis, which can be far wider than the partition


@dataclass(frozen=True)
class Screener:
    formula: Formula
    treatment: str
    missing: str

    def clean(self, part: pd.DataFrame) -> tuple[Table, pd.DataFrame]:
        table = Table.of(part)
        return table, clean_columns(table.frame, self.formula.columns)

    def screen(self, table: Table, frame: pd.DataFrame) -> Screened:
        return screen(self.formula, table, frame, self.treatment, self.missing)

    def __call__(self, part: pd.DataFrame) -> Screened:
        return self.screen(*self.clean(part))


@dataclass(frozen=True)
class Reducer:
    """Reads any partition as the examples were read, about one origin."""

    screener: Screener
    reader: Reader
    examples: Screened
    origin: Array

    @property
    def arms(self) -> int:
        return len(self.reader.encoder.arms.labels)

    def read(self, screened: Screened) -> Rows:
        rows = self.reader.read(screened)
        rows.units.basis[:] -= self.origin
        return rows

    def refuse_pooling(self, frame: pd.DataFrame, observed: Array) -> None:
        """A median can be the same for any few rows, and yet differ in a large set."""
        encoder, examples = self.reader.encoder, self.examples
        computed = [coding for coding in encoder.codings.values() if coding.factor.code]
        if not computed and not encoder.formula.outcome.code:
            return
        if encoder.formula.outcome.code and observed.any():
            known = examples.frame[examples.observed], frame[observed]
            refuse_pooling(self._outcome.factor, self._outcome.evaluate, *known)
        arms = encoder.arms
        assigned = [arms.assign(f, arms.codes(f[arms.treatment])) for f in (examples.frame, frame)]
        for coding in computed:
            refuse_pooling(coding.factor, coding.evaluate, *assigned)

    @cached_property
    def _outcome(self) -> Coding:
        known = self.examples.frame[self.examples.observed]
        return Coding.fit(self.screener.formula.outcome, known, self.reader.outcome_state)[0]


@dataclass(frozen=True)
class Pass[T]:
    reducer: Reducer
    work: Callable[[Rows], T]
    merge: Merge[T]

    def run(self, parts: Sequence[graph.Delayed]) -> tuple[list[T], Array]:
        """The merged result, if there are rows, and the units by (partition, stratum)."""
        job = graph.shared(self)
        return graph.fold([graph.attempt(Pass.read, job, part) for part in parts], Pass.join, job)

    def read(self, part: pd.DataFrame) -> tuple[list[T], Array]:
        return self.of(self.reducer.screener(part))

    def of(self, screened: Screened) -> tuple[list[T], Array]:
        reducer = self.reducer
        results: list[T] = []
        counts = np.zeros((1, 2 * reducer.arms), np.int64)
        for block in blocks(len(screened.frame), _VALUES_AT_ONCE // len(reducer.origin)):
            rows = reducer.read(screened.take(block))
            results = self._merged([*results, self.work(rows)])
            counts += rows.counts(reducer.arms)
        return results, counts

    def join(self, parts: Sequence[tuple[list[T], Array]]) -> tuple[list[T], Array]:
        results = [result for found, _ in parts for result in found]
        return self._merged(results), np.vstack([counts for _, counts in parts])

    def _merged(self, results: list[T]) -> list[T]:
        return [self.merge(results)] if len(results) > 1 else results
