"""Models by their predictive shortfall, beside their effects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from causalimpute.display.canvas import new_panels
from causalimpute.display.forest import plot_forest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_comparison(
    ranking: pd.DataFrame, effects: pd.DataFrame, label: str, caveat: str
) -> Figure:
    figure, panels = new_panels(1, 2, 9.6, 1.7 + 0.3 * min(len(effects), 40))
    gap, reach = ranking["elpd_diff"], 2 * ranking["dse"]
    gaps = pd.DataFrame({"mean": gap, "lower": gap - reach, "upper": gap + reach})
    title = "Leave-one-out prediction" + (f"\n({caveat.lower()})" if caveat else "")
    plot_forest(gaps, title, "elpd less the best model's, ± 2 standard errors", 0, panels[0, 0])
    plot_forest(effects, "Population ATE", label, 0, panels[0, 1])
    for panel in panels.flat:
        panel.set(ylabel="", ymargin=0.2)
    return figure
