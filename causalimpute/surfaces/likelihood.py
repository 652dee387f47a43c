"""The likelihood of a regression's rows as a quadratic in its coefficients, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import hermite_e
from scipy import sparse

from causalimpute.arrays import Array, blocks
from causalimpute.families import NUMPY, Likelihood

_ROWS = 4096
_NODES, _WEIGHTS = hermite_e.hermegauss(5)
_MOST_VARIANCE = 4.0  # of a linear predictor, for the quadrature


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
    posterior, `mean` and `variance` (Opper and Archambeau 2009). `recentred` moves that.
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
        score, weight = np.zeros((2, len(self.y)))
        for node, share in zip(_NODES, _WEIGHTS / _WEIGHTS.sum()):
            eta = self.offset + self.mean + node * np.sqrt(self.variance)
            slope, curvature = self.likelihood.working(self.y, {"eta": eta})
            score, weight = score + share * slope, weight + share * curvature
        weight = np.maximum(weight, 1e-8)
        return self.mean + score / weight, self.count * weight

    def log_likelihood(self, noise: Array, mean: Array | None = None) -> float:
        """At the mean, up to a constant. `noise` is a normal likelihood's scale, by arm or not."""
        p = {"eta": self.offset + (self.mean if mean is None else mean)}
        p["sigma"] = noise[self.arm % len(noise)]
        with np.errstate(over="ignore", invalid="ignore"):
            terms = self.likelihood.log_kernel(self.y, p, NUMPY) - np.log(p["sigma"])
            return float(np.nan_to_num(self.count @ terms, nan=-np.inf))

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

    def exact(self, columns: Columns, draws: Array) -> Array:
        """The log likelihood at each draw, up to a constant, of a family with no scale."""
        total, loadings = np.zeros(len(draws)), [own @ draws.T for own in columns.maps]
        for k, own in self._pieces():
            rows = columns.of(self.row[own])
            for some in blocks(len(draws), 64):
                p = {"eta": loadings[k][:, some].T @ rows + self.offset[own]}
                total[some] += self.likelihood.log_kernel(self.y[own], p, NUMPY) @ self.count[own]
        return total

    def predicted(self, columns: Columns, draws: Array) -> Observations:
        """With the mean and variance that these draws of the coefficients give."""
        mean, variance = np.empty((2, len(self.y)))
        loadings = [own @ draws.T for own in columns.maps]
        for k, own in self._pieces():
            eta = loadings[k].T @ columns.of(self.row[own])
            mean[own], variance[own] = eta.mean(axis=0), eta.var(axis=0)
        return replace(self, mean=mean, variance=np.minimum(variance, _MOST_VARIANCE))

    def recentred(self, columns: Columns, draws: Array) -> Observations:
        """As `predicted`, but only as far as raises the likelihood: a Newton step can overshoot."""
        new = self.predicted(columns, draws)
        if self.likelihood.conjugate:
            return new

        def height(share: float) -> float:
            return self.log_likelihood(np.ones(1), self.mean + share * (new.mean - self.mean))

        # Draws with fewer features fit worse by about their effective number, and are no overshoot.
        allowance, share = 5 + self.working()[1] @ new.variance, 1.0
        while share > 1e-4 and height(share) < height(share / 2) - share * allowance:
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
