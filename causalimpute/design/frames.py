"""Any data frame -> the used columns in plain dtypes, and the rows that have what is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.expression import Expression
from causalimpute.design.labels import is_text
from causalimpute.exceptions import CausalImputeError, unknown

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}

type Gaps = Counter[tuple[str, str]]  # (column, arm) -> rows in which the column is missing


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame of our own with text for column names. It shares memory until written to."""
    if isinstance(data, Mapping):
        data = pd.DataFrame(dict(data))
    elif not isinstance(data, pd.DataFrame):
        other = nw.from_native(data, eager_only=True, pass_through=True)
        if not isinstance(other, nw.DataFrame):
            raise CausalImputeError(
                f"data must be a pandas, polars or Arrow frame, not a {type(data).__name__}."
            )
        data = pd.DataFrame({column.name: column.to_numpy() for column in other.iter_columns()})
    return data.set_axis([str(name) for name in data.columns], axis=1)


def clean_columns(data: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The named columns under a plain index, as float64, int64, bool, text or categorical."""
    columns = {}
    for name in names:
        if name not in data.columns:
            raise unknown("column", name, data.columns)
        if isinstance(column := data[name], pd.DataFrame):
            raise CausalImputeError(f"Several columns are called {name!r}. Rename all but one.")
        columns[name] = _clean(column.reset_index(drop=True))
    return pd.DataFrame(columns, index=pd.RangeIndex(len(data)), copy=False)


def _clean(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    kind = column.dtype.kind
    if isinstance(column.dtype, pd.ArrowDtype) and kind in "OU":
        column = column.astype(object)
    if column.dtype == object:
        content = pd.api.types.infer_dtype(column, skipna=True)
        if content in _NUMBER_KINDS:
            kind = {"integer": "i", "boolean": "b"}.get(content, "f")
    if kind in "biuf":
        if kind == "f" or column.hasnans:
            if column.dtype == np.float64:
                return column
            return pd.Series(column.to_numpy(float, na_value=np.nan))
        too_wide = kind != "b" and column.dtype != np.int64 and column.max() >= 2**63
        return column if too_wide else column.astype(bool if kind == "b" else np.int64)
    if is_text(column) or isinstance(column.dtype, pd.CategoricalDtype):
        # A spreadsheet's empty cell is a missing value, not a label.
        blank = [v for v in column.unique() if isinstance(v, str) and not v.strip()]
        column = column.mask(column.isin(blank)) if blank else column
        if isinstance(column.dtype, pd.StringDtype):
            return column.astype("str")
    return column


def missing_rows(
    frame: pd.DataFrame, factors: Sequence[Expression], required: Iterable[str]
) -> dict[str, Array]:
    """For each column that has them, the rows whose missing value the formula does not fill."""
    absent = {name: frame[name].isna().to_numpy() for name in frame if frame[name].hasnans}
    gaps = {name: absent[name] for name in required if name in absent}
    for factor in factors:
        incomplete = [name for name in factor.columns if name in absent]
        unfilled: Array | bool = True
        if incomplete and factor.fills_gaps:
            values = factor.evaluate(frame, {})
            unfilled = (
                pd.DataFrame(getattr(values, "__wrapped__", values)).isna().any(axis=1).values
            )
        for name in incomplete:
            gaps[name] = gaps.get(name, False) | (absent[name] & unfilled)
    return {name: rows for name, rows in gaps.items() if rows.any()}


def empty_rows(data: pd.DataFrame, frame: pd.DataFrame) -> Array:
    """The rows that hold nothing in any column, as a spreadsheet's trailing lines do."""
    empty = np.zeros(len(frame), bool)
    if all(frame[name].hasnans for name in frame):
        suspects = np.flatnonzero(frame.isna().all(axis=1))
        cells = data.iloc[suspects].astype(object)
        blank = cells.isna() | cells.map(lambda v: isinstance(v, str) and not v.strip())
        empty[suspects] = blank.all(axis=1)
    return empty


def count_gaps(gaps: Mapping[str, Array], treatment: pd.Series) -> Gaps:
    counts: Gaps = Counter()
    for name, rows in gaps.items():
        for arm, count in treatment[rows].value_counts(dropna=False, sort=False).items():
            whole = isinstance(arm, float) and arm.is_integer()
            label = "missing" if pd.isna(arm) else f"{arm:.0f}" if whole else str(arm)
            counts[name, label] += int(count)
    return +counts


def describe_gaps(gaps: Gaps, treatment: str) -> str:
    """As in `age: 3 (treat=0: 2, treat=1: 1)`."""
    described = []
    for column in dict.fromkeys(name for name, _ in gaps):
        by_arm = {arm: count for (name, arm), count in sorted(gaps.items()) if name == column}
        arms = ", ".join(f"{treatment}={arm}: {count:,}" for arm, count in by_arm.items())
        described.append(f"{column}: {sum(by_arm.values()):,} ({arms})")
    return "; ".join(described)
