"""A polynomial in place of the many rows whose log likelihood is nearly one across the posterior.

Each row's kernel is fitted at Gauss-Hermite nodes of its linear predictor and Chebyshev nodes of
the family's parameters, so no derivative is needed. Summed over rows, the fits are one polynomial
in the arm's coefficients. Rows that fit badly, as in a rare level, are kept as they are.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, hermite_e

from causalimpute.arrays import Array, blocks
from causalimpute.families import NUMPY, Parameters
from causalimpute.inference.glm.density import Density, Term
from causalimpute.inference.glm.rows import CACHED_VALUES, Block, joined, map_blocks

_DEGREES = (3, 4, 5, 6)
_LONG_ROWS = 500
_OWN_NODES = 7  # for each of the family's parameters
_REACH = 4.0  # of those nodes, in posterior SDs
# Costs, in units of one monomial at one draw.
_ROW_COST, _CALL_COST = 10, 300


def expand(
    density: Density, centre: Array, spread: Array, allowed: float, draws: int
) -> list[Term]:
    """The cheapest terms for the log likelihood in which no unit's error exceeds `allowed`."""
    terms: list[Term] = [term for term in density.blocks if not isinstance(term, Block)]
    for k, bases in enumerate(bases_about(density, centre, spread, _DEGREES)):
        rows = density.rows_of(k)
        if not rows or (basis := _cheapest(bases, rows, allowed, 2 * draws + 1000)) is None:
            terms += rows
            continue
        moments, kept = zip(*map_blocks(functools.partial(basis.reduce, allowed=allowed), rows))
        terms += [
            Polynomial(k, basis, [np.sum(level, axis=0) for level in zip(*moments)]),
            *joined(kept),
        ]
    return terms


def bases_about(
    density: Density, centre: Array, spread: Array, degrees: Sequence[int]
) -> list[list[Basis]]:
    """For each arm and degree, over the positions `centre + z @ spread`."""
    point, sd = density.point(centre), np.linalg.norm(spread, axis=0)
    secants = (density.point(centre + 2 * spread) - density.point(centre - 2 * spread)) / 4
    ends = density.point(centre + np.outer([-_REACH, _REACH], sd))
    bases = []
    for k, loading in enumerate(density.loadings):
        # log1p is the log of a large parameter, yet has no tail where a small one nears zero.
        ranges = {name: np.log1p(ends[:, j]) for name, j in density.own(k).items()}
        root = np.linalg.qr(secants[:, : density.width] @ loading.T, mode="r")
        bases.append([Basis(d, loading @ point[: density.width], root, ranges) for d in degrees])
    return bases


def _cheapest(
    bases: list[Basis], rows: list[Block], allowed: float, evaluations: int
) -> Basis | None:
    """A higher degree has more monomials and keeps fewer rows. None if the rows cost least."""
    size, columns = sum(len(block.y) for block in rows), len(rows[0].x)
    stride, parameters = min(1 + size // 200, 100), len(bases[0].ranges)
    sample = joined([block.take(slice(None, None, stride)) for block in rows])[0]
    of_rows = evaluations * size * _ROW_COST * (1 + 2 * parameters)
    best, least = None, float(of_rows)
    for basis in bases:
        monomials = math.comb(columns + basis.degree - 1, columns)
        cost = (evaluations + size) * monomials * (1 + columns / 30) * 3**parameters
        cost += evaluations * _CALL_COST
        if cost < least:
            cost += of_rows * np.mean(~(basis.fit(sample)[2] <= allowed))
            best, least = (basis, cost) if cost < least else (best, least)
    return best


@dataclass(frozen=True)
class Basis:
    """Powers of an arm's whitened coefficients, times polynomials in the family's parameters."""

    degree: int
    centre: Array
    root: Array  # coefficients are `centre + z @ root`, with `z` about standard normal
    ranges: dict[str, Array]  # of log1p of each of the family's parameters

    def fit(self, block: Block) -> tuple[Array, Array, Array]:
        """Each row's unit vector `d`, its coefficients on powers of `z @ d`, and their error."""
        grid = _grid(self.degree, len(self.ranges))
        direction = self.root @ block.x
        sd = np.sqrt(np.einsum("ji,ji->i", direction, direction)) + 1e-300
        p = {"eta": (block.predictor(self.centre) + sd * grid.nodes[:, None])[:, None]}
        for (name, (low, high)), at in zip(self.ranges.items(), grid.own_nodes):
            p[name] = np.expm1(low + (high - low) * (at[:, None] + 1) / 2)
        values = block.likelihood.log_kernel(block.y, p, NUMPY)
        values += block.likelihood.log_normaliser(p, NUMPY)
        error = np.abs(grid.beyond @ values.mean(axis=1)).sum(axis=0)
        return direction / sd, grid.solver @ values.reshape(-1, len(sd)), error

    def reduce(self, block: Block, allowed: float) -> tuple[list[Array], Block]:
        """For each power, the moments of the rows that fit; and the rows that do not."""
        counts = _grid(self.degree, len(self.ranges)).counts
        moments: list = [0.0] * (self.degree + 1)
        good = np.empty(len(block.y), bool)
        for rows in blocks(len(good), CACHED_VALUES // (4 * 5 ** len(self.ranges))):
            piece = block.take(rows)
            direction, fitted, error = self.fit(piece)
            good[rows] = error <= allowed
            powers = np.split(np.where(good[rows], fitted * piece.weight, 0), np.cumsum(counts))
            moments[0] += powers[0].sum(axis=1)
            # The higher powers, which take most of the time, are too small to need every digit.
            single = direction.astype(np.float32)
            lower = [np.ones((1, len(error))), direction, *_monomials(single, self.degree - 1)[2:]]
            for a, below in enumerate(lower, 1):
                terms = powers[a].astype(below.dtype)[:, None] * (direction if a < 3 else single)
                moments[a] += (terms.reshape(-1, len(error)) @ below.T).astype(float)
        for a in range(2, self.degree + 1):
            moments[a] *= _level(len(self.root), a - 1)[2]
        return moments, block.take(np.flatnonzero(~good))


@dataclass(frozen=True)
class Polynomial:
    """The log likelihood of the rows that `Basis.reduce` summed."""

    arm: int
    basis: Basis
    moments: list[Array]

    @functools.cached_property
    def _whitening(self) -> Array:
        return np.linalg.inv(self.basis.root).T

    def evaluate(
        self, coefficients: Array, own: Parameters, value: bool, gradient: bool
    ) -> tuple[Array, Array]:
        """As `Block.evaluate`."""
        basis = self.basis
        z = self._whitening @ (coefficients - basis.centre).T
        at = [2 * (np.log1p(own[n]) - lo) / (hi - lo) - 1 for n, (lo, hi) in basis.ranges.items()]
        factors = _chebyshev(at) if at else np.ones((1, 1, z.shape[1]))
        total, slope = np.tile(self.moments[0][:, None], z.shape[1]), np.zeros(z.shape)
        for a, power in enumerate(_monomials(z, basis.degree - 1), 1):
            # By Euler's theorem, a form of degree `a` is `z` times its gradient over `a`.
            form = (self.moments[a] @ power).reshape(-1, *z.shape)
            total[: len(form)] += np.einsum("bjd,jd->bd", form, z)
            slope += a * np.einsum("bjd,bd->jd", form, factors[: len(form), 0])
        return np.einsum("bvd,bd->vd", factors, total), slope.T @ self._whitening

    def information(self, coefficients: Array, own: Parameters) -> tuple[Array, Array]:
        """As `Block.information`, by differences of the gradient."""
        steps = 1e-2 * self.basis.root
        points = coefficients + np.vstack([0 * coefficients, -steps, steps])
        at = {name: np.full((1, len(points)), value) for name, value in own.items()}
        score, *beside = self.evaluate(points, at, False, True)[1]
        information = np.linalg.solve(2 * steps, np.subtract(*np.split(np.array(beside), 2)))
        return score, (information + information.T) / 2


class _Grid(NamedTuple):
    nodes: Array  # of the linear predictor, in posterior SDs
    own_nodes: Array  # (parameters, nodes), between -1 and 1
    counts: list[int]  # of each power's coefficients: a high power varies less with the parameters
    solver: Array  # from the values at all nodes to the coefficients, by weighted least squares
    beyond: Array  # from the values at `nodes` to the next two terms of their Hermite series


@functools.cache
def _grid(degree: int, parameters: int) -> _Grid:
    nodes, weights = hermite_e.hermegauss(degree + 3)
    own = np.array(list(itertools.product(chebyshev.chebpts1(_OWN_NODES), repeat=parameters))).T
    factors = _chebyshev(list(own)) if parameters else np.ones((1, 1))
    orders = _orders(parameters).sum(axis=1)
    counts = [len(orders), *(int(np.sum(orders <= 2 * (degree - a - 1))) for a in range(degree))]
    root = np.sqrt(weights / weights.sum())
    design = np.vstack([np.kron(root * nodes**a, factors[:n]) for a, n in enumerate(counts)])
    solver = np.linalg.pinv(design.T) * root.repeat(factors.shape[1])
    hermite = hermite_e.hermevander(nodes, degree + 2).T[-2:] * root
    beyond = hermite / np.linalg.norm(hermite, axis=1)[:, None] * root
    return _Grid(nodes, own, counts, solver, beyond)


@functools.cache
def _orders(parameters: int) -> Array:
    orders = itertools.product(range(_OWN_NODES), repeat=parameters)
    return np.array(sorted((o for o in orders if sum(o) < _OWN_NODES), key=sum), int)


def _chebyshev(at: list[Array]) -> Array:
    """Products of Chebyshev polynomials, one of each variable, from the lowest total degree."""
    tables = (np.moveaxis(chebyshev.chebvander(x, _OWN_NODES - 1), -1, 0) for x in at)
    return np.prod([table[order] for table, order in zip(tables, _orders(len(at)).T)], axis=0)


def _monomials(x: Array, degree: int) -> list[Array]:
    """For each degree from zero, the distinct products of that many rows of `x`."""
    powers = [np.ones((1, x.shape[1])), x]
    for a in range(2, degree + 1):
        parent, last, _ = _level(len(x), a)
        if x.shape[1] < _LONG_ROWS:
            powers.append(powers[-1].take(parent, axis=0))
            powers[-1] *= x.take(last, axis=0)
            continue
        # More calls but no copies: each row of `x` times the lower products that begin no earlier.
        below, start = powers[-1], 0
        powers.append(np.empty((len(parent), x.shape[1]), x.dtype))
        for j, row in enumerate(x):
            size = math.comb(len(x) - j + a - 2, a - 1)
            np.multiply(below[-size:], row, out=powers[-1][start : start + size])
            start += size
    return powers


@functools.cache
def _level(columns: int, degree: int) -> tuple[Array, Array, Array]:
    """Each monomial as one of the degree below times a column, and its multinomial coefficient."""
    below, level = (
        list(itertools.combinations_with_replacement(range(columns), a))
        for a in (degree - 1, degree)
    )
    place = {monomial: i for i, monomial in enumerate(below)}
    repeats = [math.prod(math.factorial(m.count(j)) for j in set(m)) for m in level]
    parent, last = np.array([(place[m[:-1]], m[-1]) for m in level]).T
    return parent, last, math.factorial(degree) / np.array(repeats)
