"""Sums of a Gaussian model's completed table, at no cost per row.

The sum of a stratum's imputed noise is itself normal. It is drawn first, and the units' noise
given it, so these sums are those of the very tables that other estimands see.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.design.r_factors import sums
from causalimpute.imputation.copula import Copula
from causalimpute.outcome_model import LinearMean, OutcomeModel
from causalimpute.parallel import serial_blas


@dataclass(frozen=True, eq=False)
class GaussianSums:
    """The parts of the sums that do not depend on rho."""

    model: OutcomeModel
    linear: LinearMean
    sigma: Array  # (draws, arms)
    seed: int

    @classmethod
    def of(cls, model: OutcomeModel, seed: int) -> GaussianSums | None:
        """None unless the model offers the closed forms."""
        linear = model.linear
        if linear is None or linear.sigma is None:
            return None
        return cls(model, linear, linear.sigma, seed)

    @property
    def sizes(self) -> Array:
        return self.model.design.counts.ravel()

    @cached_property
    def noise(self) -> list[Array]:
        """For each stratum, its units' summed noise: (draws, missing arms)."""
        arms, draws = len(self.model.design.arms), self.model.size
        return [
            np.sqrt(size)
            * generator(self.seed, Stream.TOTALS, s).standard_normal((draws, arms - (s < arms)))
            for s, size in enumerate(self.sizes)
        ]

    @cached_property
    def _predicted(self) -> Array:
        """Sums of the linear predictor: (strata, arms, draws)."""
        design = self.model.design
        code = design.rows.stratum(len(design.arms)) if design.groupings else None
        with serial_blas():
            means = self.linear.means(design.factors, code)
        return np.ascontiguousarray(means.transpose(1, 2, 0)) * self.sizes[:, None, None]

    @cached_property
    def _anchored(self) -> tuple[Array, Array]:
        """`_predicted` with the observed sums in place, and each arm's summed observed score."""
        totals, sigma = self._predicted.copy(), self.sigma.T
        own = np.arange(totals.shape[1])
        observed = sums(self.model.design.factors)[own, -1:]
        scores = (observed - totals[own, own]) / sigma
        totals[own, own] = observed
        return totals, scores

    def sums(self, copula: Copula, noise: bool) -> Array:
        """The completed table's sums: (strata, arms, draws)."""
        totals, scores = self._anchored[0].copy(), self._anchored[1]
        sigma = self.sigma.T
        for s in self.sizes.nonzero()[0].tolist():
            given, score = copula.given(s), scores[s] if s < len(scores) else 0.0
            for i, k in enumerate(given.arms):
                z = given.slope[:, i] * score
                for j in range(len(given.arms) if noise else 0):
                    z = z + given.root[:, i, j] * self.noise[s][:, j]
                totals[s, k] += sigma[k] * z
        return totals
