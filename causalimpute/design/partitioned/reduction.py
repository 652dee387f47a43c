"""One partition -> its screened rows, and those -> triangular factors that merge exactly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, blocks
from causalimpute.design.build import Reader, Screened, screen
from causalimpute.design.coding import Coding, NotFiniteError
from causalimpute.design.formula import Formula
from causalimpute.design.frames import as_frame, clean_columns
from causalimpute.design.new_units import refuse_pooling
from causalimpute.design.partitioned.transforms import unscaled
from causalimpute.design.rows import Rows
from causalimpute.design.triangle import merge, sizes

_VALUES_AT_ONCE = 2**24  # of the basis, which can be far wider than the partition


@dataclass(frozen=True)
class Screener:
    formula: Formula
    treatment: str
    missing: str

    def clean(self, part: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        data = as_frame(part)
        return data, clean_columns(data, self.formula.columns)

    def screen(self, data: pd.DataFrame, frame: pd.DataFrame) -> Screened:
        terms = tuple(tuple(map(unscaled, term)) for term in self.formula.terms)
        formula = replace(self.formula, outcome=unscaled(self.formula.outcome), terms=terms)
        return screen(formula, data, frame, self.treatment, self.missing)

    def __call__(self, part: pd.DataFrame) -> Screened:
        return self.screen(*self.clean(part))


@dataclass(frozen=True)
class Reduction:
    factors: Array  # (strata, width + 1, width + 1)
    counts: Array  # (partitions, strata)
    undefined: dict[str, int]  # rows that could not be read, by the name of the cause

    @staticmethod
    def merge(parts: Sequence[Reduction]) -> Reduction:
        return Reduction(
            merge_strata([part.factors for part in parts]),
            np.vstack([part.counts for part in parts]),
            add_counts([part.undefined for part in parts]),
        )


@dataclass(frozen=True)
class Reducer:
    """Reads any partition as the witness was read, about one origin."""

    screener: Screener
    reader: Reader
    witness: Screened
    origin: Array

    def read(self, screened: Screened) -> Rows:
        rows = self.reader.read(screened)
        rows.units.basis[:] -= self.origin
        return rows

    def pieces(self, screened: Screened) -> list[Screened]:
        return [
            replace(
                screened,
                data=screened.data.iloc[rows],
                frame=screened.frame.iloc[rows].reset_index(drop=True),
                observed=screened.observed[rows],
            )
            for rows in blocks(len(screened.frame), _VALUES_AT_ONCE // len(self.origin))
        ]

    @property
    def shape(self) -> tuple[int, int, int]:
        return 2 * len(self.reader.encoder.arms.labels), len(self.origin) + 1, len(self.origin) + 1

    def reduce(self, screened: Screened) -> Reduction:
        factors, undefined = np.zeros(self.shape), []
        for piece in self.pieces(screened):
            try:
                factors = merge_strata([factors, self.reader.reduce(self.read(piece))])
            except NotFiniteError as error:
                undefined.append(dict([error.args]))
            else:
                self._refuse_pooling(piece)
        return Reduction(factors, sizes(factors)[None], add_counts(undefined))

    @cached_property
    def _outcome(self) -> Coding:
        outcome, known = self.screener.formula.outcome, self.witness.frame[self.witness.observed]
        return Coding.fit(outcome, known, self.reader.outcome_state)[0]

    def _refuse_pooling(self, screened: Screened) -> None:
        encoder, both = self.reader.encoder, (self.witness, screened)
        if encoder.formula.outcome.code and screened.observed.any():
            known = (s.frame[s.observed].reset_index(drop=True) for s in both)
            refuse_pooling(self._outcome, *known)
        if computed := [coding for coding in encoder.codings.values() if coding.factor.code]:
            arms = encoder.arms
            frames = [arms.assign(s.frame, arms.codes(s.frame[arms.treatment])) for s in both]
            for coding in computed:
                refuse_pooling(coding, *frames)


def merge_strata(parts: Sequence[Array]) -> Array:
    return np.stack([merge(stratum) for stratum in zip(*parts)])


def add_counts[K](parts: Sequence[dict[K, int]]) -> dict[K, int]:
    """Unlike the sum of Counters, this keeps zeros, and so the order of the keys."""
    return {key: sum(part.get(key, 0) for part in parts) for keys in parts for key in keys}


def refuse_undefined(counts: dict[str, int]) -> None:
    for name, rows in counts.items():
        if rows:
            raise NotFiniteError(name, rows)
