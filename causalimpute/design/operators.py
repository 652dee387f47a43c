"""Operators in a formula that mean the same whatever dtype a column came in.

Left to pandas, `True + True` is True, `1.0 & 0.0` is an error, and so is filling the gaps of a
categorical column with a new label.
"""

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
    """The variables of lambdas and comprehensions."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.arg(name) | ast.Name(name, ast.Store()):
                names.add(name)
    return names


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

    def _wrap(self, name: str, operand: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(name), [self.visit(operand)], [])
