"""Any data frame -> the used columns in plain dtypes, and the rows that have what is needed."""

import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.expression import Expression, unwrapped
from causalimpute.design.labels import is_text
from causalimpute.design.names import find_column, unknown_column
from causalimpute.design.table import Table, from_arrow
from causalimpute.exceptions import CausalImputeError

_KINDS = {"integer": "i", "boolean": "b"} | dict.fromkeys(
    ["floating", "mixed-integer-float", "decimal", "empty"], "f"
)

type Gaps = Counter[tuple[str, str]]  # (column, arm) -> rows in which the column is missing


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
    if isinstance(column.dtype, pd.ArrowDtype):
        column = from_arrow(name, column.array.__arrow_array__()).set_axis(column.index)
    kind = column.dtype.kind
    if is_text(column) or isinstance(column.dtype, pd.CategoricalDtype):
        column = _without_blanks(name, column)
    if column.dtype == object:
        kind = _kind_of_objects(column)
    if kind in "biuf":
        if kind == "f" or column.hasnans:
            if column.dtype == np.float64:
                return column
            values = column.to_numpy(float, na_value=np.nan)
            if (precision := _precision(column)) in (np.float16, np.float32):
                values = _as_written(values, precision)
            return pd.Series(values, column.index)
        fits = kind == "b" or column.dtype == np.int64
        too_wide = not fits and (column.max() >= 2**63 or column.min() < -(2**63))
        return (
            column.infer_objects() if too_wide else column.astype(bool if kind == "b" else np.int64)
        )
    return column.astype("str") if isinstance(column.dtype, pd.StringDtype) else column


def _precision(column: pd.Series) -> Any:
    dtype = getattr(column.dtype, "subtype", column.dtype)
    return getattr(dtype, "numpy_dtype", dtype)


def _as_written(values: Array, precision: Any) -> Array:
    """The short decimals that round to these values: 1.2, where a cast gives 1.2000000477.

    So sums, distances and comparisons tie exactly where they would in double precision.
    """
    # For each binary exponent, the finest decimal grid whose points the precision tells apart.
    bits = np.finfo(precision).nmant + 1 - np.arange(-150, 150)
    grid = (10.0 ** np.floor(bits * np.log10(2)).clip(0))[np.frexp(values)[1] + 150]
    decimals = np.rint(values * grid) / grid
    return np.where(decimals.astype(precision) == values, decimals, values)


def _without_blanks(name: str, column: pd.Series) -> pd.Series:
    """A spreadsheet's empty cell is a missing value, not a label."""
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    try:
        values = column.cat.categories if categorical else column.unique()
    except TypeError, ValueError:
        raise CausalImputeError(
            f"{name!r} holds lists or other containers. Give each row one number or label."
        ) from None
    blank = [v for v in values.tolist() if isinstance(v, str) and not v.strip()]
    if not blank:
        return column
    return column.cat.remove_categories(blank) if categorical else column.mask(column.isin(blank))


def _kind_of_objects(column: pd.Series) -> str:
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content in ("mixed", "mixed-integer"):
        real = (isinstance(v, numbers.Real | Decimal | np.bool_) for v in column.dropna())
        return "f" if all(real) else "O"
    return _KINDS.get(content, "O")


def single_precision(column: pd.Series) -> bool:
    """Whether the values were rounded to float32, so that a copy in other units is not exact."""
    if _precision(column) != np.float32:
        return False
    return bool((column.iloc[:1000].dropna().astype(float) % 1).any())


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
            unfilled = pd.DataFrame(unwrapped(values)).isna().any(axis=1).values
        for name in incomplete:
            rows = absent[name] & unfilled if name in factor.filled else absent[name]
            gaps[name] = gaps.get(name, False) | rows
    return {name: rows for name, rows in gaps.items() if rows.any()}


def empty_rows(table: Table, frame: pd.DataFrame) -> Array:
    """The rows that hold nothing in any column, as a spreadsheet's trailing lines do."""
    empty = np.zeros(len(frame), bool)
    if not all(frame[name].hasnans for name in frame):
        return empty
    suspects = frame.isna().all(axis=1).to_numpy()
    if suspects.any():
        cells = Table(table.frame.iloc[suspects], table.native).having(table.columns).astype(object)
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
