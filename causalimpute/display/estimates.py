"""Plots of one estimand. Each frame has the columns mean, lower and upper."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import legend, literal, one_panel, reference_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 40
_MOST_DRAWN = 400


def row_labels(index: pd.Index) -> list[str]:
    return [", ".join(map(str, label)) if isinstance(label, tuple) else label for label in index]


def density(draws: Array) -> tuple[Array, Array]:
    """A smoothed histogram, without the outermost draws that would stretch the axis."""
    from scipy.ndimage import gaussian_filter1d

    low, first, third, high = np.quantile(draws, [0.002, 0.25, 0.75, 0.998])
    if high - low <= 1e-12 * abs(high):
        return np.array([low, low]), np.array([0.0, 1.0])
    width = 0.9 * ((third - first) / 1.34 or draws.std()) * len(draws) ** -0.2
    span = max(low - 2 * width, draws.min()), min(high + 2 * width, draws.max())
    counts, edges = np.histogram(draws, 400, span)
    step = edges[1] - edges[0]
    return edges[:-1] + step / 2, gaussian_filter1d(counts / (len(draws) * step), width / step)


def plot_densities(
    draws: Array, frame: pd.DataFrame, title: str, label: str, null: float | None, ax: Axes | None
) -> Axes:
    ax = one_panel(ax)
    lines = []
    for column, row in zip(draws.T, frame.itertuples()):
        x, height = density(column)
        lines += ax.plot(x, height)
        colour = lines[-1].get_color()
        inside = (x >= row.lower) & (x <= row.upper)
        ax.fill_between(x[inside], height[inside], color=colour, alpha=0.2, linewidth=0)
        ax.vlines(row.mean, 0, np.interp(row.mean, x, height), color=colour, linestyle=":")
    reference_line(ax, null, vertical=True)
    if len(frame) > 1:
        legend(ax, lines, row_labels(frame.index), ", ".join(map(str, frame.index.names)))
    ax.set(title=literal(title), xlabel=literal(label), ylabel="Posterior density", yticks=[])
    ax.set_ylim(bottom=0)
    return ax


def plot_forest(
    frame: pd.DataFrame, title: str, label: str, null: float | None, ax: Axes | None
) -> Axes:
    """Named rows in their own order; too many to name are ranked by their means."""
    named, total = len(frame) <= _MOST_NAMED, len(frame)
    if not named:
        shown = np.linspace(0, total - 1, min(total, _MOST_DRAWN)).astype(int)
        frame = frame.sort_values("mean").iloc[shown]
    ax = one_panel(ax, height=1.6 + 0.2 * len(frame) if named else 4.6)
    position = np.arange(len(frame))[::-1] if named else shown + 1
    ax.hlines(position, frame["lower"], frame["upper"], linewidth=1.6 if named else 0.7, alpha=0.6)
    ax.plot(frame["mean"], position, "o", markersize=4 if named else 2)
    reference_line(ax, null, vertical=True)
    names = literal(", ".join(str(name) for name in frame.index.names if name is not None))
    if named:
        ax.set_yticks(position, [literal(text) for text in row_labels(frame.index)])
    ax.set(
        title=literal(title), xlabel=literal(label), ylabel=names if named else f"{names}, ranked"
    )
    return ax


def plot_curves(
    frame: pd.DataFrame, along: int, title: str, label: str, null: float | None, ax: Axes | None
) -> Axes:
    """A band along one level of the index, for each combination of the others."""
    ax = one_panel(ax)
    others = [level for level in range(frame.index.nlevels) if level != along]
    pieces = [("", frame)]
    if others:
        pieces = list(frame.groupby(level=others if len(others) > 1 else others[0], sort=False))
    lines = []
    for _, piece in pieces:
        piece = piece.sort_index(level=along)
        x = piece.index.get_level_values(along)
        lines += ax.plot(x, piece["mean"], marker="o" if len(x) < 12 else None)
        colour = lines[-1].get_color()
        ax.fill_between(x, piece["lower"], piece["upper"], color=colour, alpha=0.2, linewidth=0)
    reference_line(ax, null, vertical=False)
    if others:
        keys = pd.Index([key for key, _ in pieces], tupleize_cols=False)
        legend(ax, lines, row_labels(keys), ", ".join(str(frame.index.names[i]) for i in others))
    ax.set(title=literal(title), xlabel=literal(frame.index.names[along]), ylabel=literal(label))
    return ax
