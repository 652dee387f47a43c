"""The compliers' effect and the strata's shares, by the design and by the model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalimpute.arrays import Array, ranks
from causalimpute.compliance.misfit import contradiction
from causalimpute.compliance.mixture import STRATA
from causalimpute.compliance.posterior import StrataPosterior
from causalimpute.compliance.wald import Wald, wald
from causalimpute.design import Units
from causalimpute.effects.averages import check_target
from causalimpute.effects.contrasts import Contrasts, effect_label
from causalimpute.effects.domains import Domains
from causalimpute.effects.expected import arm_mean, expected_means
from causalimpute.effects.misfit import Review
from causalimpute.effects.population import Population, arm_effects
from causalimpute.effects.support import caveat
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.outcome_model import OutcomeModel

WEAK = 10.0  # Staiger and Stock's threshold for the first stage's F statistic
_NO_EXCLUSION = (
    "Without the exclusion restriction the design cannot tell the compliers' effect from the "
    "others', so this rests on the model and its priors."
)
_TOO_FEW = (
    "An arm has too few units, clusters or events for the design to speak, so the answer there is "
    "the model's."
)
_NO_RATIO = (
    "Where the source is the model, a subgroup shows no rise in take-up, or has too few units, "
    "clusters or events in an arm, and its answer is only as good as the formula."
)


class Compliance:
    """What every estimand of one fit's compliers shares."""

    def __init__(self, model: StrataPosterior, population: Population) -> None:
        self.model, self.design, self._population = model, model.design, population
        self._modelled: dict[bool, Array] = {}

    def cace(self, target: str, by: Any, review: Review) -> Estimate:
        domains, model = self._domains(target, by), self.model
        if target == "conditional" or not model.spec.exclusion:
            effects = self.model_effects(domains, surveyed=target == "population")
            self.review(domains, effects, review)
            kind = "Conditional" if target == "conditional" else "Model-based"
            estimate = cace_estimate(model, kind, domains, effects)
        elif len(model.components) == 1:  # everyone complies
            effects = arm_effects(self._population.means(domains).draws)[..., 0]
            estimate = cace_estimate(model, "Population", domains, effects)
        else:
            estimate = self._population_cace(domains)
        if by is None or target == "conditional":
            return estimate
        return replace(estimate, overall=self.cace(target, None, review))

    def _population_cace(self, domains: Domains) -> Estimate:
        found, notes = self.wald(domains), []
        if caveat(self.design, "ATE"):
            notes.append("The arms overlap poorly, so this is as ill supported as ate() is.")
        effects = found.effect
        if not found.informed.all():
            effects = np.where(found.informed, effects, self.model_effects(domains, surveyed=True))
            notes.append(_TOO_FEW if domains.labels is None else _NO_RATIO)
        if weak := bool(found.strength.min() < WEAK):
            labels = domains.labels
            where = "" if labels is None else f" in {listing(labels[found.strength < WEAK])}"
            notes.append(
                f"The instrument is weak{where} (first-stage F = {found.strength.min():.2g}): "
                "there may be almost no compliers. Report the median and interval, not the mean."
            )
        stated = self.model.spec.regressions[0].coefficients.given
        if any(self.design.roles[j] == "treatment" for j in stated):
            notes.append('Your priors do not enter this. They count in cace("conditional").')
        estimate = cace_estimate(self.model, "Population", domains, effects)
        modelled = None if found.informed.all() or domains.labels is None else ~found.informed
        return replace(estimate, note=" ".join(notes), modelled=modelled, long_tailed=weak)

    def strata(self, target: str, by: Any) -> Estimate:
        domains, modelled, note = self._domains(target, by), None, ""
        if target == "conditional":
            kind, shares = "Conditional", self._model_shares(domains, surveyed=False)
        else:
            found = self.wald(domains)
            kind, shares = "Population" if found.sampled.any() else "Conditional", found.shares
            if not found.sampled.all():
                shares = np.where(found.sampled, shares, self._model_shares(domains, surveyed=True))
                note = _TOO_FEW
                if domains.labels is not None:
                    modelled = np.repeat(~found.sampled[:, None], len(STRATA), axis=1)
        values = shares.swapaxes(1, 2)[:, None]
        estimate = Contrasts(self.model, kind, lambda _: values).by_subgroup(
            values, domains, "shares", [1], "share of units", None, stratum=pd.Index(STRATA)
        )
        return replace(estimate, note=note, modelled=modelled)

    def _model_shares(self, domains: Domains, surveyed: bool) -> Array:
        """(draws, strata, subgroups)."""

        def chances(units: Units, draws: slice) -> list[Array]:
            found = self.model.shares(units, draws)
            return [found.get(stratum, 0 * found["complier"]) for stratum in STRATA]

        sums = self._sums(domains, chances, surveyed)
        return sums / sums.sum(axis=1, keepdims=True)

    def wald(self, domains: Domains) -> Wald:
        if domains.subgroups is None:
            return self._overall_wald
        return wald(domains, self.model.size, self.model.seed)

    @cached_property
    def _overall_wald(self) -> Wald:
        """In the order of the ATE's draws, by the effect of assignment that each implies."""
        everyone = Domains(self.design, by_arm=False)
        found = wald(everyone, self.model.size, self.model.seed)
        itt = arm_effects(self._population.means(everyone).draws).ravel()
        return found.take(np.argsort((found.effect * found.gain).ravel())[ranks(itt)])

    def review(self, domains: Domains, effects: Array, review: Review) -> None:
        """Warn if the design contradicts these effects of the model's (draws, subgroups)."""
        if self.model.size < 100:
            return
        if not self.model.spec.exclusion:  # the design has no CACE then, but it still has an ATE
            if found_in_ate := review.describe(Domains(self.design, by_arm=False), self._arm_means):
                review.warn(f"Without exclusion the CACE rests on the model. {found_in_ate}")
            return
        try:
            found = self.wald(domains)
        except CausalImputeError:  # the units with an outcome show no compliers
            return
        if (message := contradiction(self.model, domains, effects, found)) is not None:
            review.warn(message)

    @cached_property
    def _arm_means(self) -> Array:
        return expected_means(self.model, Domains(self.design, by_arm=False), False)

    def _sums(
        self, domains: Domains, values: Callable[[Units, slice], list[Array]], surveyed: bool
    ) -> Array:
        """Of each of some values (draws, units), over each domain: (draws, values, domains)."""
        rows, code = self.design.rows, domains.codes()
        units = replace(rows.units, received=None)
        first, cell = units.distinct(code)
        weights = np.bincount(cell, rows.mass if surveyed else rows.count).astype(float)
        cells, shape = units.take(first), (domains.count, len(first))
        member = sparse.csr_array((weights, (code[first], np.arange(len(first)))), shape)

        def work(draws: slice) -> Array:
            found = values(cells, draws)
            if domains.count == 1:
                return np.column_stack([own @ weights for own in found])[..., None]
            return np.stack([(member @ own.T).T for own in found], axis=1)

        return self.model.over_draws(len(first), work, "Averaging")

    @np.errstate(over="ignore", invalid="ignore")  # what overflows is refused as an estimate
    def model_effects(self, domains: Domains, surveyed: bool) -> Array:
        """The units' expected effects as compliers, weighted by their chances of being so."""
        if domains.subgroups is None and surveyed in self._modelled:
            return self._modelled[surveyed].copy()
        compliers = self.model.components["complier"]

        def weighted(units: Units, draws: slice) -> list[Array]:
            share = self.model.shares(units, draws)["complier"]
            effect = arm_mean(compliers, units, 1, draws) - arm_mean(compliers, units, 0, draws)
            return [share * effect, share]

        effects = np.divide(*self._sums(domains, weighted, surveyed).swapaxes(0, 1))
        if domains.subgroups is None:
            self._modelled[surveyed] = effects.copy()
        return effects

    def _domains(self, target: str, by: Any) -> Domains:
        check_target(target, "cace")
        return Domains.of(self.design, by, by_arm=False)


def cace_estimate(
    model: StrataPosterior, kind: str, domains: Domains, effects: Array, suffix: str = ""
) -> Estimate:
    """From (draws, subgroups)."""
    values, label = effects[:, None], effect_label(model.design)
    contrasts = Contrasts(model, kind, lambda _: values, suffix)
    return replace(
        contrasts.by_subgroup(values, domains, "CACE", [1], label),
        note="" if model.spec.exclusion else _NO_EXCLUSION,
        sizes=None if domains.labels is None else domains.sizes(),
    )


def compliance_of(model: OutcomeModel, population: Population) -> Compliance | None:
    return Compliance(model, population) if isinstance(model, StrataPosterior) else None
