"""The columns of `s()`: what a smooth adds to a straight line."""

from dataclasses import dataclass

import numpy as np

from causalimpute.arrays import Array

_INTERVALS = 24
_KEPT = 1e-9  # the least share of the prior variance for which a column is worth keeping


@dataclass(frozen=True)
class Spline:
    """A curve whose slope is a random walk, if its columns' coefficients are independent normals.

    It is quadratic between the knots. Over the fitted units it has no mean and no slope, its
    columns are uncorrelated, and their variances sum to 1.
    """

    knots: Array
    matrix: Array  # (columns, functions), from the functions of `_functions`

    @classmethod
    def fit(cls, x: Array, count: Array) -> Spline:
        # Knots midway between even spacing and quantiles suit both long tails and crowded centres.
        values, position = np.unique(x, return_inverse=True)
        mass = np.bincount(position, count) / count.sum()
        rank = np.cumsum(mass) - mass / 2
        blend = (rank - rank[0]) / np.ptp(rank) + (values - values[0]) / np.ptp(values)
        knots = np.interp(np.linspace(0, 2, _INTERVALS + 1), blend, values)

        functions = _functions(values, knots) * np.sqrt(mass)
        line, bends = functions[:2], functions[2:-2]
        slopes = np.linalg.lstsq(line.T, bends.T)[0].T
        curved = bends - slopes @ line
        variances, axes = np.linalg.eigh(curved @ curved.T)
        axes = axes[:, variances > _KEPT * variances.sum()].T[::-1]
        axes *= np.sign(axes[:, :1])  # or rounding would decide it
        matrix = np.zeros((len(axes) + 2, len(functions)))
        matrix[:-2, :-2], matrix[-2:, -2:] = np.hstack([-axes @ slopes, axes]), np.eye(2)
        return cls(knots, matrix / np.sqrt(variances.sum()))

    def __len__(self) -> int:
        return len(self.matrix)

    def columns(self, inputs: Array) -> Array:
        """(columns, units), from the one input (1, units)."""
        return self.matrix @ _functions(inputs[0], self.knots)


def _functions(x: Array, knots: Array) -> Array:
    """A line; for each interval, a bend by which the slope rises by 1; and two for extrapolation.

    The last two are zero within the knots. Beyond, they have the SD that the walk would add.
    """
    left, width = knots[:-1, None], np.diff(knots)[:, None]
    within = np.clip(x - left, 0, width)
    bends = within**2 / (2 * width) + np.maximum(x - left - width, 0)
    beyond = np.maximum([knots[0] - x, x - knots[-1]], 0) ** 1.5 / np.sqrt(3 * width.mean())
    return np.vstack([np.ones(len(x)), x, bends, beyond])
