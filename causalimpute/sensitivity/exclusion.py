"""The compliers' effect, were assignment to move the others' outcomes by a stated amount.

The effect of assignment is then `share * cace + (1 - share) * direct`, with `share` the compliers'.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, mean_and_interval
from causalimpute.compliance.effects import Compliance
from causalimpute.display.canvas import caption, reference_line
from causalimpute.display.confounding import plot_bias
from causalimpute.display.report import Report, Reported, interval_names, three_digits
from causalimpute.effects.contrasts import effect_label, mean_label
from causalimpute.effects.domains import Domains
from causalimpute.exceptions import CausalImputeError, check_coverage
from causalimpute.sensitivity.grids import check_biases, evenly, round_steps
from causalimpute.sensitivity.tipping import Conclusion, TippingPoint, find_crossings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ExclusionSensitivity(Reported):
    """The population CACE against a direct effect. Made by `Results.exclusion_sensitivity`.

    Attributes
    ----------
    direct_effects
        The grid, in rising order.

    Examples
    --------
    >>> data = nsw.assign(took=nsw.treat * (nsw.index % 4 > 0))
    >>> res = ci.Model("re78 ~ treat", data, received="took").fit(random_seed=1)
    >>> 1000 < res.exclusion_sensitivity().tipping_point().value < 3000
    True
    """

    def __init__(self, compliance: Compliance, direct_effects: Any) -> None:
        self._design = design = compliance.design
        if len(compliance.model.components) == 1:
            raise CausalImputeError(
                "Everyone complied, so the CACE is the ATE and needs no exclusion restriction."
            )
        found = compliance.wald(Domains(design, by_arm=False))
        if not found.informed.all():
            raise CausalImputeError(
                "An arm has too few units, clusters or events for a design-based CACE. To let "
                "assignment affect everyone in the model, pass exclusion=False."
            )
        self._effect, gain = found.effect.ravel(), found.gain.ravel()
        self._slope = np.maximum(1 - gain, 0) / gain
        if direct_effects is None:
            # From a little below none, to beyond the effect that would explain all of the ATE.
            itt, others = self._effect * gain, max(1 - gain.mean(), 1e-6)
            reach = np.copysign(abs(itt.mean()) + 3 * itt.std(), itt.mean()) / others
            direct_effects = round_steps(reach, 20, before=4)
        self.direct_effects = check_biases("direct_effects", direct_effects)

    def _at(self, direct: float) -> Array:
        return self._effect - direct * self._slope

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``direct_effect``.

        The summaries are ``mean``, ``median``, ``sd``, ``lower``, ``upper`` and ``prob_above`` 0.
        """
        draws = np.column_stack([self._at(direct) for direct in self.direct_effects])
        mean, lower, upper = mean_and_interval(draws, check_coverage(prob)).T
        centres = {"mean": mean, "median": np.median(draws, axis=0), "sd": draws.std(axis=0)}
        ends = {"lower": lower, "upper": upper, "prob_above": (draws > 0).mean(axis=0)}
        return pd.DataFrame({"direct_effect": self.direct_effects} | centres | ends)

    def tipping_point(
        self,
        *,
        excludes: float | None = None,
        above: float | None = None,
        below: float | None = None,
        prob: float = 0.95,
    ) -> TippingPoint:
        """The direct effect nearest to zero at which a conclusion changes, within the grid's ends.

        The conclusion is stated as for `RhoSensitivity.tipping_point`. By default it is that the
        95% interval excludes zero.
        """
        conclusion = Conclusion.stated(0.0, prob, excludes=excludes, above=above, below=below)

        def state_at(direct: float) -> int:
            return conclusion.state(self._at(direct))

        points, grid = [], self.direct_effects
        for side in (grid[grid > 0], grid[grid < 0][::-1]):
            path = np.append(0.0, side)
            states = [state_at(direct) for direct in path]
            crossings = find_crossings(path, states, state_at, 1e-5 * abs(path[-1]))
            words, span = conclusion.describe("the CACE"), (0.0, float(path[-1]))
            points.append(
                TippingPoint(words, bool(states[0]), tuple(crossings), span, "direct effect")
            )
        return min(points, key=lambda p: (abs(p.value or np.inf), -abs(p.span[1])))

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """The median and interval against the direct effect, with the tipping point marked."""
        name = f"Direct effect on never- and always-takers' {mean_label(self._design)}"
        frame = self.to_frame(prob).set_index("direct_effect").rename_axis(name)
        title, label = "CACE if assignment affects the others", effect_label(self._design)
        ax = plot_bias(frame, self.tipping_point(prob=prob).value, title, label, prob, ax)
        reference_line(ax, 0, vertical=True)
        caption(ax, "The exclusion restriction is at 0.")
        return ax

    def _report(self) -> Report:
        frame, point = self.to_frame(), self.tipping_point()
        shown = frame.iloc[evenly(len(frame))].set_index("direct_effect")
        names = interval_names(0.95) | {"prob_above": "P(>0)"}
        table = shown[["median", "sd", *names]].rename(columns=names).rename_axis("direct effect")
        now, later = ("excludes", "stops") if point.holds else ("includes", "starts")
        verdict = f"With no direct effect, the 95% interval {now} 0"
        if point.value is None:
            verdict += ", as it does across the grid."
        else:
            at = three_digits(point.value)
            verdict += f". It {later} excluding 0 at a direct effect of {at}."
        facts = {
            "Estimand": f"population CACE, {effect_label(self._design)}",
            "Varied": "the mean effect of assignment on never- and always-takers",
        }
        return Report("Sensitivity to the exclusion restriction", facts, {"": table}, [verdict])
