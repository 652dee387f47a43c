"""Hamiltonian Monte Carlo for a nearly normal posterior, with many short chains as one array.

In whitened coordinates the normal part of the motion is a rotation, which is done exactly (split
HMC). A quarter turn takes a normal posterior to an independent draw, and steps are needed only
for what is not normal. A Metropolis test of each path makes the draws exact.
"""

import math
from collections.abc import Callable

import numpy as np

from causalimpute.arrays import Array
from causalimpute.parallel import progress

# (positions, whether the value is needed) -> log density, gradient
type Target = Callable[[Array, bool], tuple[Array, Array]]

_MOST_STEPS = 24
_ROUND = 3  # iterations between adaptations
_MOST_CORRELATION = 0.4  # between a chain's successive draws, or their sizes
_HOPELESS = 0.75  # a correlation that thinning would take too long to mend
_LONGEST_STAY = 7  # paths refused in a row: more shows a region that the steps are too long for
_DIVERGENT = 1000.0  # an error in the energy, as for NUTS


class Chains:
    """Their positions are `centre + z @ spread`, and a path is a quarter turn in `steps` steps."""

    def __init__(
        self, target: Target, centre: Array, spread: Array, count: int, rng: np.random.Generator
    ) -> None:
        self.target, self.centre, self.spread, self.rng = target, centre, spread, rng
        self.z, self.steps = rng.standard_normal((count, len(centre))), 1
        self.height, self.force = self._evaluate(self.z, True)

    def _evaluate(self, z: Array, value: bool) -> tuple[Array, Array]:
        """The log density, and the gradient of its part that is not standard normal."""
        height, gradient = self.target(self.centre + z @ self.spread, value)
        return height, gradient @ self.spread.T + z

    def _move(self) -> Array:
        """One path for every chain, and the error in its energy."""
        z, force, momentum = self.z, self.force, self.rng.standard_normal(self.z.shape)
        before = np.sum(momentum**2, axis=1) / 2 - self.height
        angle = np.pi / 2 / self.steps * self.rng.uniform(0.85, 1.15, (len(z), 1))
        cos, sin = np.cos(angle), np.sin(angle)
        for step in range(self.steps):
            momentum = momentum + angle / 2 * force
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            height, force = self._evaluate(z, step == self.steps - 1)
            momentum += angle / 2 * force
        error = np.sum(momentum**2, axis=1) / 2 - height - before
        error[~np.isfinite(error)] = np.inf
        accepted = error < self.rng.standard_exponential(len(z))
        self.z = np.where(accepted[:, None], z, self.z)
        self.force = np.where(accepted[:, None], force, self.force)
        self.height = np.where(accepted, height, self.height)
        return error

    def run(self, iterations: int, label: str | None = None) -> list[Array]:
        """`z`, the force, the log density and the energy's error: (iterations, chains, ...)."""
        path = []
        with progress(iterations, label) as bar:
            for _ in range(iterations):
                error = self._move()
                path.append((self.z, self.force, self.height, error))
                bar.update()
        return [np.array(values) for values in zip(*path)]

    def whiten(self, z: Array, force: Array) -> None:
        """Make the draws and their gradients equally spread, as nutpie does.

        For a normal posterior that is exact from few draws, where their covariance is noisy.
        """
        size = z.shape[-1]
        z, gradient = z.reshape(-1, size), (force - z).reshape(-1, size)
        of_z, of_gradient = (
            np.atleast_2d(np.cov(a.T)) + 2 * size / len(z) * np.eye(size) for a in (z, gradient)
        )
        root = np.linalg.cholesky(of_gradient)
        values, vectors = np.linalg.eigh(root.T @ of_z @ root)
        scale = np.linalg.solve(root.T, vectors * values**0.25).T
        mean = z.mean(axis=0) + gradient.mean(axis=0) @ scale.T @ scale
        self.centre, self.spread = self.centre + mean @ self.spread, scale @ self.spread
        # The chains stay where they are, and only their coordinates change.
        current_gradient = self.force - self.z
        self.z = np.linalg.solve(scale.T, (self.z - mean).T).T
        self.force = current_gradient @ scale.T + self.z

    def warm_up(self) -> bool:
        """Adapt until most paths are accepted, and say whether they came to be."""
        for round_ in range(14):
            start = self.z
            z, force, _, error = self.run(_ROUND)
            acceptance = np.exp(-np.maximum(error[-2:], 0)).mean()
            # A chain that began far up a steep side would stay there, so it joins another.
            moved = (self.z != start).any(axis=1)
            if moved.mean() > 0.5:
                source = np.arange(len(moved))
                source[~moved] = self.rng.choice(source[moved], np.sum(~moved))
                self.z, self.force = self.z[source], self.force[source]
                self.height = self.height[source]
                settled = (z[1:] != start).any(axis=2)
                self.whiten(z[1:][settled], force[1:][settled])
            # The dearer a path, the more rejections it takes to repay more steps.
            enough = 0.78 + 0.12 / math.sqrt(self.steps) if round_ else 0.95
            if acceptance > enough and moved.mean() > 0.97:
                return True
            if round_ or acceptance < 0.7:
                self.steps = math.ceil(self.steps * (1.4 if acceptance > 0.4 else 2))
            if self.steps > _MOST_STEPS:
                break
        return False


def sample_chains(
    target: Target,
    centre: Array,
    spread: Array,
    size: int,
    rng: np.random.Generator,
    label: str | None,
) -> tuple[Array, Array, Array, bool]:
    """Positions, log densities and chances of acceptance, chain by chain, and whether they mixed.

    If they did, there are at least `size`.
    """
    count = max(round(2 * math.sqrt(size)), 64, len(centre))
    chains = Chains(target, centre, spread, count, rng)
    warm, thinning = chains.warm_up(), 1
    length = max(math.ceil(size / count), 12) if warm else 2
    for _ in range(4):
        z, force, height, error = chains.run(length * thinning, label)
        rough = bool(np.mean(error > _DIVERGENT) > 0.001 or _longest_stay(z) > _LONGEST_STAY)
        z, force, height, error = (a[thinning - 1 :: thinning] for a in (z, force, height, error))
        kept = chains.centre + z @ chains.spread, height, np.exp(-np.maximum(error, 0))
        correlation = _correlation(z)
        mixed = warm and not rough and correlation < _MOST_CORRELATION
        if mixed or not warm or not correlation < _HOPELESS:
            break
        chains.whiten(z, force)
        if rough:
            chains.steps *= 2
        else:
            thinning *= 2
    position, height, chance = (np.concatenate(a.swapaxes(0, 1)) for a in kept)
    return position, height, chance, mixed


def _correlation(z: Array) -> float:
    """The largest correlation of successive draws, of any coordinate or its distance from zero."""
    series = np.concatenate([z, np.abs(z)], axis=2)
    series -= series.mean(axis=(0, 1))
    return float(np.max(np.mean(series[1:] * series[:-1], axis=(0, 1)) / series.var(axis=(0, 1))))


def _longest_stay(z: Array) -> int:
    """The most paths that one chain refused in a row."""
    time = np.arange(1, len(z))[:, None]
    return int(np.max(time - np.maximum.accumulate(time * (z[1:, :, 0] != z[:-1, :, 0]))))
