"""The mixture's log posterior and its gradient in NumPy, at many positions at once.

Arm and take-up leave a unit one stratum or two. Identical units are one weighted row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from causalimpute import priors
from causalimpute.arrays import Array, blocks, generator
from causalimpute.compliance.designs import received
from causalimpute.compliance.mixture import share_name, splits
from causalimpute.compliance.spec import StrataSpec
from causalimpute.design.r_factors import members_of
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
    y: Any  # an array, or one number for all the rows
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


class Split(Factor):
    """That of a stratum's share. All its rows have one outcome, which halves the work."""

    def log_density(self, p: dict[str, Array]) -> Array:
        return -np.log(1 + np.exp(-p["eta"] if self.y else p["eta"]))


@dataclass(frozen=True)
class Block:
    """Rows with the same strata open to them. Their log density is that of the `certain` factors,
    plus the log of the sum of the two strata's own, where there are two.
    """

    weight: Array
    certain: list[Factor]
    strata: tuple[list[Factor], ...] = ()  # the compliers' own, then the other stratum's
    split: Factor | None = None  # between them, with an outcome of 0: its eta is their log odds

    def height(self, point: Array) -> Array:
        """The log likelihood at (draws, size) points."""
        return np.concatenate([self._height(point[draws]) for draws in self._pieces(point)])

    def slopes(self, point: Array, beside: Array) -> Array:
        """Its gradient in the coefficients; in other places, the rise on moving to `beside`."""
        return np.vstack([self._slopes(point[own], beside[own]) for own in self._pieces(point)])

    def _pieces(self, point: Array) -> list[slice]:
        return blocks(len(point), _CACHED_VALUES // len(self.weight))

    def _height(self, point: Array) -> Array:
        density = _total(_evaluated(self.certain + ([self.split] if self.split else []), point))
        if self.split is not None:
            complier, other = (_total(_evaluated(own, point)) for own in self.strata)
            other += self.split.parameters(point)["eta"]
            # logaddexp, which NumPy does not vectorise
            density += np.maximum(complier, other) + np.log(1 + np.exp(-np.abs(other - complier)))
        return np.broadcast_to(density, (len(point), len(self.weight))) @ self.weight

    def _slopes(self, point: Array, beside: Array) -> Array:
        gradient, terms = np.zeros(point.shape), _evaluated(self.certain, point, lazy=True)
        weighted = [(terms, self.weight)]
        if (split := self.split) is not None:
            complier, other = (_evaluated(own, point) for own in self.strata)
            eta = split.parameters(point)["eta"]
            # The chance of the other stratum, given all that a row shows.
            chance = 1 / (1 + np.exp(_total(complier) - _total(other) - eta))
            gradient[:, split.beta] += ((chance - 1 / (1 + np.exp(-eta))) * self.weight) @ split.x.T
            weighted += [(other, share := chance * self.weight), (complier, self.weight - share)]
        for terms, weight in weighted:
            for factor, p, density in terms:
                score = factor.likelihood.working(factor.y, p)[0]
                gradient[:, factor.beta] += (score * weight) @ factor.x.T
                for name, j in factor.own.items():
                    moved = factor.log_density(p | {name: beside[:, j, None]})
                    gradient[:, j] += np.vecdot(moved - density, weight)
        return gradient


type _Term = tuple[Factor, dict[str, Array], Any]  # with its parameters and log density


def _evaluated(factors: list[Factor], point: Array, lazy: bool = False) -> list[_Term]:
    """If `lazy`, only with the densities that differences need."""
    found = [(factor, factor.parameters(point)) for factor in factors]
    return [(f, p, None if lazy and not f.own else f.log_density(p)) for f, p in found]


def _total(terms: list[_Term]) -> Any:
    return sum((density for *_, density in terms[1:]), terms[0][2]) if terms else 0.0


class Density:
    """A point holds every regression's variables. A position is a point with no bounds."""

    def __init__(self, spec: StrataSpec, most: int | None = None) -> None:
        self.spec, self.size = spec, 0
        self.places: dict[str, Array] = {}  # by the variables' full names
        self.priors: dict[int, Prior] = {}  # those that are not normal priors on coefficients
        self.held: dict[int, Coordinate] = {}
        normal_rows, scales = [], []
        for regression in spec.regressions:
            beta, prefix = regression.coefficients, regression.part.prefix
            self.places |= {prefix + n: self.size + at for n, at in regression.places.items()}
            for j, (prior, bounds) in regression.separate_priors.items():
                self.priors[self.size + j] = prior
                self.held[self.size + j] = Coordinate.between(*bounds)
            others = sum(len(scalars.priors) for scalars in regression.scalars.values())
            self.size += len(beta.priors) + others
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
        self.blocks = self._blocks(most)
        self.rows = sum(len(block.weight) for block in self.blocks)

    def point(self, position: Array) -> Array:
        point = position.copy()
        for j, coordinate in self.held.items():
            point[..., j] = coordinate.value(position[..., j])
        return point

    def height(self, position: Array) -> Array:
        """The log posterior at (draws, size) positions."""
        point = self.point(position)
        error = point @ self.prior_rows.T - self.prior_targets
        total = self._sum(lambda block: block.height(point), len(point))
        total += sum(self._log_prior(j, position, point) for j in self.held)
        return total - np.sum(error**2, axis=1) / 2

    def evaluate(self, position: Array, value: bool = True) -> tuple[Array, Array]:
        """Its height if `value`, and its gradient. Differences only steer, so they bias no draw."""
        positions = np.stack([position, position + self.steps])
        point, beside = points = self.point(positions)
        gradient = self._sum(lambda block: block.slopes(point, beside), len(point))
        gradient -= (point @ self.prior_rows.T - self.prior_targets) @ self.prior_rows
        for j in self.held:
            here, there = self._log_prior(j, positions, points)
            rise = gradient[:, j] * ((beside - point)[:, j] if self.is_coefficient[j] else 1)
            gradient[:, j] = (rise + there - here) / self.steps[j]
        return self.height(position) if value else np.zeros(len(point)), gradient

    def thinned(self, most: int) -> Density:
        """Itself, or if it has many more rows than this, a sample that stands for them."""
        return self if self.rows < 2 * most else Density(self.spec, most)

    def _log_prior(self, j: int, position: Array, point: Array) -> Array:
        jacobian = self.held[j].log_slope(position[..., j])
        return priors.log_density(self.priors[j], point[..., j]) + jacobian

    def _sum(self, work: Callable[[Block], Array], draws: int) -> Array:
        if self.rows * draws < 30 * _CACHED_VALUES:  # too little work to repay threads
            return np.sum([work(block) for block in self.blocks], axis=0)
        return np.sum(map_threads(work, self.blocks, None), axis=0)

    def _blocks(self, most: int | None) -> list[Block]:
        rows, family = self.spec.design.rows, self.spec.family.outcome
        first, weight = rows.alike[0], rows.alike[2].astype(float)
        responses = [family.response(part, rows.y[first]) for part in family.parts]
        kind = 2 * rows.arm[first] + received(self.spec.design)[first]
        for response in responses:  # a missing outcome, or a hurdle's zero, has fewer factors
            kind = 2 * kind + np.isnan(response)
        found, rng = [], generator(0)
        for members in filter(len, members_of(kind, kind.max() + 1)):
            share = 1.0 if most is None else max(most / len(first), most / 20 / len(members))
            if share < 1:
                whole, members = weight[members].sum(), members[rng.random(len(members)) < share]
                weight[members] *= whole / weight[members].sum()
            for own in (members[piece] for piece in blocks(len(members), _ROWS)):
                found.append(self._block(first[own], weight[own], [y[own] for y in responses]))
        return found

    def _block(self, members: Array, weight: Array, responses: list[Array]) -> Block:
        spec, strata = self.spec, self.spec.family.strata
        units, arm = spec.design.rows.units.take(members), spec.design.rows.arm[members[0]]

        def factor(name: str, regression: Regression, y: Array | float) -> Factor:
            prefix, columns = f"{name}_{regression.part.prefix}", regression.maps[arm]
            places = {n: self.places[prefix + n] for n in regression.scalars}
            used = columns.any(axis=0)
            return (Factor if name in strata else Split)(
                regression.part.likelihood,
                self.places[f"{prefix}beta"][used],
                {n: int(at[arm % len(at)]) for n, at in places.items()},
                columns[:, used].T @ units.basis.T,
                y,
                units.offset if _has_offset(regression) else None,
            )

        def outcome(stratum: str) -> list[Factor]:
            parts = zip(spec.components[stratum].regressions, responses)
            return [factor(stratum, r, y) for r, y in parts if not np.isnan(y[0])]

        def split(stratum: str, y: float) -> Factor:
            name = share_name(stratum)
            return factor(name, spec.components[name].regressions[0], y)

        took, order = received(spec.design)[members[0]], splits(strata)
        *others, last = spec.family.open_to(arm, took)
        stratum = others[0] if others else last
        at = (*order, "complier").index(stratum)
        passed = [split(earlier, 0.0) for earlier in order[:at]]
        if not others:
            chosen = [split(own, 1.0) for own in order[at : at + 1]]
            return Block(weight, passed + chosen + outcome(stratum))
        complier = [split(later, 0.0) for later in order[at + 1 :]] + outcome("complier")
        return Block(weight, passed, (complier, outcome(stratum)), split(stratum, 0.0))


def _has_offset(regression: Regression) -> bool:
    return any(isinstance(term, Offset) for term in regression.predictors[0].terms)
