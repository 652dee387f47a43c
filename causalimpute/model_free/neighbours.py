"""The nearest donors of each point, with every tie included."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from causalimpute.arrays import Array, blocks
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import map_threads

MAX_LINKS = 50_000_000
_TREE_DIMENSIONS = 9  # in more, a tree visits so many points that matrix products are faster
_POINTS_PER_TASK = 2_000
_VALUES_PER_TASK = 2**19


@dataclass(frozen=True)
class Points:
    """Distinct covariate values. Identical units are one point, so ties among them cost nothing."""

    x: Array  # (points, dimensions), scaled so that distance is Euclidean
    stratum: Array  # only points of one stratum can match
    count: Array  # units at each point

    def take(self, chosen: Array) -> Points:
        return Points(self.x[chosen], self.stratum[chosen], self.count[chosen])


class Donors:
    """The points of one arm, ready to be searched. Distances within `tolerance` are tied."""

    def __init__(self, points: Points, diameter: float, tolerance: float, label: str | None):
        self.points, self.tolerance, self.label = points, tolerance, label
        self.reach = diameter + 1  # beyond any distance within a stratum
        self.tree = None
        if points.x.shape[1] <= _TREE_DIMENSIONS:
            self.tree = KDTree(self._placed(points), leafsize=32)
        else:
            # A row [x, 1] times this is its squared distance to each donor, less a constant.
            self.scores = np.vstack([-2 * points.x.T, (points.x**2).sum(axis=1)])

    def links(self, seekers: Points, wanted: int, caliper: float) -> Array:
        """(seeker, donor) pairs: the points of each seeker's `wanted` nearest units, and ties."""
        size = min(_POINTS_PER_TASK, _VALUES_PER_TASK // wanted)
        made = 0

        def work(task: slice) -> Array:
            nonlocal made
            pairs = self._link(seekers, np.arange(task.start, task.stop), wanted, caliper)
            if (made := made + pairs.shape[1]) > MAX_LINKS:
                raise _too_many_links()
            return pairs

        if len(seekers.x) * min(wanted / self.points.count.max(), len(self.points.x)) > MAX_LINKS:
            raise _too_many_links()
        return np.hstack(map_threads(work, blocks(len(seekers.x), size), self.label))

    def _link(self, seekers: Points, open_: Array, wanted: int, caliper: float) -> Array:
        """A seeker stays open, and gets more candidates, while its farthest one is still tied."""
        total, pairs = len(self.points.x), []
        candidates = min(wanted + 1, total)
        while len(open_):
            unsettled = []
            for piece in blocks(len(open_), _VALUES_PER_TASK // candidates):
                rows = open_[piece]
                distance, donor = self._nearest(seekers.take(rows), candidates)
                units = self.points.count.take(donor, mode="clip")
                needed = np.cumsum(units, axis=1) - units < wanted
                radius = np.where(needed, distance, 0).max(axis=1, keepdims=True)
                within = distance <= np.minimum(radius, min(caliper, self.reach)) + self.tolerance
                more = within[:, -1] & (candidates < total)
                row, column = np.nonzero(within & ~more[:, None])
                pairs.append(np.array([rows[row], donor[row, column]], np.int32))
                unsettled.append(rows[more])
            open_, candidates = np.concatenate(unsettled), min(4 * candidates, total)
        return np.hstack(pairs)

    def _placed(self, points: Points) -> Array:
        """One more axis puts the strata out of each other's reach, so one tree serves them all."""
        return np.column_stack([points.x, 2 * self.reach * points.stratum])

    def _nearest(self, seekers: Points, k: int) -> tuple[Array, Array]:
        """Distances, rising and infinite outside the stratum, and positions of the `k` nearest."""
        if self.tree is not None:
            ranks = np.arange(1, k + 1)
            return self.tree.query(self._placed(seekers), ranks, distance_upper_bound=self.reach)
        pieces = blocks(len(seekers.x), max(_VALUES_PER_TASK // len(self.points.x), 16))
        distances, donors = zip(*(self._scan(seekers.x[p], seekers.stratum[p], k) for p in pieces))
        return np.vstack(distances), np.vstack(donors)

    def _scan(self, x: Array, stratum: Array, k: int) -> tuple[Array, Array]:
        scores = np.column_stack([x, np.ones(len(x))]) @ self.scores
        if stratum.any() or self.points.stratum.any():
            np.putmask(scores, stratum[:, None] != self.points.stratum, np.finfo(float).max)
        if k > 8:
            donor = np.argpartition(scores, k - 1, axis=1)[:, :k]
        else:  # a few passes for the minimum are much faster than one selection
            donor = np.empty((len(x), k), np.intp)
            for column in donor.T:
                column[:] = scores.argmin(axis=1)
                scores[np.arange(len(x)), column] = np.inf
        # The scores lose digits, so ties are judged on distances computed afresh.
        distance = np.linalg.norm(self.points.x[donor] - x[:, None], axis=2)
        distance[self.points.stratum[donor] != stratum[:, None]] = np.inf
        order = np.argsort(distance, axis=1)
        return np.take_along_axis(distance, order, 1), np.take_along_axis(donor, order, 1)


def _too_many_links() -> CausalImputeError:
    return CausalImputeError(
        f"The matches, ties included, are past the limit of {MAX_LINKS:,}. Ask for fewer "
        "neighbours, set a caliper, or move a covariate with many levels to exact=."
    )
