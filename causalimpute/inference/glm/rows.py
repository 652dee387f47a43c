"""Blocks of one arm's rows, and their exact log likelihood at many draws at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array, blocks
from causalimpute.design.identify import stacked
from causalimpute.design.r_factors import members_of, r_factor
from causalimpute.families import NUMPY, Likelihood, Parameters
from causalimpute.parallel import map_threads
from causalimpute.spec import Regression
from causalimpute.spec.cells import Cells

CACHED_VALUES = 12_000  # arrays of this size stay in the processor's cache
_BLOCK = 12_000


@dataclass(frozen=True)
class Block:
    """Weighted rows of one arm, whose linear predictor is `coefficients @ x + offset`."""

    likelihood: Likelihood
    arm: int
    x: Array  # (columns, rows)
    y: Array
    weight: Array
    offset: Array | None

    def take(self, rows: Array | slice) -> Block:
        offset = None if self.offset is None else self.offset[rows]
        x = np.ascontiguousarray(self.x[:, rows])
        return replace(self, x=x, y=self.y[rows], weight=self.weight[rows], offset=offset)

    def predictor(self, coefficients: Array) -> Array:
        eta = coefficients @ self.x
        return eta if self.offset is None else eta + self.offset

    def evaluate(
        self, coefficients: Array, own: Parameters, value: bool, gradient: bool
    ) -> tuple[Array, Array]:
        """The log likelihood (variants, draws), and its gradient in the coefficients.

        `own` holds the family's parameters as (variants, draws); the gradient is at the first.
        """
        variants = 1 + len(own) * gradient
        total, slope = np.zeros((variants, len(coefficients))), np.zeros(coefficients.shape)
        for draws in blocks(len(coefficients), max(CACHED_VALUES // len(self.y), len(self.x) // 4)):
            eta = self.predictor(coefficients[draws])
            for v in reversed(range(variants)):
                p = {"eta": eta} | {name: a[v, draws, None] for name, a in own.items()}
                if value:
                    total[v, draws] = self.likelihood.log_kernel(self.y, p, NUMPY) @ self.weight
            if gradient:
                slope[draws] = (self.likelihood.working(self.y, p)[0] * self.weight) @ self.x.T
        return total + self.weight.sum() * self.likelihood.log_normaliser(own, NUMPY), slope

    def information(self, coefficients: Array, own: Parameters) -> tuple[Array, Array]:
        """The score and the working information at one point."""
        p = {"eta": self.predictor(coefficients), **own}
        score, curvature = self.likelihood.working(self.y, p)
        return self.x @ (score * self.weight), (self.x * (curvature * self.weight)) @ self.x.T


@dataclass(frozen=True)
class Layout:
    """An arm's columns are made orthogonal and no more than its rank.

    Cross-products then keep their digits, and a covariate crossed with the treatment costs one.
    """

    likelihood: Likelihood
    columns: list[Array]  # for each arm, the matrix that takes the basis to its own columns
    loadings: list[Array]  # and the one that takes `beta` to its own coefficients

    @classmethod
    def of(cls, regression: Regression) -> Layout:
        maps, factors = regression.maps, regression.factors
        root = r_factor(stacked(factors, maps))
        whitened = maps @ solve_triangular(root, np.eye(len(root)))
        columns, loadings = [], []
        for factor, own in zip(factors, whitened):
            _, size, turn = np.linalg.svd(factor[:, :-1] @ own, full_matrices=False)
            turn = turn[: max(np.sum(size > 1e-9), 1)]
            loadings.append(turn @ root)
            columns.append(turn @ own.T)
        return cls(regression.part.likelihood, columns, loadings)

    def blocks(self, cells: Cells) -> Iterator[Block]:
        for k, members in enumerate(members_of(cells.arm, len(self.columns))):
            for piece in blocks(len(members), _BLOCK):
                rows = members[piece]
                units = cells.units.take(rows)
                x = self.columns[k] @ units.basis.T
                yield Block(self.likelihood, k, x, cells.y[rows], cells.weight[rows], units.offset)


def map_blocks[T, R](work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`work` on each block, in order, and on threads where there are enough to repay them."""
    return map_threads(work, items, None) if len(items) > 12 else [work(item) for item in items]


def joined(pieces: Sequence[Block]) -> list[Block]:
    """One arm's rows, in as few blocks as will hold them."""
    x, y, weight = (np.hstack(a) for a in zip(*((b.x, b.y, b.weight) for b in pieces)))
    offsets = [b.offset for b in pieces if b.offset is not None]
    whole = replace(
        pieces[0], x=x, y=y, weight=weight, offset=np.hstack(offsets) if offsets else None
    )
    return [whole.take(rows) for rows in blocks(len(y), _BLOCK)]
