"""The estimands of a fitted model: all that the checks and the summary may ask of `Results`."""

from __future__ import annotations

from typing import Any, Self

from causalimpute.arrays import Seed, as_seed
from causalimpute.effects.averages import AverageEffects
from causalimpute.exceptions import check_count
from causalimpute.imputation import Imputation, impute
from causalimpute.imputation.totals import Totals
from causalimpute.outcome_model import OutcomeModel


class Fitted(AverageEffects):
    def __init__(self, outcome_model: OutcomeModel) -> None:
        super().__init__(outcome_model)
        self._totals = Totals(outcome_model, outcome_model.seed)

    def thin(self, draws: int) -> Self:
        """Results with only `draws` from each chain, which makes work on many units quicker."""
        return type(self)(self.outcome_model.thin(check_count("draws", draws)))

    def impute(
        self, rho: Any, *, noise: bool = True, shift: Any = None, random_seed: Seed = None
    ) -> Imputation:
        """Complete the table of potential outcomes. This never refits.

        Parameters
        ----------
        rho
            The correlation of a unit's potential outcomes given its covariates, which the data
            cannot tell: a number in [-1, 1], a `Prior` on that range, or a correlation matrix of
            the arms.
        noise
            False fills in conditional means in place of predictive draws.
        shift
            As for the average effects.
        random_seed
            By default the fit's, so that every rho has the same random numbers.
        """
        totals = self._totals
        if random_seed is not None:
            totals = Totals(self.outcome_model, as_seed(random_seed))
        return impute(totals, rho, noise, shift)
