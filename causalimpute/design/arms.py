"""Which column is the treatment, and which of its values is control."""

import difflib
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.formula import Formula
from causalimpute.design.labels import (
    codes_among,
    find_levels,
    fold,
    is_among,
    is_numeric,
    refuse_near_duplicates,
    refuse_spelled_gaps,
)
from causalimpute.design.names import find_column
from causalimpute.design.table import with_columns
from causalimpute.exceptions import CausalImputeError, listing, unknown

MAX_ARMS = 30
_TREATMENT_NAME = re.compile("treat.*|trt.*|arm|assigned|variant", re.IGNORECASE)
# Unlike treatment_site or treated_before, these are hardly ever covariates.
_SURE_NAME = re.compile("(treat|trt)(ed|ment)?(_?(arm|group))?|arm|assigned|variant", re.IGNORECASE)


@dataclass(frozen=True)
class Arms:
    """The treatment's labels, control first, and the values that the formula sees for them."""

    treatment: str
    labels: tuple[Any, ...]
    values: pd.Series

    def codes(self, column: pd.Series) -> Array:
        levels = pd.Index(self.labels, dtype=object, tupleize_cols=False)
        return codes_among(self.treatment, column, levels)

    def assign(self, frame: pd.DataFrame, arm: Array | int) -> pd.DataFrame:
        """`frame` with its units put in the given arms."""
        values = self.values.array.take(np.broadcast_to(arm, len(frame)))
        if self.treatment not in frame:
            return with_columns(frame, {self.treatment: values})
        assigned = frame.copy(deep=False)
        assigned[self.treatment] = values
        return assigned


def choose_treatment(
    formula: Formula, frame: pd.DataFrame, treatment: str | None, control: Any, caller: str
) -> str:
    """The column that the user named, or the first variable where nothing else could be meant."""
    if treatment is not None:
        if not isinstance(treatment, str):
            raise CausalImputeError(
                f"treatment= is the name of a column, not a {type(treatment).__name__}."
            )
        if (found := find_column(treatment, formula.variables)) is None:
            raise CausalImputeError(
                f"The treatment {treatment!r} is not in the formula. Add it after the ~, or name "
                f"a column that is there: {listing(formula.variables)}."
            )
        return found
    if not formula.variables:
        raise CausalImputeError("The formula has no treatment. Write it first after the ~.")
    first = formula.variables[0]
    values = {name: _few_values(frame[name]) for name in formula.variables}
    named = [name for name in formula.variables if _TREATMENT_NAME.fullmatch(name.strip())]
    if (
        named == [first]
        and values[first]
        and not _looks_continuous(formula, len(values[first]), len(frame))
    ):
        return first
    candidates = [name for name, seen in values.items() if len(seen) == 2]
    rivals = [
        n for n in named if _SURE_NAME.fullmatch(n.strip()) and 1 < len(values[n]) <= MAX_ARMS
    ]
    if first in named:
        rivals = []
    if first in candidates and not rivals:
        partners = {name: _partners(formula, name) for name in candidates}
        if all(partners[first] > partners[name] for name in candidates[1:]):
            return first
    if [name for name, seen in values.items() if is_among(control, seen)] == [first]:
        return first
    if len(values[first]) == 1:
        raise _one_arm(first, values[first])
    if len(values[first]) > 2 and not _looks_continuous(formula, len(values[first]), len(frame)):
        _check_labels(first, values[first], control)
        # A column of numbers is more often a covariate, so it is not the example.
        candidates.insert(len(candidates) if is_numeric(frame[first]) else 0, first)
    candidates = list(dict.fromkeys(rivals + candidates))
    if not candidates:
        raise CausalImputeError(
            f"No variable of the formula can be the treatment: {first!r} is continuous or empty. "
            "A treatment is a column with one value for each arm; add it first after the ~."
        )
    shown = "; ".join(f"{name!r} ({listing(values[name], 5)})" for name in candidates[:8])
    raise CausalImputeError(
        f"Say which variable is the treatment. Candidates: {shown}. "
        f"For example: {caller}({formula.text!r}, data, treatment={candidates[0]!r})"
    )


def _few_values(column: pd.Series) -> list[Any]:
    """The distinct values, or more than MAX_ARMS of them."""
    head = column.iloc[:1000].dropna().unique()
    return list(head if len(head) > MAX_ARMS else column.dropna().unique()[: MAX_ARMS + 1])


def _looks_continuous(formula: Formula, values: int, rows: int) -> bool:
    return values > MAX_ARMS or (values > 3 and 2 * values > rows and not formula.weighting.counted)


def _check_labels(name: str, labels: list[Any], control: Any) -> None:
    refuse_near_duplicates(name, labels)
    refuse_spelled_gaps(name, [label for label in labels if not is_among(control, [label])])
    if math.inf in labels or -math.inf in labels:
        raise CausalImputeError(f"The treatment {name!r} is infinite in some rows. Remove them.")


def refuse_typos(arms: Arms, counts: Array) -> None:
    """Refuse an arm of a unit or two whose label is nearly that of a far larger one."""
    name, labels = arms.treatment, arms.labels
    for rare in np.flatnonzero(counts <= 2) if len(labels) > 2 else ():
        common = {fold(v): v for v, count in zip(labels, counts) if count >= 10 * counts[rare]}
        if alike := difflib.get_close_matches(fold(labels[rare]), common, n=1, cutoff=0.75):
            raise CausalImputeError(
                f"{name!r} has the label {labels[rare]!r} in only {counts[rare]} of the rows, "
                f"which looks like a misspelling of {common[alike[0]]!r}. Correct or remove them."
            )


def _partners(formula: Formula, name: str) -> int:
    terms = [{column for factor in term for column in factor.columns} for term in formula.terms]
    return len({column for term in terms if name in term for column in term})


def _one_arm(name: str, labels: list[Any]) -> CausalImputeError:
    return CausalImputeError(
        f"The treatment {name!r} has one arm only ({listing(labels)}) among the usable rows. "
        "An effect needs control and treated units. If a blank means control, fill it in."
    )


def settle_arms(formula: Formula, column: pd.Series, control: Any) -> Arms:
    name = str(column.name)
    labels = find_levels(column)[1].tolist()
    if all(isinstance(label, float) and label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    numeric = all(isinstance(label, int | float) for label in labels)
    if len(labels) < 2:
        raise _one_arm(name, labels)
    if _looks_continuous(formula, len(labels), len(column)):
        raise CausalImputeError(
            f"The treatment {name!r} has {len(labels):,} distinct values in {len(column):,} rows, "
            f"so it looks continuous. Group it into at most {MAX_ARMS} arms, as with pd.cut."
        )
    _check_labels(name, labels, control)
    labels.insert(0, labels.pop(_find_control(name, labels, control)))

    arithmetic = [factor.text for factor in formula.factors if name in factor.arithmetic]
    if arithmetic and len(labels) > 2:
        raise CausalImputeError(
            f"{arithmetic[0]} does arithmetic on the treatment, whose {len(labels)} arms are "
            f"categories. Write {name} or C({name}), alone or in interactions."
        )
    categories = pd.Index(labels, dtype=object, tupleize_cols=False)
    values: Any = pd.Categorical.from_codes(range(len(labels)), categories)
    if labels == [0, 1] or arithmetic:
        values = labels if numeric else [0, 1]
    return Arms(name, tuple(labels), pd.Series(values))


def _find_control(name: str, labels: list[Any], control: Any) -> int:
    if control is not None:
        if not is_among(control, labels):
            raise unknown(f"control= label of {name!r}:", control, labels)
        return labels.index(control)
    found = [i for i, v in enumerate(labels) if v == 0 or fold(v) in ("0", "false", "control")]
    if len(found) != 1:
        raise CausalImputeError(
            f"The treatment {name!r} has the labels {listing(labels, MAX_ARMS)}, and their order "
            "does not say which is control. Pass "
            + " or ".join(f"control={label!r}" for label in labels[:4])
            + (". If it is continuous, group it, as with pd.cut." if len(labels) > 4 else ".")
        )
    return found[0]
