"""Transforms that learn from the data: those that partitions can settle exactly, and the rest."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import format_expr

from causalimpute.arrays import Array
from causalimpute.design.coding import Coding
from causalimpute.design.expression import Expression
from causalimpute.design.new_units import pooling_error, refuse_pooling
from causalimpute.exceptions import CausalImputeError

_SCALINGS = ("center", "scale", "standardize")
_SPLINES = ("bs", "cr", "cs", "cc")
_BEFOREHAND = "compute the column beforehand"


@dataclass(frozen=True)
class Moments:
    size: int
    mean: Array
    squares: Array  # summed, about the mean
    settings: dict[str, Any]  # the transform's other arguments

    @staticmethod
    def merge(parts: Sequence[Moments]) -> Moments:
        size = sum(part.size for part in parts)
        with np.errstate(all="ignore"):
            mean = parts[0].mean + sum(p.size * (p.mean - parts[0].mean) for p in parts) / size
            squares = sum(p.squares + p.size * (p.mean - mean) ** 2 for p in parts)
        return Moments(size, mean, np.asarray(squares), parts[0].settings)

    def state(self) -> dict[str, Any]:
        """What formulaic would learn from all the rows. It fills in what the user has fixed."""
        settings, state = self.settings, {}
        centre = settings.get("center", True)
        if centre is True:
            centre = state["center"] = self.mean
        if settings.get("scale", settings.get("rescale")) is True:
            with np.errstate(all="ignore"):
                squares = self.squares + self.size * (self.mean - centre) ** 2
                state["scale"] = np.sqrt(squares / (self.size - settings["ddof"]))
        return state


@dataclass(frozen=True)
class Scaling:
    """One call of center, scale or standardize within a factor."""

    factor: str
    call: str
    transform: str
    depth: int  # how many such calls nest within its argument, and must be settled first

    @property
    def key(self) -> str:
        """Where formulaic keeps its state."""
        return self.call.replace('"', r'\\\\"')

    def measure(self, factor: Expression, frame: pd.DataFrame, state: dict[str, Any]) -> Moments:
        call = ast.parse(self.call, mode="eval").body
        assert isinstance(call, ast.Call)
        call.func = ast.Name("_bind")
        context = {**factor.context, "_bind": inspect.signature(TRANSFORMS[self.transform]).bind}
        bound = replace(factor, code=ast.unparse(call), context=context).evaluate(frame, state)
        bound.apply_defaults()
        settings = dict(bound.arguments)
        try:
            values = np.asarray(settings.pop(next(iter(settings))), float)
        except (TypeError, ValueError):
            factor.evaluate(frame, {})  # if this is wrong in memory too, say why
            raise _refusal(
                factor, f"Scale one numeric column at a time, or {_BEFOREHAND}"
            ) from None
        with np.errstate(all="ignore"):
            mean = values.mean(axis=0)
            return Moments(len(values), mean, ((values - mean) ** 2).sum(axis=0), settings)


def find_scalings(factor: Expression) -> list[Scaling]:
    """The factor's scalings. Any other transform must have nothing left to learn."""
    found: list[Scaling] = []

    def visit(node: ast.AST) -> int:
        depth = max(map(visit, ast.iter_child_nodes(node)), default=0)
        if not isinstance(node, ast.Call) or (name := _stateful(node, factor)) is None:
            return depth
        _refuse_unsettled(factor, name, node)
        if name not in _SCALINGS:
            return depth
        found.append(Scaling(factor.text, format_expr(node), name, depth))
        return depth + 1

    if factor.code is not None:
        visit(ast.parse(factor.code, mode="eval"))
    return list(dict.fromkeys(found))


def _stateful(call: ast.Call, factor: Expression) -> str | None:
    """Formulaic's name for a transform that keeps a state, or "" for one of the user's."""

    def resolve(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(resolve(node.value), node.attr, None)
        return {**TRANSFORMS, **factor.context}.get(getattr(node, "id", ""))

    function = resolve(call.func)
    if not getattr(function, "__is_stateful_transform__", False):
        return None
    return next((name for name, known in TRANSFORMS.items() if known is function), "")


def _refuse_unsettled(factor: Expression, name: str, call: ast.Call) -> None:
    written = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    given = {
        k: v for k, v in written.items() if v != "None" and factor.context.get(v, v) is not None
    }
    others = [
        *map(ast.unparse, call.args[1:]),
        *(given[k] for k in given if k not in ("x", "data")),
    ]
    fixed = not any("_column" in argument for argument in others)
    if name in _SCALINGS:
        way_out = f"Give its settings as numbers, or {_BEFOREHAND}"
    elif name in _SPLINES:
        fixed &= {"knots", "lower_bound", "upper_bound"} <= set(given)
        fixed &= "constraints" not in given
        way_out = f"Fix the knots, as {name}(x, knots=[30, 50], lower_bound=0, upper_bound=100)"
    elif name == "poly":
        fixed &= given.get("raw") == "True"
        way_out = "poly(x, degree, raw=True) gives the same effects"
    else:
        fixed, way_out = False, _BEFOREHAND.capitalize()
    if not fixed:
        raise _refusal(factor, way_out)


def _refusal(factor: Expression, way_out: str) -> CausalImputeError:
    return CausalImputeError(
        f"{factor.text} learns from all the rows at once, which cannot be done exactly on a Dask "
        f"frame. {way_out}."
    )


def unscaled(factor: Expression) -> Expression:
    """The factor with the same gaps but no state: a constant partition would scale to NaN."""
    if not factor.filled:
        return factor
    names = {**TRANSFORMS, **factor.context}
    scalings = [n for n, f in names.items() if any(f is TRANSFORMS[s] for s in _SCALINGS)]
    return replace(factor, context=factor.context | dict.fromkeys(scalings, _as_it_is))


def _as_it_is(*values: Any, **named: Any) -> Array:
    return np.asarray(values[0] if values else named.get("data", named.get("x")))


def probe_pooling(factor: Expression, frame: pd.DataFrame, state: dict[str, Any]) -> None:
    """Refuse a factor that changes when a telling row is evaluated alone.

    A median can be the same in two large sets of rows and yet differ in a third.
    """
    if factor.code is None or len(frame) < 2:
        return
    coding = None
    with suppress(CausalImputeError):  # other faults are judged on the whole data
        coding, values = Coding.fit(factor, frame, state)
    if coding is None:
        return
    values = values.reshape(len(frame), -1)[:, 0]
    gaps = frame[list(factor.columns)].isna().to_numpy().argmax(axis=0)
    for row in {values.argmin(), values.argmax(), *gaps}:
        try:
            refuse_pooling(coding, frame, frame.iloc[[row]].reset_index(drop=True))
        except CausalImputeError:  # also a value that is undefined, or a new level, when alone
            raise pooling_error(factor.text) from None
