"""Which rows are usable, and what to say of those that are not."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.formula import Formula
from causalimpute.design.frames import (
    Gaps,
    clean_columns,
    count_gaps,
    describe_gaps,
    empty_rows,
    missing_rows,
)
from causalimpute.design.names import quoted
from causalimpute.design.outcome import as_outcome
from causalimpute.design.table import Table
from causalimpute.design.weights import refuse_total_rows, split_trials
from causalimpute.exceptions import CausalImputeError


@dataclass(frozen=True)
class Screened:
    """A frame's usable rows."""

    data: pd.DataFrame  # as the user gave them
    frame: pd.DataFrame  # the used columns, cleaned
    observed: Array  # whether the outcome is there
    gaps: Gaps
    dropped: int
    count: Array | None = None  # as in `Rows`, as is `source`
    source: Array | None = None
    event: Array | None = None  # under trials=, the outcome of each row's units

    def take(self, rows: Array | slice) -> Screened:
        frame = self.frame.iloc[rows].reset_index(drop=True)
        names = "observed", "count", "source", "event"
        arrays = {name: a[rows] for name in names if (a := getattr(self, name)) is not None}
        return replace(self, data=self.data.iloc[rows], frame=frame, **arrays)


def screen(
    formula: Formula, table: Table, frame: pd.DataFrame, treatment: str, missing: str
) -> Screened:
    """Set aside rows with missing values, before any transform can see them."""
    data = table.frame
    if (empty := empty_rows(table, frame)).any():
        data, frame = data[~empty], clean_columns(data[~empty], frame)
    count, events = formula.weighting.counts(frame), None
    if count is not None:
        refuse_total_rows(Table(data, table.native), count)
        events = _events(formula, frame, count)
        if not (filled := count > 0).all():
            data, frame = data[filled], clean_columns(data[filled], frame)
            count, events = count[filled], None if events is None else events[filled]
    gaps = missing_rows(frame, formula.factors, [treatment, *formula.read_whole])
    no_outcome = missing_rows(frame[list(formula.outcome.columns)], [formula.outcome], [])
    if missing != "impute":
        gaps = {name: gaps.get(name, False) | rows for name, rows in no_outcome.items()} | {
            name: rows for name, rows in gaps.items() if name not in no_outcome
        }
    keep, observed = _complete(gaps, len(frame)), _complete(no_outcome, len(frame))
    arms = frame[treatment]
    if arms.hasnans:  # a gap turns True into 1.0, but the arm keeps its name
        named = clean_columns(data[arms.notna().to_numpy()], [treatment])[treatment]
        arms = named.astype(object).set_axis(arms.dropna().index).reindex(arms.index)
    counts = count_gaps(gaps, arms)
    if gaps:
        data, frame, observed = data[keep], clean_columns(data[keep], frame), observed[keep]
    screened = Screened(data, frame, observed, counts, int((~keep).sum()))
    if count is None:
        return screened
    if events is None:
        return replace(screened, count=count[keep])
    source, event, count = split_trials(events[keep], count[keep])
    return replace(screened.take(source), count=count, source=source, event=event)


def _events(formula: Formula, frame: pd.DataFrame, trials: Array) -> Array | None:
    if formula.weighting.trials is None:
        return None
    outcome = formula.outcome
    column = as_outcome(outcome.text, outcome.evaluate(frame, {}))
    return formula.weighting.events(outcome.text, column, trials)


def _complete(gaps: dict[str, Array], rows: int) -> Array:
    """The rows that have no gap in any of these columns."""
    return ~np.logical_or.reduce([np.zeros(rows, bool), *gaps.values()])


def refuse_gaps(
    gaps: Gaps, treatment: str, missing: str, formula: Formula, caller: str = "Model"
) -> None:
    if not gaps or missing == "drop":
        return
    ways = ['leave those rows out with missing="drop"']
    columns = dict.fromkeys(name for name, _ in gaps)
    if missing == "impute":
        drop = f"data.dropna(subset={list(columns)!r})"
        ways = [f'missing="impute" fills outcomes only, so remove those rows with {drop}']
    elif caller == "Model" and any(name in formula.outcome.columns for name in columns):
        ways.append('keep units that lack only the outcome with missing="impute"')
    if (took := formula.received) in columns:  # often left blank for those who were not offered it
        ways.insert(0, f"if a blank in {took} means not taken, fill it in, as with .fillna(0)")
    if covariates := [n for n in columns if n in formula.variables and n != treatment]:
        name = quoted(covariates[0])
        ways.append(
            f"fill a covariate in the formula, a number as I({name}.isna()) + I({name}.fillna(0)) "
            f"and a label as C({name}.fillna('unknown'))"
        )
    raise CausalImputeError(
        f"Missing values in {describe_gaps(gaps, treatment)}. Ways out: {'; or '.join(ways)}."
    )
