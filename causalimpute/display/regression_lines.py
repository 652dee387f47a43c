"""The outcome against one covariate, with the lines from which outcomes would be imputed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from causalimpute.arrays import Array, generator
from causalimpute.display.canvas import caption, label_axes, legend, one_panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2_000  # of each arm


def plot_regression_lines(
    points: Sequence[tuple[Array, Array]],
    labels: Sequence[str],
    single: float,
    separate: Array,
    names: tuple[str, str],
    ax: Axes | None,
) -> Axes:
    """Through each arm's means, a line with the `single` slope and one with its `separate` one."""
    from matplotlib.lines import Line2D

    ax = one_panel(ax, 4.2)
    whole = np.array([min(x.min() for x, _ in points), max(x.max() for x, _ in points)])
    handles = []
    for k, ((x, y), slope) in enumerate(zip(points, separate)):
        colour, marker = f"C{k}", "o^sDv"[k % 5]
        shown = generator(0).choice(len(x), min(len(x), _MOST_POINTS), replace=False)
        faint = float(np.clip(6 / np.sqrt(len(shown)), 0.15, 0.7))
        ax.scatter(x[shown], y[shown], 16, colour, marker=marker, alpha=faint, linewidths=0)
        own = np.array([x.min(), x.max()])
        for at, by, style, width in (
            (whole, single, "--", 1.3),
            (own, slope, "-", 2.2),
            (whole, slope, ":", 1.8),
        ):
            ax.plot(at, y.mean() + by * (at - x.mean()), style, color=colour, linewidth=width)
        handles.append(Line2D([], [], color=colour, marker=marker, linestyle=""))
    handles += [Line2D([], [], color="0.25", linestyle=style) for style in ("--", "-", ":")]
    legend(ax, handles, [*labels, "Single regression", "Separate regressions", "Extrapolated"])
    if any(len(x) > _MOST_POINTS for x, _ in points):
        caption(ax, f"At most {_MOST_POINTS:,} points of each arm; the lines use all.")
    return label_axes(ax, "", *names)
