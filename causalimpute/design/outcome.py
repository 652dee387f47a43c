"""The outcome as numbers, and which of two values is the event."""

import re
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.censoring import Surv
from causalimpute.design.expression import unwrapped
from causalimpute.design.labels import (
    codes_among,
    find_levels,
    fold,
    is_among,
    is_numeric,
    not_numbers,
    refuse_near_duplicates,
    refuse_spelled_gaps,
    refuse_text_numbers,
    without_categories,
)
from causalimpute.exceptions import CausalImputeError, listing, unknown

_NON_ANSWER = re.compile(
    "(do not|don.?t) know|dk|unknown|refus(ed|al)|no (answer|response)"
    "|not (applicable|answered|asked|stated)|inapplicable|prefer not to (say|answer)"
)
# Such a label is a step of the scale if another is its opposite, as "Partial response" is.
_OPPOSITES = {
    "know": "know",
    "answer": "answer",
    "response": "respon|remission",
    "refus": "accept|consent",
}


def as_outcome(name: str, values: Any) -> pd.Series:
    values = values.time if isinstance(values, Surv) else unwrapped(values)
    if np.ndim(values) != 1:
        raise CausalImputeError(f"The outcome {name} must be one value for each row.")
    column = pd.Series(values, copy=False)
    if _is_ordered(column):
        return column
    column = without_categories(column)
    if column.dtype.kind in "mMc":
        raise CausalImputeError(f"The outcome {name} is {column.dtype}. Convert it to a number.")
    refuse_text_numbers(name, column)
    return column


def _is_ordered(column: pd.Series) -> bool:
    dtype = column.dtype
    return isinstance(dtype, pd.CategoricalDtype) and dtype.ordered and len(dtype.categories) > 2


def ordered_scores(name: str, column: pd.Series) -> dict[Any, float]:
    """An ordered categorical's scores by label: its labels if they are numbers, or 0, 1, 2, ..."""
    if not _is_ordered(column):
        return {}
    labels = [v if isinstance(v, int | float) else str(v) for v in column.cat.categories.tolist()]
    used = find_levels(column.dropna())[1]
    refuse_spelled_gaps(name, used)
    _refuse_non_answers(name, used.tolist())
    numbers = pd.to_numeric(pd.Series([str(label) for label in labels]), errors="coerce")
    if len({isinstance(label, str) for label in labels}) > 1:
        raise not_numbers(name, column, " Or, if all are levels, give them all text labels.")
    if numbers.hasnans:
        return {label: float(score) for score, label in enumerate(labels)}
    if not (numbers.diff().iloc[1:] > 0).all():
        raise CausalImputeError(
            f"The levels of {name} are numbers in the order {listing(labels)}, and as scores they "
            "must rise. Reorder the categories, or give them other labels."
        )
    return dict(zip(labels, numbers.astype(float)))


def _refuse_non_answers(name: str, levels: list[Any]) -> None:
    """Stata's and SPSS's readers order every label. Within a scale, "don't know" may be meant."""
    found = [label for label in levels if _NON_ANSWER.fullmatch(fold(label))]
    answers = " ".join(fold(label) for label in levels if label not in found)
    meant = [word for word, opposite in _OPPOSITES.items() if re.search(opposite, answers)]
    found = [label for label in found if not any(word in fold(label) for word in meant)]
    if found and (levels[0] in found or levels[-1] in found):
        raise CausalImputeError(
            f"{name} has {listing(found)} at an end of its scale, where a missing value would be. "
            f"If it is one, use data[{name!r}].cat.remove_categories({found!r}); if not, rename it."
        )


def settle_event(name: str, column: pd.Series, event: Any, binary: bool | None) -> tuple[Any, ...]:
    """The outcome's two values with the event last, or () if it is to be read as a number.

    `binary` says what the family expects; None leaves it to the data.
    """
    if _is_ordered(column) and column.nunique() > 2:
        if event is not None:
            raise CausalImputeError(
                f"event= is for a two-valued outcome, and {name} has {column.nunique():,} ordered "
                f"levels. Leave it out, or make two values, as I({name} >= {event!r})."
            )
        return ()
    column = without_categories(column)
    if is_numeric(column) and event is None:
        many = column.iloc[:1000].nunique() > 2 or column.nunique() > 2
        if binary is False or many:
            return ()
    values = find_levels(column)[1].tolist()
    if not is_numeric(column):
        refuse_near_duplicates(name, values)
        refuse_spelled_gaps(name, values)
    if len(values) == 1:
        raise CausalImputeError(
            f"The outcome {name} is constant ({listing(values)}), so there is no effect to learn."
        )
    if len(values) > 2:
        if is_numeric(column):
            raise CausalImputeError(
                f"event= is for a two-valued outcome, and {name} has {len(values):,} values. "
                f"Leave it out, or make two values, as I({name} > 0)."
            )
        raise CausalImputeError(
            f"The outcome {name} has {len(values):,} values ({listing(values)}), and must be "
            f"numeric or two-valued, or ordered. To give its levels an order, lowest first, use "
            f"pd.Categorical(data[{name!r}], categories={values[:12]!r}, ordered=True). "
            f"To model one of them, write I({name} == {values[0]!r})."
        )
    if event is None and [fold(value) for value in values] not in (["0", "1"], ["false", "true"]):
        as_number = ', or family="gaussian" to read it as a number' if is_numeric(column) else ""
        raise CausalImputeError(
            f"The outcome {name} has the two values {listing(values)}. Say which is the event: "
            f"event={values[0]!r} or event={values[1]!r}{as_number}."
        )
    if event is not None and not is_among(event, values):
        raise unknown(f"event= value of {name}:", event, values)
    values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    return tuple(values[::-1] if event is not None and values[0] == event else values)


def outcome_values(name: str, column: pd.Series, levels: tuple[Any, ...]) -> Array:
    if levels:
        return codes_among(name, column, pd.Index(levels, dtype=object)).astype(float)
    if scores := ordered_scores(name, column):
        return np.array([*scores.values(), np.nan])[column.cat.codes]
    return np.array(column, float)
