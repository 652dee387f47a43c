"""The scale of a transformation model: the outcomes' normal scores, and where it may bend.

Each distinct outcome owns a cell of the real line, with as much normal probability as the value's
share of all arms together. So the model sees only the outcomes' order and their ties.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array

MOST_PIECES = 48
_MOST_EVEN_PIECES = 24
_POINT_MASS, _FEWEST_TIED = 0.04, 3  # of an arm's units
_MISFIT = 1.2  # a Kolmogorov statistic within a piece
_MOST_CANDIDATES = 2000
_MOST_LOOKUPS = 2**22
_STRETCH, _LEAST_STRETCH = 1.4, 0.12  # in SDs of a unit's score, and of the pooled one


@dataclass(frozen=True)
class Ranks:
    """A negative record, if `censored`, is a time known only to exceed the record's size."""

    values: Array  # the distinct outcomes, in rising order
    edges: Array  # the normal scores between their cells
    knots: Array  # positions in `edges`, the first and the last among them
    censored: bool = False
    unit: float = 1.0  # a typical steepness: the scores' SD over that of their residuals

    @classmethod
    def of(cls, y: Array, arm: Array, count: Array, censored: bool, every_level: bool) -> Ranks:
        """From the records of the units that have one."""
        open_ended = censored & (y < 0)
        values = np.unique(y[~open_ended])
        code = _code(values, censored, y, np)
        arm = np.unique(arm, return_inverse=True)[1]  # one with no records is refused later
        arms, width = arm.max() + 1, 2 * len(values)
        table = np.bincount(arm * width + code, count, arms * width).reshape(arms, 2, -1)
        edges = special.ndtri(_cdf(table.sum(axis=0)))
        knots = np.arange(len(edges)) if every_level else _choose_knots(table, edges)
        return cls(values, edges, knots, censored)

    def code(self, y: Any, xp: Any = np) -> Any:
        """Each record's cell; for a censored one, the first it may be in, plus their number."""
        return _code(self.values, self.censored, y, xp)

    @cached_property
    def lower(self) -> Array:
        """By code, where the score's interval begins."""
        return np.tile(np.r_[-np.inf, self.edges], 2)

    @cached_property
    def upper(self) -> Array:
        return np.r_[self.edges, np.full(len(self.values) + 1, np.inf)]

    @cached_property
    def is_point(self) -> Array:
        """By code, whether the cell shares its piece with others, and so is narrow."""
        shared = np.repeat(np.diff(self.knots) > 1, np.diff(self.knots))
        return np.r_[False, shared, np.zeros(len(self.values) + 1, bool)]

    @cached_property
    def centres(self) -> Array:
        """By code, the mean score in the interval."""
        heights = np.exp(-(self.lower**2) / 2) - np.exp(-(self.upper**2) / 2)
        mass = special.ndtr(-self.lower) - special.ndtr(-self.upper)
        return heights / mass / np.sqrt(2 * np.pi)

    @cached_property
    def corners(self) -> Array:
        """The scores at the knots."""
        return self.edges[self.knots]

    @cached_property
    def mean_ramps(self) -> Array:
        """How far a standard normal score runs along each piece, on average."""
        t = self.corners
        return -np.diff(np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi) - t * special.ndtr(-t))

    def ramps(self, scores: Any, xp: Any = np) -> Any:
        """(..., pieces): an arm's transformation is these times its steepness in each piece."""
        along = xp.clip(scores[..., None] - self.corners[:-1], 0, np.diff(self.corners))
        return along - self.mean_ramps

    @cached_property
    def _lookup(self) -> tuple[Array, float]:
        """The cell at each of many evenly spaced scores, and their number to a unit of score."""
        span = self.edges[-1] - self.edges[0]
        density = min(2 / np.diff(self.edges).min(), _MOST_LOOKUPS / span)
        grid = self.edges[0] + (np.arange(int(span * density) + 3) - 1) / density
        return np.searchsorted(self.edges, grid), density

    def value_at(self, scores: Array) -> Array:
        """The outcome whose cell holds each score. A table is far quicker than a search."""
        table, density = self._lookup
        at = (scores - self.edges[0]) * density + 1
        cell = table[np.clip(at, 0, len(table) - 1, out=at).astype(np.intp)]
        while (beyond := scores > self.upper[cell]).any():
            cell += beyond
        return self.values[cell]

    def steps(self) -> tuple[Array, Array]:
        """A few scores, and the outcome's rise at each, that stand for all of `edges`.

        They are the two-point Gauss rules of stretches over which a normal CDF bends little.
        """
        rise, position = np.diff(self.values), np.arange(len(self.edges))
        width = max(_STRETCH / self.unit, _LEAST_STRETCH)
        keys = np.searchsorted(self.knots, position) + np.floor(self.edges / width)
        stretch = np.unique(keys, return_inverse=True)[1]
        if len(rise) <= 2 * (stretch[-1] + 1):
            return self.edges, rise
        total = np.bincount(stretch, rise)
        share = rise / total[stretch]
        mean = np.bincount(stretch, share * self.edges)
        variance, third = (
            np.bincount(stretch, share * (self.edges - mean[stretch]) ** power) for power in (2, 3)
        )
        variance += 1e-20
        lean = third / variance / 2
        reach = np.sqrt(variance + lean**2)
        nodes = np.r_[mean + lean - reach, mean + lean + reach]
        return nodes, np.r_[total * (1 + lean / reach), total * (1 - lean / reach)] / 2


def _code(values: Array, censored: bool, y: Any, xp: Any) -> Any:
    cell = xp.searchsorted(values, y, side="right") - 1
    if not censored:
        return xp.maximum(cell, 0)
    first = xp.minimum(xp.searchsorted(values, -y, side="right"), len(values) - 1)
    return xp.where(y < 0, len(values) + first, xp.maximum(cell, 0))


def _cdf(table: Array) -> Array:
    """Kaplan and Meier's estimate at the edges, from the known and censored units by cell."""
    known, censored = table
    at_risk = np.cumsum((known + censored)[::-1])[::-1] - censored
    return 1 - np.cumprod(1 - known / np.maximum(at_risk, 1))[:-1]


def _choose_knots(table: Array, edges: Array) -> Array:
    """Evenly spread knots, one to each side of a point mass, and more wherever an arm bends."""
    sizes, last = table.sum(axis=(1, 2)), len(edges) - 1
    # Halfway between equal shares and equal widths, so that the tails have pieces of their own.
    inner = table[:, 0, 1:-1].sum(axis=1).mean()  # an arm's units between the extreme values
    pieces = int(np.clip(2.5 * inner ** (1 / 3), 3, _MOST_EVEN_PIECES))
    if last <= pieces:
        return np.arange(len(edges))
    spread = special.ndtr(edges / np.sqrt(2))
    wanted = spread[0] + np.arange(pieces + 1) * (spread[-1] - spread[0]) / pieces
    even = np.rint(np.interp(wanted, spread, np.arange(len(edges)))).astype(int)

    share = np.max((table[:, 0] >= _FEWEST_TIED) * table[:, 0] / sizes[:, None], axis=0)
    masses = np.argsort(-share, kind="stable")[: (MOST_PIECES - pieces) // 2]
    masses = masses[share[masses] >= _POINT_MASS]
    knots = np.unique(np.r_[even, masses - 1, masses].clip(0, last))

    # Each arm's own normal scores, which the model draws as a straight line in each piece.
    least = 0.5 / sizes[:, None]
    cdfs = np.clip([_cdf(own) for own in table], least, 1 - least)
    known = np.cumsum(table[:, 0], axis=1)
    candidates = np.arange(0, last, last // _MOST_CANDIDATES + 1)
    for _ in range(MOST_PIECES + 1 - len(knots)):
        piece, misfit = np.searchsorted(knots, candidates, "right") - 1, np.zeros(len(candidates))
        for cdf, units, size in zip(cdfs, known, sizes):
            line = np.interp(edges[candidates], edges[knots], special.ndtri(cdf[knots]))
            # With censoring, each unit that remains stands for more than one.
            mass = np.diff(cdf[knots]) + 1 / size
            error = mass / np.sqrt(np.diff(units[knots]) + 1)
            misfit = np.maximum(misfit, np.abs(special.ndtr(line) - cdf[candidates]) / error[piece])
        if misfit.max() < _MISFIT:
            break
        knots = np.union1d(knots, candidates[misfit.argmax()])
    return knots
