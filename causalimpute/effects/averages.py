"""Population and conditional effects. The docstring of `Results` explains their arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.effects import curves
from causalimpute.effects.contrasts import Contrasts, attrition_shift
from causalimpute.effects.curves import ArmCurves
from causalimpute.effects.design_based.weighting import NEEDS_EVERY_CHANCE, can_weight
from causalimpute.effects.domains import Domains
from causalimpute.effects.evidence import Evidence
from causalimpute.effects.expected import expected_means, shifted
from causalimpute.effects.misfit import Review
from causalimpute.effects.population import Population
from causalimpute.effects.quantiles import Quantiles, check_levels
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, check_choice
from causalimpute.outcome_model import OutcomeModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def check_target(target: object, call: str) -> None:
    if isinstance(target, str) and target.casefold().startswith(("finite", "sample")):
        raise CausalImputeError(f"Finite-sample effects depend on rho: use impute(rho).{call}().")
    check_choice("target", target, ["population", "conditional"])


class AverageEffects:
    def __init__(self, outcome_model: OutcomeModel, find_evidence: Callable[[], Evidence]) -> None:
        self.outcome_model, self._design = outcome_model, outcome_model.design
        self.review = Review(Population(outcome_model, find_evidence))
        self._conditional: dict[bool, Array] = {}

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

    def odds_ratio(
        self, target: str = "population", *, by: Any = None, versus: Any = None, shift: Any = None
    ) -> Estimate:
        """For a binary outcome, the odds of the mean under treatment over those under control.

        This marginal odds ratio is nearer to 1 than a logistic coefficient with covariates.
        """
        return self._contrasts(target, shift).odds_ratio(by, versus)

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

    def prob_best(
        self, target: str = "population", *, by: Any = None, higher_is_better: bool = True
    ) -> pd.Series | pd.DataFrame:
        """The probability that each arm has the best mean outcome; `by` gives a row a subgroup."""
        return self._contrasts(target, None).prob_best(higher_is_better, by)

    def qte(self, q: Any = (0.25, 0.5, 0.75), *, by: Any = None, versus: Any = None) -> Estimate:
        """Population quantile effects, at one level or many. They rest on the design alone.

        Examples
        --------
        >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
        >>> res.qte(0.1).interval()  # a tenth earned nothing, with training or without
        (0.0, 0.0)
        """
        levels, contrasts = check_levels(q), self._contrasts("population", None)
        base, others = contrasts.pair(versus)
        domains = Domains.of(self._design, by, by_arm=False)
        quantiles = self.review.population.quantiles(domains)
        draws = np.stack([quantiles.require(level) for level in levels], axis=-1)
        effects = (draws[:, :, others] - draws[:, :, [base]]).swapaxes(1, 2)
        return contrasts.by_level(effects, domains, levels, others, np.ndim(q) == 0)

    def plot_qte(self, q: Any = None, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Plot the quantile effects, by default from 0.05 to 0.95 or past a majority of zeros."""
        if q is None:
            quantiles = self.review.population.quantiles(Domains(self._design, False))
            q = [at for at in quantiles.plotted_levels() if quantiles.supported(at).all()] or 0.5
        return self.qte(q).plot(ax, prob=prob)

    def prob_superior(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The chance that a treated unit's outcome exceeds an unrelated control's.

        Ties count half. It rests on the design alone, and is not the share of units who gain.

        Examples
        --------
        >>> round(ci.Model("re78 ~ treat", nsw).fit(random_seed=1).prob_superior().mean, 2)
        0.57
        """
        return curves.prob_superior(*self._by_design(by), versus)

    def distribution(self, at: Any = None, *, by: Any = None) -> ArmCurves:
        """Each arm's chance of an outcome no greater than each of `at`, from the design alone.

        Without `at`, an ordinal outcome or one with few values gets the chance of each level, and
        any other a grid of values.

        Examples
        --------
        >>> no_earnings = ci.Model("re78 ~ treat", nsw).fit(random_seed=1).distribution(0)
        >>> no_earnings.mean.round(2).tolist(), no_earnings.difference.mean.round(2).tolist()
        ([0.35, 0.24], [-0.11])
        """
        return curves.distribution(*self._by_design(by), at)

    def survival(self, times: Any = None, *, by: Any = None) -> ArmCurves:
        """Under ``Surv()``, each arm's chance of no event by each of `times`.

        It is Kaplan-Meier's, adjusted for the design. By default the times run to the horizon.

        Examples
        --------
        >>> model = ci.Model("Surv(educ, married == 0) ~ treat", nsw)
        >>> model.fit(random_seed=1).survival([8, 10]).difference.to_frame().index.tolist()
        [8.0, 10.0]
        """
        return curves.survival(*self._by_design(by), times)

    def _by_design(self, by: Any) -> tuple[Contrasts, Quantiles]:
        domains = Domains.of(self._design, by, by_arm=False)
        return self._contrasts("population", None), self.review.population.quantiles(domains)

    def _contrasts(self, target: str, shift: Any) -> Contrasts:
        check_target(target, "ate")
        amounts = attrition_shift(self._design, shift)
        if target == "conditional":
            reviewed = partial(self._reviewed, amounts)
            return Contrasts(
                self.outcome_model, "Conditional", reviewed, misfit=self.review.finding
            )
        population = self.review.population

        def means(domains: Domains) -> Array:
            if domains.by_arm and not can_weight(self._design, 0):
                raise CausalImputeError(NEEDS_EVERY_CHANCE)
            draws = population.means(domains).draws
            return draws.copy() if amounts is None else population.shifted(domains, draws, amounts)

        def share(domains: Domains) -> Array:
            return population.means(domains).share

        return Contrasts(self.outcome_model, "Population", means, share=share)

    def _reviewed(self, shift: Array | None, domains: Domains) -> Array:
        means = self._conditional_means(domains)
        self.review.averages(domains, means)
        return means if shift is None else shifted(self.outcome_model, domains, means, shift, False)

    def _conditional_means(self, domains: Domains) -> Array:
        """The model's own (draws, domains, arms), with no review."""
        if domains.subgroups is not None:
            return expected_means(self.outcome_model, domains, False)
        if domains.by_arm not in self._conditional:
            self._conditional[domains.by_arm] = expected_means(self.outcome_model, domains, False)
        return self._conditional[domains.by_arm].copy()
