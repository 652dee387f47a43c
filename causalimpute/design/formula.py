"""Formula text -> outcome, terms and multilevel terms, with every name resolved."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Token

from causalimpute.design.expression import Expression, Scope
from causalimpute.design.names import quoted
from causalimpute.design.options import Options
from causalimpute.design.received import refuse_received_in_formula
from causalimpute.design.surfaces import SurfaceTerm, read_terms, stand_in
from causalimpute.design.term_count import multiplied, refuse_many_terms, syntax_nodes
from causalimpute.design.weights import COUNTS_SPELLING, UNWEIGHTED, Weighting
from causalimpute.exceptions import CausalImputeError

type Term = tuple[Expression, ...]  # a product of factors; () is the intercept

_STRING_OR_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")
_GROUP = "_group_term_"


@dataclass(frozen=True)
class GroupTerm:
    """`(terms | by)`: coefficients that vary over the combinations of the columns `by`."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    independent: bool  # written with ||, so that no two of its columns are correlated

    @property
    def name(self) -> str:
        return ":".join(self.by)


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: Expression
    terms: tuple[Term, ...]
    groups: tuple[GroupTerm, ...]
    variables: tuple[str, ...]  # columns of the terms, in the order written
    exposure: str | None
    sigma: str | None = None
    scale: tuple[Term, ...] = ()  # the terms of `sigma`, after an intercept
    weighting: Weighting = UNWEIGHTED
    received: str | None = None
    confounders: tuple[Term, ...] = ()  # the terms of `propensity=`, after an intercept
    known_propensity: str | None = None
    surfaces: tuple[SurfaceTerm, ...] = ()

    @property
    def factors(self) -> list[Expression]:
        """Every distinct factor after the `~`, with those of multilevel terms and arguments."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms), *self.scale]
        terms += [surface.factors for surface in self.surfaces]
        return list(dict.fromkeys(f for term in (*terms, *self.confounders) for f in term))

    @property
    def labels_and_exposure(self) -> list[str]:
        """The columns that are read as they stand, outside any factor."""
        columns = [name for group in self.groups for name in group.by]
        return list(dict.fromkeys(columns + ([self.exposure] if self.exposure else [])))

    @property
    def columns(self) -> list[str]:
        used = [name for factor in (self.outcome, *self.factors) for name in factor.columns]
        return list(dict.fromkeys([*used, *self.read_whole, *self.weighting.given.values()]))

    @property
    def read_whole(self) -> list[str]:
        """`labels_and_exposure`, and the other such columns that new units need not have."""
        return self.labels_and_exposure + [n for n in (self.received, self.known_propensity) if n]

    def vouches_for(self, column: str) -> bool:
        """Writing `I(column)` says that its values are meant, however suspect they look."""
        return any(f"I({quoted(column)})" in f.text for f in (self.outcome, *self.factors))


def parse_formula(
    text: str,
    columns: Sequence[str],
    rows: int | None,
    options: Options,
    index_names: Sequence[Any] = (),
    only_used: bool = False,
) -> Formula:
    """`only_used` says that `columns` lacks those that the formula merely removes."""
    if not isinstance(text, str):
        raise CausalImputeError(
            f"The formula comes first and is text, as 'y ~ treat'; got a {type(text).__name__}."
        )
    for argument in ("exposure", "received", "known_propensity"):
        if not isinstance(getattr(options, argument), str | None):
            raise CausalImputeError(f"{argument}= is the name of a column.")
    if not isinstance(sigma := options.sigma, str | None):
        raise CausalImputeError('sigma= is text, as sigma="x + tier".')
    scope = Scope(tuple(columns), rows, options.context, {}, tuple(index_names), only_used)
    with _explaining(text, columns):
        formula = _Parser(text, scope).formula(options)
    if sigma is not None:
        with _explaining(sigma, columns):
            scale = _Parser(sigma, scope).argument("sigma", formula)
            formula = replace(formula, sigma=sigma, scale=scale)
    if isinstance(propensity := options.propensity, str):
        with _explaining(propensity, columns):
            terms = _Parser(propensity, scope).argument("propensity", formula)
            formula = replace(formula, confounders=terms)
    refuse_received_in_formula(formula.received, replace(formula, received=None).columns)
    for name, count in Counter(factor.text for factor in formula.factors).items():
        if count > 1:
            raise CausalImputeError(f"{name} is both a column and a term. Rename the column.")
    return formula


@contextmanager
def _explaining(text: str, columns: Sequence[str]) -> Iterator[None]:
    """Turn a failure to parse `text` into a refusal that says how to write it."""
    # Some names parse well without backticks, as something else.
    _suggest_backticks(text, [name for name in columns if re.search(r"[-+/^*:]", name)])
    try:
        yield
    except (FormulaicError, SyntaxError, CausalImputeError) as error:
        _suggest_backticks(
            text, [name for name in columns if not _is_plain(name.strip().replace(".", ""))]
        )
        if isinstance(error, CausalImputeError):
            raise
        reason = str(error).splitlines()[0].removesuffix(" (<unknown>, line 1)").rstrip(".")
        if text.count("(") != text.count(")"):
            reason = "its parentheses do not pair up"
        raise CausalImputeError(
            f"Could not read the formula {text!r}: {reason}. Terms are joined by +, * or :, "
            "Python code goes in I(...), labels in C(...), and an odd column name in `backticks`."
        ) from None


def _is_plain(name: str) -> bool:
    return quoted(name) == name


def _suggest_backticks(text: str, names: Sequence[str]) -> None:
    unquoted = _STRING_OR_QUOTED.sub(" ", text)
    for name in names:
        written = re.search(rf"(?<![\w.]){re.escape(name.strip())}(?![\w.])", unquoted)
        if written and re.search(r"[^\W\d]", name):
            raise CausalImputeError(
                f"The column {name!r} needs backticks in a formula: write `{name}`."
            ) from None


class _Parser:
    def __init__(self, text: str, scope: Scope) -> None:
        self.text, self.scope, self.quoted = text, scope, scope.quoted
        self.source = _STRING_OR_QUOTED.sub(lambda m: m[1] or self._alias(m[2]), text)

    def _alias(self, name: str) -> str:
        """An identifier for any column name: formulaic cannot quote a keyword inside a call."""
        if _is_plain(name):
            return name
        alias = f"_quoted{name.encode().hex()}_"
        self.quoted[alias] = name
        return alias

    def formula(self, options: Options) -> Formula:
        left, right = self._sides()
        _refuse_foreign_counts(left)
        arithmetic = any(token.kind.value == "operator" for token in tokenize(left))
        outcome = [] if arithmetic else [term for term in self._terms(left) if term]
        if len(outcome) != 1 or len(outcome[0]) != 1 or not outcome[0][0].columns:
            raise CausalImputeError(
                "The left of ~ must be one outcome. "
                f"For arithmetic, write I({self._restore(left.strip())})."
            )
        right, groups = self._cut_groups(right)
        arguments = options.exposure, options.received, options.known_propensity
        exposure, received, known = (None if n is None else self._column(n) for n in arguments)
        named = {argument: self._column(name) for argument, name in options.weighting.given.items()}
        taken = {*outcome[0][0].columns, *(name for g in groups for name in g.by)}
        taken.update(filter(None, [exposure, received, known, *named.values()]))
        available = [name for name in self.scope.columns if name not in taken]
        parse = partial(self._terms, available=available)
        terms, surfaces = read_terms(right, self.scope, parse, self._restore)
        inside = (name for surface in surfaces for f in surface.factors for name in f.columns)
        variables = dict.fromkeys(name for term in terms for f in term for name in f.columns)
        if set(outcome[0][0].columns) <= {*variables, *inside}:
            raise CausalImputeError(
                f"The outcome {outcome[0][0].text} also appears after the ~. Remove it there."
            )
        ordered = tuple(sorted(terms, key=len))
        parts = self.text, outcome[0][0], ordered, groups, tuple(variables), exposure
        return Formula(
            *parts,
            surfaces=surfaces,
            weighting=Weighting(**named),
            known_propensity=known,
            received=received,
        )

    def argument(self, name: str, formula: Formula) -> tuple[Term, ...]:
        """The terms of `sigma=` or `propensity=`. There is an intercept, whatever is written."""
        operators = "".join(t.token for t in tokenize(self.source) if t.kind.value == "operator")
        if "|" in operators:
            raise CausalImputeError(
                f"{name}= takes no multilevel term. Write the groups as labels, as C(school)."
            )
        if "~" in operators or any(token.token == "." for token in tokenize(self.source)):
            raise CausalImputeError(
                f'{name}= names its terms, with no ~ or dot: {name}="x + tier".'
            )
        terms = sorted((term for term in self._terms(self.source) if term), key=len)
        used = {column for term in terms for factor in term for column in factor.columns}
        if set(formula.outcome.columns) <= used:
            raise CausalImputeError(
                f"The outcome {formula.outcome.text} also appears in {name}=. Remove it there."
            )
        return ((), *terms)

    def _sides(self) -> tuple[str, str]:
        operators = [t for t in tokenize(self.source) if t.kind.value == "operator"]
        tildes = [t for t in operators if "~" in t.token]
        if len(tildes) != 1 or not self.source.strip(" \n").partition("~")[0]:
            raise CausalImputeError(
                f"A formula reads 'outcome ~ treatment + covariates'; got {self.text!r}."
            )
        at = self.source.index("~", tildes[0].source_start)
        return self.source[:at], self.source[at + 1 :]

    def _cut_groups(self, source: str) -> tuple[str, tuple[GroupTerm, ...]]:
        groups: list[GroupTerm] = []
        for start, bar, end in reversed(list(_bars(source))):
            inner = tuple(sorted(self._terms(source[start + 1 : bar]), key=len))
            independent = source[bar + 1] == "|"
            groupings = [by for by in self._terms(source[bar + 1 + independent : end]) if by]
            if not inner or not groupings or source[:start].rstrip().endswith("-"):
                raise CausalImputeError(
                    f"{self._restore(source[start : end + 1])} is not a multilevel term that can "
                    "be added. Write + (1 | school) or + (1 + treat | school)."
                )
            for by in reversed(groupings):
                if any(factor.code for factor in by):
                    raise CausalImputeError("After the | come column names, as (1 | school).")
                names = tuple(factor.columns[0] for factor in by)
                groups.insert(0, GroupTerm(inner, names, independent))
            source = f"{source[:start]} {_GROUP} {source[end + 1 :]}"
        return source, tuple(dict.fromkeys(groups))

    def _terms(self, source: str, available: Sequence[str] = ()) -> list[Term]:
        """The terms in the order written."""
        tokens = list(tokenize(source))
        nodes = syntax_nodes(source)
        refuse_many_terms(nodes, len(available))
        self._refuse_powers(nodes)
        context = {"__formulaic_variables_available__": [self._alias(n) for n in available]}
        parsed = formulaic.Formula(f"_ ~ {source}", _ordering="none", _context=context).rhs
        if not self.scope.only_used:
            self._refuse_idle_minus(tokens, {f.expr for term in parsed for f in term.factors})
        terms = []
        for term in parsed:
            factors = [f for f in term.factors if f.eval_method.value != "literal"]
            if any(f.expr == _GROUP for f in factors):
                if len(factors) > 1:
                    raise CausalImputeError("A multilevel term can only be added: + (1 | school).")
            elif str(term) != "1" and len(factors) < len(term.factors):
                raise CausalImputeError(f"To scale a term, use I(...): {self._restore(str(term))}.")
            else:
                terms.append(tuple(dict.fromkeys(self._factor(f) for f in factors)))
        return list(dict.fromkeys(terms))

    def _refuse_powers(self, nodes: Sequence[Any]) -> None:
        """A formula's operators cross terms, and a term crossed with itself is unchanged."""
        for node in (node for node in nodes if isinstance(node, ASTNode)):
            symbol = node.operator.symbol
            if symbol in ("^", "**"):
                twice = [node.args[0]] * 2
            else:
                twice = multiplied(node, symbol) if symbol in ("*", ":") else []
            names = [t.token for t in twice if isinstance(t, Token) and t.kind.value != "value"]
            for name in (self._restore(n) for n, count in Counter(names).items() if count > 1):
                written = f"{name}{symbol}2" if symbol in ("^", "**") else f"{name} {symbol} {name}"
                raise CausalImputeError(
                    f"In a formula, {written} is just {name}. For a power, write I({name}**2)."
                )

    def _refuse_idle_minus(self, tokens: Sequence[Any], kept: set[str]) -> None:
        """A minus removes a term. With none to remove, it is a slip that changes the model."""
        written = Counter(t.token for t in tokens if t.kind.value == "name" and t.token != ".")
        for name in (name for name in written if name not in kept):
            column = quoted(self._column(name))
            if written[name] == 1 and not any(t.token.strip("+-*:/") == "." for t in tokens):
                raise CausalImputeError(
                    f"A minus removes a term, and there is no {column} to remove. "
                    f"For a difference, write I(x - {column})."
                )

    def _column(self, name: str) -> str:
        return Expression.bare(name, self.scope).columns[0]

    def _factor(self, factor: Any) -> Expression:
        if factor.eval_method.value == "lookup":
            return stand_in(factor.expr) or Expression.bare(factor.expr, self.scope)
        return Expression.python(self._restore(factor.expr), factor.expr, self.scope)

    def _restore(self, code: str) -> str:
        return re.sub(r"_quoted[0-9a-f]*_", lambda m: f"`{self.quoted[m[0]]}`", code)


def _refuse_foreign_counts(left: str) -> None:
    """The spellings of brms, R's glm and Bambi."""
    if re.search(r"\|\s*trials\s*\(|^\s*(cbind|p|prop|proportion)\s*\(.*,", left):
        raise CausalImputeError(COUNTS_SPELLING)
    if re.search(r"\|\s*weights\s*\(", left):
        raise CausalImputeError(
            'Write the outcome alone before the ~. Pass weights="n" for rows that stand for n '
            'units, or sampling_weights="w" for survey weights.'
        )


def _bars(source: str) -> Iterator[tuple[int, int, int]]:
    """Positions of the `(`, `|` and `)` of each multilevel term."""
    opened: list[list[int]] = []
    for token in tokenize(source):
        if token.kind.value == "context" and token.token == "(":
            opened.append([token.source_start])
        elif token.kind.value == "context" and token.token == ")" and opened:
            start, *bar = opened.pop()
            if bar:
                yield start, bar[0], token.source_start
        elif token.kind.value == "operator" and "|" in token.token:
            if not opened or len(opened[-1]) > 1:
                raise CausalImputeError("A | belongs in its own parentheses, as + (1 | school).")
            opened[-1].append(source.index("|", token.source_start))
