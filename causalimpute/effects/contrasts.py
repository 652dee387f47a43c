"""From each arm's mean over some units to the estimands that compare arms.

Population, conditional and finite-sample effects differ only in how those means are found.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.triangle import merge, reduce_strata, sizes
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, check_number, listing
from causalimpute.outcome_model import OutcomeModel


@dataclass(frozen=True)
class Sets:
    """A division of the units by subgroup, and within that by assigned arm if `by_arm`."""

    design: Design
    by_arm: bool
    by: Any = None
    subgroup: Array | None = None  # None without `by`, and on Dask
    labels: pd.Index | None = None
    known_factors: Array | None = None  # (subgroups, strata, ...), if no rows need be read

    @classmethod
    def of(cls, design: Design, by: Any, by_arm: bool) -> Sets:
        if by is None:
            return cls(design, by_arm, known_factors=design.factors[None])
        if design.partitions is not None:
            factors, labels = design.partitions.reduce_by(by)
            return cls(design, by_arm, by, None, labels, factors)
        return cls(design, by_arm, by, *design.rows.subgroups(by))

    @property
    def shape(self) -> tuple[int, int]:
        subgroups = 1 if self.labels is None else len(self.labels)
        return subgroups, len(self.design.arms) if self.by_arm else 1

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    def codes(self) -> Array:
        arm = self.design.rows.arm
        code = np.zeros(len(arm), np.intp) if self.subgroup is None else self.subgroup
        return code * self.shape[1] + arm if self.by_arm else code

    def factors(self) -> Array:
        if self.known_factors is None:
            basis = self.design.rows.units.basis
            return reduce_strata(basis, np.zeros(len(basis)), self.codes(), self.count)
        width = self.known_factors.shape[-1]
        pieces = self.known_factors.reshape(self.shape[0], -1, self.shape[1], width, width)
        return np.stack([merge(pieces[g, :, a]) for g, a in np.ndindex(self.shape)])

    def strata(self) -> Array:
        """Units by (subgroup, outcome observed or missing, arm)."""
        arms = len(self.design.arms)
        if self.by is None:  # known already, which matters to a sweep over rho
            return self.design.counts[None]
        if self.known_factors is not None:
            return sizes(self.known_factors).reshape(-1, 2, arms)
        assert self.subgroup is not None
        code = self.subgroup * 2 * arms + self.design.rows.stratum(arms)
        return np.bincount(code, minlength=self.shape[0] * 2 * arms).reshape(-1, 2, arms)

    def sizes(self) -> Array:
        return self.strata().reshape(self.shape[0], -1, self.shape[1]).sum(axis=1).ravel()


@dataclass(frozen=True)
class Contrasts:
    posterior: OutcomeModel
    kind: str  # "Population", "Conditional" or "Finite-sample"
    means: Callable[[Sets], Array]  # -> (draws, sets, arms)
    suffix: str = ""

    @property
    def design(self) -> Design:
        return self.posterior.design

    def pair(self, versus: Any) -> tuple[int, list[int]]:
        """The arm that the others are compared with, and the others."""
        base = 0 if versus is None else self.design.arm_position(versus)
        return base, [k for k in range(len(self.design.arms)) if k != base]

    def difference(self, name: str, by: Any, versus: Any) -> Estimate:
        """`name` is ATE, ATT or ATC."""
        sets = Sets.of(self.design, by, by_arm=name != "ATE")
        base, others = self.pair(versus)
        over = {"ATE": [0] * len(others), "ATT": others, "ATC": [base] * len(others)}[name]
        if (
            sets.labels is not None
            and not (filled := sets.sizes().reshape(sets.shape)[:, over].all(axis=1)).all()
        ):
            raise CausalImputeError(
                f"The {name} is undefined for the subgroups {listing(sets.labels[~filled])}, which "
                "have no unit in the arm that it averages over. Use ate(), or merge subgroups."
            )
        means = self.means(sets).reshape(-1, *sets.shape, len(self.design.arms))
        values = np.empty((len(means), len(others), sets.shape[0]))
        for i, (among, arm) in enumerate(zip(over, others)):
            np.subtract(means[:, :, among, arm], means[:, :, among, base], out=values[:, i])
        return self.by_arm(
            *self._by_subgroup(values, sets), name, others, effect_label(self.design)
        )

    def ratio(self, by: Any, versus: Any, lift: bool) -> Estimate:
        sets = Sets.of(self.design, by, by_arm=False)
        base, others = self.pair(versus)
        means = self.means(sets).transpose(0, 2, 1)
        if (doubt := (means[:, base] <= 0).mean(axis=0).max()) > 0:
            raise CausalImputeError(
                f"A ratio needs a positive mean under {self.design.arms[base]!r}, which is zero or "
                f"below in {doubt:.2%} of draws. Report the difference, ate(), or the population "
                "ratio from a family for positive outcomes."
            )
        values, coords = self._by_subgroup(means[:, others] / means[:, [base]] - lift, sets)
        label = f"{'relative change in' if lift else 'ratio of'} {mean_label(self.design)}"
        return self.by_arm(values, coords, "lift" if lift else "ratio", others, label, 1.0 - lift)

    def arm_means(self, by: Any) -> Estimate:
        sets = Sets.of(self.design, by, by_arm=False)
        values, coords = self._by_subgroup(self.means(sets).transpose(0, 2, 1), sets)
        everyone = list(range(len(self.design.arms)))
        return self.by_arm(values, coords, "mean", everyone, mean_label(self.design), None)

    def contrast(self, arm: Any, versus: Any, by: Any) -> Estimate:
        if self.design.arm_position(arm) == self.design.arm_position(versus):
            raise CausalImputeError(f"A contrast needs two different arms; got {arm!r} twice.")
        effect = self.difference("ATE", by, versus)
        return effect.sel(arm=arm) if "arm" in effect.coords else effect

    def prob_best(self, higher_is_better: bool) -> pd.Series:
        means = self.means(Sets.of(self.design, None, by_arm=False))[:, 0]
        best = means == (means.max(axis=1) if higher_is_better else means.min(axis=1))[:, None]
        share = (best / best.sum(axis=1, keepdims=True)).mean(axis=0)
        return pd.Series(share, arm_index(self.design).rename("arm"), name="P(best)")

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
        if len(arms) > 1:
            coords = {"arm": arm_index(self.design)[arms], **coords}
        values = values if len(arms) > 1 else values[:, 0]
        base = [arm for k, arm in enumerate(self.design.arms) if k and k not in arms]
        name = f"{self.kind} {name}{f' against {base[0]}' if base else ''}{self.suffix}"
        note = _subgroup_note(self.design, coords["group"].name) if "group" in coords else ""
        return Estimate(values, self.posterior.chains, name, coords, label, null, note)

    @staticmethod
    def _by_subgroup(values: Array, sets: Sets) -> tuple[Array, dict[str, pd.Index]]:
        return (values[..., 0], {}) if sets.labels is None else (values, {"group": sets.labels})


def _subgroup_note(design: Design, by: Any) -> str:
    """Subgroups by a column that the effect cannot vary with would seem to show it constant."""
    crossed = [term for term in design.terms if design.treatment in term]
    crossed += [g.name for g in design.groupings if any(design.treatment in t for t in g.terms)]
    if by is None or any(str(by) in term for term in crossed):
        return ""
    return (
        f"The formula does not cross {design.treatment} with {by}, so the model assumes rather "
        "than estimates how these subgroups differ. Add the interaction to learn that."
    )


def arm_index(design: Design) -> pd.Index:
    return pd.Index(design.arms, tupleize_cols=False)


def mean_label(design: Design) -> str:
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
    names = ["y0", "y1", "effect"]
    if len(design.arms) > 2:
        names = [f"y[{arm}]" for arm in design.arms] + [f"effect[{arm}]" for arm in design.arms[1:]]
    columns = [name + end for name in names for end in ("", "_lower", "_upper")]
    return pd.DataFrame(summaries.reshape(len(index), -1), index, columns)
