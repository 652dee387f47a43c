"""One parameter as a function of an unbounded number, which can be made its normal score.

A log alone leaves a long tail where the posterior reaches a bound, as the negative binomial's
does near the Poisson, and a heavy-tailed prior leaves a spike. Paths of one length cross neither.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from causalimpute.arrays import Array
from causalimpute.inference.bounds import Bounded

_KNOTS = np.linspace(-4, 4, 33)
_FINE = np.linspace(-4, 4, 1025)
_FAR = 1e4  # the curve goes on straight to here


@dataclass(frozen=True)
class Coordinate:
    bounded: Bounded | None
    curve: Callable[..., Array] | None = None  # of (x) or (x, 1) for its slope. Any rising one does
    ripples: Array | None = None  # what interpolating the curve adds to the log density, at `_FINE`

    @classmethod
    def between(cls, lower: float, upper: float) -> Coordinate:
        return cls(Bounded(lower, upper) if np.isfinite([lower, upper]).any() else None)

    def value(self, x: Any) -> Any:
        x = x if self.curve is None else self.curve(x)
        return x if self.bounded is None else self.bounded.value(x)

    def log_slope(self, x: Any) -> Any:
        x, slope = (x, 1.0) if self.curve is None else (self.curve(x), self.curve(x, 1))
        return np.log(slope) + (0.0 if self.bounded is None else self.bounded.log_slope(x))

    def ripple(self, x: Array) -> Array:
        """Small in height but steep, so paths do better to ignore it."""
        return 0 * x if self.ripples is None else np.interp(x, _FINE, self.ripples)

    def positions(self, values: Array) -> Array:
        """The numbers, before any curve, that give those of `values` that are within bounds."""
        if (bounded := self.bounded) is None:
            return values
        return np.array([bounded.position(v) for v in values if bounded.lower < v < bounded.upper])

    def normalised(self, x: Array, log_density: Array) -> Coordinate:
        """With the curve from normal scores to the distribution that is tabulated at `x`."""
        from scipy.interpolate import PchipInterpolator  # a Gaussian fit need not wait for it

        log_density = np.where(np.isfinite(log_density), log_density, -np.inf)
        height = PchipInterpolator(x, np.fmax(log_density - log_density.max(), -1e3))
        edges = np.interp(np.arange(0, len(x) - 0.99, 0.02), np.arange(len(x)), x)
        mass = np.exp(height((edges[1:] + edges[:-1]) / 2)) * np.diff(edges)
        quantiles = np.interp(ndtr(_KNOTS), np.append(0, np.cumsum(mass)) / mass.sum(), edges)
        ends, step = quantiles[[0, -1]], _KNOTS[1] - _KNOTS[0]
        low, high = ends + (ends - quantiles[[1, -2]]) * _FAR / step
        knots = np.r_[_KNOTS[0] - _FAR, _KNOTS, _KNOTS[-1] + _FAR]
        curve = PchipInterpolator(knots, np.r_[low, quantiles, high], extrapolate=False)
        ripples = height(curve(_FINE)) + np.log(curve(_FINE, 1)) + _FINE**2 / 2
        return replace(self, curve=curve, ripples=ripples)
