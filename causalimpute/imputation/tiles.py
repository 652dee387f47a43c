"""The values of one tile of the completed table: the copula, applied."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator, quick_normals
from causalimpute.design import Units
from causalimpute.families import Parameters
from causalimpute.imputation.copula import Copula, Given
from causalimpute.outcome_model import OutcomeModel

_NODES, _STRIDE = 34, 21  # a Fibonacci lattice, for conditional means with no closed form


@dataclass(frozen=True)
class Rules:
    """All the choices of one imputation."""

    copula: Copula
    noise: bool
    shift: Array | None
    seed: int


class Tiler:
    """Makes the tiles of one chunk of a stratum's units."""

    def __init__(
        self,
        posterior: OutcomeModel,
        rules: Rules,
        units: Units,
        y: Array,
        stratum: int,
        share: Array | None,
        stream: tuple[int, int],
    ) -> None:
        """`share` is what the units' noise must sum to, if anything: (draws, missing arms)."""
        self.posterior, self.rules, self.units, self.y = posterior, rules, units, y
        self.stratum, self.share, self.stream = stratum, share, stream
        self.family, self.arms = posterior.family, len(posterior.design.arms)
        self._columns = None
        if self.family.linear and rules.noise and rules.shift is None and not units.groups:
            self._columns = np.vstack([units.basis.T, np.nan_to_num(y)])
            self.units = Units(self._columns[:-1].T)

    def fill(self, tile: Array, draws: slice) -> None:
        """Write every arm's outcomes into `tile`: (arms, draws, units)."""
        rng = generator(self.rules.seed, Stream.TILES, *self.stream, draws.start)
        given, shape = self.rules.copula.given(self.stratum).at(draws), tile.shape[1:]
        if self.stratum < self.arms:
            tile[self.stratum] = self.y
        if not self.rules.noise:
            self._fill_means(tile, draws, given, rng)
            return
        noise = quick_normals(rng, (len(given.arms), *shape))
        correction = np.zeros(noise.shape[:2])
        if self.share is not None:
            correction = (self.share[draws].T - noise.sum(axis=2)) / len(self.y)
        if self._columns is not None:
            self._fill_linear(tile, draws, given, noise, correction)
            return

        noise += correction[:, :, None]
        # Drawn whatever rho is, so that every rho has the same random numbers.
        uniform = rng.random(shape) if self.family.jumps else None
        own = self._own(given, draws)
        score = None if own is None else self.family.to_score(self.y, own, uniform)
        for i, k in enumerate(given.arms):
            z = given.root[:, i, 0, None] * noise[0]
            for j in range(1, len(noise)):
                z += given.root[:, i, j, None] * noise[j]
            if score is not None:
                z += given.slope[:, i, None] * score
            p = self.posterior.parameters(self.units, k, draws)
            if self.rules.shift is not None:
                p = self._shifted(p, k, rng.random(shape) < self._lost(k))
            tile[k] = self.family.from_score(z, p)

    def _fill_linear(
        self, tile: Array, draws: slice, given: Given, noise: Array, correction: Array
    ) -> None:
        """The same values for a Gaussian outcome, with all but the noise in one matrix product."""
        beta, own = self.posterior.linear.coefficients[:, draws], self.stratum % self.arms
        sigma = self.posterior.linear.sigma[draws]
        for i, k in enumerate(given.arms):
            scale = sigma[:, k % sigma.shape[1], None]
            carry = given.slope[:, i, None] * scale / sigma[:, own % sigma.shape[1], None]
            spread = given.root[:, i] * scale
            weights = np.concatenate([beta[k] - carry * beta[own], carry], axis=1)
            weights[:, 0] += (spread * correction.T).sum(axis=1)
            np.matmul(weights, self._columns, out=tile[k])  # type: ignore[arg-type]
            for j, e in enumerate(noise):
                last_use = i == len(noise) - 1
                tile[k] += np.multiply(e, spread[:, j, None], out=e if last_use else None)

    def _fill_means(
        self, tile: Array, draws: slice, given: Given, rng: np.random.Generator
    ) -> None:
        own = self._own(given, draws)
        for i, k in enumerate(given.arms):
            p, slope = self.posterior.parameters(self.units, k, draws), given.slope[:, i, None]
            tile[k] = self._conditional_mean(own, p, slope, rng)
            if self.rules.shift is not None:
                shifted = self._conditional_mean(own, self._shifted(p, k, 1.0), slope, rng)
                tile[k] += self._lost(k) * (shifted - tile[k])

    def _own(self, given: Given, draws: slice) -> Parameters | None:
        """The parameters under the units' own arm, if their outcomes say anything of the others."""
        if given.slope.any():
            return self.posterior.parameters(self.units, self.stratum, draws)
        return None

    def _lost(self, arm: int) -> float:
        """The chance that the outcome under `arm` is one that goes missing, and so is shifted."""
        observed, missing = self.posterior.design.counts[:, arm]
        return 1.0 if arm + self.arms == self.stratum else missing / (observed + missing)

    def _shifted(self, p: Parameters, arm: int, where: Array | float) -> Parameters:
        assert self.rules.shift is not None
        return {**p, "eta": p["eta"] + self.rules.shift[arm] * where}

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
