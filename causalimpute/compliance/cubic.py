"""A cubic that follows the log posterior around its mode, and so spares most passes over the rows.

It steers the chains, and the exact density then judges where they arrive. On large data its error
is so small a part of the Monte Carlo error that it does the judging too.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from causalimpute.arrays import Array
from causalimpute.compliance.density import Density

_MOST_PARAMETERS = 60  # past which fitting it costs as many passes as it spares
_ROWS = 50_000  # that suffice for the third derivatives, which shrink as the data grow
_CHECKS = 24


@dataclass(frozen=True)
class Cubic:
    """A polynomial in `z`, where a position is `centre + z @ spread`."""

    centre: Array
    inverse: Array  # of the spread
    first: Array  # its derivatives at zero
    second: Array
    third: Array

    def evaluate(self, position: Array, value: bool = True) -> tuple[Array, Array]:
        z = (position - self.centre) @ self.inverse
        linear = z @ self.second
        square = np.matvec((z @ self.third.reshape(len(self.third), -1)).reshape(*z.shape, -1), z)
        height = np.vecdot(self.first + linear / 2 + square / 6, z)
        return height, (self.first + linear + square / 2) @ self.inverse.T

    def error(self, density: Density, positions: Array) -> float:
        """The SD of its distance from the exact log density, at some of these draws."""
        chosen = positions[:: max(len(positions) // _CHECKS, 1)]
        return float(np.std(density.height(chosen) - self.evaluate(chosen)[0]))


def fit_cubic(
    density: Density, centre: Array, spread: Array, rng: np.random.Generator
) -> Cubic | None:
    """By least squares on gradients at `z` and `-z`, whose sum holds only odd derivatives."""
    if (size := density.size) > _MOST_PARAMETERS:
        return None

    def gradients(source: Density, z: Array) -> Array:
        found = source.evaluate(centre + np.vstack([z, -z]) @ spread, False)[1] @ spread.T
        return found.reshape(2, *z.shape)

    i, j = np.triu_indices(size)
    z, some = rng.standard_normal((len(i) + 2 * size + 4, size)), density.thinned(_ROWS)
    if not np.isfinite(found := gradients(some, z)).all():
        return None
    products = np.column_stack([np.ones(len(z)), z[:, i] * z[:, j] / np.where(i == j, 2, 1)])
    third = np.empty((size, size, size))
    third[i, j] = third[j, i] = np.linalg.lstsq(products, found.mean(axis=0))[0][1:]
    third = np.mean([third.transpose(order) for order in itertools.permutations(range(3))], axis=0)

    if some is not density:
        z = np.linalg.qr(z[:size])[0] * np.sqrt(size)
        found = gradients(density, z)
    second = np.linalg.lstsq(z, (found[0] - found[1]) / 2)[0]
    cubic = Cubic(centre, np.linalg.inv(spread), np.zeros(size), (second + second.T) / 2, third)
    left = found[0] - cubic.evaluate(centre + z @ spread)[1] @ spread.T
    right = found[1] - cubic.evaluate(centre - z @ spread)[1] @ spread.T
    return replace(cubic, first=np.mean([left, right], axis=(0, 1)))
