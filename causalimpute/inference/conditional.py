"""A Gaussian regression's posterior, and quick draws of its coefficients given its scales."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array, blocks
from causalimpute.design.triangle import triangle
from causalimpute.priors import Prior

_VALUES_AT_ONCE = 2**21


@dataclass(frozen=True)
class Scale:
    """Rows `[design, target]` whose errors share one unknown SD: an arm's, or a grouping's."""

    rows: Array
    count: int
    prior: Prior
    bounds: tuple[float, float]
    start: float  # a first guess
    least_squares: float | None  # no coefficients fit better; None for a grouping


class Conditional:
    """The posterior in coordinates `u` that are standard normal at the log scales `reference`.

    Away from it, each scale reweights its own rows. The axes are turned so that the precision
    then stays diagonal, exactly so for separate regressions and nearly so for most other models.
    With `dense` set, the precision is factored anew for every draw.
    """

    def __init__(self, scales: list[Scale], known: Array, reference: Array) -> None:
        self.scales, self.reference, self.dense = scales, reference, False
        pieces = [s.rows / np.exp(x) for s, x in zip(scales, reference)] + [known]
        rows = np.vstack(pieces)
        self.owner = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
        self._member = np.eye(len(pieces))[self.owner]
        factor = triangle(rows)
        inverse = solve_triangular(factor[:-1, :-1], np.eye(len(factor) - 1))
        self._origin = inverse @ factor[:-1, -1]
        self._log_volume = float(np.log(np.diag(inverse)).sum())
        self._target = rows[:, -1] - rows[:, :-1] @ self._origin
        white = rows[:, :-1] @ inverse

        # Any unequal weights separate the arms. A grouping's SD varies most, so it comes first.
        weights = [1e7 if s.least_squares is None else np.sqrt(k + 1) for k, s in enumerate(scales)]
        mixed = (white.T * np.array([*weights, 0.0])[self.owner]) @ white
        turn = np.linalg.eigh(mixed)[1]
        self._design = white @ turn
        self._to_coefficients = inverse @ turn
        # Noise is drawn on the unturned axes, which rounding and row order do not change.
        self._turn = turn
        self._precision = self._member.T @ self._design**2
        self._pull = (self._member.T * self._target) @ self._design

    @property
    def size(self) -> int:
        return len(self._origin)

    def coefficients(self, u: Array) -> Array:
        return self._origin + u @ self._to_coefficients.T

    def squares(self, u: Array) -> Array:
        """Each scale's sum of squared errors over its reference variance; last, the prior's."""
        errors = u @ self._design.T
        errors -= self._target
        errors *= errors
        return errors @ self._member

    def propose(self, log_scales: Array, noise: Array | None = None) -> tuple[Array, Array]:
        """Coefficients for each row of scales, and the log of posterior over proposal density.

        With no noise they are the conditional means, and the ratio is the scales' marginal.
        """
        weight = np.ones((len(log_scales), len(self.scales) + 1))
        weight[:, :-1] = np.exp(-2 * (log_scales - self.reference))
        z = 0.0 if noise is None else noise @ self._turn
        if self.dense:
            u, log_root = self._factor_each(weight, np.broadcast_to(z, (len(weight), self.size)))
        else:
            root = np.sqrt(weight @ self._precision)
            u, log_root = (weight @ self._pull / root + z) / root, np.log(root).sum(axis=1)
        ratio = self._log_volume - log_root - 0.5 * np.einsum("ij,ij->i", weight, self.squares(u))
        if noise is not None:
            ratio += 0.5 * np.einsum("ij,ij->i", noise, noise)
        for scale, x in zip(self.scales, log_scales.T):
            ratio += priors.log_density(scale.prior, np.exp(x)) - (scale.count - 1) * x
        return u, ratio

    def _factor_each(self, weight: Array, z: Array) -> tuple[Array, Array]:
        rows = np.column_stack([self._design, self._target])
        u, log_root = np.empty(z.shape), np.empty(len(z))
        for block in blocks(len(z), _VALUES_AT_ONCE // rows.size):
            factor = np.linalg.qr(np.sqrt(weight[block])[:, self.owner, None] * rows, mode="r")
            root, target = factor[:, : self.size, :-1], factor[:, : self.size, -1] + z[block]
            u[block] = np.linalg.solve(root, target[..., None])[..., 0]
            log_root[block] = np.log(np.abs(np.diagonal(root, axis1=1, axis2=2))).sum(axis=1)
        return u, log_root
