"""The chance of success against an experiment's size."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from causalimpute.display.canvas import caption, label_axes, one_panel, set_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_plan(
    curve: pd.Series, size: int, power: float, title: str, success: str, ax: Axes | None
) -> Axes:
    ax = one_panel(ax)
    (line,) = ax.plot(curve.index, curve)
    ax.plot([0, size, size], [power, power, 0], color="0.55", linewidth=0.8, linestyle=":")
    ax.plot(size, power, "o", color=line.get_color())
    ax.annotate(f"{size:,} units", (size, power), (8, -12), textcoords="offset points")
    ax.set(xlim=(0, curve.index[-1]), ylim=(0, 1.02))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    set_scale(ax, "percent", vertical=True)
    caption(ax, f"The chance that {success}.")
    return label_axes(ax, title, "Units in both arms", str(curve.name).capitalize())
