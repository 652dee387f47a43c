"""The regression that adjusts each arm's mean to the covariates of the units averaged over.

It is Lin's, with slopes for each arm, unless that is both costly and needless; then it has only
the formula's interactions. Every subgroup has an intercept in each arm. It reads R factors alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array
from causalimpute.design.r_factors import merge, r_factor
from causalimpute.effects.design_based.sample import SIGNIFICANT, whitening

_CHEAP = 1.15  # the factor on the variance at which exact balance is bought without question
_MOST_OWN_SLOPES = 1_000
# In units for each column. So slight a ridge changes no slope that an arm's data determine, and
# leaves the others at the formula's. It also keeps the residual of an exact fit informative.
_RIDGE = 1e-3


@dataclass(frozen=True)
class Slopes:
    """A fit to deviations from each cell's means."""

    values: Array  # (arms, columns)
    loadings: Array  # (arms, columns, coefficients): from the orthonormal regression's own
    noise: Array  # (arms, columns, rows): their error is this times standard noise of unit variance
    leverage: Array  # (arms, columns, columns): the form by which a residual's variance falls short
    squares: float
    rank: float


def _fit(within: Array, maps: Array, ridge: Array) -> Slopes:
    rows, y = np.concatenate(within[:, :, :-1] @ maps), within[:, :, -1].ravel()
    inverse = np.eye(len(ridge))
    if len(ridge):
        inverse = solve_triangular(r_factor(np.vstack([rows, np.diag(ridge)])), inverse)
    orthonormal, loadings = rows @ inverse, maps @ inverse
    noise = loadings @ orthonormal.T
    leverage = 2 * loadings @ loadings.swapaxes(1, 2) - noise @ noise.swapaxes(1, 2)
    residual = y - orthonormal @ (orthonormal.T @ y)
    return Slopes(noise @ y, loadings, noise, leverage, residual @ residual, np.sum(orthonormal**2))


@dataclass(frozen=True)
class Adjustment:
    """Factors are of weighted rows `[x, y]`, and column 0 of `x` is the intercept's."""

    factors: Array  # (subgroups, arms, width + 1, width + 1)
    counts: Array  # (subgroups, arms): observed outcomes
    everyone: Array  # (width,): the mean of `x` over all units
    maps: Array  # (arms, width, coefficients): the formula's own regression
    allowed: Array  # (arms, width): the columns for which an arm may have its own slope
    clustering: float  # units for each one that was assigned by itself
    blocked: bool  # whether a term of the formula looks like blocks, which must be balanced

    @cached_property
    def by_arm(self) -> Array:
        return np.stack([merge(own) for own in self.factors.swapaxes(0, 1)])

    @cached_property
    def _within(self) -> Array:
        return np.stack([merge(own[:, 1:, 1:]) for own in self.factors.swapaxes(0, 1)])

    @cached_property
    def _standardising(self) -> list[Array]:
        """For each arm, its columns recoded to be uncorrelated and of unit variance."""
        whole = merge(self.by_arm[:, :, :-1])
        spread, scales = whole[1:, 1:] / whole[0, 0], np.linalg.norm(whole, axis=0) / whole[0, 0]
        found: dict[bytes, Array] = {}
        for own in self.allowed[:, 1:]:
            if own.tobytes() not in found:
                found[own.tobytes()] = whitening(spread * own, scales[1:]) * own[:, None]
        return [found[own.tobytes()] for own in self.allowed[:, 1:]]

    @cached_property
    def _formula_maps(self) -> Array:
        maps = self.maps[:, 1:]
        scales = np.linalg.norm(np.concatenate(self.by_arm[:, :, 1:-1] @ maps), axis=0)
        return maps @ whitening(np.concatenate(self._within[:, :, :-1] @ maps), scales)

    @cached_property
    def _formula(self) -> Slopes:
        return _fit(self._within, self._formula_maps, np.zeros(self._formula_maps.shape[2]))

    def _ridge(self, arm: int) -> float:
        weight = self.by_arm[arm, 0, 0] ** 2 / self.counts[:, arm].sum()
        return float(np.sqrt(_RIDGE * weight * self._standardising[arm].shape[1]))

    @cached_property
    def _lin(self) -> Slopes:
        arms, pieces = len(self.maps), self._standardising
        own = [np.eye(arms)[k][:, None, None] * pieces[k] for k in range(arms)]
        ridge = [np.full(pieces[k].shape[1], self._ridge(k)) for k in range(arms)]
        maps = np.concatenate([self._formula_maps, *own], axis=2)
        return _fit(self._within, maps, np.concatenate([0 * self._formula_maps[0, 0], *ridge]))

    @property
    def _own_columns(self) -> int:
        return sum(piece.shape[1] for piece in self._standardising)

    @cached_property
    def is_lin(self) -> bool:
        """Whether each arm has its own slopes: if they cost little, or could remove a bias."""
        if not 0 < self._own_columns <= _MOST_OWN_SLOPES:
            return False
        if self.blocked or self.imbalance < SIGNIFICANT:
            return True
        cheap = (self._variances(self._lin) <= _CHEAP * self._variances(self._formula)).all()
        return bool(cheap or self._interaction() < SIGNIFICANT)

    @property
    def is_balanced(self) -> bool:
        """Weights alone give Lin's estimate, so they serve where his slopes are too many to fit."""
        if self._own_columns > _MOST_OWN_SLOPES:
            return self.blocked or self.imbalance < SIGNIFICANT
        return self.is_lin

    @cached_property
    def slopes(self) -> Slopes:
        return self._lin if self.is_lin else self._formula

    def _gaps(self, target: Array) -> Array:
        """How far each arm's covariates fall short of the target's: (arms, columns)."""
        return target[1:] - target[0] * self.by_arm[:, 0, 1:-1] / self.by_arm[:, 0, :1]

    def _variances(self, slopes: Slopes) -> Array:
        """Of each effect, if the noise had unit variance."""
        error = np.einsum("kc,kcr->kr", self._gaps(self.everyone), slopes.noise)
        unadjusted = self.by_arm[:, 0, 0] ** -2.0
        return unadjusted[1:] + unadjusted[0] + np.sum((error[1:] - error[0]) ** 2, axis=1)

    @cached_property
    def imbalance(self) -> float:
        """The p-value of the covariates' differences between the arms."""
        gaps = [gap @ own for gap, own in zip(self._gaps(self.everyone), self._standardising)]
        statistic = self.counts.sum(axis=0) @ [gap @ gap for gap in gaps] / self.clustering
        return float(special.chdtrc(max(sum(map(len, gaps[1:])), 1), statistic))

    def _left(self, slopes: Slopes) -> float:
        return float(self.counts.sum() - np.count_nonzero(self.counts) - slopes.rank)

    def _interaction(self) -> float:
        """The p-value of the slopes that Lin's regression adds to the formula's."""
        lin, formula = self._lin, self._formula
        added, left = lin.rank - formula.rank, self._left(lin)
        if min(added, left) < 0.5 or lin.squares == 0:
            return 1.0
        statistic = (formula.squares - lin.squares) / added / (lin.squares / left)
        return float(special.fdtrc(added, left, max(statistic, 0) / self.clustering))

    def calibration(self, target: Array) -> Array:
        """(arms, width): `weight * x @ this[arm]` reweights an arm's units to be like the target.

        For blocks, these are the inverse chances of assignment.
        """
        first = self.by_arm[:, 0, :-1]
        weights = np.zeros(first.shape)
        for k, gap in enumerate(self._gaps(target) if self.is_balanced else ()):
            own = self._standardising[k]
            spread = self.by_arm[k, 1:, 1:-1] @ own
            gram = spread.T @ spread + self._ridge(k) ** 2 * np.eye(own.shape[1])
            weights[k, 1:] = own @ np.linalg.solve(gram, gap @ own)
        weights[:, 0] = (target[0] / first[:, 0] - np.sum(first * weights, axis=1)) / first[:, 0]
        return weights

    @cached_property
    def heterogeneity(self) -> float:
        """The factor that leaves the fitted effects' spread over units without its noise.

        Their variance is the true effects' plus that of the slopes' error, which the residuals
        already count.
        """
        slopes, spread = self.slopes, merge(self.by_arm[:, :, :-1])[1:, 1:]
        basis = slopes if self._left(slopes) >= 5 else self._formula
        variance = basis.squares / max(self._left(basis), 1)
        seen = np.sum(((slopes.values - slopes.values.mean(axis=0)) @ spread.T) ** 2)
        noise = variance * np.sum((spread @ (slopes.noise - slopes.noise.mean(axis=0))) ** 2)
        return float(np.sqrt(1 - noise / seen)) if seen > noise else 0.0
