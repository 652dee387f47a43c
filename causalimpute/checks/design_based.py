"""The estimate that rests on randomization alone: Lin's regression, with robust errors.

The outcome is regressed on the arms, the centred covariates and their products, so an arm's
coefficient is its average effect. Rows are built a block at a time and never held whole.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array, blocks
from causalimpute.design import Design, Grouping
from causalimpute.design.identify import TOLERANCE, dependent_columns
from causalimpute.design.triangle import members_of, merge, triangle
from causalimpute.parallel import serial_blas

_VALUES_AT_ONCE = 2**18
_EXACT = 1e-8  # a row with less than this left of one minus its leverage is fitted exactly
# From best to plainest, with the number of arms that get slopes; None is every arm.
_METHODS = {"Lin's regression": None, "Regression, common slopes": 1, "Difference in means": 0}


@dataclass(frozen=True)
class DesignBased:
    """Each arm against control. The errors are NaN where the data cannot give them."""

    method: str
    estimate: Array
    se: Array
    dof: Array
    notes: list[str]

    def to_frame(self, prob: float) -> pd.DataFrame:
        reach = special.stdtrit(self.dof, (1 + prob) / 2) * self.se
        ends = {"lower": self.estimate - reach, "upper": self.estimate + reach}
        return pd.DataFrame({"estimate": self.estimate, "se": self.se} | ends)


@serial_blas()
def design_based(design: Design) -> DesignBased:
    """The first method whose estimate and standard error the data determine."""
    cluster, block, notes = _assignment(design)
    if design.exposure is not None:
        notes.append(f"The regression has the exposure {design.exposure} as a covariate.")
    if design.counts[1].any():
        notes.append(
            "The regression leaves out missing outcomes, so it too assumes them missing at random."
        )
    methods = list(_METHODS)
    if not len(_covariates(design)) and design.exposure is None:
        methods = methods[-1:]
    for name in methods:
        sloped = _METHODS[name]
        fit = _Fit(design, len(design.arms) if sloped is None else sloped, block)
        variance, dof = fit.hc2() if cluster is None else fit.cr2(cluster)
        if np.isfinite(variance).all():
            break
    if not np.isfinite(variance).all():
        notes.append("Too few units or clusters share an arm to give a design-based error.")
    elif name != methods[0]:
        notes.append(
            "Lin's regression is not shown: an arm has too few units, or too few at some level of "
            "a covariate, for slopes of its own with a standard error."
        )
    method = f"{name}, {'HC2' if cluster is None else 'CR2'}"
    return DesignBased(method, fit.estimate, np.sqrt(variance), dof, notes)


def _assignment(design: Design) -> tuple[Array | None, Array, list[str]]:
    """Codes of the coarsest groups that were assigned whole, and of the finest that were split."""
    rows = design.rows
    whole: list[tuple[Grouping, Array]] = []
    split: list[tuple[Grouping, Array]] = []
    for grouping, codes in zip(design.groupings, rows.units.groups):
        assert codes is not None
        cells = len(pd.unique(codes.astype(np.int64) * len(design.arms) + rows.arm))
        (whole if cells == len(pd.unique(codes)) else split).append((grouping, codes))
    cluster, block, notes = None, np.zeros(design.size, np.intp), []
    if whole:
        grouping, cluster = min(whole, key=lambda pair: len(pair[0].levels))
        notes.append(
            f"Each {grouping.name} lies in one arm, so the regression's error is clustered by it."
        )
    if split:
        grouping, block = max(split, key=lambda pair: len(pair[0].levels))
        notes.append(
            f"The regression compares arms within each {grouping.name}. Its error is for these "
            "groups, like that of the conditional ATE, and not for new ones."
        )
    return cluster, block, notes


def _covariates(design: Design) -> Array:
    """The columns of the basis that add something to those before them."""
    repeated = dependent_columns(design.whole, TOLERANCE * np.linalg.norm(design.whole, axis=0))
    return np.setdiff1d(np.arange(1, len(design.whole)), repeated)


class _Fit:
    """Least squares on the observed outcomes, with an intercept for each block."""

    def __init__(self, design: Design, sloped: int, block: Array) -> None:
        self.rows, self.arms, self.sloped = design.rows, len(design.arms), sloped
        self.covariates, self.block = _covariates(design), block
        offset = self.rows.units.offset
        self.exposure = None if offset is None else np.exp(offset) - np.exp(offset).mean()
        self.seen = np.flatnonzero(~np.isnan(self.rows.y))
        self.block_size = np.bincount(block[self.seen], minlength=block.max() + 1)

        width = self._raw(self.seen[:1]).shape[1]
        step = max(_VALUES_AT_ONCE // width, 4 * width)
        self.pieces = [self.seen[piece] for piece in blocks(len(self.seen), step)]
        self.means, squares = np.zeros((len(self.block_size), width)), np.zeros(width)
        for piece in self.pieces:
            raw, share = self._raw(piece), 1 / self.block_size[block[piece]]
            self.means += _grouped(share, block[piece], len(self.means)) @ raw
            squares += np.einsum("ij,ij->j", raw, raw)
        factor = merge(triangle(self._within(piece)) for piece in self.pieces)

        # The arms come last, so any dependence that involves one is blamed on it.
        repeated = dependent_columns(factor[:, :-1], TOLERANCE * np.sqrt(squares[:-1]))
        self.kept = np.setdiff1d(np.arange(width), repeated)
        self.identified = not repeated or repeated[-1] < width - self.arms
        self.estimate = np.full(self.arms - 1, np.nan)
        if self.identified:
            factor = triangle(factor[:, self.kept])
            self.inverse = solve_triangular(factor[:-1, :-1], np.eye(len(factor) - 1))
            self.target = factor[:-1, -1]
            self.estimate = self.inverse[1 - self.arms :] @ self.target

    def _raw(self, positions: Array) -> Array:
        """Covariates, their products with the arms that have slopes, the arms, the outcome."""
        x = self.rows.units.basis[positions][:, self.covariates]
        if self.exposure is not None:
            x = np.column_stack([x, self.exposure[positions]])
        assigned = self.rows.arm[positions, None] == np.arange(1, self.arms)
        slopes = [x * assigned[:, [k - 1]] if k else x for k in range(self.sloped)]
        y = self.rows.y[positions] - self.rows.y[self.seen[0]]  # a large offset would cost digits
        return np.column_stack([*slopes, assigned, y])

    def _within(self, positions: Array) -> Array:
        return self._raw(positions) - self.means[self.block[positions]]

    def _influence(self, positions: Array) -> tuple[Array, Array, Array]:
        """Orthonormal columns, each outcome's weight in each effect, and the residuals."""
        rows = self._within(positions)[:, self.kept]
        q = rows[:, :-1] @ self.inverse
        return q, q @ self.inverse[1 - self.arms :].T, rows[:, -1] - q @ self.target

    def _inflated(self, weights: Array, leverage: Array) -> Array:
        """Weights over the root of one minus leverage; NaN if an exact fit hides their noise."""
        exact = (leverage > 1 - _EXACT)[:, None]
        matters = np.abs(weights) > 1e-6 * np.linalg.norm(self.inverse[1 - self.arms :], axis=1)
        inflated = weights / np.sqrt(np.maximum(1 - leverage, _EXACT))[:, None]
        return np.where(exact, np.where(matters, np.nan, 0.0), inflated)

    def hc2(self) -> tuple[Array, Array]:
        """Each effect's variance, and the residual degrees of freedom."""
        if not self.identified:
            return self.estimate, self.estimate
        variance = np.zeros(self.arms - 1)
        for piece in self.pieces:
            q, weights, residual = self._influence(piece)
            leverage = np.einsum("ij,ij->i", q, q) + 1 / self.block_size[self.block[piece]]
            variance += residual**2 @ self._inflated(weights, leverage) ** 2
        dof = len(self.seen) - len(self.inverse) - np.count_nonzero(self.block_size)
        return variance, np.full(len(variance), float(dof))

    def cr2(self, cluster: Array) -> tuple[Array, Array]:
        """HC2 for whole clusters, with Bell and McCaffrey's degrees of freedom."""
        if not self.identified:
            return self.estimate, self.estimate
        code, clusters = pd.factorize(cluster[self.seen])
        adjusted, scores = np.empty((len(code), self.arms - 1)), []
        projected = np.empty((self.arms - 1, len(clusters), len(self.inverse)))
        for g, members in enumerate(members_of(code, len(clusters))):
            q, weights, residual = self._influence(self.seen[members])
            block = self.block[self.seen[members]]
            own = np.unique(block)
            hat_root = np.column_stack([q, (block[:, None] == own) / np.sqrt(self.block_size[own])])
            axes, lengths, _ = np.linalg.svd(hat_root, full_matrices=False)
            along = axes.T @ weights
            adjusted[members] = weights + axes @ (self._inflated(along, lengths**2) - along)
            scores.append(residual @ adjusted[members])
            projected[:, g] = adjusted[members].T @ q

        block = self.block[self.seen]
        intercepts = _grouped(self.block_size[block] ** -0.5, block, len(self.block_size)).T
        dof = []
        for a, dense in zip(adjusted.T, projected):
            # Under equal variances the clusters' scores have covariance diag(own) - b b'.
            b = sparse.hstack([sparse.csr_array(dense), _grouped(a, code, len(dense)) @ intercepts])
            own, shared = np.bincount(code, a**2), b.power(2).sum(axis=1)
            squared = own @ own - 2 * own @ shared + (b.T @ b).power(2).sum()
            dof.append((own - shared).sum() ** 2 / squared)
        return np.sum(np.square(scores), axis=0), np.array(dof)


def _grouped(weights: Array, code: Array, count: int) -> sparse.csr_array:
    """The matrix that sums weighted rows by their code."""
    return sparse.csr_array((weights, (code, np.arange(len(code)))), (count, len(code)))
