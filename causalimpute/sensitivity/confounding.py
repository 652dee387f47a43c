"""An average effect against the size of a hidden bias (Robins's confounding function)."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.confounding import add_yardsticks, plot_bias
from causalimpute.display.report import Report, Reported, format_number
from causalimpute.effects.contrasts import chosen_pair
from causalimpute.effects.support import target_of
from causalimpute.estimate import Estimate
from causalimpute.exceptions import check_choice
from causalimpute.fitted import Fitted
from causalimpute.sensitivity.grids import check_biases, evenly, round_steps
from causalimpute.sensitivity.tipping import Conclusion, TippingPoint, find_crossings
from causalimpute.sensitivity.yardsticks import ALL, yardsticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ConfoundingSensitivity(Reported):
    """An average effect under hidden bias. Made by `Results.confounding_sensitivity`.

    The bias is how much higher the treated units' outcomes would have been than those of controls
    with the same covariates, had both been in the same arm. It is in the outcome's units.

    Attributes
    ----------
    biases
        The grid.
    yardsticks
        For each covariate, the bias that there would have been had it not been observed.

    Examples
    --------
    >>> res = ci.Model("re78 ~ treat * (age + educ)", nsw, propensity=True).fit(random_seed=1)
    >>> curve = res.confounding_sensitivity("att")
    >>> 200 < curve.tipping_point().value < 600, len(curve.yardsticks)
    (True, 3)
    """

    def __init__(self, results: Fitted, estimand: str, biases: Any, arm: Any, versus: Any) -> None:
        name = estimand.lower() if isinstance(estimand, str) else estimand
        check_choice("estimand", name, ["ate", "att", "atc"])
        design = results.outcome_model.design
        chosen, base = chosen_pair(design, arm, versus, "confounding_sensitivity")
        given = None if biases is None else check_biases("biases", biases)
        effect: Estimate = getattr(results, name)(versus=versus)
        self._effect = effect.sel(arm=design.arms[chosen]) if effect.coords else effect
        self._arms = [f"{design.treatment}={design.arms[k]!r}" for k in (chosen, base)]
        target = target_of(name.upper(), chosen, base)
        self.yardsticks = yardsticks(design, target, chosen, base)
        self._covariates = len({name for names in design.sources for name in names})
        self.biases = self._default_biases() if given is None else given

    @property
    def _single(self) -> pd.Series:
        return self.yardsticks.drop(ALL, errors="ignore")

    def _default_biases(self) -> Array:
        """Round steps, in the direction that explains the effect away, and well past doing so."""
        centre = self._effect.median
        far = max([abs(centre) + np.ptp(self._effect.interval()) / 2, *self._single.abs()])
        return round_steps(np.copysign(far, centre), 10)

    def at(self, bias: float) -> Estimate:
        """The effect if the hidden bias is this large."""
        (size,) = check_biases("biases", [bias])
        name = f"{self._effect.name}, bias = {format_number(size)}"
        return replace(self._effect, values=self._effect.values - size, name=name)

    @property
    def _curve(self) -> Estimate:
        values, coords = self._effect.values[:, None] - self.biases, {"bias": pd.Index(self.biases)}
        return replace(self._effect, values=values, coords=coords, note="")

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """For each ``bias``: ``mean``, ``sd``, ``lower``, ``upper`` and ``prob_above``."""
        return self._curve.to_frame(prob).reset_index()

    def tipping_point(
        self,
        *,
        excludes: float | None = None,
        above: float | None = None,
        below: float | None = None,
        prob: float = 0.95,
    ) -> TippingPoint:
        """The least bias that overturns a conclusion, as its ``value``, whatever the grid.

        That is None if the conclusion fails without any. By default it is that the 95% interval
        excludes zero; the arguments are those of `RhoSensitivity.tipping_point`.
        """
        conclusion = Conclusion.stated(0.0, prob, excludes=excludes, above=above, below=below)
        draws = self._effect.values
        ends = {"excludes": np.median(draws), "above": draws.max(), "below": draws.min()}
        span = np.array([0, ends[conclusion.kind] - conclusion.value])
        holds, crossings = conclusion.state(draws), []
        if holds:
            crossings = find_crossings(
                span, [holds, 0], lambda bias: conclusion.state(draws - bias), 1e-6 * abs(span[1])
            )
        words = conclusion.describe(self._effect.name)
        return TippingPoint(words, bool(holds), tuple(crossings), (0.0, float(span[1])), "bias")

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """The effect against the bias, with the tipping point and the largest yardsticks."""
        frame = self._curve.to_frame(prob).rename_axis("Hidden bias, in the outcome's units")
        tipping = self.tipping_point(prob=prob).value
        ax = plot_bias(frame, tipping, self._effect.name, self._effect.axis_label, prob, ax)
        add_yardsticks(ax, self._single, 1 if self.biases.max() >= -self.biases.min() else -1)
        return ax

    def _report(self) -> Report:
        tipping, effect = self.tipping_point().value, self._effect
        facts = {
            "Estimand": f"{effect.name}, {effect.axis_label}",
            "Tipping point": "none: the 95% interval holds zero without any bias"
            if tipping is None
            else f"the 95% interval reaches zero at a bias of {format_number(tipping, effect.sd)}",
        }
        table = self._curve.table().iloc[evenly(len(self.biases))]
        tables = {"Bias": table.set_axis([format_number(bias) for bias in table.index])}
        notes = [
            f"The bias is how much higher the outcomes of units with {self._arms[0]} would have "
            f"been than those of their look-alikes with {self._arms[1]}, in the same arm."
        ]
        if len(self.yardsticks):
            shown = [format_number(bias, effect.sd) for bias in self.yardsticks]
            tables["Had it been hidden"] = pd.DataFrame({"bias": shown}, self.yardsticks.index)
            tables["Had it been hidden"].attrs["numbers"] = True
            notes += self._comparison(tipping)
        return Report("Sensitivity to hidden confounding", facts, tables, notes + effect.notes)

    def _comparison(self, tipping: float | None) -> list[str]:
        sizes, notes = self._single.abs(), []
        if tipping is not None and sizes.iloc[0] > 0:
            notes.append(
                f"To overturn the conclusion, what is hidden must bias the effect "
                f"{abs(tipping) / sizes.iloc[0]:,.2f} times as much as {sizes.index[0]} would "
                "have, the strongest covariate given the others."
            )
        if len(sizes) < self._covariates:
            notes.append(
                f"Of {self._covariates:,} covariates, the likeliest {len(sizes)} were tried."
            )
        return notes
