"""The likelihood of a regression's rows as a quadratic in its coefficients, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import hermite_e
from scipy import sparse

from causalimpute.arrays import Array, blocks
from causalimpute.families import NUMPY, Likelihood

_ROWS = 4096
_NODES, _WEIGHTS = hermite_e.hermegauss(5)
_MOST_VARIANCE = 4.0  # of a linear predictor, for the quadrature
_MOST_STEPS = 50


@dataclass(frozen=True)
class Columns:
    """Under arm `k`, the design matrix of some rows is `of(rows).T @ maps[k]`."""

    of: Callable[[Array], Array]
    maps: list[sparse.csr_array]

    def beside(self, of: Callable[[Array], Array], maps: list[sparse.csr_array]) -> Columns:
        joined = [sparse.block_diag(both, "csr") for both in zip(self.maps, maps)]
        return Columns(lambda rows: np.vstack([self.of(rows), of(rows)]), joined)


@dataclass(frozen=True)
class Observations:
    """Rows, and for each a normal likelihood of its linear predictor.

    If the family's is not normal, it is the quadratic that fits it best over the predictor's
    posterior, `mean` and `variance` (Opper and Archambeau 2009). `recentred` moves that. Both
    are zero before any draws, and the quadratic is then taken where each row's own outcome leads.
    """

    likelihood: Likelihood
    row: Array  # positions, as `Columns.of` takes them
    arm: Array
    y: Array
    count: Array
    offset: Array  # all of the linear predictor that no coefficient multiplies
    mean: Array  # of the rest
    variance: Array

    def take(self, chosen: Array | slice) -> Observations:
        arrays = self.row, self.arm, self.y, self.count, self.offset, self.mean, self.variance
        return Observations(self.likelihood, *(own[chosen] for own in arrays))

    def sample(self, size: int, rng: np.random.Generator) -> Observations:
        """At most so many rows, with an equal share for each arm, so that a small one is seen."""
        if len(self.y) <= size:
            return self
        members = [rng.permutation(np.flatnonzero(self.arm == k)) for k in np.unique(self.arm)]
        return self.take(np.sort(np.concatenate([own[: size // len(members)] for own in members])))

    def working(self) -> tuple[Array, Array]:
        """Each row's response and weight."""
        if self.likelihood.conjugate:
            return self.y - self.offset, self.count
        centre = self.mean if self.variance.any() else self._own_modes
        score, weight = np.zeros((2, len(self.y)))
        for node, share in zip(_NODES, _WEIGHTS / _WEIGHTS.sum()):
            eta = self.offset + centre + node * np.sqrt(self.variance)
            slope, curvature = self.likelihood.working(self.y, {"eta": eta})
            score, weight = score + share * slope, weight + share * curvature
        weight = np.maximum(weight, 1e-8)
        return centre + score / weight, self.count * weight

    @cached_property
    def _own_modes(self) -> Array:
        """Each row's predictor given its outcome alone, under a standard normal prior.

        Newton steps from one start for all would take long to span counts of unlike sizes.
        """
        mode = np.zeros(len(self.y))
        for _ in range(_MOST_STEPS):
            slope, curvature = self.likelihood.working(self.y, {"eta": self.offset + mode})
            step = np.clip((slope - mode) / (curvature + 1), -1, 1)
            mode += step
            if np.abs(step).max() < 0.1:
                break
        return mode

    def log_likelihood(self, noise: Array, mean: Array | None = None) -> float:
        """At the mean, up to a constant. `noise` is a normal likelihood's scale, by arm or not."""
        p = {"eta": self.offset + (self.mean if mean is None else mean)}
        p["sigma"] = noise[self.arm % len(noise)]
        with np.errstate(over="ignore", invalid="ignore"):
            terms = self.likelihood.log_kernel(self.y, p, NUMPY) - np.log(p["sigma"])
            return float(np.fmax(self.count @ terms, -np.inf))

    def _pieces(self) -> list[tuple[int, Array]]:
        members = ((k, np.flatnonzero(self.arm == k)) for k in np.unique(self.arm))
        return [(k, own[block]) for k, own in members for block in blocks(len(own), _ROWS)]

    def sums(self, columns: Columns, pooled: bool) -> tuple[Array, Array]:
        """Weighted cross-products of [design matrix, response], and counts, by arm or pooled."""
        response, weight = self.working()
        width = columns.maps[0].shape[0] + 1
        products = np.zeros((len(columns.maps), width, width))
        for k, own in self._pieces():
            rows = np.vstack([columns.of(self.row[own]), response[own]])
            if (weight[own] != 1).any():
                rows *= np.sqrt(weight[own])
            products[k] += rows @ rows.T
        maps = (sparse.block_diag([own, [[1.0]]], "csr").T for own in columns.maps)
        sums = np.stack([own @ (own @ arm).T for own, arm in zip(maps, products)])
        counts = np.bincount(self.arm, self.count, len(sums))
        return (sums.sum(axis=0)[None], counts.sum()[None]) if pooled else (sums, counts)

    def remainder(self, columns: Columns, draws: Array) -> Array:
        """At each draw, the log likelihood less its quadratic, up to a constant. For no scale."""
        response, weight = self.working()
        slope = weight * (response - self.mean)
        total, loadings = np.zeros(len(draws)), [own @ draws.T for own in columns.maps]
        for k, own in self._pieces():
            rows = columns.of(self.row[own])
            for some in blocks(len(draws), 64):
                eta = loadings[k][:, some].T @ rows
                with np.errstate(over="ignore"):
                    exact = self.likelihood.log_kernel(
                        self.y[own], {"eta": eta + self.offset[own]}, NUMPY
                    )
                gap = eta - self.mean[own]
                total[some] += exact @ self.count[own] - gap @ slope[own] + gap**2 @ weight[own] / 2
        return np.maximum(total, -1e100)

    def remainder_sample(self, size: int, rng: np.random.Generator) -> Observations:
        """About so many rows, weighted so that their `remainder` estimates that of all.

        A row's goes as its curvature times the cube of its predictor's SD, and so does its chance.
        """
        if len(self.y) <= size:
            return self
        bulk = self.working()[1] * self.variance**1.5
        chance = np.minimum(size * bulk / bulk.sum(), 1)
        chosen = rng.random(len(chance)) < chance
        return replace(self.take(chosen), count=self.count[chosen] / chance[chosen])

    def _predicted(self, columns: Columns, draws: Array) -> Observations:
        """With the mean and variance that these draws of the coefficients give."""
        mean, variance = np.empty((2, len(self.y)))
        loadings = [own @ draws.T for own in columns.maps]
        for k, own in self._pieces():
            eta = loadings[k].T @ columns.of(self.row[own])
            mean[own], variance[own] = eta.mean(axis=0), eta.var(axis=0)
        return replace(self, mean=mean, variance=np.minimum(variance, _MOST_VARIANCE))

    def recentred(self, columns: Columns, draws: Array) -> Observations:
        """Moved to these draws, as far as raises the likelihood: a Newton step can overshoot."""
        new = self._predicted(columns, draws)
        if self.likelihood.conjugate:
            return new

        def height(share: float) -> float:
            return self.log_likelihood(np.ones(1), self.mean + share * (new.mean - self.mean))

        # Draws with fewer features fit worse by about their effective number, and are no overshoot.
        allowance, share = 5 + self.working()[1] @ new.variance, 1.0
        while share > 1e-9 and not height(share) > height(share / 2) - share * allowance:
            share /= 2
        return replace(
            new,
            mean=self.mean + share * (new.mean - self.mean),
            variance=self.variance + share * (new.variance - self.variance),
        )


def loaded(source: Array, loadings: Array, width: int) -> list[sparse.csr_array]:
    """Maps by which each coefficient multiplies its `source` column, times the arm's loading."""
    position, shape = (source, np.arange(len(source))), (width, len(source))
    return [sparse.csr_array((loading, position), shape) for loading in loadings]
