"""The estimands of a fitted model: all that the checks and the summary may ask of `Results`."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from causalimpute.arrays import Seed, as_seed
from causalimpute.effects.averages import AverageEffects
from causalimpute.effects.misfit import Review
from causalimpute.exceptions import check_count
from causalimpute.imputation.estimands import Imputation
from causalimpute.imputation.imputer import Imputer
from causalimpute.inference.reference import find_evidence
from causalimpute.outcome_model import OutcomeModel


class Fitted(AverageEffects):
    def __init__(self, outcome_model: OutcomeModel) -> None:
        super().__init__(outcome_model, partial(find_evidence, outcome_model))
        self._imputer = Imputer(self.review, outcome_model.seed)

    def thin(self, draws: int) -> Self:
        """Results with only `draws` from each chain, which makes work on many units quicker."""
        return type(self)(self.outcome_model.thin(check_count("draws", draws)))

    def noting(self, notes: list[str]) -> Self:
        """The same results for a report, which adds any misfit to `notes` and does not warn."""
        quiet = object.__new__(type(self))
        vars(quiet).update(vars(self), review=Review(self.review.population, notes))
        vars(quiet).update(_imputer=Imputer(quiet.review, self.outcome_model.seed))
        return quiet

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
        imputer = self._imputer
        if random_seed is not None:
            imputer = Imputer(self.review, as_seed(random_seed))
        return imputer.impute(rho, noise, shift)
