"""A Gaussian regression's posterior, and quick draws of its coefficients given its scales."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array, blocks
from causalimpute.design.r_factors import merge, r_factor
from causalimpute.priors import Prior
from causalimpute.spec import Regression

_VALUES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Scale:
    """An unknown SD, shared by `count` errors: an arm's, or the effects of a grouping."""

    count: int
    prior: Prior
    bounds: tuple[float, float]
    start: float  # a first guess


class Conditional(Protocol):
    """What the direct sampler needs of a model. Coefficients are in coordinates `u` of its own."""

    scales: list[Scale]
    size: int
    dense: bool  # whether each draw has its own factorisation, and so is exact

    def near(self, log_scales: Array) -> Conditional:
        """The same posterior, prepared to be most accurate at these scales."""

    def propose(self, log_scales: Array, noise: Array | None = None) -> tuple[Array, Array]:
        """Coefficients for each row of scales, and the log of posterior over proposal density.

        With no noise they are the conditional means, and the ratio is the scales' marginal.
        """

    def in_conflict(self, log_scales: Array) -> bool:
        """Whether the misfit at this mode is comparable to an arm's own residuals."""

    def values(self, u: Array, log_scales: Array, rng: np.random.Generator) -> dict[str, Array]:
        """The parameters by name."""


def arm_scales(regression: Regression) -> tuple[list[Scale], Array, Array]:
    """The residual scales, the one that each cell has, and a floor on their sums of squares."""
    sigma = regression.scalars["sigma"]
    owner = np.arange(len(regression.counts)) % len(sigma.priors)
    scales, floors = [], np.bincount(owner, regression.factors[:, -1, -1] ** 2)
    for i, prior in enumerate(sigma.priors):
        count = int(regression.counts[owner == i].sum())
        total = np.sum(merge(regression.factors[owner == i])[1:, -1] ** 2)
        start = np.sqrt((floors[i] if floors[i] > 1e-22 * total else total) / count)
        scales.append(Scale(count, prior, sigma.bounds(i), start))
    return scales, owner[regression.cells.arm], floors


def scales_log_density(scales: list[Scale], log_scales: Array) -> Array:
    """The scales' priors, their Jacobians and the normalising constants of their errors."""
    terms = (
        priors.log_density(scale.prior, np.exp(x)) - (scale.count - 1) * x
        for scale, x in zip(scales, log_scales.T)
    )
    return sum(terms, np.zeros(len(log_scales)))


def solve_each(rows_of: Callable[[slice], Array], values: int, z: Array) -> tuple[Array, Array]:
    """Draw from each draw's own least-squares problem `[design, target]` of `values` numbers.

    Also gives the log of the integral of `exp(-squares / 2)` over the coefficients.
    """
    u, log_integral, size = np.empty(z.shape), np.empty(len(z)), z.shape[1]
    for block in blocks(len(z), _VALUES_AT_ONCE // values):
        factor = np.linalg.qr(rows_of(block), mode="r")
        root, target = factor[:, :size, :-1], factor[:, :size, -1] + z[block]
        u[block] = np.linalg.solve(root, target[..., None])[..., 0]
        log_root = np.log(np.abs(np.diagonal(root, axis1=1, axis2=2))).sum(axis=1)
        log_integral[block] = -log_root - 0.5 * np.sum(factor[:, size:, -1] ** 2, axis=1)
    return u, log_integral


class SingleLevel:
    """A regression without groups, in coordinates that are standard normal at `reference`.

    Away from it, each scale reweights its own rows. The axes are turned so that the precision
    then stays diagonal, exactly so for separate regressions and nearly so for most other models.
    """

    def __init__(self, scales: list[Scale], pieces: list[Array], floors: Array, reference: Array):
        """`pieces` are the rows `[design, target]` of each scale, and last those of the priors."""
        self.scales, self.size, self.dense = scales, pieces[0].shape[1] - 1, False
        self._pieces, self._floors, self._reference = pieces, floors, reference
        rows = np.vstack([piece / np.exp(x) for piece, x in zip(pieces, [*reference, 0])])
        self._owner = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
        self._member = np.eye(len(pieces))[self._owner]
        factor = r_factor(rows)
        inverse = solve_triangular(factor[:-1, :-1], np.eye(self.size))
        self._origin = inverse @ factor[:-1, -1]
        self._log_volume = float(np.log(np.diag(inverse)).sum())
        self._target = rows[:, -1] - rows[:, :-1] @ self._origin
        white = rows[:, :-1] @ inverse

        weights = np.append(np.sqrt(np.arange(1, len(pieces))), 0)  # any unequal ones will do
        self._turn = np.linalg.eigh((white.T * weights[self._owner]) @ white)[1]
        self._design = white @ self._turn
        self._to_coefficients = inverse @ self._turn
        self._precision = self._member.T @ self._design**2
        self._pull = (self._member.T * self._target) @ self._design

    @classmethod
    def of(cls, regression: Regression) -> SingleLevel:
        scales, owner, floors = arm_scales(regression)
        rows = np.column_stack([regression.matrix(), regression.cells.y])
        pieces = [rows[owner == i] for i in range(len(scales))]
        pieces = [r_factor(piece) if len(piece) > piece.shape[1] else piece for piece in pieces]
        start = np.log([scale.start for scale in scales])
        return cls(scales, [*pieces, regression.coefficients.normal_rows], floors, start)

    def near(self, log_scales: Array) -> SingleLevel:
        if np.array_equal(log_scales, self._reference):
            return self
        return SingleLevel(self.scales, self._pieces, self._floors, log_scales.copy())

    def propose(self, log_scales: Array, noise: Array | None = None) -> tuple[Array, Array]:
        weight = np.ones((len(log_scales), len(self._pieces)))
        weight[:, :-1] = np.exp(-2 * (log_scales - self._reference))
        ratio = self._log_volume + scales_log_density(self.scales, log_scales)
        # Noise belongs to the unturned axes, which rounding and row order do not change.
        z = np.zeros((len(weight), self.size)) if noise is None else noise @ self._turn
        if self.dense:
            rows, root = np.column_stack([self._design, self._target]), np.sqrt(weight)
            u, integral = solve_each(lambda b: root[b][:, self._owner, None] * rows, rows.size, z)
            return u, ratio + integral
        root = np.sqrt(weight @ self._precision)
        u = (weight @ self._pull / root + z) / root
        errors = u @ self._design.T
        errors -= self._target
        errors *= errors
        squares = np.einsum("ij,ij->i", weight, errors @ self._member)
        return u, ratio - np.log(root).sum(axis=1) + (np.einsum("ij,ij->i", z, z) - squares) / 2

    def in_conflict(self, log_scales: Array) -> bool:
        floors = self._floors * np.exp(-2 * self._reference)
        return bool(self._target @ self._target - floors.sum() > 0.2 * floors.min())

    def values(self, u: Array, log_scales: Array, rng: np.random.Generator) -> dict[str, Array]:
        return {"beta": self._origin + u @ self._to_coefficients.T, "sigma": np.exp(log_scales)}
