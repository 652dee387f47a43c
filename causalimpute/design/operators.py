"""Operators in a formula that mean the same whatever dtype a column came in.

Left to pandas, `True + True` is True, `1.0 & 0.0` is an error, and so is filling the gaps of a
categorical column with a new label.
"""

from __future__ import annotations

import ast
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.design.labels import without_categories
from causalimpute.exceptions import CausalImputeError


def _number(values: Any) -> Any:
    if not isinstance(values, pd.Series | np.ndarray):
        return values
    values = without_categories(values)
    return values.astype(float) if values.dtype.kind in "biu" else values


def _truth(values: Any) -> Any:
    numeric = isinstance(values, pd.Series | np.ndarray) and values.dtype.kind in "iuf"
    return values.astype(bool) if numeric and np.isin(values, (0, 1)).all() else values


CONVERSIONS = {"_number": _number, "_truth": _truth, "_plain": without_categories}


def local_names(tree: ast.AST) -> set[str]:
    """The variables of lambdas and comprehensions. One that only passes a name on is not one."""
    nodes = list(ast.walk(tree))
    passed = [n for a in nodes if isinstance(a, ast.arguments) for n in a.kwonlyargs]
    stored = (
        n
        for n in nodes
        if isinstance(n, ast.Name) and isinstance(getattr(n, "ctx", None), ast.Store)
    )
    return {n.arg for n in nodes if isinstance(n, ast.arg) and n not in passed} | {
        n.id for n in stored
    }


class ConvertOperands(ast.NodeTransformer):
    """Wraps each operand in the conversion that its operator needs."""

    def __init__(self, text: str) -> None:
        self.text = text

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and isinstance(node.right, ast.Constant):
            raise CausalImputeError(
                f"In Python a power is **, not ^. Write {self.text.replace('^', '**')}."
            )
        logical = isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor)
        name = "_truth" if logical else "_number"
        node.left, node.right = self._wrap(name, node.left), self._wrap(name, node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        name = "_truth" if isinstance(node.op, ast.Invert) else "_number"
        node.operand = self._wrap(name, node.operand)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr != "fillna":
            return self.generic_visit(node)
        node.value = self._wrap("_plain", node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        """Bind what the body uses as defaults: inside `eval`, a lambda sees no outer name."""
        self.generic_visit(node)
        used = {n.id for n in ast.walk(node.body) if isinstance(n, ast.Name)}
        for name in sorted(used - local_names(node)):
            node.args.kwonlyargs.append(ast.arg(name))
            node.args.kw_defaults.append(ast.Name(name))
        return node

    def _wrap(self, name: str, operand: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(name), [self.visit(operand)], [])
