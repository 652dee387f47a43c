"""A collapsed Gibbs sampler for a normal likelihood, given as sums. No step costs anything per row.

The coefficients are of three kinds, in this order: fixed, with a known normal prior; dense, normal
with their block's scale; and sparse, which are zero or else Student t with their block's scale.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from causalimpute.arrays import Array

type LogPrior = Callable[[Array], Array]  # the log density of a scale's logarithm

SLAB_DOF = 3.0
_LATTICE = np.arange(40)
_SWAPPED = 0.5  # the share of the features in place that a scan offers to replace
_LEAST_NOISE = 1e-10  # as a share of the response's sum of squares; less is rounding error


@dataclass(frozen=True)
class Problem:
    sums: Array  # (scales of the noise, size + 1, size + 1): cross-products of [columns, response]
    counts: Array  # the units behind each of them
    noise_priors: Sequence[LogPrior]  # none if the noise has a known scale of 1
    known: Array  # the fixed coefficients' prior, as observations [row, target] with unit error
    block: Array  # of each dense and sparse coefficient
    log_odds: Array  # that each sparse coefficient is not zero
    scale_priors: Sequence[LogPrior]  # for each block

    @property
    def fixed(self) -> int:
        return self.known.shape[1] - 1

    @property
    def always(self) -> int:
        """The number of fixed and dense coefficients."""
        return self.fixed + len(self.block) - len(self.log_odds)


class Chain:
    """`advance` draws the coefficients given the scales, and then the scales."""

    def __init__(
        self, problem: Problem, noise: Array, scales: Array, sparse: Array, rng: np.random.Generator
    ) -> None:
        """Start from these scales and these values of the sparse coefficients."""
        self.problem, self.rng = problem, rng
        self.noise, self.scales, self.sparse = noise.copy(), scales.copy(), sparse
        self._dense_block, self._sparse_block = np.split(
            problem.block, [problem.always - problem.fixed]
        )
        self.passes = 1  # over the features in each scan
        self.chance = np.zeros(len(sparse))  # that each is not zero, by the latest scans

    def advance(self, scans: int, draws: int) -> tuple[Array, Array, Array]:
        """So many draws after each of so many scans: coefficients, the noise's and blocks' scales.

        With no scan, the sparse coefficients are held as they are.
        """
        problem, rng, always = self.problem, self.rng, self.problem.always
        sums = np.tensordot(self.noise**-2.0, problem.sums, 1)
        prior = problem.known.T @ problem.known
        precision, crossed = sums[:always, :always].copy(), sums[:always, always:].copy()
        precision[: problem.fixed, : problem.fixed] += prior[:-1, :-1]
        crossed[: problem.fixed, -1] += prior[:-1, -1]
        dense = np.arange(problem.fixed, always)
        precision[dense, dense] += self.scales[self._dense_block] ** -2.0
        root = linalg.cholesky(precision, lower=True, check_finite=False)
        crossed = linalg.solve_triangular(root, crossed, lower=True, check_finite=False)

        sparse = np.tile(self.sparse, (max(scans, 1) * draws, 1))
        if scans and len(problem.log_odds):
            sparse = self._select(sums[always:, always:] - crossed.T @ crossed, scans, draws)
        whitened = crossed[:, -1] - sparse @ crossed[:, :-1].T
        whitened += rng.standard_normal(whitened.shape)
        rest = linalg.solve_triangular(root, whitened.T, lower=True, trans="T", check_finite=False)
        coefficients = np.hstack([rest.T, sparse])

        scales = np.tile(self.scales, (len(coefficients), 1))
        noise = self._draw_noise(coefficients)
        self.noise, self.sparse = noise[-1], sparse[-1]
        self._draw_scales(coefficients[-1])
        return coefficients, noise, scales

    def _select(self, left: Array, scans: int, draws: int) -> Array:
        """Draws of the sparse coefficients, from what the others leave of the sums."""
        from causalimpute.surfaces import kernels  # numba is slow to import

        rng, log_odds, size = self.rng, self.problem.log_odds, len(self.sparse)
        slab, every = self.scales[self._sparse_block] ** 2, np.arange(size)
        # A Student t is a normal whose variance is inverse chi-squared.
        variance = (SLAB_DOF * slab + self.sparse**2) / rng.chisquare(SLAB_DOF + (self.sparse != 0))
        table, on = left.copy(), np.zeros(size, bool)
        table[every, every] += 1 / variance
        for j in np.flatnonzero(self.sparse):
            kernels.sweep(table, on, j)

        found, self.chance = np.zeros((scans, draws, size)), np.zeros(size)
        for drawn in found:
            for _ in range(self.passes):
                fresh = np.where(on, variance, SLAB_DOF * slab / rng.chisquare(SLAB_DOF, size))
                table[every, every] += 1 / fresh - 1 / variance
                variance, order, u = fresh, rng.permutation(size), 1 - rng.random((2, size))
                odds = kernels.flip(table, on, variance, log_odds, order, u[0])
                chosen = rng.permutation(np.flatnonzero(on))[: int(np.ceil(_SWAPPED * on.sum()))]
                rivals = kernels.swap(table, on, variance, slab, log_odds, chosen, u[1])
                self.chance += np.maximum(special.expit(odds), np.minimum(rivals, 1)) / (
                    scans * self.passes
                )

            own = np.flatnonzero(on)
            precision = left[own][:, own] + np.diag(1 / variance[own])
            root = linalg.cholesky(precision, lower=True, check_finite=False)
            noise = root @ rng.standard_normal((len(own), draws))
            drawn[:, own] = linalg.cho_solve((root, True), left[own, -1:] + noise, False, False).T
        return found.reshape(-1, size)

    def _draw_noise(self, coefficients: Array) -> Array:
        """A draw of the noise's scales for each draw of the coefficients."""
        problem, noise = self.problem, np.tile(self.noise, (len(coefficients), 1))
        weights = np.column_stack([coefficients, -np.ones(len(coefficients))])
        for k, prior in enumerate(problem.noise_priors):
            if not problem.counts[k]:  # a refit may hold out all of a tiny arm
                continue
            squares = np.sum(weights @ problem.sums[k] * weights, axis=1)
            squares = np.maximum(squares, _LEAST_NOISE * problem.sums[k, -1, -1])
            noise[:, k] = _noise_scale(prior, noise[:, k], squares, problem.counts[k], self.rng)
        return noise

    def _draw_scales(self, coefficients: Array) -> None:
        """A dense block's is drawn with its coefficients integrated out, or it would crawl."""
        problem, rng, weights = self.problem, self.rng, np.append(coefficients, -1.0)
        for b, prior in enumerate(problem.scale_priors):
            own = problem.fixed + np.flatnonzero(self._dense_block == b)
            if not len(own):
                values = self.sparse[(self._sparse_block == b) & (self.sparse != 0)]
                self.scales[b] = _slab_scale(prior, self.scales[b], values, rng)
                continue
            rows = np.tensordot(self.noise**-2.0, problem.sums[:, own], 1)
            information, axes = np.linalg.eigh(rows[:, own])
            information, weights[own] = np.maximum(information, 0), 0
            score = -(rows @ weights) @ axes
            self.scales[b] = _dense_scale(prior, self.scales[b], information, score, rng)
            precision = information + self.scales[b] ** -2.0
            noise = np.sqrt(precision) * rng.standard_normal(len(own))
            weights[own] = axes @ ((score + noise) / precision)


def _noise_scale(
    prior: LogPrior, scales: Array, squares: Array, count: float, rng: np.random.Generator
) -> Array:
    """A proposal from the likelihood can jump far, and the lattice then suits a sharp prior."""

    def height(x: Array) -> Array:
        return prior(x) - count * x - squares[:, None] / 2 * np.exp(-2 * x)

    proposed = np.sqrt(squares / rng.chisquare(count, len(scales)))
    ratio = prior(np.log(proposed)) - prior(np.log(scales))
    scales = np.where(-rng.exponential(size=len(scales)) < ratio, proposed, scales)
    return _move(height, scales, 0.4 / np.sqrt(count), rng)


def _slab_scale(prior: LogPrior, scale: float, values: Array, rng: np.random.Generator) -> float:
    def height(x: Array) -> Array:
        tails = np.log1p((values / np.exp(x)[..., None]) ** 2 / SLAB_DOF).sum(axis=-1)
        return prior(x) - len(values) * x - (SLAB_DOF + 1) / 2 * tails

    return float(_move(height, np.array([scale]), 0.1, rng)[0])


def _dense_scale(
    prior: LogPrior, scale: float, information: Array, score: Array, rng: np.random.Generator
) -> float:
    def height(x: Array) -> Array:
        variance = np.exp(2 * x)[..., None]
        gain = variance * information
        return prior(x) + np.sum(score**2 * variance / (1 + gain) - np.log1p(gain), axis=-1) / 2

    return float(_move(height, np.array([scale]), 0.3, rng)[0])


def _move(height: LogPrior, scales: Array, step: float, rng: np.random.Generator) -> Array:
    """Draw each log scale from a lattice laid at random through it, which leaves `height` exact."""
    place, stretch = rng.random((2, len(scales), 1))
    steps = (_LATTICE - np.floor(place * len(_LATTICE))) * step * (0.5 + stretch)
    points = np.log(scales)[:, None] + steps
    chosen = np.argmax(height(points) + rng.gumbel(size=points.shape), axis=1)
    return np.exp(points[np.arange(len(scales)), chosen])
