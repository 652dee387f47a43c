"""Plots of each arm's distribution. A frame has mean, lower and upper, by arm and then point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import caption, legend, literal, one_panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_FOR_A_BAND = 10


def plot_levels(frame: pd.DataFrame, title: str, label: str, prob: float, ax: Axes | None) -> Axes:
    ax, bars = one_panel(ax), []
    arms, levels = frame.index.unique(0), frame.index.unique(1)
    position, width = np.arange(len(levels)), 0.8 / len(arms)
    for k, (_, own) in enumerate(frame.groupby(level=0, sort=False)):
        x = position + (k - (len(arms) - 1) / 2) * width
        bars.append(ax.bar(x, own["mean"], width, alpha=0.75))
        ax.vlines(x, own["lower"], own["upper"], color="0.2", linewidth=1)
    names = [literal(level) for level in levels]
    ax.set_xticks(position, names)
    if max(map(len, names)) * len(names) > 70:
        ax.set_xticks(position, names, rotation=30, ha="right")
    legend(ax, bars, arms, "arm")
    ax.set(title=literal(title), xlabel="level", ylabel=literal(label))
    caption(ax, f"Lines: {100 * prob:g}% intervals")
    return ax


def plot_arm_curves(
    frame: pd.DataFrame,
    steps: Sequence[tuple[Array, Array]],
    title: str,
    label: str,
    prob: float,
    ax: Axes | None,
) -> Axes:
    """Many points make a band, and a few have a bar each. `steps` are drawn beneath."""
    ax, lines = one_panel(ax), []
    arms, x = frame.index.unique(0), frame.index.unique(1).to_numpy()
    banded = len(x) >= _FEWEST_FOR_A_BAND
    for k, (_, own) in enumerate(frame.groupby(level=0, sort=False)):
        lines += ax.plot(x, own["mean"], "-" if banded else "o", color=f"C{k}")
        if banded:
            ax.fill_between(x, own["lower"], own["upper"], color=f"C{k}", alpha=0.15, linewidth=0)
        else:
            ax.vlines(x, own["lower"], own["upper"], color=f"C{k}", linewidth=1.6, alpha=0.6)
        if steps:
            ax.step(*steps[k], where="post", color=f"C{k}", linewidth=0.7, alpha=0.8, zorder=1)
    legend(ax, lines, arms, "arm")
    ax.set(title=literal(title), xlabel=literal(frame.index.names[1]), ylabel=literal(label))
    ax.set_ylim(0, 1.02)
    marks = f"{'Bands' if banded else 'Bars'}: {100 * prob:g}% intervals"
    caption(ax, marks + ("; thin steps: Kaplan-Meier, unadjusted" if steps else ""))
    return ax
