"""Priors on the average effect itself: in the outcome's units, or relative, whatever the link.

Such a prior takes the place of the one on the arm's coefficient. "A prior on the effect" in the
manual's mathematics page gives the density.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalimpute import priors
from causalimpute.design import Design
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, CausalImputeWarning, unknown, warn
from causalimpute.families import Family
from causalimpute.priors import Prior
from causalimpute.spec.regression import Regression
from causalimpute.spec.terms import FixedEffects, GroupEffects, Offset

_KEY = re.compile(r"<?(ate|lift|ratio)(?:\[(.*)\])?>?", re.DOTALL)


@dataclass(frozen=True)
class EffectPrior:
    """The prior of one arm's effect against control."""

    kind: str  # "ate", "lift" or "ratio"
    prior: Prior
    arm: int
    coefficient: int  # the one that adds to this arm's linear predictor alone
    is_coefficient: bool  # whether the effect is that coefficient, which then just has this prior

    def of(self, treated: Any, control: Any) -> Any:
        """The effect, from the two arms' means."""
        if self.kind == "ate":
            return treated - control
        return treated / control - float(self.kind == "lift")

    def treated_mean(self, effect: Any, control: Any) -> Any:
        """The inverse of `of`."""
        return (
            control + effect if self.kind == "ate" else control * (effect + (self.kind == "lift"))
        )

    def label(self, design: Design) -> str:
        return self.kind if len(design.arms) == 2 else f"{self.kind}[{design.arms[self.arm]}]"


def is_logged(outcome: str) -> bool:
    """Whether the formula's outcome is a logarithm, so that a ratio of its means is no lift."""
    return bool(re.match(r"(I\()?(np\.|numpy\.)?log(2|10|1p)?\(", outcome))


def split_effect_priors(
    design: Design, family: Family, regression: Regression, given: Any
) -> tuple[list[EffectPrior], Any]:
    """The priors on effects, and the rest of `given`."""
    if not isinstance(given, Mapping):
        return [], given
    found: dict[tuple[int, bool], EffectPrior] = {}
    rest = {}
    for key, value in given.items():
        if (match := _KEY.fullmatch(str(key))) is None:
            if isinstance(value, Estimate):
                raise CausalImputeError(
                    f"An Estimate is in the outcome's units, and the prior of {key!r} need not be. "
                    'Give it under the key "ate", "lift" or "ratio".'
                )
            rest[key] = value
            continue
        if key in (*design.terms, *design.coefs):
            raise CausalImputeError(
                f"The prior key {key!r} is both a column and an effect. Write '`{key}`' for the "
                f"column's coefficient and '<{key}>' for the effect."
            )
        kind, prior = _as_prior(match[1], value)
        _refuse_unsuited(design, family, regression, kind)
        if kind == "ate" and family.binary and abs(priors.median(prior)) >= 1:
            raise CausalImputeError(
                f"{prior} is no difference of risks. Write 0.02 for two points."
            )
        linear = kind == "ate" and family.additive and design.centered
        for arm in _arms(design, match[2]):
            if (arm, particular := match[2] is not None) in found:
                raise CausalImputeError('Give an arm one prior of "ate", "lift" and "ratio".')
            found[arm, particular] = EffectPrior(
                kind, prior, arm, _coefficient(design, arm), linear
            )
    # The more particular key wins.
    return list({arm: found[arm, own] for arm, own in sorted(found)}.values()), rest


def warn_of_risk_difference(design: Design, family: Family, regression: Regression) -> None:
    """A risk difference has at most a quarter of the standard error of the log odds ratio.

    So one that was copied to the coefficient looks small, and far surer than the experiment.
    """
    if not family.binary:
        return
    size = regression.counts
    events = np.sqrt(size) * np.abs(regression.factors[:, 0, -1])
    variances = 1 / (events + 0.5) + 1 / (size - events + 0.5)
    error = np.sqrt(variances[0] + variances[1:].min())
    for name, role, prior in zip(design.coefs, design.roles, regression.coefficients.priors):
        mu, sigma = priors.normal_parameters(prior)
        if role == "treatment" and 0 < abs(mu) < 0.3 and sigma < error / 3:
            warn(
                f"The prior of {name!r} is on the log-odds scale, where {prior} is far surer than "
                'the data. If it is a risk difference, give it under the key "ate". If it is a log '
                "odds ratio, you can ignore this.",
                CausalImputeWarning,
            )


def _arms(design: Design, label: str | None) -> list[int]:
    names = [str(arm) for arm in design.arms[1:]]
    if label is not None and label not in names:
        raise unknown("treated arm", label, names)
    return [k for k, name in enumerate(names, 1) if label in (None, name)]


def _as_prior(kind: str, value: Any) -> tuple[str, Prior]:
    """An earlier difference is taken as normal, and an earlier lift or ratio as lognormal."""
    if not isinstance(value, Estimate):
        prior = priors.checked(value, repr(kind))
        if not prior.proper or prior.name == "Default":
            raise CausalImputeError(f"{kind!r} needs a proper prior of your own, not {prior}.")
        _refuse_misplaced(kind, prior)
        return kind, prior
    kinds: dict[float | None, str] = {0: "ate", 1: "ratio"}
    own = "lift" if value.relative else kinds.get(value.null)
    if value.coords or own != kind or "odds ratio" in value.name:
        raise CausalImputeError(
            f"{value.name} cannot be the prior of {kind!r}. Pass one number's Estimate from "
            f'{kind}(). With several arms, choose each, as {{"{kind}[a]": earlier.sel(arm="a")}}.'
        )
    draws = value.values + (kind == "lift")
    if kind != "ate" and (draws > 0).all():
        kind, name, draws = "ratio", "LogNormal", np.log(draws)
    else:
        name, draws = "Normal", value.values
    prior = Prior(name, mu=float(draws.mean()), sigma=float(draws.std(ddof=1)))
    return kind, priors.checked(prior, value.name)


def _refuse_misplaced(kind: str, prior: Prior) -> None:
    if kind != "ate" and np.quantile(priors.quantiles(prior), 0.4) <= -(kind == "lift"):
        raise CausalImputeError(
            f"Much of {prior} is a {kind} that would leave nothing of the outcome. No effect is a "
            'ratio of 1, or a lift of 0, and a lift of 5% is 0.05: ci.Prior("Normal", sigma=0.05).'
        )


def _refuse_unsuited(design: Design, family: Family, regression: Regression, kind: str) -> None:
    plain = all(
        isinstance(t, FixedEffects | GroupEffects | Offset) for t in regression.predictors[0].terms
    )
    if not plain or family.ranks is not None or design.horizon is not None or design.received:
        raise CausalImputeError(
            f"A prior on {kind!r} needs a parametric family and a plain formula: no learnt shape, "
            "Surv(), s(), flex() or received=. Fit without it, or simplify the model."
        )
    mean = design.factors[0, 0, -1] / design.factors[0, 0, 0]
    if kind != "ate" and (is_logged(design.outcome) or (family.additive and mean <= 0)):
        raise CausalImputeError(
            f"A {kind} of {design.outcome} has no meaning, since that is a logarithm or its mean "
            'under control is not positive. State the prior for "ate".'
        )


def _coefficient(design: Design, arm: int) -> int:
    alone = np.zeros((*design.maps.shape[:2], 1))
    alone[arm, 0] = 1
    if not len(found := np.flatnonzero(np.isclose(design.maps, alone).all(axis=(0, 1)))):
        raise CausalImputeError(
            "A prior on the effect needs a coefficient for each arm against control. Write the "
            f"formula as y ~ {design.treatment} + ..., with its intercept."
        )
    return int(found[0])
