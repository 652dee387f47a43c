"""Plots along levels, values or times, which are the last level of a frame's index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import (
    caption,
    label_axes,
    legend,
    literal,
    one_panel,
    reference_line,
    row_labels,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CURVES = 10  # as many as there are colours
_FEWEST_FOR_A_BAND = 10
_LETTERS_ACROSS, _SHORTEST_LINE = 50, 10


def plot_levels(
    frame: pd.DataFrame, title: str, label: str, null: float | None, prob: float, ax: Axes | None
) -> Axes:
    ax, bars, (levels, series) = one_panel(ax), [], _split(frame)
    position, width = np.arange(len(levels)), 0.8 / len(series)
    for k, own in enumerate(series):
        x = position + (k - (len(series) - 1) / 2) * width
        bars.append(ax.bar(x, own["mean"], width, alpha=0.75))
        ax.vlines(x, own["lower"], own["upper"], color="0.2", linewidth=1)
    names = [literal(level) for level in levels]
    room, words = _LETTERS_ACROSS // len(names), " ".join(names).split()
    if room >= min(max(map(len, names)), max([_SHORTEST_LINE, *map(len, words)])):
        ax.set_xticks(position, [literal(level, room) for level in levels])
    else:
        ax.set_xticks(position, names, rotation=30, ha="right")
    _annotate(ax, frame, bars, title, label, null)
    caption(ax, f"Lines: {100 * prob:g}% intervals.")
    return ax


def plot_curves(
    frame: pd.DataFrame,
    steps: Sequence[tuple[Array, Array]],
    title: str,
    label: str,
    null: float | None,
    prob: float,
    ax: Axes | None,
) -> Axes:
    """Many points make a band, and a few have a bar each. `steps` are drawn beneath."""
    ax, lines, (x, series) = one_panel(ax), [], _split(frame)
    banded = len(x) >= _FEWEST_FOR_A_BAND
    for k, own in enumerate(series):
        lines += ax.plot(x, own["mean"], "-" if banded else "o", color=f"C{k}")
        if banded:
            ax.fill_between(x, own["lower"], own["upper"], color=f"C{k}", alpha=0.15, linewidth=0)
        else:
            ax.vlines(x, own["lower"], own["upper"], color=f"C{k}", linewidth=1.6, alpha=0.6)
        if steps:
            ax.step(*steps[k], where="post", color=f"C{k}", linewidth=0.7, alpha=0.8, zorder=1)
    _annotate(ax, frame, lines, title, label, null)
    if null is None and frame["mean"].between(0, 1).all():
        ax.set_ylim(0, 1.02)
    marks = f"{'Bands' if banded else 'Bars'}: {100 * prob:g}% intervals"
    caption(ax, marks + ("; thin steps: Kaplan-Meier, unadjusted." if steps else "."))
    return ax


def _split(frame: pd.DataFrame) -> tuple[Array, list[pd.DataFrame]]:
    """The points, and the rows of each arm and subgroup."""
    points = frame.index.get_level_values(-1).unique().to_numpy()
    return points, [frame.iloc[i : i + len(points)] for i in range(0, len(frame), len(points))]


def _annotate(
    ax: Axes, frame: pd.DataFrame, marks: list[Any], title: str, label: str, null: float | None
) -> None:
    *others, along = map(str, frame.index.names)
    if others:
        names = row_labels(frame.index.droplevel(-1)[:: len(frame) // len(marks)])
        legend(ax, marks, names, ", ".join(others))
    reference_line(ax, null, vertical=False)
    label_axes(ax, title, along, label)
