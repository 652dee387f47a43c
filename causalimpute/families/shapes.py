"""Quick maps between normal scores and a continuous distribution with one shape parameter.

SciPy's distribution functions take about a microsecond a value. A shape's whole curve is smooth,
so it is tabulated once and interpolated, to about 1e-5; the far tails are computed in full.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from causalimpute.arrays import Array

_REACH = 8.0
_SCORES = np.linspace(-_REACH, _REACH, 2049)
_SHAPE_STEP = 0.05  # between rows, in the log of the shape
_LARGEST_SHAPE = 1e8


class ShapeCurve(ABC):
    """Values are on a scale, such as the log, on which the curve bends little."""

    @abstractmethod
    def quantile(self, tail: Array, upper: Array, shape: Array | float) -> Array:
        """The value beyond which lies the probability `tail`, above it where `upper` is true."""

    @abstractmethod
    def exact_score(self, value: Array, shape: Array) -> Array: ...

    def to_score(self, value: Array, shape: Array) -> Array:
        if shape.shape[1] != 1:  # a shape for each unit, which share no curve
            return self.exact_score(value, shape)
        z, far = self._interpolate(value, shape, invert=True)
        if far.any():
            z[far] = self.exact_score(value[far], np.broadcast_to(shape, far.shape)[far])
        return z

    def from_score(self, z: Array, shape: Array) -> Array:
        if shape.shape[1] != 1:
            value = self.quantile(special.ndtr(-np.minimum(np.abs(z), _REACH)), z > 0, shape)
            far = np.abs(z) > _REACH
        else:
            value, far = self._interpolate(z, shape, invert=False)
        if far.any():
            shapes = np.broadcast_to(shape, far.shape)[far]
            ends = np.full(len(shapes), -300.0), np.full(len(shapes), 300.0)
            target = np.clip(z[far], *(self.exact_score(0.999 * end, shapes) for end in ends))
            root = find_root(
                lambda v, s, t: self.exact_score(v, s) - t, ends, args=(shapes, target)
            )
            value[far] = root.x
        return value

    def _interpolate(self, values: Array, shape: Array, invert: bool) -> tuple[Array, Array]:
        from causalimpute.families.kernels import interpolate

        position = np.log(np.minimum(shape[:, 0], _LARGEST_SHAPE)) / _SHAPE_STEP
        first, last = int(np.floor(position.min())) - 1, int(np.floor(position.max())) + 3
        table = np.stack([_row(type(self), node) for node in range(first, last + 1)])
        mapped = interpolate(table, position - first, np.ascontiguousarray(values), _REACH, invert)
        return mapped, np.isnan(mapped)


@functools.cache
def _row(curve: type[ShapeCurve], node: int) -> Array:
    return curve().quantile(special.ndtr(-np.abs(_SCORES)), _SCORES > 0, np.exp(node * _SHAPE_STEP))


def log_tail(probability: Array, asymptote: Array) -> Array:
    """The log of a tail probability, from its asymptote where the probability underflows."""
    return np.where(probability > 1e-290, np.log(np.maximum(probability, 1e-290)), asymptote)
