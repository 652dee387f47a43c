"""The modes of a posterior whose likelihood discounts outliers, and so may have several.

Another mode fits rows that the first one gives up on. So the search starts again from fits to
single outliers, which finds the modes of a rare level, and to an arm's outliers together.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import cho_solve, solve_triangular

from causalimpute.arrays import Array
from causalimpute.inference.glm.density import Density
from causalimpute.inference.glm.laplace import Peak, Search
from causalimpute.inference.search import are_separate
from causalimpute.spec import Regression

_LEAST_SHARE = 0.005  # of the probability, for a mode to count
_OUTLYING = 1.0  # a row's score times its working residual, which for a t tends to nu + 1
_WORK = 2_000_000  # rows times starts at single outliers
_MOST_SEARCHES = 3  # from each kind of start


class Mode(NamedTuple):
    point: Array
    share: float  # of the probability, by Laplace's approximation


@np.errstate(all="ignore")
def separate_modes(regression: Regression) -> list[Mode]:
    """From the likeliest down. None is sought if the log likelihood is concave."""
    if regression.part.likelihood.concave or regression.groupings:
        return []
    search = Search(Density(regression))
    found = [first := search.settle(None)]  # which may be a saddle between two modes
    for starts, margin in zip(_starts(search.density, first), (10.0 + len(first.root), np.inf)):
        fall = first.height - search.heights(starts)
        # A lower start with no valley before it lies on the first peak's own slope.
        hopeful = (
            starts[i]
            for i in np.argsort(fall)
            if fall[i] < 0
            or (fall[i] < margin and are_separate(search.heights, first.position, starts[i], 0))
        )
        found += map(search.climb, islice(hopeful, _MOST_SEARCHES))
    peaks: list[Peak] = []
    for peak in sorted(
        [first, *(p for p in found[1:] if np.isfinite(p.log_mass))], key=lambda p: -p.height
    ):
        if all(are_separate(search.heights, higher.position, peak.position) for higher in peaks):
            peaks.append(peak)
    shares = special.softmax([peak.log_mass for peak in peaks])
    likely = (i for i in np.argsort(-shares) if shares[i] >= _LEAST_SHARE)
    return [Mode(search.points(peaks[i].position[None])[0], shares[i]) for i in likely]


def _starts(density: Density, peak: Peak) -> Iterator[Array]:
    """Positions that fit single outliers, and then those that fit many."""
    point, singles, together = density.point(peak.position), [], []
    most = np.clip(_WORK // len(density.regression.cells.y), 8, 100) // len(density.loadings) + 1
    for k, loading in enumerate(density.loadings):
        blocks = density.rows_of(k)
        own = {name: point[j] for name, j in density.own(k).items()}
        coefficients = loading @ peak.position[: density.width]
        working = [
            b.likelihood.working(b.y, {"eta": b.predictor(coefficients), **own}) for b in blocks
        ]
        score, weight = (np.concatenate(pieces) for pieces in zip(*working))
        outlying = np.flatnonzero(score**2 / weight > _OUTLYING)
        x = loading.T @ np.hstack([block.x for block in blocks])[:, outlying]
        residual, count = score / weight, np.concatenate([block.weight for block in blocks])
        residual, count = residual[outlying], count[outlying]

        # The least move, by the posterior's own measure, that takes a residual to zero.
        variance = np.sum(solve_triangular(peak.root, x, trans="T") ** 2, axis=0)
        chosen = np.argsort(-variance * abs(residual))[:most]
        singles.append(
            (cho_solve((peak.root, False), x[:, chosen]) * (residual / variance)[chosen]).T
        )
        for side in (residual > 0, residual < 0, residual != 0):
            rows = x[:, side] * (count[side] * weight.max())
            damped = rows @ x[:, side].T + 1e-3 * peak.root.T @ peak.root
            together.append(np.linalg.solve(damped, rows @ residual[side]))
    for moves in (np.vstack(singles), np.array(together)):
        yield peak.position + np.pad(moves, [(0, 0), (0, density.size - density.width)])
