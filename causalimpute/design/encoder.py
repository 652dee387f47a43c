"""A formula fitted to data: it turns any frame into the design matrix under every arm.

The matrices are never built. Under arm `k` the design is `basis @ maps[k]`, where `basis` holds
each distinct product of covariates once, after a column of ones. For `treat * (age + educ)` that
is three columns in place of two matrices of six.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm

from causalimpute.arrays import Array
from causalimpute.design.arms import Arms
from causalimpute.design.coding import Coding, NotFiniteError, learn_from_units, refuse_infinite
from causalimpute.design.formula import Formula, Term
from causalimpute.design.labels import as_numbers, check_labels, codes_among, find_levels, is_text
from causalimpute.design.term_count import MAX_COLUMNS
from causalimpute.design.transforms import State
from causalimpute.exceptions import CausalImputeError, listing

MAX_BASIS_VALUES = 1_000_000_000

type Atom = tuple[str, bool, int, int | None]  # factor, reduced coding, its column, arm
type Values = dict[tuple[str, int | None], Array]  # (factor, arm it was evaluated under)


@dataclass(frozen=True)
class Columns:
    """The columns of one design matrix, as written."""

    names: tuple[str, ...]
    terms: tuple[str, ...]
    entries: tuple[tuple[int, int, int, float], ...]  # arm, basis column, column, multiplier

    def maps(self, arms: int, width: int) -> Array:
        maps = np.zeros((arms, width, len(self.names)))
        for arm, source, column, multiplier in self.entries:
            maps[arm, source, column] = multiplier
        return maps

    @property
    def in_basis(self) -> list[tuple[int, str, str]]:
        """Each covariate's column in the basis, its name and its term, if no arm changes them."""
        return [(b, self.names[c], self.terms[c]) for k, b, c, _ in self.entries if b and not k]

    def one_by_one(self) -> list[Columns]:
        return [
            Columns((name,), (term,), tuple((k, b, 0, m) for k, b, c, m in self.entries if c == j))
            for j, (name, term) in enumerate(zip(self.names, self.terms))
        ]


@dataclass
class Encoder:
    formula: Formula
    arms: Arms
    codings: dict[str, Coding] = field(default_factory=dict)
    products: dict[tuple[Atom, ...], int] = field(default_factory=lambda: {(): 0})
    columns: Columns = field(init=False)
    scale_columns: Columns | None = None
    confounder_columns: Columns | None = None
    surface_columns: list[Columns] = field(default_factory=list)
    group_columns: list[tuple[str, Columns]] = field(default_factory=list)  # with the grouping
    group_levels: dict[str, pd.Index] = field(default_factory=dict)

    def fit(
        self, frame: pd.DataFrame, arm: Array, states: dict[str, State], count: Array | None = None
    ) -> Values:
        """Learn levels and transforms from `frame`, and return its factors' values."""
        values: Values = {}
        observed = self.arms.assign(frame, arm)
        for factor in self.formula.factors:
            if count is not None:
                learn_from_units(factor, observed, count, states[factor.text])
            coding, values[factor.text, None] = Coding.fit(factor, observed, states[factor.text])
            self.codings[factor.text] = coding
        row = frame.iloc[:1]
        self.columns = self._lay_out(self.formula.terms, row)
        for group in self.formula.groups:
            columns = self._lay_out(group.terms, row)
            for correlated in columns.one_by_one() if group.independent else [columns]:
                if (group.name, correlated) not in self.group_columns:
                    self.group_columns.append((group.name, correlated))
            self.group_levels[group.name] = find_levels(_group_labels(frame, group.by))[1]
            for name in group.by:
                check_labels(
                    name, pd.Index(frame[name].unique().tolist()), not is_text(frame[name])
                )
        for surface in self.formula.surfaces:
            self.surface_columns.append(self._lay_out(surface.terms(self.arms.treatment), row))
        if self.formula.scale:
            self.scale_columns = self._lay_out(self.formula.scale, row)
        if self.formula.confounders:
            self.confounder_columns = self._lay_out(self.formula.confounders, row)
        return values

    @property
    def other_names(self) -> tuple[tuple[int, str, str], ...]:
        """`Columns.in_basis` of the surfaces and the propensity, which have no coefficients."""
        sets = filter(None, [*self.surface_columns, self.confounder_columns])
        return tuple(dict.fromkeys(entry for columns in sets for entry in columns.in_basis))

    @property
    def sources(self) -> tuple[tuple[str, ...], ...]:
        """For each column of the basis, the covariates that it is made from."""
        made_from = (
            {name for atom in product for name in self.codings[atom[0]].factor.columns}
            for product in self.products
        )
        return tuple(tuple(sorted(names - {self.arms.treatment})) for names in made_from)

    def basis(
        self, frame: pd.DataFrame, arm: Array | None = None, values: Values | None = None
    ) -> Array:
        """The basis of `frame`. Given the units' own arms, check that they reproduce their rows."""
        if len(frame) * len(self.products) > MAX_BASIS_VALUES:
            raise CausalImputeError(
                f"{len(frame):,} rows by {len(self.products):,} distinct columns is past the limit "
                f"of {MAX_BASIS_VALUES:,} values in memory. Pass a Dask frame, or use fewer terms."
            )
        values = dict(values or {})
        for coding in self.codings.values():
            self._evaluate(coding, frame, arm, values)
        basis = np.empty((len(frame), len(self.products)), order="F")
        for column, product in zip(basis.T, self.products):
            parts = [self.codings[f].column(values[f, k], full, j) for f, full, j, k in product]
            column[:] = parts[0] if parts else 1.0
            for part in parts[1:]:
                with np.errstate(over="ignore"):
                    column *= part
            if len(parts) > 1:
                refuse_infinite(":".join(atom[0] for atom in product), column)
        return basis

    def group_codes(self, frame: pd.DataFrame, names: Iterable[str]) -> tuple[Array | None, ...]:
        """Each unit's group in the named groupings; None where `frame` does not say."""
        known = {g.name: g.by for g in self.formula.groups if set(g.by) <= set(frame.columns)}
        codes = {
            name: codes_among(name, _group_labels(frame, by), self.group_levels[name])
            for name, by in known.items()
        }
        return tuple(map(codes.get, names))

    def offset(self, frame: pd.DataFrame) -> Array | None:
        if (name := self.formula.exposure) is None:
            return None
        exposure = as_numbers(name, frame[name])
        if len(bad := exposure[~((exposure > 0) & (exposure < np.inf))]):
            raise CausalImputeError(
                f"The exposure {name!r} must be positive and finite, but has "
                f"{listing(np.unique(bad), 3)} in {len(bad):,} of the rows. Correct or remove them."
            )
        return np.log(exposure)

    def _evaluate(
        self, coding: Coding, frame: pd.DataFrame, arm: Array | None, values: Values
    ) -> None:
        name, columns = coding.factor.text, coding.factor.columns
        if self.arms.treatment not in columns:
            if (name, None) not in values:
                values[name, None] = coding.evaluate(frame)
            return
        rows = frame.iloc[:1] if len(columns) == 1 else frame
        for k in range(len(self.arms.labels)):
            values[name, k] = coding.evaluate(self.arms.assign(rows, k))
        if arm is None or coding.factor.code is None:
            return
        observed = coding.evaluate(self.arms.assign(frame, arm))
        for k in range(len(self.arms.labels)):
            own = values[name, k] if len(columns) == 1 else values[name, k][arm == k]
            if not np.allclose(observed[arm == k], own, rtol=1e-9, atol=1e-12 * np.ptp(observed)):
                raise self._interference(name)

    def _under_arm(self, coding: Coding, row: pd.DataFrame, arm: int) -> Array:
        """A function of the treatment alone, which the fit has shown to be finite in each arm."""
        try:
            return coding.evaluate(self.arms.assign(row, arm))
        except NotFiniteError:
            raise self._interference(coding.factor.text) from None

    def _interference(self, name: str) -> CausalImputeError:
        return CausalImputeError(
            f"{name} depends on the treatment of other units, so it has no value under "
            f"each arm. Write {self.arms.treatment} or center({self.arms.treatment})."
        )

    def _refuse_width(self, terms: Sequence[Term]) -> None:
        widths = {term: math.prod(self.codings[f.text].width for f in term) for term in terms}
        if sum(widths.values()) > MAX_COLUMNS:
            widest = max(widths, key=widths.__getitem__)
            name = ":".join(f.text for f in widest)
            cause = f"; the term {name} makes {widths[widest]:,}" if widths[widest] > 1 else ""
            raise CausalImputeError(
                f"The formula makes about {sum(widths.values()):,} columns, past the limit of "
                f"{MAX_COLUMNS:,}{cause}. Use fewer terms, or write many levels as (1 | group)."
            )

    def _lay_out(self, terms: Sequence[Term], row: pd.DataFrame) -> Columns:
        """Let formulaic name the columns and choose full-rank codings, on no rows at all."""
        self._refuse_width(terms)
        one = FormulaicTerm([Factor("1", eval_method="literal")])
        formula = formulaic.formula.SimpleFormula(
            FormulaicTerm(Factor(f.text, eval_method="lookup") for f in term) if term else one
            for term in terms
        )
        stand_ins = {name: coding.stand_in() for name, coding in self.codings.items()}
        try:
            spec = formula.get_model_matrix(
                pd.DataFrame(), stand_ins, na_action="ignore", output="numpy"
            )
        except Exception as error:
            coded = [
                name for name, c in self.codings.items() if c.metadata and c.levels is not None
            ]
            raise CausalImputeError(
                f"Could not code the levels of {listing(coded)} ({error}). Correct the contrast, "
                "or leave it out: the effects are the same under any."
            ) from error
        for factor, contrasts in spec.model_spec.factor_contrasts.items():
            self.codings[factor.expr].adopt(contrasts)
        by_arm = {
            (name, k): self._under_arm(coding, row, k)
            for name, coding in self.codings.items()
            if coding.factor.columns == (self.arms.treatment,)
            for k in range(len(self.arms.labels))
        }
        names: list[str] = []
        term_names: list[str] = []
        entries: list[tuple[int, int, int, float]] = []
        for term, scoped_terms, columns in spec.model_spec.structure:
            products = itertools.chain.from_iterable(self._expand(s) for s in scoped_terms)
            for name, product in zip(columns, products, strict=True):
                for k in range(len(self.arms.labels)):
                    source, multiplier = self._place(product, k, by_arm)
                    entries.append((k, source, len(names), multiplier))
                names.append(name)
                term_names.append(":".join(f.expr for f in term.factors) if term != one else name)
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise CausalImputeError(
                f"Two terms would both be called {twice[0]!r}. Rename the column of that name."
            )
        return Columns(tuple(names), tuple(term_names), tuple(entries))

    def _expand(self, scoped_term: Any) -> list[tuple[tuple[str, bool, int], ...]]:
        """A term's columns as products of its factors' columns, the first varying fastest."""
        choices = []
        for scoped in reversed(scoped_term.factors):
            name, reduced = scoped.factor.expr, scoped.reduced
            choices.append([(name, reduced, j) for j in range(self.codings[name].count(reduced))])
        return list(itertools.product(*choices))

    def _place(
        self, product: Sequence[tuple[str, bool, int]], arm: int, by_arm: dict[Any, Array]
    ) -> tuple[int, float]:
        """The basis column, and the multiple of it, that a product is under one arm."""
        atoms: list[Atom] = []
        multiplier = 1.0
        for name, reduced, j in sorted(product):
            coding = self.codings[name]
            if (name, arm) in by_arm:
                multiplier *= float(coding.column(by_arm[name, arm], reduced, j)[0])
            else:
                varies = self.arms.treatment in coding.factor.columns
                atoms.append((name, reduced, j, arm if varies else None))
        if multiplier == 0:
            return 0, 0.0
        return self.products.setdefault(tuple(atoms), len(self.products)), multiplier


def _group_labels(frame: pd.DataFrame, by: tuple[str, ...]) -> pd.Series:
    if len(by) == 1:
        return frame[by[0]]
    return pd.Series(pd.MultiIndex.from_frame(frame[list(by)]).to_flat_index())
