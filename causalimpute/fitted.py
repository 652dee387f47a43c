"""The estimands of a fitted model: all that the checks and the summary may ask of `Results`."""

from functools import partial
from typing import Any, Self

from causalimpute.arrays import Seed, as_seed
from causalimpute.compliance.effects import Compliance, compliance_of
from causalimpute.compliance.imputation import StrataImputer
from causalimpute.design.received import no_received
from causalimpute.effects.averages import AverageEffects
from causalimpute.effects.misfit import Review
from causalimpute.estimate import Estimate
from causalimpute.exceptions import check_count
from causalimpute.imputation.estimands import Imputation
from causalimpute.imputation.imputer import Imputer
from causalimpute.inference.reference import find_evidence
from causalimpute.outcome_model import OutcomeModel


class Fitted(AverageEffects):
    def __init__(self, outcome_model: OutcomeModel) -> None:
        super().__init__(outcome_model, partial(find_evidence, outcome_model))
        self._compliance = compliance_of(outcome_model, self.review.population)
        self._imputer = self._new_imputer(self.review, outcome_model.seed)

    def _new_imputer(self, review: Review, seed: int) -> Imputer:
        if self._compliance is None:
            return Imputer(review, seed)
        return StrataImputer(review, seed, self._compliance)

    @property
    def compliance(self) -> Compliance:
        if self._compliance is None:
            raise no_received()
        return self._compliance

    def cace(self, target: str = "population", *, by: Any = None) -> Estimate:
        """With ``received=``, the average effect for those who take the treatment only if assigned.

        The population's rests on the design and the exclusion restriction, as two-stage least
        squares does. The ``"conditional"`` one is the mixture model's, and so is any under
        ``exclusion=False``.

        Examples
        --------
        >>> data = nsw.assign(took=nsw.treat * (nsw.index % 4 > 0))
        >>> res = ci.Model("re78 ~ treat", data, received="took").fit(random_seed=1)
        >>> round(res.cace().mean, -2), res.strata().mean.round(2).tolist()
        (2400.0, [0.75, 0.25, 0.0])
        """
        return self.compliance.cace(target, by, self.review)

    def strata(self, target: str = "population", *, by: Any = None) -> Estimate:
        """With ``received=``, the shares labelled ``"complier"``, ``"never"`` and ``"always"``."""
        return self.compliance.strata(target, by)

    def thin(self, draws: int) -> Self:
        """Results with only `draws` from each chain, which makes work on many units quicker."""
        return type(self)(self.outcome_model.thin(check_count("draws", draws)))

    def noting(self, notes: list[str]) -> Self:
        """The same results for a report, which adds any misfit to `notes` and does not warn."""
        quiet = object.__new__(type(self))
        vars(quiet).update(vars(self), review=Review(self.review.population, notes))
        vars(quiet).update(_imputer=self._new_imputer(quiet.review, self.outcome_model.seed))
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
            imputer = self._new_imputer(self.review, as_seed(random_seed))
        return imputer.impute(rho, noise, shift)
