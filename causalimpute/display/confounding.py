"""An effect against the size of a bias, with its tipping point."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.display.canvas import caption, literal, one_panel
from causalimpute.display.estimates import plot_bands
from causalimpute.display.report import three_digits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 4
_BAR = 0.085  # of the axes' height


def plot_bias(
    frame: pd.DataFrame, tipping: float | None, title: str, label: str, prob: float, ax: Axes | None
) -> Axes:
    ax = plot_bands(frame, 0, title, label, 0.0, prob, one_panel(ax, 4.4))
    if tipping is not None:
        ax.axvline(tipping, color="C3", linestyle="--", linewidth=1)
        caption(ax, f"Dashed: the tipping point, {three_digits(tipping)}.")
    return ax


def add_yardsticks(ax: Axes, yardsticks: pd.Series, side: int) -> None:
    """Below the curve, on this `side` of zero, bars for the biases that covariates would cause."""
    if not len(shown := yardsticks.abs().iloc[:_MOST_BARS]):
        return
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(high - (high - low) / (1 - _BAR * len(shown)), high)
    heights, across = _BAR * (np.arange(len(shown))[::-1] + 0.25), ax.get_xaxis_transform()
    ax.hlines(heights, 0, side * shown, "0.45", linewidth=3, transform=across)
    align = "left" if side > 0 else "right"
    for name, height in zip(shown.index, heights):
        ax.annotate(literal(name), (0, height), (0, 4), across, "offset points", ha=align, size=8)
    caption(ax, "Bars: the size of the bias had that covariate been hidden.")
