"""An effect against a hidden bias, above bars for the biases that covariates would have caused."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.display.canvas import caption, literal, one_panel
from causalimpute.display.estimates import plot_curves
from causalimpute.display.report import format_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 4
_BAR = 0.055  # of the axes' height


def plot_confounding(
    frame: pd.DataFrame,
    tipping: float | None,
    yardsticks: pd.Series,
    title: str,
    label: str,
    ax: Axes | None,
) -> Axes:
    ax = plot_curves(frame, 0, title, label, 0.0, one_panel(ax, 4.6))
    ax.set_xlabel("Hidden bias, in the outcome's units")
    across = ax.get_xaxis_transform()
    side = 1 if frame.index.max() >= -frame.index.min() else -1
    after = {"xycoords": across, "textcoords": "offset points", "fontsize": "small"}
    after["ha"] = "left" if side > 0 else "right"
    if tipping is not None:
        ax.axvline(tipping, color="C3", linestyle="--", linewidth=1)
        text = f"Tipping point: {format_number(float(f'{tipping:.3g}'))}"
        ax.annotate(text, (tipping, 1), (4 * side, -12), color="C3", **after)  # type: ignore[arg-type]
    if len(shown := yardsticks.abs().iloc[:_MOST_BARS]):
        low, high = ax.get_ylim()
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        ax.set_ylim(high - (high - low) / (1 - _BAR * len(shown)), high)
        heights = _BAR * np.arange(len(shown))[::-1] + _BAR / 2
        ax.hlines(heights, 0, side * shown, "0.45", linewidth=3, transform=across)
        for (name, size), height in zip(shown.items(), heights):
            ax.annotate(literal(name), (side * size, height), (4 * side, -3), **after)  # type: ignore[arg-type]
        caption(ax, "Bars: the size of the bias had that covariate been hidden")
    return ax
