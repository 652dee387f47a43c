"""Quick maps between normal scores and a continuous distribution with one shape parameter.

SciPy's distribution functions take about a microsecond a value. A shape's whole curve is smooth,
so it is tabulated once and interpolated, to about 1e-6; the far tails are computed in full.
"""

import functools
from abc import ABC, abstractmethod

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from causalimpute.arrays import Array
from causalimpute.families.quick import completed, is_small

_REACH = 8.0
_NODES = (1 + np.polynomial.chebyshev.chebpts2(6)) / 2  # within a cell, with both its ends
_SCORES = np.arange(-_REACH, _REACH, 0.5)[:, None] + 0.5 * _NODES  # (cells, nodes)
_SHAPE_STEP = 0.05  # between rows, in the log of the shape
_NEIGHBOURS = np.arange(-1, 3)
_LAGRANGE = np.linalg.inv(np.vander(_NEIGHBOURS))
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
        z = self._score(value, shape)
        if is_small(value.shape):  # it can afford to undo `from_score` to the last digits
            near = np.abs(z) < _REACH
            again = self._score(self.from_score(np.where(near, z, 0), shape), shape)
            z = np.where(near, 2 * z - again, z)
        return z

    def _score(self, value: Array, shape: Array) -> Array:
        from causalimpute.families.kernels import curve_score

        z = np.empty(value.shape)
        curve_score(z, np.ascontiguousarray(value), self._curves(shape, inverse=True))
        return completed(z, self.exact_score, value, shape)

    def from_score(self, z: Array, shape: Array) -> Array:
        if shape.shape[1] != 1:
            value = self.quantile(special.ndtr(-np.minimum(np.abs(z), _REACH)), z > 0, shape)
            value[np.abs(z) > _REACH] = np.nan
        else:
            from causalimpute.families.kernels import curve_value

            value = np.empty(z.shape)
            curve_value(value, np.ascontiguousarray(z), self._curves(shape, inverse=False), _REACH)
        return completed(value, self._far_value, z, shape)

    def _far_value(self, z: Array, shape: Array) -> Array:
        ends = np.full(len(shape), -300.0), np.full(len(shape), 300.0)
        target = np.clip(z, *(self.exact_score(0.999 * end, shape) for end in ends))
        return find_root(lambda v, s, t: self.exact_score(v, s) - t, ends, args=(shape, target)).x

    def _curves(self, shape: Array, inverse: bool) -> Array:
        """Each draw's, by a cubic through those of the four nearest tabulated shapes."""
        node, t = np.divmod(np.log(np.minimum(shape[:, 0], _LARGEST_SHAPE)) / _SHAPE_STEP, 1)
        first, last = int(node.min()) - 1, int(node.max()) + 2
        table = np.stack([_curve(type(self), at, inverse) for at in range(first, last + 1)])
        weights = np.zeros((len(t), len(table)))
        nearest = (node - first).astype(int)[:, None] + _NEIGHBOURS
        np.put_along_axis(weights, nearest, np.vander(t, 4) @ _LAGRANGE, axis=1)
        curves = (weights @ table.reshape(len(table), -1)).reshape(len(t), *table.shape[1:])
        curves[:, :, -1] = 1 / curves[:, :, -1]
        return curves


@functools.cache
def _curve(kind: type[ShapeCurve], node: int, inverse: bool) -> Array:
    """For each cell a quintic, of the value or else of the score; its lowest value; its width."""
    values = kind().quantile(special.ndtr(-abs(_SCORES)), _SCORES > 0, np.exp(node * _SHAPE_STEP))
    low, width = values[:, :1], values[:, -1:] - values[:, :1]
    within, heights = ((values - low) / width, _SCORES) if inverse else (_NODES, values)
    quintics = np.linalg.solve(within[..., None] ** np.arange(6), heights[..., None])[..., 0]
    return np.hstack([quintics, low, width])


def log_tail(probability: Array, asymptote: Array) -> Array:
    """The log of a tail probability, from its asymptote where the probability underflows."""
    return np.where(probability > 1e-290, np.log(np.maximum(probability, 1e-290)), asymptote)
