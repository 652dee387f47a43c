"""The values of one tile of the completed table: the copula, applied."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator, quick_normals
from causalimpute.design import Units
from causalimpute.families import Parameters
from causalimpute.imputation.copula import ConditionalNormal, Copula
from causalimpute.outcome_model import OutcomeModel

_NODES, _STRIDE = 34, 21  # a Fibonacci lattice, for conditional means with no closed form


@dataclass(frozen=True)
class Assumptions:
    """All the choices of one imputation."""

    copula: Copula
    noise: bool
    shift: Array | None
    seed: int


@dataclass(frozen=True)
class _Gaussian:
    """The copula for a linear Gaussian model, with all but the noise in one matrix product."""

    coefficients: Array
    sigma: Array
    columns: Array  # the units' basis and then their outcomes: (width + 1, units)
    stratum: int

    def fill(
        self, tile: Array, draws: slice, given: ConditionalNormal, noise: Array, correction: Array
    ) -> None:
        beta, sigma = self.coefficients[:, draws], self.sigma[draws]
        own = self.stratum % len(beta)
        for i, k in enumerate(given.arms):
            scale = sigma[:, k, None]
            carry = given.slope[:, i, None] * scale / sigma[:, own, None]
            spread = given.root[:, i] * scale
            weights = np.concatenate([beta[k] - carry * beta[own], carry], axis=1)
            weights[:, 0] += (spread * correction.T).sum(axis=1)
            np.add(weights @ self.columns, _mixed(noise, spread, i), out=tile[k])


def _mixed(noise: Array, weights: Array, arm: int) -> Array:
    """One missing arm's weighted sum of the noises. The last arm's is written over them."""
    spare = arm == len(noise) - 1
    total = np.multiply(noise[0], weights[:, :1], out=noise[0] if spare else None)
    for j in range(1, len(noise)):
        total += noise[j] * weights[:, j, None]
    return total


class Tiler:
    """Makes the tiles of one chunk of a stratum's units."""

    def __init__(
        self,
        model: OutcomeModel,
        assumptions: Assumptions,
        units: Units,
        y: Array,
        stratum: int,
        share: Array | None,
        stream: tuple[int, int],
    ) -> None:
        """`share` is what the units' noise must sum to, if anything: (draws, missing arms)."""
        self.model, self.assumptions, self.units, self.y = model, assumptions, units, y
        self.stratum, self.share, self.stream = stratum, share, stream
        self.family, self.arms = model.family, len(model.design.arms)
        self._gaussian: _Gaussian | None = None
        self._censored = np.flatnonzero(y < 0 if model.design.horizon is not None else [])
        linear, plain = model.linear, assumptions.noise and assumptions.shift is None
        if linear is not None and linear.sigma is not None and plain and not units.groups:
            columns = np.vstack([units.basis.T, np.nan_to_num(y)])
            self._gaussian = _Gaussian(linear.coefficients, linear.sigma, columns, stratum)
            self.units = Units(columns[:-1].T)  # a view, which frees the copy

    def fill(self, tile: Array, draws: slice) -> None:
        """Write every arm's outcomes into `tile`: (arms, draws, units)."""
        rng = generator(self.assumptions.seed, Stream.TILES, *self.stream, draws.start)
        given, shape = self.assumptions.copula.given(self.stratum).at(draws), tile.shape[1:]
        if self.stratum < self.arms:
            tile[self.stratum] = self.y
        if not self.assumptions.noise:
            self._fill_means(tile, draws, given, rng)
            return
        noise = quick_normals(rng, (len(given.arms), *shape))
        correction = np.zeros(noise.shape[:2])
        if self.share is not None:
            correction = (self.share[draws].T - noise.sum(axis=2)) / len(self.y)
        if self._gaussian is not None:
            self._gaussian.fill(tile, draws, given, noise, correction)
            return

        if self.share is not None:
            noise += correction[:, :, None]
        own, uniform = self._own(given, draws), None
        # Drawn whatever rho is if more draws follow, so that every rho has the same numbers.
        if self.family.jumps and (own is not None or self.assumptions.shift is not None):
            uniform = rng.random(shape)
        score = None if own is None else self.family.to_score(self.y, own, uniform)
        if own is not None and score is not None and len(self._censored):
            beyond = self.family.from_score(score, own)[:, self._censored]
            tile[self.stratum][:, self._censored] = beyond
        for i, k in enumerate(given.arms):
            z = _mixed(noise, given.root[:, i], i)
            if score is not None:
                z += given.slope[:, i, None] * score
            p = self.model.parameters(self.units, k, draws)
            if (shift := self.assumptions.shift) is not None:
                p = _shifted(p, shift[k] * (rng.random(shape) < self._lost(k)))
            tile[k] = self.family.from_score(z, p)

    def _fill_means(
        self, tile: Array, draws: slice, given: ConditionalNormal, rng: np.random.Generator
    ) -> None:
        own = self._own(given, draws)
        if own is not None and len(self._censored):
            beyond = self._conditional_mean(own, own, np.ones((1, 1)), rng)[:, self._censored]
            tile[self.stratum][:, self._censored] = beyond
        for i, k in enumerate(given.arms):
            p, slope = self.model.parameters(self.units, k, draws), given.slope[:, i, None]
            tile[k] = self._conditional_mean(own, p, slope, rng)
            if (shift := self.assumptions.shift) is not None:
                shifted = self._conditional_mean(own, _shifted(p, shift[k]), slope, rng)
                tile[k] += self._lost(k) * (shifted - tile[k])

    def _own(self, given: ConditionalNormal, draws: slice) -> Parameters | None:
        """The parameters under the units' own arm, if their outcomes bear on the unknown."""
        if given.slope.any() or len(self._censored):
            return self.model.parameters(self.units, self.stratum, draws)
        return None

    def _lost(self, arm: int) -> float:
        """The chance that the outcome under `arm` is one that goes missing, and so is shifted."""
        observed, missing = self.model.design.counts[:, arm]
        return 1.0 if arm + self.arms == self.stratum else missing / (observed + missing)

    def _conditional_mean(
        self, own: Parameters | None, p: Parameters, slope: Array, rng: np.random.Generator
    ) -> Array:
        """In closed form where there is one, and else by a randomly shifted lattice rule."""
        family, shape = self.family, p["eta"].shape
        if own is None:
            return family.mean(p)
        spread = np.sqrt(np.maximum(1 - slope**2, 0))
        if not family.jumps:
            centre = slope * family.to_score(self.y, own, None)
            if (mean := family.mean_given(centre, spread, p)) is not None:
                return mean
        total, offsets = np.zeros(shape), rng.random((2, *shape))
        for node in range(_NODES):
            if family.jumps:
                centre = slope * family.to_score(self.y, own, (offsets[0] + node / _NODES) % 1)
            if (mean := family.mean_given(centre, spread, p)) is None:
                level = np.maximum((offsets[1] + node * _STRIDE / _NODES) % 1, 1e-17)
                mean = family.from_score(centre + spread * special.ndtri(level), p)
            total += mean
        return total / _NODES


def _shifted(p: Parameters, amount: Array) -> Parameters:
    return {**p, "eta": p["eta"] + amount}
