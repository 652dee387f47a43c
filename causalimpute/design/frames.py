"""Any data frame -> the used columns in plain dtypes, and the rows that have what is needed."""

from __future__ import annotations

import numbers
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.expression import Expression
from causalimpute.design.labels import is_text
from causalimpute.design.names import find_column, unknown_column
from causalimpute.exceptions import CausalImputeError

_KINDS = {"integer": "i", "boolean": "b"} | dict.fromkeys(
    ["floating", "mixed-integer-float", "decimal", "empty"], "f"
)

type Gaps = Counter[tuple[str, str]]  # (column, arm) -> rows in which the column is missing


def is_dask(data: Any) -> bool:
    """Without importing Dask: whoever has one of its frames has done that."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame of our own with text for column names. It shares memory until written to."""
    if is_dask(data):
        raise CausalImputeError(
            "This needs the rows in memory, and only Model takes a Dask frame. Pass "
            "data.compute(), or a sample: data.sample(frac=...).compute()."
        )
    if isinstance(data, Mapping):
        one_row = all(np.isscalar(value) for value in data.values())
        try:
            data = pd.DataFrame([data] if one_row else dict(data))
        except ValueError as error:
            raise CausalImputeError(
                f"data must map each name to one value for each row: {error}."
            ) from None
    elif not isinstance(data, pd.DataFrame):
        other = nw.from_native(data, pass_through=True)
        if not isinstance(other, nw.DataFrame):
            way_out = "data.collect()" if isinstance(other, nw.LazyFrame) else "a pd.DataFrame"
            raise CausalImputeError(
                f"data must be a pandas, polars or Arrow frame, not a {type(data).__name__}. "
                f"Pass {way_out}."
            )
        data = pd.DataFrame(
            {column.name: _from_narwhals(column) for column in other.iter_columns()}
        )
    return data.set_axis([str(name) for name in data.columns], axis=1)


def _from_narwhals(column: nw.Series[Any]) -> Any:
    # Not to_pandas(), which needs pyarrow.
    if column.dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_numpy(), column.dtype.categories, ordered=True)
    return column.to_numpy()


def clean_columns(data: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The named columns under a plain index, as float64, int64, bool, text or categorical."""
    columns = {}
    for name in names:
        if (found := find_column(name, data.columns)) is None:
            raise unknown_column(name, data.columns, data.index.names)
        if isinstance(column := data[found], pd.DataFrame):
            raise CausalImputeError(f"Several columns are called {name!r}. Rename all but one.")
        columns[name] = clean_column(name, column.reset_index(drop=True))
    return pd.DataFrame(columns, index=pd.RangeIndex(len(data)), copy=False)


def clean_column(name: str, column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    kind = column.dtype.kind
    if isinstance(column.dtype, pd.ArrowDtype) and kind in "OU":
        column = column.astype(object)
    if is_text(column) or isinstance(column.dtype, pd.CategoricalDtype):
        column = _without_blanks(name, column)
    if column.dtype == object:
        kind = _kind_of_objects(column)
    if kind in "biuf":
        if kind == "f" or column.hasnans:
            if column.dtype == np.float64:
                return column
            return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
        too_wide = kind != "b" and column.dtype != np.int64 and column.max() >= 2**63
        return column if too_wide else column.astype(bool if kind == "b" else np.int64)
    return column.astype("str") if isinstance(column.dtype, pd.StringDtype) else column


def _without_blanks(name: str, column: pd.Series) -> pd.Series:
    """A spreadsheet's empty cell is a missing value, not a label."""
    try:
        values = column.unique()
    except TypeError:
        raise CausalImputeError(
            f"{name!r} holds lists or other containers. Give each row one number or label."
        ) from None
    blank = [v for v in values.tolist() if isinstance(v, str) and not v.strip()]
    return column.mask(column.isin(blank)) if blank else column


def _kind_of_objects(column: pd.Series) -> str:
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content in ("mixed", "mixed-integer"):
        real = (isinstance(v, numbers.Real | Decimal | np.bool_) for v in column.dropna())
        return "f" if all(real) else "O"
    return _KINDS.get(content, "O")


def single_precision(column: pd.Series) -> bool:
    """Whether the values were rounded to float32, so that a copy in other units is not exact."""
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    return dtype == np.float32 and bool((column.iloc[:1000].dropna().astype(float) % 1).any())


def missing_rows(
    frame: pd.DataFrame, factors: Sequence[Expression], required: Iterable[str]
) -> dict[str, Array]:
    """For each column that has them, the rows whose missing value the formula does not fill."""
    absent = {name: frame[name].isna().to_numpy() for name in frame if frame[name].hasnans}
    gaps = {name: absent[name] for name in required if name in absent}
    for factor in factors:
        incomplete = [name for name in factor.columns if name in absent]
        unfilled: Any = True
        if factor.filled.intersection(incomplete):
            values = factor.evaluate(frame, {})
            unfilled = (
                pd.DataFrame(getattr(values, "__wrapped__", values)).isna().any(axis=1).values
            )
        for name in incomplete:
            rows = absent[name] & unfilled if name in factor.filled else absent[name]
            gaps[name] = gaps.get(name, False) | rows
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
            counts[name, _arm_text(arm)] += int(count)
    return +counts


def _arm_text(arm: Any) -> str:
    whole = isinstance(arm, float) and arm.is_integer()
    return "missing" if pd.isna(arm) else f"{arm:.0f}" if whole else str(arm)


def refuse_lost_arms(gaps: Gaps, treatment: pd.Series) -> None:
    """Refuse to drop a whole arm, which would change the experiment without a word."""
    left = {"missing", *map(_arm_text, treatment.unique())} if gaps else set()
    if lost := Counter({key: count for key, count in gaps.items() if key[1] not in left}):
        raise CausalImputeError(
            f"No row of the arm {treatment.name}={next(iter(lost))[1]} is complete. Missing: "
            f"{describe_gaps(lost, str(treatment.name))}. Remove that arm from the data, or the "
            "column from the formula."
        )


def describe_gaps(gaps: Gaps, treatment: str) -> str:
    """As in `age: 3 (treat=0: 2, treat=1: 1)`."""
    described = []
    for column in dict.fromkeys(name for name, _ in gaps):
        by_arm = {arm: count for (name, arm), count in sorted(gaps.items()) if name == column}
        arms = ", ".join(f"{treatment}={arm}: {count:,}" for arm, count in by_arm.items())
        described.append(f"{column}: {sum(by_arm.values()):,} ({arms})")
    return "; ".join(described)
