"""The survey and the reduction of every partition, in one reading where the frame's ends allow.

The rows are reduced with the arms and levels that the ends show. That work is kept if the survey
then finds no others.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.frames import clean_columns
from causalimpute.design.missing_codes import Extremes, find_extremes, merge_extremes
from causalimpute.design.partitioned import graph
from causalimpute.design.partitioned.reduction import Pass, Reducer
from causalimpute.design.partitioned.sample import RowSample
from causalimpute.design.partitioned.survey import Findings, Survey
from causalimpute.design.r_factors import merge_strata
from causalimpute.design.rows import Rows
from causalimpute.exceptions import CausalImputeError


@dataclass(frozen=True)
class Reduced:
    factors: Array
    sample: RowSample | None
    extremes: Extremes

    @staticmethod
    def merge(parts: Sequence[Reduced]) -> Reduced:
        samples = [part.sample for part in parts if part.sample is not None]
        factors = merge_strata([part.factors for part in parts])
        extremes = merge_extremes([part.extremes for part in parts])
        return Reduced(factors, RowSample.merge(samples) if samples else None, extremes)


type Outcome = tuple[list[Reduced], Array]  # as `Pass.run` gives


def reduction(reducer: Reducer, sampled: bool | None, partitions: int) -> Pass[Reduced]:
    """`sampled` says whether the family needs a sample. None: if the outcome is two-valued."""
    sampled = bool(reducer.reader.outcome_levels) if sampled is None else sampled
    formula, treatment = reducer.screener.formula, reducer.screener.treatment

    def work(rows: Rows) -> Reduced:
        frame = clean_columns(rows.data, formula.columns)
        reducer.refuse_pooling(frame, ~np.isnan(rows.y))
        extremes = find_extremes(formula, treatment, frame, rows.data.index, rows.count)
        sample = RowSample.by_outcome(rows, reducer.arms, 1 / partitions) if sampled else None
        return Reduced(rows.factors(reducer.arms)[0], sample, extremes)

    return Pass(reducer, work, Reduced.merge)


@dataclass(frozen=True)
class FirstPass:
    survey: Survey
    guess: Pass[Reduced] | None = None

    def run(self, parts: Sequence[graph.Delayed]) -> tuple[Findings, Outcome | None]:
        job = graph.shared(self)
        leaves = [graph.attempt(FirstPass.look, job, part) for part in parts]
        return graph.fold(leaves, FirstPass.merge, job)

    def look(self, part: pd.DataFrame) -> tuple[Findings, Outcome | None]:
        table, everyone = self.survey.screener.clean(part.reset_index(drop=True))
        screened = self.survey.screener.screen(table, everyone)
        found = self.survey.findings(table, everyone, screened)
        if self.guess is not None and not found.undefined:
            labelled = screened.data.set_axis(part.index[screened.data.index])
            with suppress(CausalImputeError):  # a new level, or a fault that comes up again later
                return found, self.guess.of(replace(screened, data=labelled))
        return found, None

    def merge(
        self, parts: Sequence[tuple[Findings, Outcome | None]]
    ) -> tuple[Findings, Outcome | None]:
        found = self.survey.merge([findings for findings, _ in parts])
        outcomes = [outcome for _, outcome in parts if outcome is not None]
        if self.guess is None or len(outcomes) < len(parts):
            return found, None
        return found, self.guess.join(outcomes)


def read_alike(guess: Reducer, settled: Reducer) -> bool:
    """Whether both make the same arrays of the examples, which show every arm and level."""
    try:
        one, other = (reducer.reader.read(settled.examples) for reducer in (guess, settled))
    except CausalImputeError:
        return False
    pairs = (one.units.basis, other.units.basis), (one.y, other.y), (one.arm, other.arm)
    same_kind = bool(guess.reader.outcome_levels) == bool(settled.reader.outcome_levels)
    return same_kind and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
