"""The mixture's log posterior and its gradient in NumPy, at many positions at once.

Arm and take-up leave a unit one stratum or two. Identical units are one weighted row.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from causalimpute import priors
from causalimpute.arrays import Array, blocks
from causalimpute.compliance.designs import received
from causalimpute.compliance.mixture import share_name, splits
from causalimpute.compliance.spec import StrataSpec
from causalimpute.design.triangle import members_of
from causalimpute.families import NUMPY, Likelihood
from causalimpute.inference.glm.coordinate import Coordinate
from causalimpute.parallel import map_threads
from causalimpute.priors import Prior
from causalimpute.spec import Regression
from causalimpute.spec.terms import Offset

_CACHED_VALUES = 16_000
_ROWS = 4_000
_STEP = 1e-6  # of the differences, on a log scale or in prior SDs


@dataclass(frozen=True)
class Factor:
    """One regression's term in the log density of some rows of one arm."""

    likelihood: Likelihood
    beta: Array  # the places of its coefficients in a point
    own: dict[str, int]  # and of its other parameters
    x: Array  # (coefficients, rows)
    y: Array | float
    offset: Array | None

    def parameters(self, point: Array) -> dict[str, Array]:
        eta = point[:, self.beta] @ self.x
        if self.offset is not None:
            eta += self.offset
        return {"eta": eta} | {name: point[:, j, None] for name, j in self.own.items()}

    def log_density(self, p: dict[str, Array]) -> Array:
        """Less the terms in the outcome alone, which are the same in every stratum."""
        density = self.likelihood.log_kernel(self.y, p, NUMPY)
        return density + self.likelihood.log_normaliser(p, NUMPY) if self.own else density


@dataclass(frozen=True)
class Block:
    """Rows with the same strata open to them. Their log density is that of the `certain` factors,
    plus the log of the sum of the two strata's own, where there are two.
    """

    weight: Array
    certain: list[Factor]
    complier: list[Factor]
    other: list[Factor]
    split: Factor | None  # between the two, with an outcome of 0. Its predictor is their log odds

    def evaluate(self, point: Array, beside: Array, value: bool) -> tuple[Array, Array]:
        """As `Density.log_likelihood`."""
        total, gradient = np.zeros(len(point)), np.zeros(point.shape)
        for draws in blocks(len(point), _CACHED_VALUES // len(self.weight)):
            total[draws] = self._add(gradient[draws], point[draws], beside[draws], value)
        return total, gradient

    def _add(self, gradient: Array, point: Array, beside: Array, value: bool) -> Array | float:
        def add_slopes(factor: Factor, p: dict[str, Array], density: Array, weight: Array) -> None:
            score = factor.likelihood.working(factor.y, p)[0]
            gradient[:, factor.beta] += (score * weight) @ factor.x.T
            for name, j in factor.own.items():
                moved = factor.log_density(p | {name: beside[:, j, None]})
                gradient[:, j] += np.vecdot(moved - density, weight)

        def evaluated(factor: Factor, needed: bool) -> tuple[Factor, dict[str, Array], Array]:
            p = factor.parameters(point)
            return factor, p, factor.log_density(p) if needed or factor.own else np.zeros(1)

        certain = [evaluated(factor, value) for factor in self.certain]
        for term in certain:
            add_slopes(*term, self.weight)
        densities = [density for *_, density in certain]
        if (split := self.split) is not None:
            complier, other = ([evaluated(f, True) for f in o] for o in (self.complier, self.other))
            _, p, unsplit = evaluated(split, value)
            complying = sum(density for *_, density in complier)
            odds = sum((density for *_, density in other), p["eta"] - complying)
            chance = 1 / (1 + np.exp(-odds))  # of the other stratum, given all that a row shows
            weight = chance * self.weight
            for terms, share in ((other, weight), (complier, self.weight - weight)):
                for term in terms:
                    add_slopes(*term, share)
            score = chance - 1 / (1 + np.exp(-p["eta"]))
            gradient[:, split.beta] += (score * self.weight) @ split.x.T
            if value:
                densities += [unsplit + complying + NUMPY.softplus(odds)]
        return sum(density @ self.weight for density in densities) if value else 0.0


class Density:
    """A point holds every regression's variables. A position is a point with no bounds."""

    def __init__(self, spec: StrataSpec) -> None:
        self.spec, self.size = spec, 0
        self.places: dict[str, Array] = {}  # by the variables' full names
        self.priors: dict[int, Prior] = {}  # those that are not normal priors on coefficients
        self.held: dict[int, Coordinate] = {}
        normal_rows, scales = [], []
        for regression in spec.regressions:
            beta, prefix = regression.coefficients, regression.part.prefix
            for j in beta.other_than_normal:
                self._hold(self.size + int(j), beta.priors[j], priors.support(beta.priors[j]))
            self._place(f"{prefix}beta", len(beta.priors))
            for name, scalars in regression.scalars.items():
                for i, prior in enumerate(scalars.priors):
                    self._hold(self.size + i, prior, scalars.bounds(i))
                self._place(prefix + name, len(scalars.priors))
            others = sum(len(scalars.priors) for scalars in regression.scalars.values())
            normal_rows.append(np.pad(beta.normal_rows[:, :-1], [(0, 0), (0, others)]))
            scales += [*beta.default_sds, *[1.0] * others]
        self.prior_rows = block_diag(*normal_rows)
        self.prior_targets = np.hstack(
            [r.coefficients.normal_rows[:, -1] for r in spec.regressions]
        )
        self.is_coefficient = np.zeros(self.size, bool)
        for regression in spec.regressions:
            self.is_coefficient[self.places[f"{regression.part.prefix}beta"]] = True
        bounded = [j for j, coordinate in self.held.items() if coordinate.bounded]
        self.steps = _STEP * np.where(np.isin(np.arange(self.size), bounded), 1.0, scales)
        self.blocks = self._blocks()
        self.rows = sum(len(block.weight) for block in self.blocks)

    def _place(self, name: str, count: int) -> None:
        self.places[name] = self.size + np.arange(count)
        self.size += count

    def _hold(self, place: int, prior: Prior, bounds: tuple[float, float]) -> None:
        self.priors[place], self.held[place] = prior, Coordinate.between(*bounds)

    def point(self, position: Array) -> Array:
        point = position.copy()
        for j, coordinate in self.held.items():
            point[..., j] = coordinate.value(position[..., j])
        return point

    def log_likelihood(self, point: Array, beside: Array, value: bool) -> tuple[Array, Array]:
        """The value, if wanted, at (draws, size) points, and its gradient in the coefficients.

        In the gradient's other places is the rise on moving that one parameter to `beside`.
        """
        if self.rows * len(point) < 30 * _CACHED_VALUES:  # too little work to repay threads
            found = [block.evaluate(point, beside, value) for block in self.blocks]
        else:
            found = map_threads(lambda b: b.evaluate(point, beside, value), self.blocks, None)
        total, gradient = (np.sum(terms, axis=0) for terms in zip(*found))
        return total, gradient

    def evaluate(self, position: Array, value: bool = True) -> tuple[Array, Array]:
        """The log posterior and its gradient. Differences only steer, so they bias no draw."""
        positions = np.stack([position, position + self.steps])
        point, beside = points = self.point(positions)
        total, gradient = self.log_likelihood(point, beside, value)
        error = point @ self.prior_rows.T - self.prior_targets
        total -= np.sum(error**2, axis=1) / 2
        gradient -= error @ self.prior_rows
        for j, coordinate in self.held.items():
            here, there = priors.log_density(self.priors[j], points[..., j]) + coordinate.log_slope(
                positions[..., j]
            )
            rise = gradient[:, j] * ((beside - point)[:, j] if self.is_coefficient[j] else 1)
            gradient[:, j] = (rise + there - here) / self.steps[j]
            total += here
        return total, gradient

    def _blocks(self) -> list[Block]:
        rows, family = self.spec.design.rows, self.spec.family.outcome
        first, cell = rows.units.distinct(rows.arm, np.nan_to_num(rows.y), np.isnan(rows.y))
        weight = np.bincount(cell, rows.count).astype(float)
        responses = [family.response(part, rows.y[first]) for part in family.parts]
        kind = 2 * rows.arm[first] + received(self.spec.design)[first]
        for response in responses:  # a missing outcome, or a hurdle's zero, has fewer factors
            kind = 2 * kind + np.isnan(response)
        return [
            self._block(first[own], weight[own], [response[own] for response in responses])
            for members in members_of(kind, kind.max() + 1)
            for own in (members[piece] for piece in blocks(len(members), _ROWS))
        ]

    def _block(self, members: Array, weight: Array, responses: list[Array]) -> Block:
        spec, strata = self.spec, self.spec.family.strata
        units, arm = spec.design.rows.units.take(members), spec.design.rows.arm[members[0]]

        def factor(name: str, regression: Regression, y: Array | float) -> Factor:
            prefix, columns = f"{name}_{regression.part.prefix}", regression.maps[arm]
            places = {n: self.places[prefix + n] for n in regression.scalars}
            used = columns.any(axis=0)
            return Factor(
                regression.part.likelihood,
                self.places[f"{prefix}beta"][used],
                {n: int(at[arm % len(at)]) for n, at in places.items()},
                columns[:, used].T @ units.basis.T,
                y,
                units.offset if has_offset(regression) else None,
            )

        def outcome(stratum: str) -> list[Factor]:
            parts = zip(spec.components[stratum].regressions, responses)
            return [factor(stratum, r, y) for r, y in parts if not np.isnan(y[0])]

        def split(stratum: str, y: float) -> Factor:
            return factor(share_name(stratum), *spec.components[share_name(stratum)].regressions, y)

        took, order = received(spec.design)[members[0]], splits(strata)
        *others, last = spec.family.open_to(arm, took)
        stratum = others[0] if others else last
        at = (*order, "complier").index(stratum)
        passed = [split(earlier, 0.0) for earlier in order[:at]]
        if not others:
            chosen = [split(own, 1.0) for own in order[at : at + 1]]
            return Block(weight, passed + chosen + outcome(stratum), [], [], None)
        complier = [split(later, 0.0) for later in order[at + 1 :]] + outcome("complier")
        return Block(weight, passed, complier, outcome(stratum), split(stratum, 0.0))


def has_offset(regression: Regression) -> bool:
    return any(isinstance(term, Offset) for term in regression.predictors[0].terms)
