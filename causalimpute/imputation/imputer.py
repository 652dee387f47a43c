"""From the user's rho to an imputation, with what all imputations of one fit can share."""

from functools import cached_property
from typing import Any

from causalimpute.effects.contrasts import attrition_shift
from causalimpute.effects.misfit import Review
from causalimpute.exceptions import check_flag
from causalimpute.imputation.copula import build_copula
from causalimpute.imputation.estimands import Imputation
from causalimpute.imputation.sums import GaussianSums
from causalimpute.imputation.tiles import Assumptions


class Imputer:
    def __init__(self, review: Review, seed: int) -> None:
        self._model, self._review, self._seed = review.model, review, seed

    @cached_property
    def _gaussian_sums(self) -> GaussianSums | None:
        return GaussianSums.of(self._model, self._seed)

    def impute(self, rho: Any, noise: bool, shift: Any) -> Imputation:
        model, design = self._model, self._model.design
        copula = build_copula(rho, design.arms, model.size, self._seed)
        amounts = attrition_shift(design, shift)
        assumptions = Assumptions(copula, check_flag("noise", noise), amounts, self._seed)
        return self._imputation(assumptions)

    def _imputation(self, assumptions: Assumptions) -> Imputation:
        return Imputation(self._review, assumptions, self._gaussian_sums)
