"""Models by their predictive shortfall, beside their effects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from causalimpute.display.canvas import add_panels, caption, new_figure
from causalimpute.display.forest import plot_forest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_comparison(
    ranking: pd.DataFrame, effects: pd.DataFrame, label: str, caveat: str, prob: float
) -> Figure:
    figure = new_figure(9.6, 1.7 + 0.3 * min(len(effects), 40))
    ((left, right),) = add_panels(figure, 1, 2)
    gap, reach = ranking["elpd_diff"], 2 * ranking["dse"]
    gaps = pd.DataFrame({"mean": gap, "lower": gap - reach, "upper": gap + reach})
    title = "Leave-one-out prediction" + (f"\n({caveat.lower()})" if caveat else "")
    plot_forest(gaps.rename_axis(None), title, "elpd less the best model's", 0, left)
    caption(left, "Lines: two standard errors either way.")
    unnamed = effects.rename_axis([None] * effects.index.nlevels)
    plot_forest(unnamed, "Population ATE", label, 0, right)
    caption(right, f"Posterior means and {100 * prob:g}% intervals.")
    return figure
