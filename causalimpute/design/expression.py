"""One factor of a formula, such as `age` or `np.log(income)`, with its names resolved."""

import ast
import builtins
import copy
import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from causalimpute.design.labels import (
    has_numbers,
    is_numeric,
    is_text,
    not_numbers,
    without_categories,
)
from causalimpute.design.names import find_column, unknown_column
from causalimpute.design.operators import CONVERSIONS, ConvertOperands, local_names
from causalimpute.design.transforms import BUILT_IN, State, is_stateful, namespace
from causalimpute.exceptions import CausalImputeError, unknown

# An expression fills its own gaps only if it says so: `age > 30` also hides a gap, as False.
_GAP_AWARE = frozenset(
    {"isna", "isnull", "notna", "notnull", "isnan", "isfinite", "nan_to_num", "fillna"}
    | {"ffill", "bfill", "interpolate", "combine_first"}
)
_FROM_R = {
    "factor": "write C(...)",
    "offset": "pass exposure=, a column's name",
    "ifelse": "write np.where(...)",
    "cut": "write pd.cut(...)",
    "ns": "write cr(...)",
    "te": "write flex(...)",
    "s": "write the covariate alone: s(...) can only be a term of the main formula",
    "flex": "write the covariates alone: flex(...) can only be a term of the main formula",
}


@dataclass(frozen=True)
class Scope:
    """What the names in a formula can mean: a column first, then the caller's variable."""

    columns: tuple[str, ...]
    rows: int | None
    context: Mapping[str, Any]
    quoted: dict[str, str]  # stand-in identifier -> name that was written in backticks
    index_names: tuple[Any, ...] = ()
    only_used: bool = False  # whether `columns` lacks those that the formula merely removes

    def column(self, name: str) -> str | None:
        name = self.quoted.get(name, name)
        if (column := find_column(name, self.columns)) is not None:
            return column
        value = self.context.get(name)
        flat = isinstance(value, list) or getattr(value, "ndim", 0) == 1
        per_row = isinstance(value, np.ndarray | pd.Series | pd.Categorical | pd.Index | list)
        return name if per_row and flat and len(value) == self.rows else None  # type: ignore[arg-type]

    def unknown(self, name: str) -> CausalImputeError:
        owner, dot, _ = name.partition(".")
        if dot and owner in self.columns:
            return CausalImputeError(f"{name} is Python code, so write I({name}).")
        return unknown_column(self.quoted.get(name, name), self.columns, self.index_names)


@dataclass(frozen=True)
class Expression:
    """Code with every column under a safe name, and a snapshot of whatever else it uses."""

    text: str
    columns: tuple[str, ...]
    code: str | None = None  # None for a bare column
    arithmetic: frozenset[str] = frozenset()  # columns used as more than labels
    filled: frozenset[str] = frozenset()  # columns whose missing values it looks for itself
    context: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def bare(cls, name: str, scope: Scope) -> Expression:
        column = scope.column(name)
        if column is None:
            raise scope.unknown(name)
        # Unquoted, these two would be taken for the intercept.
        return cls(f"`{column}`" if column in ("1", "Intercept") else column, (column,))

    @classmethod
    def python(cls, text: str, code: str, scope: Scope) -> Expression:
        tree = ast.parse(code, mode="eval")
        names = _Resolver(scope, tree)
        tree = names.visit(tree)
        arithmetic = frozenset(names.columns[i] for i in _arithmetic_uses(tree))
        filled = frozenset(names.columns[i] for i in _filled_uses(tree, names.context))
        code = ast.unparse(ConvertOperands(text).visit(tree))
        return cls(text, tuple(names.columns), code, arithmetic, filled, names.context)

    def evaluate(self, frame: pd.DataFrame, state: State) -> Any:
        """The values on `frame`. Transforms learn into an empty `state` and obey a filled one."""
        if self.code is None:
            return frame[self.columns[0]]
        names = namespace(self.context | CONVERSIONS, state)
        for i, name in enumerate(self.columns):
            column = frame[name]
            # Integers overflow without a word, in any width.
            widen = name in self.arithmetic and column.dtype.kind in "iu"
            names[f"_column{i}"] = column.astype(float) if widen else column
        try:
            with np.errstate(all="ignore"):
                return eval(self.code, names)
        except Exception as error:
            way_out = "Correct the term, or compute it beforehand as a column."
            for name in sorted(self.arithmetic):
                if is_text(without_categories(frame[name])) and has_numbers(frame[name]):
                    raise not_numbers(name, frame[name]) from error
                if not is_numeric(frame[name]):
                    way_out = f"{name!r} is {frame[name].dtype}; convert it if it must be a number."
            raise CausalImputeError(
                f"Could not evaluate {self.text} ({type(error).__name__}: {error}). {way_out}"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        # The context may hold modules, lambdas and functions defined in a notebook.
        return _unpickle, (cloudpickle.dumps(self.__dict__),)


def unwrapped(values: Any) -> Any:
    """A factor's values, without the proxy in which formulaic's transforms return them."""
    return getattr(values, "__wrapped__", values)


def _unpickle(payload: bytes) -> Expression:
    return Expression(**cloudpickle.loads(payload))


class _Resolver(ast.NodeTransformer):
    """Renames columns and variables, so that one called `center` cannot hide the function."""

    def __init__(self, scope: Scope, tree: ast.AST) -> None:
        self.scope = scope
        self.columns: list[str] = []
        self.context: dict[str, Any] = {}
        self.local = local_names(tree)

    def _use(self, column: str) -> ast.Name:
        if column not in self.columns:
            self.columns.append(column)
        return ast.Name(f"_column{self.columns.index(column)}")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return self._use(Expression.bare(name, self.scope).columns[0])
            case ast.Call(ast.Name(name)) if name not in self.local:
                # Other packages export a Surv of their own, which is not for formulas.
                if callable(self.scope.context.get(name)) and name != "Surv":
                    self.context[name] = self.scope.context[name]
                elif name not in BUILT_IN and not hasattr(builtins, name):
                    raise _unknown_function(name, self.scope)
                node.args = [self.visit(arg) for arg in node.args]
                node.keywords = [self.visit(keyword) for keyword in node.keywords]
                return node
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (dotted := ast.unparse(node)) in self.scope.columns:
            return self._use(dotted)
        if isinstance(node.value, ast.Name):
            name = node.value.id
            owner = self.scope.context.get(name, BUILT_IN.get(name))
            if isinstance(owner, types.ModuleType | type) and hasattr(owner, node.attr):
                if is_stateful(member := getattr(owner, node.attr)):
                    self.context[f"_value_{name}_{node.attr}"] = member
                    return ast.Name(f"_value_{name}_{node.attr}")
                self.context[name] = owner
                return node
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.local:
            return node
        if (column := self.scope.column(node.id)) is not None:
            return self._use(column)
        if node.id in self.scope.context:
            value = self.scope.context[node.id]
            if isinstance(value, pd.DataFrame):
                raise CausalImputeError(
                    f"The formula reads the data frame {node.id!r}. Name its columns directly."
                )
            mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
            self.context[f"_value_{node.id}"] = copy.copy(value) if mutable else value
            return ast.Name(f"_value_{node.id}")
        if node.id in BUILT_IN or isinstance(getattr(builtins, node.id, None), type):
            return node
        raise self.scope.unknown(node.id)


def _unknown_function(name: str, scope: Scope) -> CausalImputeError:
    if name in _FROM_R or hasattr(np, name):
        way_out = _FROM_R.get(name, f"write np.{name}(...)")
        return CausalImputeError(f"Unknown function {name!r}. In its place, {way_out}.")
    own = [key for key, value in scope.context.items() if isinstance(value, types.FunctionType)]
    return unknown("function", name, [*(key for key in BUILT_IN if key not in ("np", "pd")), *own])


def _positions(nodes: Iterable[ast.AST]) -> set[int]:
    """The positions of the columns among these nodes."""
    names = (node.id for node in nodes if isinstance(node, ast.Name))
    return {int(name.removeprefix("_column")) for name in names if name.startswith("_column")}


def _filled_uses(tree: ast.AST, context: Mapping[str, Any]) -> set[int]:
    """Positions of the columns inside a call that looks for missing values."""
    found: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            function = context.get(called)
            mentioned = {called.rpartition(".")[2], getattr(function, "__name__", "")}
            mentioned.update(getattr(getattr(function, "__code__", None), "co_names", ()))
            if mentioned & _GAP_AWARE:
                found |= _positions(ast.walk(node))
    return found


def _arithmetic_uses(tree: ast.AST) -> set[int]:
    """Positions of the columns that appear anywhere but in `C(x)`, `x == ...` or `x.isin(...)`."""
    as_labels: list[ast.AST] = []
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("C"), [first, *_]) | ast.Attribute(first, "isin" | "map"):
                as_labels.append(first)
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                as_labels += [left, right]
    return _positions(node for node in ast.walk(tree) if node not in as_labels)
