"""A density on the line, tabulated closely enough to draw from and to evaluate."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import exprel

from causalimpute.arrays import Array

_REACH = 25.0
_FLOOR = -600.0
_MOST_POINTS = 1000
_STEPS = np.linspace(-1, 1, 61)
_QUARTERS = np.array([0.25, 0.5, 0.75])[:, None]


class Profile:
    """Piecewise exponential, with tails a little heavier than those of the density it copies."""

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
