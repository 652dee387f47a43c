"""Unbounded numbers in which a transformation model's posterior is nearly normal."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.inference.probit.density import Density


@dataclass(frozen=True)
class Coordinates:
    """A steepness is nearly a gamma variable, and so the square of a normal one, except near zero.

    It is `scale * softplus(x)**2`. The coefficients are measured from where the steepnesses lead.
    """

    scale: Array
    follow: Array  # (steepnesses, coefficients)

    @classmethod
    def around(cls, mode: Array, covariance: Array, width: int) -> tuple[Self, Array, Array]:
        """With the mode's position, and a root there of the positions' covariance."""
        own, steepness = covariance[width:, width:], mode[width:]
        root = steepness / np.sqrt(np.diag(own))  # so it bends only where zero is a few SDs away
        scale, follow = steepness / root**2, np.linalg.solve(own, covariance[width:, :width])
        rate = -np.expm1(-root)
        centre = np.r_[mode[:width] - steepness @ follow, root + np.log(rate)]
        jacobian = np.diag(np.r_[np.ones(width), 1 / (2 * scale * root * rate)])
        jacobian[width:, :width] = -follow
        return cls(scale, follow), centre, np.linalg.cholesky(covariance).T @ jacobian

    def point(self, position: Array) -> Array:
        beta, x = np.hsplit(position, [self.follow.shape[1]])
        steepness = self.scale * np.logaddexp(0, x) ** 2
        return np.hstack([beta + steepness @ self.follow, steepness])

    def evaluate(
        self, steering: Density, judging: Density, position: Array, value: bool
    ) -> tuple[Array, Array]:
        """One density's value (if `value`) and the other's gradient, in these coordinates."""
        point, width = self.point(position), self.follow.shape[1]
        root, rate = np.sqrt(point[:, width:] / self.scale), special.expit(position[:, width:])
        slope = 2 * self.scale * root * rate
        height, gradient = steering.evaluate(point)
        if value:
            height = judging.evaluate(point, sloped=False)[0] + np.log(slope).sum(axis=1)
        gradient[:, width:] += gradient[:, :width] @ self.follow.T
        gradient[:, width:] *= slope
        gradient[:, width:] += rate / root + 1 - rate  # the Jacobian's
        return height, gradient
