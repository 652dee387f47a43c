"""`s()` and `flex()` in a formula, and the covariates that each is a function of.

Those covariates are plain columns of the basis. What is not linear in them is added by the model.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from formulaic.parser.algos.tokenize import tokenize

from causalimpute.arrays import Array
from causalimpute.design.expression import Expression, Scope
from causalimpute.design.names import quoted
from causalimpute.exceptions import CausalImputeError

if TYPE_CHECKING:
    from causalimpute.design.encoder import Encoder
    from causalimpute.design.formula import Term
    from causalimpute.design.rows import Rows

MAX_INPUTS = 500
_FEWEST_VALUES = 4
_CALL = re.compile(r"(s|flex)\((.*)\)", re.DOTALL)
_STAND_IN = re.compile(r"_surface\d+_")


@dataclass(frozen=True)
class SurfaceTerm:
    name: str  # as written
    flexible: bool  # flex(), or else s()
    factors: tuple[Expression, ...]
    dotted: bool  # whether they were taken by a dot
    partners: tuple[Expression, ...] = ()  # what it is crossed with

    def terms(self, treatment: str) -> tuple[Term, ...]:
        """An intercept, and each of its covariates."""
        if not self.dotted and any(treatment in factor.columns for factor in self.factors):
            raise CausalImputeError(
                f"The treatment cannot be inside {self.name}. To let the effect vary, cross the "
                f"two: {quoted(treatment)} * {'flex' if self.flexible else 's'}(...)."
            )
        if any(partner.columns != (treatment,) for partner in self.partners):
            raise CausalImputeError(
                f"{self.name} can be crossed with the treatment alone. For its interactions with "
                "other covariates, put them all in one flex(...)."
            )
        return ((), *((factor,) for factor in self.factors if treatment not in factor.columns))


@dataclass(frozen=True)
class SurfaceInputs:
    """A surface is a function of `basis @ matrix`, whose columns are standardised."""

    name: str
    flexible: bool
    crossed: bool  # with the treatment
    covariates: tuple[str, ...]  # of each input; a categorical one has an input for each level
    matrix: Array  # (width, inputs)


def stand_in(name: str) -> Expression | None:
    """The factor that holds the place of a surface while the terms are multiplied out."""
    return Expression(name, ()) if _STAND_IN.fullmatch(name) else None


def read_terms(
    source: str, scope: Scope, parse: Callable[[str], list[Term]], restore: Callable[[str], str]
) -> tuple[list[Term], tuple[SurfaceTerm, ...]]:
    """The linear terms of `source`, among them the straight line of each s(), and its surfaces."""
    found: dict[str, SurfaceTerm] = {}
    for token in reversed(list(tokenize(source))):
        call = _CALL.fullmatch(token.token) if token.kind.value == "python" else None
        if call and not callable(scope.context.get(call[1])):  # the caller's own comes first
            surface = _read_call(restore(token.token), call[1] == "flex", call[2], parse)
            same = (key for key, other in found.items() if {*other.factors} == {*surface.factors})
            key = next(
                (k for k in same if found[k].flexible == surface.flexible), f"_surface{len(found)}_"
            )
            start = source.index(token.token, token.source_start)
            found[key], source = surface, source[:start] + key + source[start + len(token.token) :]

    terms: list[Term] = []
    used: dict[str, SurfaceTerm] = {}
    for term in _parsed(source, parse, found):
        keys = [factor.text for factor in term if factor.text in found]
        if len(keys) > 1:
            raise CausalImputeError(
                f"{found[keys[0]].name} and {found[keys[1]].name} cannot be crossed. For a surface "
                "in several covariates, put them all in one flex(...)."
            )
        if keys:
            surface = used.get(keys[0], found[keys[0]])
            partners = tuple(factor for factor in term if factor.text not in found)
            used[keys[0]] = replace(surface, partners=surface.partners + partners)
            if surface.flexible and not partners:
                continue
            line = tuple(surface.factors[0] if f.text in found else f for f in term)
            term = partners if surface.flexible else line
        terms.append(term)
    if sum(surface.flexible for surface in used.values()) > 1:
        raise CausalImputeError(
            "A formula takes one flex(...). Put all the covariates in that one."
        )
    return list({frozenset(term): term for term in terms}.values()), tuple(used.values())


def _parsed(
    source: str, parse: Callable[[str], list[Term]], found: dict[str, SurfaceTerm]
) -> list[Term]:
    try:
        return parse(source)
    except CausalImputeError as error:
        raise CausalImputeError(_STAND_IN.sub(lambda key: found[key[0]].name, str(error))) from None


def _read_call(
    name: str, flexible: bool, arguments: str, parse: Callable[[str], list[Term]]
) -> SurfaceTerm:
    # Commas within a call are within its token, so those that are left part the covariates.
    tokens = [
        token.token if token.kind.value != "python" else None for token in tokenize(arguments)
    ]
    if any(token and "=" in token for token in tokens):
        raise CausalImputeError(f"{name} takes covariates and no options: its shape is inferred.")
    depth, joined = 0, ""
    for character in arguments.rstrip(" ,"):
        depth += (character in "([{") - (character in ")]}")
        joined += "+" if character == "," and not depth else character
    terms = [term for term in parse(joined) if term] if joined.strip() else []
    if flexible and (not terms or any(len(term) > 1 for term in terms)):
        raise CausalImputeError(
            f"{name} must list covariates, as flex(age, educ), flex(.) or flex(. - id). It finds "
            "their interactions itself."
        )
    if not flexible and (len(terms) != 1 or len(terms[0]) != 1):
        raise CausalImputeError(
            f"{name} must have one covariate, as s(age) or s(I(a + b)). For several, write "
            "s(a) + s(b), or flex(a, b) if they may interact."
        )
    dotted = any(token and token.strip("+-, ") == "." for token in tokens)
    return SurfaceTerm(name, flexible, tuple(term[0] for term in terms), dotted)


def find_inputs(encoder: Encoder, rows: Rows) -> tuple[SurfaceInputs, ...]:
    """`rows` has the centred basis."""
    found, basis, formula = [], rows.units.basis, encoder.formula
    if formula.surfaces and formula.received is not None:
        raise CausalImputeError(
            f"{formula.surfaces[0].name} cannot be combined with received=. Write a fixed curve in "
            "its place, as bs(x, df=4)."
        )
    for term, columns in zip(formula.surfaces, encoder.surface_columns):
        sources = [(columns.terms[j], b) for k, b, j, _ in columns.entries if b and not k]
        _check_covariates(term, encoder, rows, [b for _, b in sources])
        covariates, matrix = [], []
        for name in dict.fromkeys(name for name, _ in sources):
            own = [b for other, b in sources if other == name]
            # The dummies' sum marks the reference level, which may differ as any other does.
            reference = [own] if encoder.codings[name].levels is not None and len(own) > 1 else []
            for chosen in [*reference, *([b] for b in own)]:
                if scale := _scale(basis[:, chosen].sum(axis=1), rows.sizes):
                    covariates.append(name)
                    matrix.append(np.isin(np.arange(basis.shape[1]), chosen) / scale)
        if not 0 < len(matrix) <= MAX_INPUTS:
            raise CausalImputeError(
                f"{term.name} has {len(matrix):,} covariates and levels that vary, and takes from "
                f"1 to {MAX_INPUTS}. Name the covariates, or leave some out, as flex(. - id)."
            )
        inputs = tuple(covariates), np.column_stack(matrix)
        found.append(SurfaceInputs(term.name, term.flexible, bool(term.partners), *inputs))
    return tuple(found)


def _scale(x: Array, count: Array) -> float:
    """The SD. For two values it is half their gap, or a rare one would count as far out."""
    low, high = x.min(), x.max()
    if ((x - low) * (high - x) <= 1e-12 * (high - low) ** 2).all():
        return float(high - low) / 2
    return float(np.sqrt(count @ x**2 / count.sum()))


def _check_covariates(
    term: SurfaceTerm, encoder: Encoder, rows: Rows, columns: Sequence[int]
) -> None:
    for coding in (encoder.codings[factor.text] for factor in term.factors):
        text, levels = coding.factor.text, coding.levels
        if levels is not None and len(levels) > max(rows.sizes.sum() / 2, 10):
            raise CausalImputeError(
                f"{text} has {len(levels):,} levels in {len(rows.y):,} rows, so it looks like an "
                f"ID. Leave it out of {term.name}, as flex(. - {quoted(text)})."
            )
        if term.flexible:
            continue
        if levels is not None or len(columns) != 1:
            raise CausalImputeError(f"{term.name} needs one column of numbers. Write {text} alone.")
        if len(np.unique(rows.units.basis[:, columns[0]])) < _FEWEST_VALUES:
            raise CausalImputeError(
                f"{text} has fewer than {_FEWEST_VALUES} values, too few for the curve "
                f"{term.name}. Write C({text})."
            )
