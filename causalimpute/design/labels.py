"""Columns of labels: their levels, and text that only looks like labels."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError, listing

_NUMBER = r"[\s$€£¥(<>~+\-−]*[.,]?\d[\d.,\s'’]*(?:[eE][+-]?\d+)?[\s%)$€£]*"
_NUMBER_AND_UNIT = _NUMBER + r"[^\W\d]{1,8}\.?\s*"
_SPELLINGS_OF_MISSING = {"na", "n/a", "#n/a", "nan", "<na>", "null", "missing", ".", "?", "-"}


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OUT" and not isinstance(column.dtype, pd.CategoricalDtype)


def fold(label: object) -> str:
    """What is left of a label without its case, spacing and choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def find_levels(column: pd.Series) -> tuple[Array, pd.Index]:
    """Codes and levels: those in use, in a categorical's own order and otherwise sorted."""
    codes, seen = pd.factorize(column, sort=True)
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


def refuse_text_numbers(name: str, column: pd.Series) -> None:
    """Numbers typed as text would get one dummy each, and "1,200" has two readings."""
    if not is_text(column):
        return
    values = [str(value) for value in column.dropna().unique()[:2000]]
    pattern = f"{_NUMBER}|{_NUMBER_AND_UNIT}" if len(values) > 12 else _NUMBER
    numbers = [value for value in values if re.fullmatch(pattern, value)]
    if len(values) <= 2 or 2 * len(numbers) < len(values):
        return
    unreadable = pd.to_numeric(pd.Series(values), errors="coerce").isna()
    offending = [value for value, bad in zip(values, unreadable) if bad] or values
    raise CausalImputeError(
        f"{name!r} holds numbers typed as text, such as {listing(offending, 5)}. Convert it with "
        "pd.to_numeric, or read the file with thousands=, decimal= and na_values=. "
        f"If the values are labels, write C({name})."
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
    if gaps := [level for level in levels if fold(level) in _SPELLINGS_OF_MISSING]:
        raise CausalImputeError(
            f"{name!r} has the label {listing(gaps)}, which looks like a missing value. "
            "Replace it with NaN if it is one, and rename it if not."
        )
