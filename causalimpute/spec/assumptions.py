"""A whole model: the design, the family, and one regression for each of the family's parts."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from causalimpute.design import Design
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.families import FAMILIES, Family, check_support, family_for, refuse_rounded_zeros
from causalimpute.parallel import serial_blas
from causalimpute.priors import Prior, support
from causalimpute.spec.cells import response_factors
from causalimpute.spec.effect_priors import EffectPrior, split_effect_priors
from causalimpute.spec.partitioned import check_outcomes
from causalimpute.spec.regression import (
    Regression,
    build_regression,
    restore_regression,
)
from causalimpute.spec.resolution import DEFAULT, lay_over
from causalimpute.spec.scales import only_joint_residuals

type PriorsArgument = Mapping[str, Any] | str | None


@dataclass(frozen=True)
class Spec:
    design: Design
    family: Family
    variance: str
    regressions: tuple[Regression, ...]
    family_is_default: bool = False  # whether the user left the choice to us
    effect_priors: tuple[EffectPrior, ...] = ()

    @property
    def indirect_priors(self) -> list[EffectPrior]:
        """The priors on effects that are not simply a coefficient's."""
        return [effect for effect in self.effect_priors if not effect.is_coefficient]

    def with_priors(self, priors: PriorsArgument) -> Spec:
        """The same model with `priors` laid over those in force. It costs nothing per row."""
        if priors is None:
            return self
        new, rest = split_effect_priors(self.design, self.family, self.regressions[0], priors)
        effects = {e.coefficient: e for e in (*self.effect_priors, *new)}
        marks = {j: copy(e.prior if e.is_coefficient else DEFAULT) for j, e in effects.items()}
        spec = self.with_coefficient_priors(marks)._laid_over(rest)  # noqa: SLF001
        # A later prior on an arm's coefficient replaces the mark, and so the one on its effect.
        in_force = spec.regressions[0].coefficients.priors
        kept = tuple(e for j, e in effects.items() if in_force[j] is marks[j])
        if twice := [effect for effect in new if effect not in kept]:
            raise CausalImputeError(
                f"The priors of {twice[0].kind!r} and of the coefficient "
                f"{self.design.coefs[twice[0].coefficient]!r} describe one effect. Keep one."
            )
        return replace(spec, effect_priors=kept)

    def with_coefficient_priors(self, priors: Mapping[int, Prior]) -> Spec:
        """With these priors, by position, on the first part's coefficients."""
        if not priors:
            return self
        first, *others = self.regressions
        chosen = tuple(priors.get(j, own) for j, own in enumerate(first.coefficients.priors))
        first = replace(first, coefficients=replace(first.coefficients, priors=chosen))
        return replace(self, regressions=(first, *others))

    def _laid_over(self, priors: PriorsArgument) -> Spec:
        nested = tuple(r.part.prefix.rstrip("_") for r in self.regressions if r.part.prefix)
        regressions = []
        for regression in self.regressions:
            given: Any = priors
            if isinstance(priors, Mapping):
                parts = {k: v for k, v in priors.items() if k in nested and _is_a_set(v)}
                if stray := [
                    k for k in priors if k in nested and k not in (*parts, *self.design.coefs)
                ]:
                    raise CausalImputeError(
                        f"The priors of the {stray[0]} part are a dict of their own, as "
                        f"{{{stray[0]!r}: {{'slopes': ci.Prior(...)}}}}."
                    )
                own = {key: value for key, value in priors.items() if key not in parts}
                key = regression.part.prefix.rstrip("_")
                given = parts.get(key, {}) if key else own
            current = regression.coefficients, regression.scalars
            coefficients, scalars = lay_over(
                self.design, regression.variables.values(), current, given, nested
            )
            regressions.append(replace(regression, coefficients=coefficients, scalars=scalars))
        return replace(self, regressions=tuple(regressions))

    def on(self, design: Design) -> Spec:
        """The same model for some of the outcomes. Too few may be left for flat coefficients."""
        regressions = []
        for r in self.regressions:
            proper = tuple(prior if prior.proper else DEFAULT for prior in r.coefficients.priors)
            factors, _ = response_factors(design, self.family, r.part)
            priors = replace(r.coefficients, priors=proper), r.scalars
            regressions.append(restore_regression(design, self.family, r.part, factors, *priors))
        return replace(self, design=design, regressions=tuple(regressions))

    @property
    def has_scale(self) -> bool:
        """Whether `variance` means anything: some parameter goes by arm, or could."""
        by_arm = any(term.covariance.by_arm for r in self.regressions for term in r.group_terms)
        own = (p for r in self.regressions for p in r.part.likelihood.parameters(1))
        return by_arm or any(parameter.per_arm for parameter in own)

    def prior_table(self) -> pd.Series:
        """Each parameter's prior as text, by its label. The joint default shows its marginals."""
        labels, texts = [], []
        for regression in self.regressions:
            beta = regression.coefficients
            for prior, mean, sd in zip(beta.priors, beta.mean, beta.default_sds):
                marginal = Prior("Normal", mu=float(mean) + 0.0, sigma=float(sd))
                texts.append(f"{marginal}, default" if prior.name == "Default" else str(prior))
            for name, scalars in regression.scalars.items():
                for prior in scalars.priors:
                    cut = f", above {scalars.lower:g}" if support(prior)[0] < scalars.lower else ""
                    texts.append(regression.variables[name].fixed_prior or f"{prior}{cut}")
            for variable in regression.variables.values():
                labels += self.labelled(regression, variable.labels)
        for effect in self.effect_priors:
            labels[effect.coefficient] = effect.label(self.design)
            texts[effect.coefficient] = str(effect.prior)
        return pd.Series(texts, pd.Index(labels, name=""), name="prior")

    def coef_labels(self, regression: Regression) -> list[str]:
        return self.labelled(regression, self.design.coefs)

    @staticmethod
    def labelled(regression: Regression, names: tuple[str, ...]) -> list[str]:
        """Names that tell the parts apart, as `hurdle[treat]`."""
        part = regression.part.prefix.rstrip("_")
        return [f"{part}[{name}]" if part else name for name in names]


def _is_a_set(priors: Any) -> bool:
    return isinstance(priors, Mapping | str)


@serial_blas()
def build_spec(design: Design, chosen: Family | None, variance: str) -> Spec:
    """The model under its default priors, and its default family unless one is `chosen`."""
    family = family_for(design, chosen)
    if design.exposure is not None and not family.takes_exposure:
        logged = (name for name, other in FAMILIES.items() if other.takes_exposure)
        raise CausalImputeError(
            f"exposure= needs a family with a log link: {listing(logged)}. For events among a "
            "number of units, pass trials=."
        )
    if design.in_memory is not None and family.ranks is None:
        refuse_rounded_zeros(family, design.outcome, design.rows.y, design.rows.data.index)
        check_support(family, design.outcome, design.rows.y)
    check_outcomes(design, family)
    scaled = any(p.name == "sigma" for part in family.parts for p in part.likelihood.parameters(1))
    if design.scale_terms is not None and not scaled:
        raise CausalImputeError(
            f"The {family.name} family has no scale for sigma= to describe. Leave it out, or for "
            'counts pass family="negative_binomial".'
        )
    if scaled and only_joint_residuals(design):
        variance = "pooled"
    pooled = variance == "pooled"
    regressions = tuple(build_regression(design, family, part, pooled) for part in family.parts)
    return Spec(design, family, variance, regressions, chosen is None)
