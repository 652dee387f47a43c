"""The rules by which estimates combine: their dimensions, and what "no effect" then is."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError, listing

type Coords = Mapping[str, pd.Index]

OPERATORS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


def joined(left: Coords, right: Coords) -> dict[str, pd.Index]:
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


def broadcast(values: Array, own: Coords, coords: Coords) -> Array:
    """`values`, whose last axes are the dimensions `own`, over all of `coords`."""
    lead, dims = values.ndim - len(own), list(own)
    ordered = values.transpose(*range(lead), *(lead + dims.index(d) for d in coords if d in own))
    expanded = ordered[(..., *(slice(None) if dim in own else None for dim in coords))]
    return np.broadcast_to(expanded, (*values.shape[:lead], *map(len, coords.values())))


def null_with_number(sign: str, null: float | None, number: float, reflected: bool) -> float | None:
    """After a subtraction the question is the sign, as in `ate - cost` or `1 - ratio`."""
    if sign == "-":
        return 0.0
    if sign == "+":
        return None if null is None else 0.0
    if null is None or (sign == "/" and reflected and null == 0):
        return None
    return float(OPERATORS[sign](*((number, null) if reflected else (null, number)))) + 0.0


def null_of_pair(sign: str, left: float | None, right: float | None) -> float | None:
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


def expression(left: str, sign: str, right: str) -> str:
    """The name of the result, with brackets around any operand that is itself an expression."""
    names = (f"({n})" if any(f" {s} " in n for s in OPERATORS) else n for n in (left, right))
    return f" {sign} ".join(names)
