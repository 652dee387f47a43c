"""The average effects of `Results`, whose docstring explains the arguments that they share."""

from __future__ import annotations

from typing import Any

import pandas as pd

from causalimpute.arrays import Array
from causalimpute.effects.contrasts import Contrasts, Sets, attrition_shift
from causalimpute.effects.expected import expected_means
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, check_choice
from causalimpute.outcome_model import OutcomeModel


class AverageEffects:
    def __init__(self, outcome_model: OutcomeModel) -> None:
        self.outcome_model, self._design = outcome_model, outcome_model.design
        self._means: dict[tuple[bool, bool], Array] = {}

    def ate(
        self, target: str = "population", *, by: Any = None, versus: Any = None, shift: Any = None
    ) -> Estimate:
        """The average treatment effect, in the outcome's units."""
        return self._contrasts(target, shift).difference("ATE", by, versus)

    def att(
        self, target: str = "population", *, by: Any = None, versus: Any = None, shift: Any = None
    ) -> Estimate:
        """The average effect on the treated, each arm on its own units."""
        return self._contrasts(target, shift).difference("ATT", by, versus)

    def atc(
        self, target: str = "population", *, by: Any = None, versus: Any = None, shift: Any = None
    ) -> Estimate:
        """The average effect on the controls."""
        return self._contrasts(target, shift).difference("ATC", by, versus)

    def ratio(
        self, target: str = "population", *, by: Any = None, versus: Any = None, shift: Any = None
    ) -> Estimate:
        """The mean under treatment over that under control, such as a risk ratio."""
        return self._contrasts(target, shift).ratio(by, versus, lift=False)

    def lift(
        self, target: str = "population", *, by: Any = None, versus: Any = None, shift: Any = None
    ) -> Estimate:
        """The relative lift, ``ratio - 1``."""
        return self._contrasts(target, shift).ratio(by, versus, lift=True)

    def arm_means(
        self, target: str = "population", *, by: Any = None, shift: Any = None
    ) -> Estimate:
        """The mean outcome under each arm."""
        return self._contrasts(target, shift).arm_means(by)

    def contrast(
        self, arm: Any, versus: Any, target: str = "population", *, by: Any = None
    ) -> Estimate:
        """The average effect of `arm` against any other."""
        return self._contrasts(target, None).contrast(arm, versus, by)

    def prob_best(self, target: str = "population", *, higher_is_better: bool = True) -> pd.Series:
        """The probability that each arm has the best mean outcome."""
        return self._contrasts(target, None).prob_best(higher_is_better)

    def _contrasts(self, target: str, shift: Any) -> Contrasts:
        if isinstance(target, str) and target.casefold().startswith(("finite", "sample")):
            raise CausalImputeError("Finite-sample effects depend on rho: use impute(rho).ate().")
        check_choice("target", target, ["population", "conditional"])
        population, amounts = target == "population", attrition_shift(self._design, shift)

        def means(sets: Sets) -> Array:
            if sets.by is not None or amounts is not None:
                return expected_means(self.outcome_model, sets, population, amounts)
            if (key := (population, sets.by_arm)) not in self._means:
                self._means[key] = expected_means(self.outcome_model, sets, population, None)
            return self._means[key].copy()

        return Contrasts(self.outcome_model, target.capitalize(), means)
