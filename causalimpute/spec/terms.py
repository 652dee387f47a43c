"""Predictors and their terms. A term names its variables, evaluates draws and builds its graph.

Names here are without the prefix of the model's part. Draws of a variable are (draws, elements),
whatever its dimensions; only the groups' effects keep theirs, (draws, groups, columns).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Grouping, Units
from causalimpute.families import NUMPY

type Values = Mapping[str, Any]
type Coords = dict[str, pd.Index]


@dataclass(frozen=True)
class Variable:
    """Parameters with priors of their own."""

    name: str
    coords: Coords
    labels: tuple[str, ...]  # of the elements, as a summary shows them and `priors=` takes them
    keys: dict[str, list[int]] = field(default_factory=dict)  # other keys -> the elements set
    fixed_prior: str | None = None  # its description, if the user cannot change it


class Contribution(NamedTuple):
    """What a term adds to a predictor, and for units of new groups the variance that it adds."""

    value: Any
    variance: Array | None = None


type Evaluate = Callable[[Units, int, slice | Array], Contribution]  # units, arm, draws


@dataclass(frozen=True)
class Graph:
    """The observed units as PyTensor variables, inside a PyMC model."""

    basis: Any
    arm: Any
    offset: Any
    groups: tuple[Any, ...]

    def under_own_arm(self, on_basis: Any) -> Any:
        """Each unit's `basis @ on_basis[k]`, for the arm `k` that it was assigned."""
        return (self.basis * on_basis[self.arm]).sum(axis=1)


class Term(ABC):
    @property
    def variables(self) -> tuple[Variable, ...]:
        return ()

    @abstractmethod
    def bind(self, values: Values) -> Evaluate:
        """The term at these draws, as a function of units, an arm and a choice of the draws."""

    @abstractmethod
    def build(self, values: Values, graph: Graph) -> Any:
        """The term in the PyMC model, where `values` are its random variables, flattened."""


@dataclass(frozen=True)
class Predictor:
    """One parameter of the outcome's distribution. It, or its log, is the sum of the terms.

    Later terms are added in place to the first, which must then give a new array (draws, units).
    """

    parameter: str
    terms: tuple[Term, ...]
    log_link: bool = False


@dataclass(frozen=True)
class FixedEffects(Term):
    """Under arm `k` its columns are `basis @ maps[k]`."""

    variable: Variable
    maps: Array

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    def on_basis(self, values: Values) -> Array:
        """The coefficients of the basis: (arms, draws, width)."""
        return values[self.variable.name] @ self.maps.transpose(0, 2, 1)

    def bind(self, values: Values) -> Evaluate:
        on_basis = self.on_basis(values)
        return lambda units, arm, draws: Contribution(on_basis[arm, draws] @ units.basis.T)

    def build(self, values: Values, graph: Graph) -> Any:
        return graph.under_own_arm((values[self.variable.name] * self.maps).sum(axis=2))


@dataclass(frozen=True)
class Constant(Term):
    """A family's own parameter, such as the scale: one number, or one for each arm."""

    variable: Variable
    log: bool = False  # whether it is the intercept of a predictor with a log link

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    def bind(self, values: Values) -> Evaluate:
        own = np.log(values[self.variable.name]) if self.log else values[self.variable.name]
        return lambda units, arm, draws: Contribution(own[draws, arm % own.shape[1], None])

    def build(self, values: Values, graph: Graph) -> Any:
        own = np.log(values[self.variable.name]) if self.log else values[self.variable.name]
        return own[graph.arm if self.variable.coords else 0]


@dataclass(frozen=True)
class Pieces(Term):
    """A family's own parameter that is a vector, with a last axis for its pieces."""

    variable: Variable

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    @property
    def shape(self) -> tuple[int, int]:
        """Sets, of which there may be one for each arm, by pieces."""
        pieces = len(self.variable.coords["piece"])
        return len(self.variable.labels) // pieces, pieces

    def bind(self, values: Values) -> Evaluate:
        own = values[self.variable.name].reshape(-1, *self.shape)
        return lambda units, arm, draws: Contribution(own[draws, arm % own.shape[1]][:, None])

    def build(self, values: Values, graph: Graph) -> Any:
        return values[self.variable.name].reshape(self.shape)[graph.arm % self.shape[0]]


class Offset(Term):
    """The log of each unit's exposure."""

    def bind(self, values: Values) -> Evaluate:
        return lambda units, arm, draws: Contribution(0.0 if units.offset is None else units.offset)

    def build(self, values: Values, graph: Graph) -> Any:
        return graph.offset


@dataclass(frozen=True)
class Covariance:
    """That of one group's effects: SDs, and the partial correlations r of a vine as (1 + r) / 2."""

    sd: str
    vine: str
    columns: int
    by_arm: bool  # whether each arm has SDs of its own. The correlations are shared.

    def cholesky(self, values: Values, arm: Any, xp: Any) -> list[list[Any]]:
        """Rows of the lower factor. Entries have a last axis that broadcasts against `arm`."""
        rows: list[list[Any]] = []
        for row in range(self.columns):
            sd = values[self.sd]
            rest = sd[..., arm * self.columns + row] if self.by_arm else sd[..., row, None]
            rows.append([])
            for column in range(row):
                partial = 2 * values[self.vine][..., math.comb(row, 2) + column, None] - 1
                rows[-1].append(rest * partial)
                rest = rest * xp.sqrt(1 - partial**2)
            rows[-1].append(rest)
        return rows


@dataclass(frozen=True)
class GroupEffects(Term):
    """A multilevel term, as `(1 + x | school)`.

    Where groups were assigned whole, each arm may have its own SDs. A group's effects are then
    those under its own arm, and under another they keep their size relative to that arm's SDs.
    """

    position: int  # among the design's groupings
    grouping: Grouping
    arms: pd.Index
    assigned: Array | None  # each group's arm, if the SDs are by arm

    @property
    def name(self) -> str:
        return f"group{self.position + 1}"

    @property
    def effect(self) -> str:
        return f"{self.name}_effect"

    @property
    def standardised(self) -> str:
        return f"{self.name}_z"

    @property
    def covariance(self) -> Covariance:
        columns = len(self.grouping.terms)
        return Covariance(
            f"{self.name}_sd", f"{self.name}_vine", columns, self.assigned is not None
        )

    @property
    def coords(self) -> Coords:
        """Those of the effects."""
        return {self.name: self.grouping.levels, f"{self.name}_term": pd.Index(self.grouping.terms)}

    @property
    def sd_row(self) -> Array:
        """Which set of SDs each group has."""
        return np.zeros(len(self.grouping.levels), int) if self.assigned is None else self.assigned

    @property
    def variables(self) -> tuple[Variable, ...]:
        covariance, group = self.covariance, self.grouping.name
        terms = ["1" if term == "Intercept" else term for term in self.grouping.terms]
        sd = vector(
            covariance.sd,
            {f"{self.name}_term": pd.Index(self.grouping.terms)},
            [f"sd({term} | {group}){{arm}}" for term in terms],
            self.arms if covariance.by_arm else None,
            "group_sd",
        )
        pairs = [f"cor({a}, {b} | {group})" for i, b in enumerate(terms) for a in terms[:i]]
        coords = {f"{self.name}_pair": pd.Index(pairs)}
        vine = Variable(covariance.vine, coords, tuple(pairs), fixed_prior="LKJ(eta=2)")
        return (sd, vine) if pairs else (sd,)

    def roots(self, values: Values) -> Array:
        """The covariance's Cholesky factor under each arm: (draws, arms, columns, columns)."""
        rows = self.covariance.cholesky(values, np.arange(len(self.arms)), NUMPY)
        roots = np.zeros((len(rows[0][0]), len(self.arms), len(rows), len(rows)))
        for t, row in enumerate(rows):
            roots[:, :, t, : t + 1] = np.stack(row, axis=-1)
        return roots

    def correlations(self, values: Values) -> Array:
        root = self.roots(values)[:, 0]
        root = root / np.linalg.norm(root, axis=2, keepdims=True)
        rows, columns = np.tril_indices(root.shape[1], -1)
        return np.sum(root[:, rows] * root[:, columns], axis=2)

    def standardise(self, values: Values) -> Array:
        """The independent standard normals behind the effects."""
        effects, roots = values[self.effect], self.roots(values)
        z = np.empty(effects.shape)
        for row in np.unique(self.sd_row):
            own = self.sd_row == row
            z[:, own] = np.linalg.solve(roots[:, row], effects[:, own].mT).mT
        return z

    def under_arm(self, values: Values, arm: int) -> Array:
        """Every group's effects under one arm: (draws, groups, columns)."""
        effects = values[self.effect]
        if self.assigned is None:
            return effects
        sd = np.maximum(values[self.covariance.sd], 1e-150).reshape(
            len(effects), len(self.arms), -1
        )
        return effects * (sd[:, arm, None] / sd)[:, self.assigned]

    def bind(self, values: Values) -> Evaluate:
        roots = self.roots(values)
        effects = [self.under_arm(values, arm) for arm in range(len(self.arms))]

        def evaluate(units: Units, arm: int, draws: slice | Array) -> Contribution:
            maps, codes = self.grouping.maps[arm], units.groups[self.position]
            if codes is None:
                columns = (units.basis if maps[1:].any() else units.basis[:1]) @ maps
                return Contribution(0.0, np.sum((columns @ roots[draws, arm]) ** 2, axis=-1))
            own, columns = effects[arm][draws], units.basis @ maps
            parts = (own[:, :, t].take(codes, axis=1) * z for t, z in enumerate(columns.T))
            return Contribution(sum(parts, next(parts)))

        return evaluate

    def add_effects(self, values: Values, prefix: str) -> Any:
        """Add the effects to the open PyMC model, and give the standard normals behind them."""
        import pymc as pm

        dims = tuple(self.coords)
        z = pm.Normal(prefix + self.standardised, dims=dims)
        effects = pm.math.stack(self._scaled(values, z, self.sd_row), axis=1)
        pm.Deterministic(prefix + self.effect, effects, dims=dims)
        return z

    def build(self, values: Values, graph: Graph) -> Any:
        import pytensor.tensor as pt

        z = values[self.standardised][graph.groups[self.position]]
        maps, effects = pt.as_tensor(self.grouping.maps), self._scaled(values, z, graph.arm)
        return sum(effect * graph.under_own_arm(maps[:, :, t]) for t, effect in enumerate(effects))

    def _scaled(self, values: Values, z: Any, arm: Any) -> list[Any]:
        import pytensor.tensor as pt

        rows = self.covariance.cholesky(values, arm, pt)
        return [sum(weight * z[:, t] for t, weight in enumerate(row)) for row in rows]


def vector(
    name: str, coords: Coords, patterns: list[str], arms: pd.Index | None, key: str
) -> Variable:
    """An element for each pattern, and for each of `arms` if given. `key` sets them all.

    A label is its pattern with the arm in place of "{arm}". Without the arm, it sets every arm's.
    """
    marks = [""] if arms is None else [f"[{arm}]" for arm in arms]
    labels = tuple(pattern.replace("{arm}", mark) for mark in marks for pattern in patterns)
    keys = {
        pattern.replace("{arm}", ""): list(range(j, len(labels), len(patterns)))
        for j, pattern in enumerate(patterns)
    }
    coords = coords if arms is None else {"arm": arms} | coords
    return Variable(name, coords, labels, keys | {key: list(range(len(labels)))})
