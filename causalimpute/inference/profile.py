"""Proposals for log scales: densities that are quick to draw from and to evaluate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import exprel, gammaln

from causalimpute.arrays import Array
from causalimpute.design.r_factors import r_factor
from causalimpute.inference.resampling import effective_size

_REACH = 25.0
_FLOOR = -600.0
_RIDGE_DF = 12
_MOST_POINTS = 1000
_STEPS = np.linspace(-1, 1, 61)
_QUARTERS = np.array([0.25, 0.5, 0.75])[:, None]


class Profile:
    """A copy of a density on the line: piecewise exponential, with slightly heavier tails."""

    def __init__(
        self,
        log_density: Callable[[Array], Array],
        centre: float,
        width: float,
        bounds: Array,
        hints: Array,
    ) -> None:
        """Start from a grid of spacing `width` at `centre`, and refine it wherever it is steep."""
        grid = centre + width * np.sinh(_STEPS * np.arcsinh(_REACH / width))
        x = np.unique(np.clip(np.concatenate([grid, hints]), *bounds))
        height = log_density(x)
        for _ in range(16):
            relative = np.maximum(height - height.max(), _FLOOR)
            upper = np.maximum(relative[1:], relative[:-1])
            steep = (np.abs(np.diff(relative)) > 1.5 - upper) & (upper > -15)
            # Rounding noise is steep at every spacing, so the grid has a limit.
            if not steep.any() or len(x) > _MOST_POINTS:
                break
            # A peak can hide in a level cell between two steep ones.
            cells = np.flatnonzero(np.convolve(steep, np.ones(3), "same"))
            more = (x[cells] + _QUARTERS * np.diff(x)[cells]).ravel()
            x, first = np.unique(np.concatenate([x, more]), return_index=True)
            height = np.concatenate([height, log_density(more)])[first]

        self.x, self.mode, self.top = x, float(x[height.argmax()]), float(height.max())
        self.gain = self.top - float(height[np.abs(x - centre).argmin()])
        relative = np.maximum(height - self.top, _FLOOR)
        self._height = np.logaddexp(relative, 0.15 * relative - 6)
        self._rise = np.diff(self._height)
        mass = np.exp(self._height[:-1]) * exprel(self._rise) * np.diff(x)
        self.log_mass = float(np.log(mass.sum()))
        self._cumulative = np.cumsum(mass)[:-1] / mass.sum()

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        choice, within = rng.random((2, size))
        cell = np.searchsorted(self._cumulative, choice)
        rise = np.where(np.abs(self._rise) < 1e-12, 1e-12, self._rise)[cell]
        return self.x[cell] + np.diff(self.x)[cell] * np.log1p(within * np.expm1(rise)) / rise

    def log_density(self, x: Array) -> Array:
        return np.interp(x, self.x, self._height, -np.inf, -np.inf) - self.log_mass


@dataclass(frozen=True)
class Slices:
    """Independent log scales, each with its own profile."""

    profiles: list[Profile]

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return np.column_stack([profile.draw(size, rng) for profile in self.profiles])

    def log_density(self, log_scales: Array) -> Array:
        return np.sum([p.log_density(x) for p, x in zip(self.profiles, log_scales.T)], axis=0)


@dataclass(frozen=True)
class Ridge:
    """A multivariate t for the variances, where the data tell their sums better than each one.

    Matched pairs are the usual case. A draw with a negative variance comes back as NaN.
    """

    origin: Array  # the log scales at which the variances are counted as 1
    mean: Array
    root: Array

    @classmethod
    def fitted(cls, log_scales: Array, weight: Array) -> list[Ridge]:
        """One with the moments of a weighted sample, or none if that has too few draws in it."""
        if effective_size(weight) < 3 * log_scales.shape[1]:
            return []
        origin = weight @ log_scales
        variances = np.exp(2 * np.minimum(log_scales - origin, 20))
        mean = weight @ variances
        root = r_factor(np.sqrt(weight)[:, None] * (variances - mean)).T
        return [cls(origin, mean, root)] if np.diag(root).all() else []

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((size, len(self.mean)))
        z /= np.sqrt(rng.chisquare(_RIDGE_DF, (size, 1)) / _RIDGE_DF)
        variances = self.mean + z @ self.root.T
        return self.origin + np.log(np.where(variances > 0, variances, np.nan)) / 2

    def log_density(self, log_scales: Array) -> Array:
        log_variances, size = 2 * np.minimum(log_scales - self.origin, 100), len(self.mean)
        z = solve_triangular(self.root, (np.exp(log_variances) - self.mean).T, lower=True)
        power = (_RIDGE_DF + size) / 2
        constant = gammaln(power) - gammaln(_RIDGE_DF / 2) - size / 2 * np.log(_RIDGE_DF * np.pi)
        log_jacobian = np.sum(log_variances + np.log(2 / np.diag(self.root)), axis=1)
        return constant + log_jacobian - power * np.log1p(np.sum(z**2, axis=0) / _RIDGE_DF)
