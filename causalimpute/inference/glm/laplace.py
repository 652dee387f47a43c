"""The Laplace approximation, by Newton steps that are sums over blocks of rows."""

from operator import methodcaller
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_solve, solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array, psd_root
from causalimpute.design.r_factors import r_factor
from causalimpute.inference.glm.density import Density, prior_errors
from causalimpute.inference.glm.rows import map_blocks
from causalimpute.inference.sampler import Declined
from causalimpute.inference.search import Heights, line_search
from causalimpute.inference.sites import Sites

_CLOSE = 0.02  # the search ends within this many posterior SDs, squared, of the mode
_STEP = 2e-3  # of the differences in the family's parameters, which are on a log or logit scale
_ROUNDING = 1e-3  # of the log density
_GRID = np.sinh(np.linspace(-4, 4, 21))  # of a slice, in SDs


def laplace(density: Density, start: Array | None = None) -> tuple[Array, Array]:
    """A position near the mode, and `spread` such that `z @ spread` has the posterior's shape.

    It also changes the density's coordinates for the held parameters, to suit.
    """
    peak = Search(density).settle(start)
    spread = block_diag(solve_triangular(peak.root, np.eye(density.width)).T, peak.scalar_spread)
    return _normalise(density, peak.position, spread) if density.held else (peak.position, spread)


class Peak(NamedTuple):
    position: Array
    height: float
    root: Array  # the R factor of the precision of `beta`
    scalar_spread: Array  # a root of the covariance of the family's parameters

    @property
    def log_mass(self) -> float:
        volume = np.linalg.slogdet(self.scalar_spread)[1] - np.log(np.diag(self.root)).sum()
        return float(self.height + volume)


class Search:
    """Here `beta` has no bounds, and a normal site stands for each other prior on it."""

    def __init__(self, density: Density) -> None:
        self.density, self._sites = density, Sites(density.regression.coefficients)
        self._known = self._sites.prior_rows()

    def points(self, positions: Array) -> Array:
        width = self.density.width
        return np.hstack([positions[:, :width], self.density.point(positions)[:, width:]])

    def heights(self, positions: Array) -> Array:
        scalars = range(self.density.width, self.density.size)
        return self.density.log_posterior(positions, self.points(positions), self._known, scalars)

    def settle(self, start: Array | None) -> Peak:
        """Climb, and fit the sites, from a point or else from the middle of the default priors."""
        density, coefficients = self.density, self.density.regression.coefficients
        start = density.regression.default_point if start is None else start
        position = start.copy()
        for j in range(density.width, density.size):
            inside = density.held[j].positions(start[j : j + 1])
            position[j] = inside[0] if len(inside) else 0.0
        for _ in range(6 if coefficients.other_than_normal else 1):
            self._known = self._sites.prior_rows()
            position = (peak := self.climb(position)).position
            if not np.isfinite(peak.root).all():
                raise Declined("the search for its mode overflowed")
            self._sites.update(position[: density.width], peak.root)
        return peak

    def climb(self, position: Array) -> Peak:
        """Newton steps in `beta` and in the family's parameters, by turns."""
        density, width, objective = self.density, self.density.width, self.heights
        height = objective(position[None])[0]
        for _ in range(100):
            score, root = _information(density, self.points(position[None])[0], self._known)
            step, spread = cho_solve((root, False), score, check_finite=False), np.empty((0, 0))
            distance = float(step @ score)
            step = np.pad(step, (0, density.size - width))
            position, height = line_search(objective, position, height, step, distance, _ROUNDING)
            if density.size > width:
                slope, spread = _curvature(objective, position, height, width)
                step = spread.T @ spread @ slope
                distance += float(step @ slope)
                step /= max(np.abs(step).max() / 2, 1)
                rise, step = float(step @ slope), np.pad(step, (width, 0))
                position, height = line_search(objective, position, height, step, rise, _ROUNDING)
            if not distance > _CLOSE:
                break
        return Peak(position, height, root, spread)


def _normalise(density: Density, position: Array, spread: Array) -> tuple[Array, Array]:
    """Measure each held parameter by its normal score in a slice of the posterior."""
    held, known = list(density.held), density.regression.coefficients.normal_rows
    free = np.setdiff1d(np.arange(density.size), held)
    # Regress the free coefficients on the held parameters, and keep the residuals.
    sds = np.linalg.norm(spread[:, held], axis=0)
    slopes = np.linalg.lstsq(spread[:, held] / sds, spread[:, free])[0] / sds[:, None]
    density.follow[:, free] = slopes * (np.array(held) < density.width)[:, None]
    position, spread = (a - a[..., held] @ density.follow for a in (position, spread))
    for j, sd in zip(held, sds):
        if j < density.width and (bounded := density.held[j].bounded):
            position[j], unbounded_sd = bounded.start_near(position[j], sd)
            spread[:, j] *= unbounded_sd / sd

    normalised, precision = {}, np.linalg.inv(spread[:, held].T @ spread[:, held])
    for (j, coordinate), sd in zip(density.held.items(), np.diag(precision) ** -0.5):
        x = position[j] + sd * _GRID
        if j < density.width:  # its prior may have a spike that is narrower than the grid
            x = np.union1d(x, coordinate.positions(priors.quantiles(density.priors[j])[2::6]))
        line = np.tile(position, (len(x), 1))
        line[:, j] = x
        height = density.log_posterior(line, density.point(line), known, held)
        normalised[j] = coordinate.normalised(x, height)
        spread[:, j] /= sd
    density.held, position[held] = normalised, 0.0
    return position, spread


def _information(density: Density, point: Array, known: Array) -> tuple[Array, Array]:
    """The score in `beta`, and the R factor of its information, both with the normal priors."""
    beta = point[: density.width]
    score, rows = -prior_errors(known, beta) @ known[:, :-1], [known[:, :-1]]
    for k, loading in enumerate(density.loadings):
        own = {name: point[j] for name, j in density.own(k).items()}
        work = methodcaller("information", loading @ beta, own)
        pieces = map_blocks(work, [block for block in density.blocks if block.arm == k])
        slope, information = (np.sum(sums, axis=0) for sums in zip(*pieces))
        score += slope @ loading
        rows.append(psd_root(information) @ loading)
    return score, r_factor(np.vstack(rows))


def _curvature(
    objective: Heights, position: Array, height: float, width: int
) -> tuple[Array, Array]:
    """The gradient in the family's parameters, and a root of their covariance, by differences."""
    unit = _STEP * np.eye(len(position))[width:]
    a, b = np.triu_indices(len(unit), 1)
    rises = objective(position + np.vstack([unit, -unit, unit[a] + unit[b]])) - height
    up, down, both = np.split(np.nan_to_num(rises), [len(unit), 2 * len(unit)])
    hessian = np.diag(up + down)
    hessian[b, a] = both - up[a] - up[b]
    values, vectors = np.linalg.eigh(hessian / _STEP**2)
    return (up - down) / (2 * _STEP), (vectors / np.sqrt(np.maximum(np.abs(values), 0.5))).T
