"""How many terms a formula makes, found without expanding it: `a * b * ... * z` has 67 million."""

import math
from typing import Any

from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from causalimpute.exceptions import CausalImputeError

MAX_COLUMNS = 2_000


def syntax_nodes(source: str) -> list[Any]:
    """The operators and operands of a formula's terms, each before its own operands."""
    nodes = [DefaultFormulaParser(include_intercept=False).get_ast(source)]
    for node in nodes:  # no recursion, as a long sum is a deep tree
        nodes += getattr(node, "args", ())
    return nodes


def multiplied(node: Any, symbol: str) -> list[Any]:
    """The operands of a chain such as `a * b * c`."""
    if isinstance(node, ASTNode) and node.operator.symbol == symbol:
        return [operand for arg in node.args for operand in multiplied(arg, symbol)]
    return [node]


def refuse_many_terms(nodes: list[Any], others: int) -> None:
    """`others` is the number of columns that a dot stands for."""
    counts: dict[int, int] = {}
    for node in reversed(nodes):
        sizes = [counts[id(arg)] for arg in getattr(node, "args", ())]
        counts[id(node)] = _count(node, sizes, others) if isinstance(node, ASTNode) else 1
    # The count includes repeats, so the exact limit is left to the encoder.
    if (count := counts[id(nodes[0])]) > 2 * MAX_COLUMNS:
        raise CausalImputeError(
            f"The formula makes about {count:,} terms, past the limit of {MAX_COLUMNS:,} columns. "
            "Use fewer columns or interactions, as treat * (a + b) in place of treat * a * b."
        )


def _count(node: Any, sizes: list[int], others: int) -> int:
    match node.operator.symbol, sizes:
        case ".", _:
            return others
        case "*", [left, right]:
            return left + right + left * right
        case ":", [left, right]:
            return left * right
        case (("**" | "^"), [base, _]) if str(node.args[1]).isdigit():
            most = min(int(str(node.args[1])), base, 20)
            return sum(math.comb(base, k + 1) for k in range(most))
        case "-", [left, _]:
            return left
    return sum(sizes)
