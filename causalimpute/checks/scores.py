"""What the chances of assignment show of overlap: scores, weighted balance, effective sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.display.scores import plot_scores
from causalimpute.effects.contrasts import arm_index, chosen_pair
from causalimpute.effects.design_based.weighting import (
    NEEDS_EVERY_CHANCE,
    can_weight,
    chances,
    inverse_chances,
)
from causalimpute.effects.support import ESTIMANDS, Support, caveat, target_of
from causalimpute.exceptions import CausalImputeError, check_choice
from causalimpute.model_free.balance import balance_table
from causalimpute.model_free.covariates import Covariate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEVELS = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}


class Scores:
    """The part of `Overlap` that needs ``propensity=`` or ``known_propensity=``."""

    def __init__(self, design: Design) -> None:
        self._design = design

    @property
    def scores(self) -> pd.Series | pd.DataFrame:
        """Each unit's chance of treatment, under the data's index; with more arms, of each."""
        design, rows = self._design, self._design.rows
        frame = pd.DataFrame(
            chances(design)[rows.leading], rows.index, arm_index(design), copy=True
        )
        return frame.iloc[:, 1].rename("score") if len(design.arms) == 2 else frame

    def scores_by_arm(self, arm: Any = None) -> pd.DataFrame:
        """Quantiles of the chance of treatment, or of `arm`, in a row for each assigned arm."""
        found = [
            np.quantile(own, list(_LEVELS.values()), method="inverted_cdf", weights=count)
            for own, count in self._by_arm(arm, "scores_by_arm")[1]
        ]
        return pd.DataFrame(found, arm_index(self._design).rename("arm"), list(_LEVELS))

    def plot_scores(self, ax: Axes | None = None, *, arm: Any = None) -> Axes:
        """Each assigned arm's distribution of the chance of treatment, or of `arm`."""
        chosen, found = self._by_arm(arm, "plot_scores")
        return plot_scores(found, self._labels, self._labels[chosen], ax)

    def weights(self, estimand: str = "ate", *, arm: Any = None) -> pd.Series:
        """Each unit's weight for ``"ate"``, ``"att"`` or ``"atc"``, with a mean of one by arm.

        With three arms or more, the ATT is that of one `arm`.
        """
        design, rows = self._design, self._design.rows
        check_choice("estimand", estimand, [name.lower() for name in ESTIMANDS])
        treated = chosen_pair(design, arm, None, "weights")[0] if estimand == "att" else 1
        if estimand != "ate":
            self._require_every_chance()
        weight = inverse_chances(design, target_of(estimand.upper(), treated, 0))
        return pd.Series(weight[rows.leading], rows.index, name="weight")

    def effective_sizes(self) -> pd.DataFrame:
        """For each estimand and arm: how many ``units`` its outcomes count for, as ``effective``.

        ``heaviest`` is one unit's greatest share of the arm's weight. ``unmatched`` is the share
        of the units averaged over that are less likely to be in the arm than any that is.
        """
        design, tables = self._design, {}
        for name in self._estimands:
            for k in range(1, len(design.arms)) if name == "ATT" else [1]:
                label = f"ATT: {design.arms[k]}" if name == "ATT" and design.arms[2:] else name
                support = Support.of(design, target_of(name, k, 0))
                tables[label] = pd.DataFrame(vars(support), arm_index(design))
        return pd.concat(tables, names=["estimand", "arm"])

    @property
    def _labels(self) -> list[str]:
        return [f"{self._design.treatment} = {arm}" for arm in self._design.arms]

    @property
    def _estimands(self) -> tuple[str, ...]:
        return ESTIMANDS if can_weight(self._design, 0) else ESTIMANDS[:1]

    def _require_every_chance(self) -> None:
        if not can_weight(self._design, 0):
            raise CausalImputeError(NEEDS_EVERY_CHANCE)

    def _by_arm(self, arm: Any, call: str) -> tuple[int, list[tuple[Array, Array]]]:
        """An arm's position; and for each assigned arm, its rows' chances of that, and counts."""
        design, rows = self._design, self._design.rows
        self._require_every_chance()
        chosen = chosen_pair(design, arm, None, call)[0]
        members = (rows.arm == k for k in range(len(design.arms)))
        return chosen, [(chances(design)[own, chosen], rows.sizes[own]) for own in members]

    def _weighted_balance(self, covariates: list[Covariate], arm: int) -> dict[str, pd.Series]:
        """Normalized differences from control under each estimand's weights."""
        design, rows, found = self._design, self._design.rows, {}
        survey = rows.survey_weights
        for name in self._estimands if design.propensity else ():
            weight = survey * inverse_chances(design, target_of(name, arm, 0))
            table = balance_table(covariates, rows.arm == 0, rows.arm == arm, weight, rows.sizes)
            found[f"weighted_{name.lower()}"] = table["normalized_difference"]
        return found

    def _score_report(self) -> tuple[dict[str, pd.DataFrame], list[str]]:
        """Tables and notes."""
        design, tables = self._design, {}
        if design.propensity is None:
            return {}, []
        for label in design.arms[1:] if can_weight(design, 0) else ():
            table = self.scores_by_arm(label).map("{:.3g}".format)
            table.attrs["numbers"] = True
            tables[f"Chance of {design.treatment} = {label}"] = table
        sizes = self.effective_sizes()
        tables["Weights"] = sizes.round({"effective": 1, "heaviest": 3, "unmatched": 3})
        legend = (
            "Effective is how many units an arm's weights leave, and heaviest one unit's share of "
            "them. Unmatched is the share of those averaged over that are unlike any in the arm."
        )
        return tables, [legend, *filter(None, (caveat(design, name) for name in self._estimands))]
