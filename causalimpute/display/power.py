"""Power-scaling sensitivities, a row for each quantity."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.display.canvas import label_axes, legend, literal, one_panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 40


def plot_power(frame: pd.DataFrame, threshold: float, ax: Axes | None) -> Axes:
    """Estimands above parameters. Of too many, those that lean most on the prior are kept."""
    shown = frame.sort_values(["kind", "prior"], ascending=[True, False])[:_MOST_ROWS].sort_index()
    ax = one_panel(ax, 1.7 + 0.26 * len(shown))
    rows = np.arange(len(shown))
    handles = [
        ax.plot(shown["prior"], rows, "D", color="C3", markersize=5)[0],
        ax.plot(shown["likelihood"], rows, "o", color="C0", markersize=5)[0],
        ax.axvline(threshold, color="0.4", linestyle="--", linewidth=1),
    ]
    ax.axhline((shown["kind"] == "estimand").sum() - 0.5, color="0.3", linewidth=0.8)
    ax.set_yticks(rows, [literal(name) for name in shown["quantity"]])
    ax.grid(axis="y", color="0.88", linewidth=0.5)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    legend(ax, handles, ["Prior", "Likelihood", "Threshold"])
    title = f"{len(shown)} of {len(frame):,} quantities" * (len(shown) < len(frame))
    return label_axes(ax, title, "Sensitivity to power scaling", "")
