"""Rows that stand for many units, and survey weights."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.labels import as_numbers, fold
from causalimpute.design.table import Table
from causalimpute.exceptions import CausalImputeError, listing

MAX_UNITS = 10**12
_MANY = 20  # units in a row
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "all", "overall")
COUNTS_SPELLING = (
    'Write the count of events alone before the ~, and pass trials=, as Model("conversions ~ arm", '
    'data, trials="visitors").'
)


@dataclass(frozen=True)
class Weighting:
    """The columns that `Model`'s arguments of these names refer to."""

    weights: str | None = None
    trials: str | None = None
    sampling_weights: str | None = None

    def __post_init__(self) -> None:
        for argument, name in self.given.items():
            if not isinstance(name, str):
                raise CausalImputeError(
                    f"{argument}= is the name of a column, not a {type(name).__name__}. Add the "
                    f'values to the data, as data.assign(n=...), and pass {argument}="n".'
                )
        if self.weights is not None and self.trials is not None:
            raise CausalImputeError(
                "Pass weights= or trials=, not both. Multiply the events and the trials by the "
                "weights, and pass trials=."
            )

    @property
    def given(self) -> dict[str, str]:
        return {argument: name for argument, name in vars(self).items() if name is not None}

    @property
    def counted(self) -> bool:
        """Whether a row may be more than one unit."""
        return self.weights is not None or self.trials is not None

    def counts(self, frame: pd.DataFrame) -> Array | None:
        """The number of units in each of the user's rows."""
        argument = "weights" if self.trials is None else "trials"
        if (name := self.given.get(argument)) is None:
            return None
        hint = f" For survey weights, pass sampling_weights={name!r}." * (argument == "weights")
        counts = _whole(f"{argument}={name!r}", _numbers(argument, frame[name]), "units", hint)
        if not 0 < counts.sum() <= MAX_UNITS:
            raise CausalImputeError(
                f"{argument}={name!r} adds up to {counts.sum():,.0f} units, and must be between 1 "
                f"and {MAX_UNITS:,}. Look for a wrong column, or a code for missing values."
            )
        return counts.astype(np.int64)

    def events(self, name: str, outcome: pd.Series, trials: Array) -> Array:
        """The outcome as a count of events among `trials`, or NaN where it is missing."""
        hint = f" If it is a rate, write I(np.round({name} * {self.trials}))."
        events = _whole(
            f"With trials=, the outcome {name}", as_numbers(name, outcome), "events", hint
        )
        if (over := events > trials).any():
            raise CausalImputeError(
                f"{name} exceeds trials={self.trials!r} in {over.sum():,} of the rows, as "
                f"{events[over][0]:,.0f} events among {trials[over][0]:,} units. If a unit can "
                f'have several events, pass exposure={self.trials!r}, family="negative_binomial".'
            )
        return events

    def refuse_averages(self, name: str, y: Array, count: Array, way_out: str) -> None:
        """R and statsmodels weight a rate or a mean by its size. Here that would lose its noise."""
        if self.weights is None:
            return
        # In a true table of frequencies, an outcome that many units had recurs in other rows.
        unshared = ~pd.Series(y).duplicated(keep=False).to_numpy() & (count >= _MANY)
        averaged = count[unshared].sum() > 0.75 * count.sum()
        between = (y > 0) & (y < 1)
        events = y[between] * count[between]
        proportions = y.min() >= 0 and y.max() <= 1 and len(np.unique(y[between])) > 1
        if proportions and (averaged or np.allclose(events, np.rint(events), 1e-7, 0)):
            kind, fix = "rate", COUNTS_SPELLING
        elif averaged:
            kind = "mean or a total"
            fix = (
                "Give a row for each unit, or for each value that units had. If the outcome counts "
                f"events, pass trials={self.weights!r}; for survey weights, "
                f"sampling_weights={self.weights!r}."
            )
        else:
            return
        raise CausalImputeError(
            f"{name} looks like a {kind} among {self.weights} units, but weights= says that each "
            "of them had that very outcome, which would make the intervals far too narrow. "
            f"{fix} If each unit did have it, write {way_out}."
        )

    def survey(self, frame: pd.DataFrame, count: Array | None) -> Array | None:
        """The sampling weights, scaled to a mean of one over the units."""
        if (name := self.sampling_weights) is None:
            return None
        weights = _numbers("sampling_weights", frame[name])
        if len(bad := weights[~((weights > 0) & (weights < np.inf))]):
            raise CausalImputeError(
                f"sampling_weights={name!r} must be positive and finite, but has "
                f"{listing(np.unique(bad), 3)} in {len(bad):,} of the rows. Correct them, or "
                "remove rows that stand for no one."
            )
        weights = weights / weights.max()
        return weights / np.average(weights, weights=count)


UNWEIGHTED = Weighting()


def _numbers(argument: str, column: pd.Series) -> Array:
    if column.hasnans:
        raise CausalImputeError(
            f"{argument}={column.name!r} is missing in {column.isna().sum():,} of the rows. Fill "
            "it in, or remove those rows."
        )
    return as_numbers(str(column.name), column)


def _whole(subject: str, values: Array, of: str, if_fractional: str) -> Array:
    """Counts that were computed, as a rate times a size, may be off by rounding."""
    rounded = np.rint(values)
    invalid = (values < 0) | np.isinf(values)
    if not (bad := invalid | ~np.isclose(values, rounded, 1e-12, 1e-9, equal_nan=True)).any():
        return rounded
    raise CausalImputeError(
        f"{subject} counts {of}, so it holds whole numbers from 0 up, but has "
        f"{listing(np.unique(values[bad]), 3)} in {bad.sum():,} of the rows."
        f"{' Correct or remove them.' if invalid.any() else if_fractional}"
    )


def refuse_total_rows(table: Table, count: Array) -> None:
    """A report's rows of totals count every unit again. The largest row is then one of them."""
    for name in table.text_columns:
        column = table.having([name])[[name]].iloc[:, 0]  # another may have the same name
        if not isinstance(label := column.iloc[count.argmax()], str) or fold(label) not in _TOTALS:
            continue
        if column.nunique() > 2 and 2 * count[column.isin([label])].sum() == count.sum():
            raise CausalImputeError(
                f"The rows in which {name} is {label!r} add up the others, so every unit would "
                f"count twice. Remove them, as data[data[{name!r}] != {label!r}]. If they are "
                "other units, give them another label."
            )


def split_trials(events: Array, trials: Array) -> tuple[Array, Array, Array]:
    """Each row as its units without the event and those with it: (the row, outcome, count)."""
    lost = np.isnan(events)
    hits = np.where(lost, 0, events).astype(np.int64)
    counts = np.column_stack([trials - hits, hits])
    row, outcome = np.nonzero(counts)
    return row, np.where(lost[row], np.nan, outcome), counts[row, outcome]


def proportional_sample(count: Array, most: int) -> Array:
    """The row of each unit; or past `most` units, of evenly spaced ones and one from every row."""
    ends = np.rint(np.cumsum(count) * min(most / count.sum(), 1)).astype(np.intp)
    return np.repeat(np.arange(len(count)), np.maximum(np.diff(ends, prepend=0), 1))
