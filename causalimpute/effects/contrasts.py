"""From each arm's mean over some units to the estimands that compare arms.

Population, conditional and finite-sample effects differ only in how those means are found.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.effects.domains import Domains
from causalimpute.effects.support import caveat
from causalimpute.estimate import Estimate
from causalimpute.exceptions import (
    CausalImputeError,
    check_flag,
    check_number,
    listing,
    require_finite,
)
from causalimpute.outcome_model import OutcomeModel
from causalimpute.spec.effect_priors import is_logged

_LEANS = "An arm has few units, clusters or events, so the population answer leans on the model."


@dataclass(frozen=True)
class Contrasts:
    model: OutcomeModel
    kind: str  # "Population", "Conditional" or "Finite-sample"
    means: Callable[[Domains], Array]  # -> (draws, domains, arms)
    suffix: str = ""
    share: Callable[[Domains], Array] | None = None  # (domains, arms): how far the design decided
    finite: bool = True  # only what the user defined, or the priors alone imply, need not be
    misfit: Callable[[Domains], str] | None = None  # how the data contradict those means, if at all

    @property
    def design(self) -> Design:
        return self.model.design

    def pair(self, versus: Any) -> tuple[int, list[int]]:
        """The arm that the others are compared with, and the others."""
        base = 0 if versus is None else self.design.arm_position(versus)
        return base, [k for k in range(len(self.design.arms)) if k != base]

    def difference(self, name: str, by: Any, versus: Any) -> Estimate:
        """`name` is ATE, ATT or ATC."""
        domains = Domains.of(self.design, by, by_arm=name != "ATE")
        base, others = self.pair(versus)
        over = {"ATE": [0] * len(others), "ATT": others, "ATC": [base] * len(others)}[name]
        if (
            domains.labels is not None
            and not (filled := domains.sizes().reshape(domains.shape)[:, over].all(axis=1)).all()
        ):
            raise CausalImputeError(
                f"The {name} is undefined for the subgroups {listing(domains.labels[~filled])}, "
                "which have no unit in the arm that it averages over. Use ate(), or merge them."
            )
        means = self.means(domains).reshape(-1, *domains.shape, len(self.design.arms))
        values = np.empty((len(means), len(others), domains.shape[0]))
        for i, (among, arm) in enumerate(zip(over, others)):
            np.subtract(means[:, :, among, arm], means[:, :, among, base], out=values[:, i])
        effect = self.by_subgroup(values, domains, name, others, effect_label(self.design))
        if domains.labels is not None:
            overall = self._pooled(domains, means).difference(name, None, versus)
            effect = _with_subgroups(effect, domains, over, overall)
        return self._with_caveats(effect, domains, over, others, base)

    def ratio(self, by: Any, versus: Any, lift: bool) -> Estimate:
        if is_logged(self.design.outcome):
            raise CausalImputeError(
                f"A ratio of means of {self.design.outcome} is not the outcome's relative change. "
                'Leave out the log and pass family="lognormal", or report ate().'
            )
        domains = Domains.of(self.design, by, by_arm=False)
        base, others = self.pair(versus)
        means = self.means(domains).transpose(0, 2, 1)
        if (negative := (means[:, base] <= 0).mean(axis=0).max()) > 0:
            raise CausalImputeError(
                f"A ratio needs a positive mean under {self.design.arms[base]!r}, which is zero or "
                f"below in {negative:.2%} of draws. Report the difference, ate(), or the "
                "population ratio from a family for positive outcomes."
            )
        values, name = means[:, others] / means[:, [base]] - lift, "lift" if lift else "ratio"
        label = f"{'relative change in' if lift else 'ratio of'} {mean_label(self.design)}"
        ratio = self.by_subgroup(values, domains, name, others, label, 1.0 - lift)
        ratio, over = replace(ratio, relative=lift), [0] * len(others)
        if domains.labels is not None:
            overall = self._pooled(domains, means.transpose(0, 2, 1)).ratio(None, versus, lift)
            ratio = _with_subgroups(ratio, domains, over, overall)
        return self._with_caveats(ratio, domains, over, others, base)

    def odds_ratio(self, by: Any, versus: Any) -> Estimate:
        if not self.model.family.binary:
            raise CausalImputeError(
                'An odds ratio needs a two-valued outcome with family="bernoulli". Use ratio().'
            )

        def odds(means: Array) -> Array:
            if ((means <= 0) | (means >= 1)).any():
                raise CausalImputeError(
                    "In some draws an arm has the event never or always, so it has no odds. Report "
                    "the population odds_ratio(), or ate()."
                )
            return means / (1 - means)

        domains, (base, others) = Domains.of(self.design, by, by_arm=False), self.pair(versus)
        by_arm = odds(means := self.means(domains)).transpose(0, 2, 1)
        values = by_arm[:, others] / by_arm[:, [base]]
        label, over = f"ratio of the odds of {mean_label(self.design)}", [0] * len(others)
        ratio = self.by_subgroup(values, domains, "odds ratio", others, label, 1.0)
        if domains.labels is not None:
            overall = self._pooled(domains, means).odds_ratio(None, versus)
            ratio = _with_subgroups(ratio, domains, over, overall)
        return self._with_caveats(ratio, domains, over, others, base)

    def arm_means(self, by: Any) -> Estimate:
        domains = Domains.of(self.design, by, by_arm=False)
        found, everyone = self.means(domains), list(range(len(self.design.arms)))
        label = mean_label(self.design)
        means = self.by_subgroup(found.transpose(0, 2, 1), domains, "mean", everyone, label, None)
        over = [0] * len(everyone)
        if domains.labels is not None:
            means = _with_subgroups(
                means, domains, over, self._pooled(domains, found).arm_means(None)
            )
        return self._with_caveats(means, domains, over, everyone, 0)

    def contrast(self, arm: Any, versus: Any, by: Any) -> Estimate:
        if self.design.arm_position(arm) == self.design.arm_position(versus):
            raise CausalImputeError(f"A contrast needs two different arms; got {arm!r} twice.")
        effect = self.difference("ATE", by, versus)
        return effect.sel(arm=arm) if "arm" in effect.coords else effect

    def prob_best(self, higher_is_better: bool, by: Any = None) -> pd.Series | pd.DataFrame:
        sign = 1 if check_flag("higher_is_better", higher_is_better) else -1
        means = sign * self.means(domains := Domains.of(self.design, by, by_arm=False))
        require_finite(f"{self.kind} mean", means)
        best = means == means.max(axis=2, keepdims=True)
        share = (best / best.sum(axis=2, keepdims=True)).mean(axis=0)
        arms = arm_index(self.design).rename("arm")
        if domains.labels is None:
            return pd.Series(share[0], arms, name="P(best)")
        return pd.DataFrame(share, domains.labels, arms)

    def by_arm(
        self,
        values: Array,
        coords: Mapping[str, pd.Index],
        name: str,
        arms: list[int],
        label: str,
        null: float | None = 0.0,
    ) -> Estimate:
        """An estimate from (draws, arms, ...). One comparison needs no arm dimension."""
        if self.finite:
            require_finite(f"{self.kind} {name}", values)
        if len(arms) > 1:
            coords = {"arm": arm_index(self.design)[arms], **coords}
        values = values if len(arms) > 1 else values[:, 0]
        base = [arm for k, arm in enumerate(self.design.arms) if k and k not in arms]
        # Population draws are made anew for each division of the units, and for quantiles.
        division = tuple(coords["group"].names) if "group" in coords else ()
        joint = (name in ("ATT", "ATC"), "q" in coords, division)
        name = f"{self.kind} {name}{f' against {base[0]}' if base else ''}{self.suffix}"
        estimate = Estimate(
            values, self.model.chains, name, coords, label, null, fit=self.model.identity
        )
        return replace(estimate, joint=joint) if self.kind == "Population" else estimate

    def by_subgroup(
        self,
        values: Array,
        domains: Domains,
        name: str,
        arms: list[int],
        label: str,
        null: float | None = 0.0,
        **along: pd.Index,
    ) -> Estimate:
        """From (draws, arms, subgroups, *along). Without `by=`, subgroups are no dimension."""
        if domains.labels is None:
            return self.by_arm(values[:, :, 0], along, name, arms, label, null)
        return self.by_arm(values, {"group": domains.labels, **along}, name, arms, label, null)

    def by_level(
        self, effects: Array, domains: Domains, levels: Array, arms: list[int], single: bool
    ) -> Estimate:
        """Quantile effects from (draws, arms, subgroups, levels)."""
        label, q = effect_label(self.design), pd.Index(levels, name="quantile")
        estimate = self.by_subgroup(effects, domains, "QTE", arms, label, q=q)
        if self.share is not None:  # they compare all the units, as the ATE does
            (base,) = set(range(len(self.design.arms))) - set(arms)
            estimate = replace(estimate, note=caveat(self.design, "ATE", base))
        return estimate.sel(q=levels[0]) if single else estimate

    def _pooled(self, domains: Domains, means: Array) -> Contrasts:
        """What gives the answer for all units. Only the population's is not its subgroups' mean."""
        if self.share is not None:
            return self
        sizes = domains.sizes().reshape(domains.shape)
        means = means.reshape(len(means), *domains.shape, -1)
        pooled = np.einsum("dgtk,gt->dtk", means, sizes / sizes.sum(axis=0))
        return replace(self, means=lambda _: pooled)

    def _with_caveats(
        self, estimate: Estimate, domains: Domains, over: list[int], arms: list[int], base: int
    ) -> Estimate:
        """Say if the model misfits or overlap is poor, and which answers are mostly the model's."""
        if self.misfit is not None:
            return replace(estimate, note=self.misfit(domains))
        if self.share is None:
            return estimate
        estimand = "ATE" if not domains.by_arm else "ATC" if over[0] == base else "ATT"
        estimate = replace(estimate, note=caveat(self.design, estimand, base))
        share = self.share(domains).reshape(*domains.shape, -1)
        modelled = np.minimum(share[:, over, arms], share[:, over, base]).T < 0.5
        if domains.labels is None:
            return replace(
                estimate, note=f"{estimate.note} {_LEANS * bool(modelled.any())}".strip()
            )
        note = (
            "The formula lets the effect vary by these groups, so they are partially pooled."
            if domains.partially_pooled
            else "Where the source is the model, a subgroup has too few units, clusters or events "
            "in an arm to speak for itself, and its answer is only as good as the formula."
        )
        modelled = modelled.reshape(estimate.values.shape[1:])
        note = f"{estimate.note} {note}".lstrip()
        return replace(estimate, modelled=modelled, note=note) if modelled.any() else estimate


def _with_subgroups(
    estimate: Estimate, domains: Domains, over: list[int], overall: Estimate
) -> Estimate:
    """With what a forest plot shows beside the subgroups' own answers."""
    sizes = domains.sizes().reshape(domains.shape)[:, over].T.reshape(estimate.values.shape[1:])
    return replace(estimate, sizes=sizes, overall=overall)


def chosen_pair(design: Design, arm: Any, versus: Any, call: str) -> tuple[int, int]:
    """For a call that compares just two arms, their positions. `arm` may be implied."""
    base = 0 if versus is None else design.arm_position(versus)
    others = [label for k, label in enumerate(design.arms) if k != base]
    if arm is None and len(others) == 1:
        arm = others[0]
    if arm is None or design.arm_position(arm) == base:
        raise CausalImputeError(
            f"{call}() compares {design.arms[base]!r} with one arm=. Choose from {listing(others)}."
        )
    return design.arm_position(arm), base


def arm_index(design: Design) -> pd.Index:
    return pd.Index(design.arms, tupleize_cols=False)


def mean_label(design: Design) -> str:
    if design.weighting.trials is not None:
        return f"{design.outcome} / {design.weighting.trials}"
    if design.outcome_levels:
        return f"P({design.outcome} = {design.outcome_levels[1]})"
    return design.outcome


def effect_label(design: Design) -> str:
    return f"effect on {mean_label(design)}"


def attrition_shift(design: Design, shift: Any) -> Array | None:
    """For each arm, what is added to the linear predictor of the outcomes that went missing."""
    if shift is None:
        return None
    if not isinstance(shift, Mapping):
        raise CausalImputeError(f"shift= maps arms to numbers, as {{{design.arms[1]!r}: -1.0}}.")
    if not design.counts[1].any():
        raise CausalImputeError(
            'shift= moves missing outcomes, and needs missing="impute" and some.'
        )
    amounts = np.zeros(len(design.arms))
    for label, amount in shift.items():
        amounts[design.arm_position(label)] = check_number("A shift", amount)
    if not np.isfinite(amounts).all():
        raise CausalImputeError(f"A shift must be finite; got {dict(shift)}.")
    return amounts if amounts.any() else None


def unit_frame(design: Design, summaries: Array, index: pd.Index) -> pd.DataFrame:
    """A row for each unit from (units, each arm and then each effect, mean and two ends)."""
    require_finite("A unit's outcome", summaries, index)
    names = ["y0", "y1", "effect"]
    if len(design.arms) > 2:
        names = [f"y[{arm}]" for arm in design.arms] + [f"effect[{arm}]" for arm in design.arms[1:]]
    columns = [name + end for name in names for end in ("", "_lower", "_upper")]
    return pd.DataFrame(summaries.reshape(len(index), -1), index, columns)
