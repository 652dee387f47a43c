"""Whom to treat, judged on units that the fit did not see."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import caption, set_scale
from causalimpute.display.estimates import plot_bands
from causalimpute.display.report import Report, Reported, format_number
from causalimpute.effects.contrasts import chosen_pair, effect_label, mean_label
from causalimpute.effects.support import caveat
from causalimpute.estimate import Estimate
from causalimpute.exceptions import (
    CausalImputeError,
    check_count,
    check_flag,
    check_number,
    require_finite,
)
from causalimpute.posterior import Posterior
from causalimpute.sensitivity.cross_fitting import cross_fit
from causalimpute.sensitivity.rules import Ranking, RuleEvaluator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_FOLDS, _MOST_GROUPS = 20, 100
_FEWEST = 2  # units that an arm is expected to have in a share
_DECILES = np.arange(1, 10) / 10


class Targeting(Reported):
    """How much is gained by treating only some. Made by `Results.targeting`.

    Every unit is ranked by a fit that did not see its outcome, and the ranking is judged by the
    outcomes, not by the model.

    Attributes
    ----------
    predicted
        Each unit's effect, as predicted without its fold, under the data's index.
    share_treated
        The share of the units whose predicted effect exceeds the cost.

    Examples
    --------
    >>> res = ci.Model("re78 ~ treat * (age + educ)", nsw).fit(random_seed=1)
    >>> found = res.targeting(cost=1000)
    >>> lower, upper = found.gain(0.2).interval()
    >>> lower < 0 < upper, found.policy_value.mean.index.tolist()
    (True, ['treat none', 'treat all'])
    """

    def __init__(
        self,
        posterior: Posterior,
        cost: float,
        arm: Any,
        versus: Any,
        higher_is_better: bool,
        folds: int,
        progressbar: bool,
    ) -> None:
        self._model, design = posterior, posterior.design
        self._cost, self._folds = check_number("cost", cost), check_count("folds", folds, least=2)
        if folds > _MOST_FOLDS or not abs(self._cost) < 1e100:
            raise CausalImputeError(f"The cost must be finite, and folds at most {_MOST_FOLDS}.")
        self._sign = 1 if check_flag("higher_is_better", higher_is_better) else -1
        chosen, base = chosen_pair(design, arm, versus, "targeting")
        if posterior.changed_model:
            raise CausalImputeError(
                "targeting() refits the model as ci.Model built it, and these draws come from one "
                "that you added to. Call it on Model.fit()."
            )
        found = cross_fit(posterior, chosen, base, folds, progressbar)
        if not any(np.ptp(fold.predicted) for fold in found):
            raise CausalImputeError(
                "The formula gives every unit the same effect, so it cannot rank them. Cross the "
                f"treatment with covariates, as {design.treatment} * (a + b) or "
                f"{design.treatment} * flex(a, b)."
            )
        self._evaluator = RuleEvaluator(posterior, found, self._sign)
        self._smaller_arm = int(design.counts[0, [chosen, base]].min())
        self._caveat = caveat(design, "ATE", base)
        rows = design.rows
        totals = sum(np.bincount(f.row, f.count * f.predicted, len(rows.y)) for f in found)
        predicted = rows.per_row(totals / rows.sizes) / rows.per_row(np.ones(len(rows.y)))
        self.predicted = pd.Series(predicted, rows.index, name="predicted effect")
        self.share_treated = float(self._evaluator.mass @ self._treats(self._evaluator.ranking))

    def gain(self, share: Any) -> Estimate:
        """The effect among the top `share` by predicted effect, less the average effect.

        Several shares give a ``share`` dimension. With ``higher_is_better=False`` it is the extra
        fall in the outcome, so that a gain is always good.
        """
        shares = [self._check_share(one) for one in np.ravel(np.array(share, object))]
        if not 0 < len(shares) <= _MOST_GROUPS:
            raise CausalImputeError(f"Ask for from 1 to {_MOST_GROUPS} shares at a time.")
        draws = np.column_stack([self._gain([one]) for one in shares])
        if np.ndim(share) == 0:
            return self._estimate(draws[:, 0], f"Gain in the top {100 * shares[0]:.4g}%")
        return self._estimate(draws, "Gain in the top share", share=pd.Index(shares))

    @cached_property
    def average_gain(self) -> Estimate:
        """The mean of `gain` over the deciles: one test of whether the ranking is of any use."""
        return self._estimate(self._gain(self._deciles), "Average gain")

    @cached_property
    def policy_value(self) -> Estimate:
        """What treating those predicted to gain more than the cost earns, net, for each unit.

        That is averaged over all units, treated or not. It is given ``versus`` ``"treat none"``
        and ``"treat all"``.
        """
        rules = self._treats, lambda ranking: self._treats(ranking) - 1
        draws = np.column_stack([self._evaluator.by_threshold(rule, self._cost) for rule in rules])
        rivals = pd.Index(["treat none", "treat all"])
        return self._estimate(draws, "Net value of the rule", versus=rivals)

    def by_rank(self, groups: int = 5) -> Estimate:
        """The average effect in equal groups by predicted effect, the most promising first."""
        if check_count("groups", groups) > _MOST_GROUPS:
            raise CausalImputeError(f"groups is at most {_MOST_GROUPS}.")
        self._check_share(1 / groups)

        def effect(i: int) -> Array:
            low, high = i / groups, (i + 1) / groups
            return self._evaluator.by_rank(lambda r: (r.top(high) - r.top(low)) * groups)

        draws = self._sign * np.column_stack([effect(i) for i in range(groups)])
        labels = [f"{i / groups:.0%} to {(i + 1) / groups:.0%}" for i in range(groups)]
        ranks, label = pd.Index(labels, name="rank"), effect_label(self._model.design)
        return self._estimate(draws, "Effect by predicted rank", label, group=ranks)

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """`gain` at each decile's ``share``, and the least predicted effect that is within it."""
        frame = self.gain(self._deciles).to_frame(prob).reset_index()
        predicted, mass = self._evaluator.ranking.predicted, self._evaluator.mass
        levels = 1 - frame["share"].to_numpy()
        cuts = np.quantile(predicted, levels, method="inverted_cdf", weights=mass)
        return frame.assign(threshold=self._sign * cuts)

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """The gain against the share treated. `by_rank` and `policy_value` have plots too."""
        gain = self.gain([share for share in np.arange(1, 21) / 20 if self._can_judge(share)])
        frame = gain.to_frame(prob).rename_axis("Share treated, from the most promising unit down")
        title = "Gain from targeting, out of sample"
        ax = plot_bands(frame, 0, title, f"extra {gain.axis_label}", 0.0, prob, ax)
        set_scale(ax, "percent", vertical=False)
        caption(ax, "The effect in that share, beyond the average effect.")
        return ax

    def _treats(self, ranking: Ranking) -> Array:
        return 1.0 * (ranking.predicted > self._cost)

    def _gain(self, shares: list[float]) -> Array:
        return self._evaluator.by_rank(
            lambda r: np.mean([r.top(q) / q - 1 for q in shares], axis=0)
        )

    @property
    def _deciles(self) -> list[float]:
        return [share for share in _DECILES if self._can_judge(share)]

    def _can_judge(self, share: float) -> bool:
        return share * self._smaller_arm >= _FEWEST - 1e-9

    def _check_share(self, share: Any) -> float:
        if not 0 < (share := check_number("share", share)) <= 1:
            raise CausalImputeError(f"share lies between 0 and 1, as 0.2; got {share:g}.")
        if not self._can_judge(share):
            raise CausalImputeError(
                f"A share of {share:.3g} holds fewer than {_FEWEST} of the smaller arm's "
                f"{self._smaller_arm:,} outcomes. Ask for a larger share, or fewer groups."
            )
        return share

    def _estimate(self, draws: Array, name: str, label: str = "", **coords: pd.Index) -> Estimate:
        require_finite(name, draws)
        model = self._model
        label = label or f"{'rise' if self._sign > 0 else 'fall'} in {mean_label(model.design)}"
        return Estimate(
            draws,
            model.chains,
            name,
            coords,
            label,
            note=self._caveat,
            fit=model.identity,
            joint="targeting",
        )

    def _report(self) -> Report:
        facts = {
            "Judged": f"out of sample, in {self._folds} folds",
            "Rule": f"treat if the predicted {self.average_gain.axis_label} exceeds "
            f"{format_number(self._cost)}, as it does for {self.share_treated:.0%} of the units",
        }
        deciles = self._deciles
        gains = self.gain(deciles).table().set_axis([f"top {share:.0%}" for share in deciles])
        tables = {
            "Effect by rank": self.by_rank(min(5, self._smaller_arm // _FEWEST)).table(),
            "Gain over the average": pd.concat([gains, self.average_gain.table()]),
            "Rule's net value versus": self.policy_value.table(),
        }
        if self.average_gain.interval()[0] > 0:
            verdict = "The ranking finds units that gain more than others"
        else:
            verdict = "The ranking has not been shown to find units that gain more than others"
        sure = f"the average gain is positive with probability {self.average_gain.prob_above():.3f}"
        notes = [f"{verdict}: {sure}.", *filter(None, [self._caveat])]
        return Report("Targeting", facts, tables, notes)
