"""How estimates combine: their dimensions, and what "no effect" then is."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError, listing, require_finite

if TYPE_CHECKING:
    from causalimpute.estimate import Estimate

type Coords = Mapping[str, pd.Index]

OPERATORS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_NOT_JOINT = (
    "This combines estimates whose draws were not made together, so its interval is approximate."
)


def with_number(own: Estimate, sign: str, reflected: bool, other: Any) -> Estimate:
    if isinstance(other, np.ndarray | pd.Series | list | tuple):
        raise CausalImputeError(
            "An Estimate combines with one number, or with another of its fit. To weight its "
            'elements, choose each, as 0.3 * by.sel(group="a") + 0.7 * by.sel(group="b").'
        )
    if not isinstance(other, numbers.Real):
        return NotImplemented
    number, order = float(other), -1 if reflected else 1
    if not np.isfinite(number) or (sign == "/" and not reflected and number == 0):
        raise CausalImputeError(f"{own.name} {sign} {number:g} is not a number.")
    left, right = (own.name, f"{number:g}")[::order]
    name = _expression(left, sign, right)
    # One more than a lift is a ratio, and one less than a ratio is a lift.
    to_ratio = sign == "+" and number == 1 and own.relative
    to_lift = sign == "-" and own.null == number == 1
    keeps_units = sign in "+-" and not to_ratio
    return replace(
        own,
        values=_computed(name, sign, *(own.values, number)[::order]),
        name=name,
        axis_label=own.axis_label * keeps_units * (own.null != 1),
        null=1.0 if to_ratio else _null_with_number(sign, own.null, number, reflected),
        relative=(own.relative and keeps_units) or to_lift,
        overall=own.overall and with_number(own.overall, sign, reflected, number),
    )


def combined(own: Estimate, sign: str, other: Any) -> Estimate:
    if not isinstance(other, type(own)):
        return with_number(own, sign, False, other)
    if own.fit != other.fit:
        raise CausalImputeError(
            "These estimates come from different fits, whose draws do not belong together. "
            "Put both in one model, as with by=, or show them side by side with ci.table(). "
            "If the experiments are independent, you can combine their .draws."
        )
    both, coords = (own, other), _joined(own.coords, other.coords)
    name = _expression(own.name, sign, other.name)
    values = (_broadcast(e.values, e.coords, coords) for e in both)
    marks = [_broadcast(e.modelled, e.coords, coords) for e in both if e.modelled is not None]
    sizes = [
        _broadcast(e.sizes, e.coords, coords)
        for e in both
        if e.sizes is not None and "group" in e.coords
    ]
    wholes = [e.overall if "group" in e.coords else e for e in both]
    # Subgroups against their own overall effect have none worth showing.
    has_overall = sizes and len({whole.name for whole in wholes if whole}) == 2
    notes = [own.note, other.note, _NOT_JOINT * (own.joint != other.joint)]
    alike = sign in "+-" and own.axis_label == other.axis_label
    return replace(
        own,
        values=_computed(name, sign, *values),
        name=name,
        coords=coords,
        axis_label=own.axis_label * alike,
        null=_null_of_pair(sign, own.null, other.null),
        note=sentences(notes),
        modelled=np.any(marks, axis=0) if marks else None,
        relative=own.relative and alike,
        long_tailed=own.long_tailed or other.long_tailed,
        sizes=sizes[0] if sizes else None,
        overall=OPERATORS[sign](*wholes) if has_overall else None,
    )


def _joined(left: Coords, right: Coords) -> dict[str, pd.Index]:
    """The dimensions of both. Those that they share must have the same labels."""
    for dim in left.keys() & right.keys():
        ours, theirs = left[dim], right[dim]
        if ours.names != theirs.names or ours.tolist() != theirs.tolist():
            shown = [f"{index.name or dim} ({listing(index, 4)})" for index in (ours, theirs)]
            raise CausalImputeError(
                f"One estimate goes by {shown[0]} and the other by {shown[1]}. Choose a label of "
                f"one of them first, as .sel({dim}={listing(theirs[:1])})."
            )
    return {**right, **left} if left.keys() < right.keys() else {**left, **right}


def _broadcast(values: Array, own: Coords, coords: Coords) -> Array:
    """`values`, whose last axes are the dimensions `own`, over all of `coords`."""
    lead, dims = values.ndim - len(own), list(own)
    ordered = values.transpose(*range(lead), *(lead + dims.index(d) for d in coords if d in own))
    expanded = ordered[(..., *(slice(None) if dim in own else None for dim in coords))]
    return np.broadcast_to(expanded, (*values.shape[:lead], *map(len, coords.values())))


def _null_with_number(
    sign: str, null: float | None, number: float, reflected: bool
) -> float | None:
    """After a subtraction the question is the sign, as in `ate - cost` or `1 - ratio`."""
    if sign == "-":
        return 0.0
    if sign == "+":
        return None if null is None else 0.0
    if null is None or (sign == "/" and reflected and null == 0):
        return None
    return float(OPERATORS[sign](*((number, null) if reflected else (null, number)))) + 0.0


def _null_of_pair(sign: str, left: float | None, right: float | None) -> float | None:
    """Two things of one kind are alike if their difference is 0, or their ratio 1."""
    if sign == "-":
        return 0.0
    if sign == "/" and left == right:
        return 1.0
    if sign == "+":
        return 0.0 if left == right == 0 else None
    if left == 0 or (sign == "*" and right == 0):
        return 0.0
    return 1.0 if left == right == 1 else None


def _expression(left: str, sign: str, right: str) -> str:
    """The name of the result, with brackets around any operand that is itself an expression."""
    names = (f"({n})" if any(f" {s} " in n for s in OPERATORS) else n for n in (left, right))
    return f" {sign} ".join(names)


def _computed(name: str, sign: str, left: Any, right: Any) -> Array:
    with np.errstate(all="ignore"):
        values = OPERATORS[sign](left, right)
    if sign == "/" and np.any(right == 0):
        raise CausalImputeError(f"{name} divides by zero in some draws. Report a difference.")
    require_finite(name, values)
    return values


def sentences(notes: list[str]) -> str:
    """The notes as one text, less any that an earlier one already holds."""
    return " ".join(note for i, note in enumerate(notes) if note not in " ".join(notes[:i]))
