"""A surface's columns, and the coefficients that multiply them under each arm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from causalimpute.arrays import Array, blocks
from causalimpute.surfaces.features import Features
from causalimpute.surfaces.likelihood import loaded
from causalimpute.surfaces.splines import Spline

_ROWS = 4096


@dataclass(frozen=True)
class Surface:
    """Under arm `k`, coefficient `j` multiplies column `source[j]` times `loadings[k, j]`.

    The last `len(log_odds)` coefficients are sparse, and the others dense: see `chain`.
    """

    functions: Features | Spline
    centre: Array  # the columns' means, so that the surface moves no arm's average
    source: Array
    loadings: Array
    block: Array  # which of the surface's scales each coefficient has
    log_odds: Array
    start: Array  # values of the sparse coefficients, for a sampler to start from

    @property
    def dense(self) -> int:
        return len(self.source) - len(self.log_odds)

    def columns(self, inputs: Array) -> Array:
        """(columns, units), from inputs (inputs, units)."""
        found = self.functions.columns(inputs)
        found -= self.centre[:, None]
        return found

    @cached_property
    def maps(self) -> list[sparse.csr_array]:
        """For each arm, from the coefficients to those of the columns."""
        return loaded(self.source, self.loadings, len(self.centre))


def smooth(x: Array, count: Array, arms: int, crossed: bool) -> Surface:
    """A curve that the arms share and, if `crossed`, each arm's departure from it."""
    spline = Spline.fit(x, count)
    patterns = np.hstack([np.ones((arms, 1)), departures(arms)[:, : (arms - 1) * crossed]])
    pattern, source = np.divmod(np.arange(patterns.shape[1] * len(spline)), len(spline))
    block = np.minimum(pattern, 1)
    centre, none = np.zeros(len(spline)), np.zeros(0)
    return Surface(spline, centre, source, patterns[:, pattern], block, none, none)


def departures(arms: int) -> Array:
    """Loadings (arms, arms - 1) that sum to zero, and give any two arms' difference variance 1."""
    return linalg.helmert(arms).T / np.sqrt(2)


def moments(features: Features, inputs: Array, count: Array) -> tuple[Array, Array]:
    """The columns' means and variances."""
    sums = np.zeros((2, len(features)))
    for rows in blocks(len(count), _ROWS):
        columns = features.columns(inputs[:, rows])
        sums += columns @ count[rows], columns**2 @ count[rows]
    mean, square = sums / count.sum()
    return mean, np.maximum(square - mean**2, 0)
