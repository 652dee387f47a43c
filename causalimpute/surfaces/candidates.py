"""All the features that `flex()` could use: their prior, and ways to find the promising ones."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from causalimpute.arrays import Array, blocks
from causalimpute.surfaces.features import MAX_DEGREE, Features, Piece, Product, Shape

EVERY_ARM = -1
_KNOTS, _SCREENED_KNOTS = 255, 12
_DISTINCT_KNOTS = 12  # how many of an input's knots the prior counts as different
_LINE_SHARE = 0.3  # of an input's prior; the four shapes with a knot share the rest
_CONCENTRATION = 4.0  # the number of uses by which all inputs together start out
_MOST_CLAIMED = 0.4  # of the prior of one kind of feature, by the candidates at hand
_SHIFTS = (1, 2, 4, 8, 16, 32)
_BENT = (Shape.STEP_UP, Shape.STEP_DOWN, Shape.HINGE_UP, Shape.HINGE_DOWN)


class Candidate(NamedTuple):
    product: Product
    arm: int  # the one that it applies in, or EVERY_ARM

    @classmethod
    def of(cls, pieces: Sequence[Piece], arm: int) -> Candidate:
        """In one spelling: a step times itself is itself, and alone its direction is a sign."""
        steps = {piece for piece in pieces if piece.shape in _BENT[:2]}
        product = sorted([*steps, *(piece for piece in pieces if piece not in steps)])
        if len(product) == 1 and steps:
            product = [product[0]._replace(shape=Shape.STEP_UP)]
        return cls(tuple(product), arm)


@dataclass(frozen=True)
class Space:
    knots: list[Array]  # for each input, between its values and about evenly spaced in rank
    limits: Array  # (2, inputs)
    arms: tuple[int, ...]  # EVERY_ARM, and each arm if the effect may vary

    @classmethod
    def of(cls, inputs: Array, count: Array, arms: tuple[int, ...]) -> Space:
        knots = []
        for x in inputs:
            values, position = np.unique(x.round(9), return_inverse=True)
            below = np.cumsum(np.bincount(position, count))[:-1] / count.sum()
            chosen = np.arange(len(below))
            if len(below) > _KNOTS:
                levels = (np.arange(_KNOTS) + 1 / np.pi) / _KNOTS
                chosen = np.unique(np.searchsorted(below, levels).clip(max=len(below) - 1))
            knots.append((values[chosen] + values[chosen + 1]) / 2)
        return cls(knots, np.array([inputs.min(axis=1), inputs.max(axis=1)]), arms)

    def simplest(self, i: int) -> Piece:
        """A line, or for a two-valued input its step."""
        knots = self.knots[i]
        return Piece(i, Shape.STEP_UP, knots[0]) if len(knots) == 1 else Piece(i, Shape.LINE)

    def random_piece(self, i: int, rng: np.random.Generator) -> Piece:
        knots = self.knots[i]
        shape = _BENT[rng.integers(2 if len(knots) == 1 else 4)]
        return Piece(i, shape, knots[rng.integers(len(knots))])

    def uses(self, candidates: Sequence[Candidate]) -> Array:
        """Whether each candidate involves each input."""
        found = np.zeros((len(candidates), len(self.knots)))
        for row, candidate in zip(found, candidates):
            row[[piece.input for piece in candidate.product]] = 1
        return found

    def popularity(self, candidates: Sequence[Candidate], chance: Array) -> Array:
        """Each input's expected uses so far, plus its start. The prior follows it (Linero 2018)."""
        return chance @ self.uses(candidates) + _CONCENTRATION / len(self.knots)

    def log_odds(self, candidates: Sequence[Candidate], chance: Array) -> Array:
        """Each one's prior log odds, given the chances that the others are in the surface.

        Features of each degree, in the baseline and in the effect, come at a rate of their own.
        That is shared among all possible features, so the odds pay for the search that found them.
        """
        kind = np.array([2 * len(c.product) + (c.arm != EVERY_ARM) for c in candidates], int)
        start = 2.0 ** (1 - kind // 2 - kind % 2)
        rate = start + np.bincount(kind, chance)[kind] - chance
        popularity = self.popularity(candidates, chance)
        total, uses, shares = popularity.sum(), popularity.tolist(), np.empty(len(kind))
        for j, (candidate, own) in enumerate(zip(candidates, chance.tolist())):
            shares[j] = math.factorial(len(candidate.product)) * math.prod(
                (uses[piece.input] - own) / (total - own) * self.share(piece)
                for piece in candidate.product
            )
        shares /= np.where(kind % 2, len(self.arms) - 1, 1)
        # With few inputs, many knots could claim more than the whole, and the rate would run away.
        shares /= np.maximum(np.bincount(kind, shares)[kind] / _MOST_CLAIMED, 1)
        return np.minimum(np.log(rate * shares), 0)

    def share(self, piece: Piece) -> float:
        knots = min(len(self.knots[piece.input]), _DISTINCT_KNOTS)
        if knots == 1:
            return 0.5
        return _LINE_SHARE if piece.shape == Shape.LINE else (1 - _LINE_SHARE) / 4 / knots

    def neighbours(self, candidate: Candidate) -> Iterator[Candidate]:
        """It without a piece, or with one piece's knot or shape changed."""
        product, arm = candidate
        for j, piece in enumerate(product):
            rest, knots = product[:j] + product[j + 1 :], self.knots[piece.input]
            if rest:
                yield Candidate.of(rest, arm)
            at = min(int(np.searchsorted(knots, piece.knot)), len(knots) - 1)
            shapes = _BENT[:2] if len(knots) == 1 else _BENT
            others = [
                self.simplest(piece.input),
                *(Piece(piece.input, s, knots[at]) for s in shapes),
            ]
            if piece.shape != Shape.LINE:
                moves = (at + sign * shift for shift in _SHIFTS for sign in (-1, 1))
                others += [piece._replace(knot=knots[i]) for i in moves if 0 <= i < len(knots)]
            yield from (Candidate.of((*rest, other), arm) for other in others if other != piece)


class Screen:
    """Scores every product of a parent and one more piece against residuals, from histograms."""

    def __init__(self, space: Space, inputs: Array, arm: Array) -> None:
        self.space, self.inputs = space, inputs
        self.pieces: list[list[Piece]] = []
        codes, values, bins = [], [], 0
        for i, (x, knots) in enumerate(zip(inputs, space.knots)):
            chosen = np.linspace(0, len(knots) - 1, _SCREENED_KNOTS + 2).round().astype(int)
            knots = knots[np.unique(chosen)]
            code = np.searchsorted(knots, x)
            centres = np.bincount(code, x, len(knots) + 1)
            centres /= np.maximum(np.bincount(code, minlength=len(centres)), 1)
            shapes = (Shape.STEP_UP, Shape.HINGE_UP, Shape.HINGE_DOWN) if len(knots) > 1 else ()
            pieces = [space.simplest(i), *(Piece(i, s, k) for s in shapes for k in knots)]
            self.pieces.append(pieces)
            values.append(np.array([piece.of(centres) for piece in pieces], float))
            codes.append((bins + code).astype(np.int32))
            bins += len(centres)
        self.values = sparse.block_diag([sparse.coo_array(own) for own in values], "csr")
        self.shares = np.log([space.share(piece) for own in self.pieces for piece in own])
        self.members = [np.flatnonzero(arm == k) for k in range(arm.max() + 1)]
        self.codes = np.column_stack(codes)

    def best(
        self,
        parents: Sequence[Product],
        residual: Array,
        weight: Array,
        popularity: Array,
        most: int,
    ) -> list[Candidate]:
        """The best extension of each parent by each input, and of those the `most` best."""
        features = Features.of(parents, self.space.limits)
        by_arm = [self._histograms(features, own, residual, weight) for own in self.members]
        starts = np.cumsum([0, *map(len, self.pieces)])
        degrees = np.array([len(parent) for parent in parents])
        found, scores = [], []
        for arm in self.space.arms:
            crossed, squares = np.split(sum(by_arm) if arm == EVERY_ARM else by_arm[arm], 2, axis=1)
            first = slice(self.codes[:, 0].max() + 1)  # any one input's bins hold every row
            total, mass = crossed[first].sum(axis=0), squares[first].sum(axis=0) + 1e-300
            # A score test for the product, in a regression that has its parent.
            along = self.values @ squares
            spread = self.values.power(2) @ squares - along**2 / mass
            gain = (self.values @ crossed - along * total / mass) ** 2 / (spread + 1e-5 * mass) / 2
            gain += self.shares[:, None] - degrees
            for i, (low, high) in enumerate(itertools.pairwise(starts)):
                found.append(gain[low:high].argmax(axis=0))
                scores.append(gain[low:high].max(axis=0) + np.log(popularity[i]))
        shape = len(self.space.arms), len(self.pieces), len(parents)
        chosen, candidates = np.reshape(found, shape), []
        for a, i, p in zip(*np.unravel_index(np.argsort(-np.ravel(scores))[:most], shape)):
            piece, arm = self.pieces[i][chosen[a, i, p]], self.space.arms[a]
            candidates.append(Candidate.of((*parents[p], piece), arm))
            if piece.shape == Shape.STEP_UP:  # the test cannot tell it from its mirror image
                mirror = piece._replace(shape=Shape.STEP_DOWN)
                candidates.append(Candidate.of((*parents[p], mirror), arm))
            if parents[p]:
                candidates.append(Candidate.of(parents[p], arm))
        return candidates

    def _histograms(self, parents: Features, own: Array, residual: Array, weight: Array) -> Array:
        """Sums over each bin of parent times residual, and then of parent squared."""
        found = np.zeros((self.values.shape[1], 2 * len(parents)))
        for rows in (own[block] for block in blocks(len(own), 8192)):
            columns, codes = parents.columns(self.inputs[:, rows]), self.codes[rows]
            both = np.vstack([columns * residual[rows], columns**2]) * weight[rows]
            starts = np.arange(len(rows) + 1, dtype=np.int32) * codes.shape[1]
            ones = np.ones(codes.size, np.float32)
            bins = sparse.csc_array((ones, codes.ravel(), starts), (len(found), len(rows)))
            found += bins @ both.T.astype(np.float32, order="C")
        return found


def parents_of(candidates: Sequence[Candidate]) -> list[Product]:
    """Every part of these that has room for another piece."""
    parts = (
        part
        for candidate in candidates
        for degree in range(1, MAX_DEGREE)
        for part in itertools.combinations(candidate.product, degree)
    )
    return list(dict.fromkeys(parts))
