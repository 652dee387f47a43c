"""Columns of labels: their levels, and text that only looks like labels."""

import re
from collections import defaultdict
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.names import quoted, visible
from causalimpute.exceptions import CausalImputeError, listing

# Digits between symbols, as in "$1,200" or "12%". A range such as "18-24" is a label.
_NUMBER = r"[\s(<>~+\-−$€£¥₹.,]*\d[\d.,\s'’]*(?:[eE][+-]?\d+)?[\s%)$€£¥₹]*"
_NUMBER_AND_UNIT = _NUMBER + r"[^\W\d]{1,8}\.?\s*"
_DATE = r"\s*\d{1,4}([-/.])\d{1,2}\1\d{1,4}(?:[ T].*)?"
_SPELLINGS_OF_MISSING = frozenset(
    {"na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "missing", ".", "..", "?", "-", "--", "—"}
    | {"#n/a", "#null!", "#value!", "#div/0!", "#ref!", "#num!", "#name?"}
)
_FEW = 12  # so few distinct values may well be labels, such as doses or waves


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OUT" and not isinstance(column.dtype, pd.CategoricalDtype)


def without_categories(column: Any) -> Any:
    """A categorical column as its plain values; anything else as it is."""
    if not isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return column
    return column.astype(object).infer_objects()


def as_numbers(name: str, column: pd.Series) -> Array:
    """The floats of a column that has to be numeric, even if it is stored as categories."""
    if not is_numeric(column := without_categories(column)):
        raise not_numbers(name, column)
    return column.to_numpy(float)


def fold(label: object) -> str:
    """What is left of a label without its case, spacing, word separators and trailing `.0`."""
    text = visible(str(label)).casefold()
    return re.sub(r"(?<=[^\W\d])[_-](?=[^\W\d])", " ", re.sub(r"^(\d+)\.0+$", r"\1", text))


def is_among(label: Any, labels: Iterable[Any]) -> bool:
    """Like `in`, but False for an argument that cannot be a label, such as a list or pd.NA."""
    return pd.api.types.is_hashable(label) and label is not pd.NA and label in list(labels)


def find_levels(column: pd.Series) -> tuple[Array, pd.Index]:
    """Codes and levels: those in use, in a categorical's own order and otherwise sorted."""
    try:
        codes, seen = pd.factorize(column, sort=True)
    except TypeError:
        kinds = sorted({type(value).__name__ for value in column.dropna().unique()})
        raise CausalImputeError(
            f"{column.name or 'A column of labels'} mixes values of the types {listing(kinds)}. "
            "Give them one type, as with .astype(str)."
        ) from None
    return codes, pd.Index(seen.tolist(), tupleize_cols=False)


def codes_among(name: str, column: pd.Series, levels: pd.Index) -> Array:
    """The position of each value among known levels."""
    codes, seen = find_levels(column)
    known = {level: position for position, level in enumerate(levels)}
    if unseen := [value for value in seen if value not in known]:
        raise CausalImputeError(
            f"{name} has levels that the model has not seen: {listing(unseen)}. "
            f"It knows {listing(levels)}; recode or remove those rows."
        )
    return np.array([known[value] for value in seen], np.intp)[codes]


def check_labels(name: str, levels: pd.Index, categorical: bool) -> None:
    """Refuse the levels of a covariate or grouping that were not meant as so many labels."""
    if is_numeric(levels):
        return
    refuse_near_duplicates(name, levels[:50_000], ", or rename them if they really differ")
    if not categorical:
        # This one is what fillna("missing") leaves, on purpose.
        refuse_spelled_gaps(name, [v for v in levels[:50_000] if fold(v) != "missing"])


def refuse_text_numbers(name: str, column: pd.Series, may_be_labels: bool = False) -> None:
    """Numbers typed as text would get one dummy each, and "1,200" has two readings."""
    if column.dtype.kind not in "OUT":
        return
    seen = column.dropna().unique()[:2000]
    values = [str(value) for value in seen]
    as_labels = f" If the values are labels, write C({quoted(name)})." if may_be_labels else ""
    if not is_text(column):
        # Categories are labels by the user's choice, unless a reader made them from bad numbers.
        texts = [value for value in seen if isinstance(value, str)]
        gaps = any(fold(value) in _SPELLINGS_OF_MISSING for value in texts)
        # Stata's reader leaves a quantity's few labelled codes as text among its numbers.
        if texts and sum(isinstance(value, Real) for value in seen) > _FEW:
            raise not_numbers(name, column, as_labels)
        if not gaps and (len(texts) <= _FEW or all(value.isdigit() for value in texts)):
            return
    if len(values) > _FEW and 2 * sum(bool(re.fullmatch(_DATE, v)) for v in values) > len(values):
        raise CausalImputeError(
            f"{name!r} holds dates, such as {listing(values, 2)}. Convert it to a number, as "
            f"(pd.to_datetime(column) - start).dt.days.{as_labels}"
        )
    pattern = f"{_NUMBER}|{_NUMBER_AND_UNIT}" if len(values) > _FEW else _NUMBER
    numbers = [value for value in values if re.fullmatch(pattern, value)]
    if len(values) > 2 and 2 * len(numbers) >= len(values):
        raise not_numbers(name, column, as_labels)


def has_numbers(column: pd.Series) -> bool:
    return any(re.fullmatch(_NUMBER, str(value)) for value in column.dropna().unique()[:2000])


def not_numbers(name: str, column: pd.Series, way_out: str = "") -> CausalImputeError:
    """The error for a column that has to be numeric, with the values that are not."""
    if column.dtype.kind not in "OUT":
        return CausalImputeError(f"{name!r} is {column.dtype}. Convert it to a number.")
    values = pd.Series(column.dropna().unique()).astype(str)
    offending = values[pd.to_numeric(values, errors="coerce").isna()]
    return CausalImputeError(
        f"{name!r} holds text in place of numbers, such as "
        f"{listing(offending if len(offending) else values, 5)}. Convert it with pd.to_numeric, "
        f"or read the file with thousands=, decimal= and na_values=.{way_out}"
    )


def refuse_near_duplicates(name: str, levels: Iterable[object], way_out: str = "") -> None:
    spellings = defaultdict(list)
    for level in levels:
        spellings[fold(level)].append(level)
    for alike in spellings.values():
        if len(alike) > 1:
            raise CausalImputeError(
                f"{name!r} has labels that differ only in case, spacing or type: {listing(alike)}. "
                f"Give them one spelling, as with .astype(str).str.strip().str.lower(){way_out}."
            )


def refuse_spelled_gaps(name: str, levels: Iterable[object]) -> None:
    levels = list(levels)
    spellings = _SPELLINGS_OF_MISSING - ({"-"} if "+" in levels else set())
    if gaps := [level for level in levels if fold(level) in spellings]:
        raise CausalImputeError(
            f"{name!r} has the label {listing(gaps)}, which looks like a missing value. "
            "Replace it with NaN if it is one, and rename it if not."
        )
