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
_MOST_COLOURS = 6
_MOST_STEMS = 12
_POINT_MASS = 0.15  # a single value with this share of the draws is not smoothed


def row_labels(index: pd.Index) -> list[str]:
    return [", ".join(map(str, label)) if isinstance(label, tuple) else label for label in index]


def density(draws: Array) -> tuple[Array, Array]:
    """ArviZ's kernel estimate, without the outermost draws that would stretch the axis."""
    from arviz_stats.base import array_stats

    low, high = np.quantile(draws, [0.001, 0.999], method="nearest")
    if high - low <= 1e-12 * abs(high):
        return np.array([low, low]), np.array([0.0, 1.0])
    standard = (draws[(draws >= low) & (draws <= high)] - low) / (high - low)
    x, height, _ = array_stats.kde(standard, bw="silverman")
    return low + (high - low) * x, height / (high - low)


def _point_masses(draws: Array) -> tuple[Array, Array]:
    """The values that have a probability and not a density, and those probabilities."""
    values, counts = np.unique(draws, return_counts=True)
    shares = counts / len(draws)
    kept = (shares >= _POINT_MASS) | (len(values) <= _MOST_STEMS)
    return values[kept], shares[kept]


def plot_densities(
    draws: Array, frame: pd.DataFrame, title: str, label: str, null: float | None, ax: Axes | None
) -> Axes:
    """Curves with their intervals shaded. A point mass is a stem, labelled with its probability."""
    ax = one_panel(ax)
    lines = []
    for column, row in zip(draws.T, frame.itertuples()):
        values, shares = _point_masses(column)
        rest = column[~np.isin(column, values)]
        x, height = density(rest) if len(rest) else (rest, rest)
        height = height * len(rest) / len(column)
        lines += ax.plot(x, height)
        colour = lines[-1].get_color()
        if len(rest):
            inside = (x >= row.lower) & (x <= row.upper)
            ax.fill_between(x[inside], height[inside], color=colour, alpha=0.2, linewidth=0)
            top = np.interp(row.mean, x, height, left=0, right=0)
            ax.vlines(row.mean, 0, top, color=colour, linestyle=":")
        upright = ax.get_xaxis_transform()
        for value, share in zip(values, shares):
            top = 0.9 * share
            ax.plot([value, value], [0, top], color=colour, linewidth=3, transform=upright)
            if share >= 0.05:
                ax.text(value, top + 0.02, f"{share:.0%}", ha="center", transform=upright)
    reference_line(ax, null, vertical=True)
    if len(frame) > 1:
        legend(ax, lines, row_labels(frame.index), ", ".join(map(str, frame.index.names)))
    ax.set(title=literal(title), xlabel=literal(label), ylabel="Posterior", yticks=[])
    ax.set_ylim(bottom=0)
    return ax


def plot_forest(
    frame: pd.DataFrame, title: str, label: str, null: float | None, ax: Axes | None
) -> Axes:
    """Named rows in their own order; too many to name are ranked by their means."""
    for level in reversed(range(frame.index.nlevels)):
        if frame.index.nlevels > 1 and len(frame) > 1 and len(frame.index.unique(level)) == 1:
            frame = frame.droplevel(level)
    names = [name for name in frame.index.names if name is not None]
    if len(frame) > _MOST_NAMED:
        ax = _ranked(frame, one_panel(ax, height=4.6))
    else:
        ax = one_panel(ax, height=1.6 + 0.2 * len(frame))
        position = np.arange(len(frame))[::-1]
        ax.hlines(position, frame["lower"], frame["upper"], linewidth=1.6, alpha=0.6)
        ax.plot(frame["mean"], position, "o", markersize=4)
        _mark_modelled(ax, frame, position)
        ax.set_yticks(position, [literal(text) for text in row_labels(frame.index)])
        ax.set(ylabel=literal(", ".join(map(str, names))), ylim=(-0.6, len(frame) - 0.4))
    reference_line(ax, null, vertical=True)
    ax.set(title=literal(title), xlabel=literal(label))
    return ax


def _mark_modelled(ax: Axes, frame: pd.DataFrame, position: Array) -> None:
    if "source" in frame and (modelled := (frame["source"] == "model").to_numpy()).any():
        centres = frame["mean"][modelled], position[modelled]
        ax.plot(*centres, "o", markersize=5, color="C3", markerfacecolor="white", zorder=4)
        note = "Hollow: from the model, not from the subgroup alone"
        ax.annotate(
            note, (1, 0), (0, -42), "axes fraction", "offset points", ha="right", color="C3"
        )


def _ranked(frame: pd.DataFrame, ax: Axes) -> Axes:
    """A level with few labels, such as the arm, has a ranking and a colour for each."""
    names, pieces = list(frame.index.names), [("", frame)]
    counts = [len(frame.index.unique(level)) for level in range(len(names))]
    split = int(np.argmin(counts)) if len(names) > 1 and min(counts) <= _MOST_COLOURS else None
    if split is not None:
        pieces = list(frame.groupby(level=split, sort=False))
    lines = []
    for _, piece in pieces:
        shown = np.linspace(0, len(piece) - 1, min(len(piece), _MOST_DRAWN // len(pieces)))
        rank = shown.astype(int) + 1
        piece = piece.sort_values("mean").iloc[rank - 1]
        lines += ax.plot(piece["mean"], rank, "o", markersize=2.5, zorder=3)
        colour = lines[-1].get_color()
        ax.hlines(rank, piece["lower"], piece["upper"], colour, linewidth=0.7, alpha=0.3)
        _mark_modelled(ax, piece, rank)
    if split is not None:
        legend(ax, lines, [key for key, _ in pieces], str(names.pop(split) or ""), beside=True)
    ax.set_ylabel(literal(", ".join([*(str(name) for name in names if name), "ranked"])))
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
        alpha = min(0.2, 0.6 / len(pieces))
        ax.fill_between(x, piece["lower"], piece["upper"], color=colour, alpha=alpha, linewidth=0)
    reference_line(ax, null, vertical=False)
    if others:
        keys = pd.Index([key for key, _ in pieces], tupleize_cols=False)
        names = ", ".join(str(frame.index.names[i]) for i in others)
        legend(ax, lines, row_labels(keys), names, beside=len(pieces) > 3)
    ax.set(title=literal(title), xlabel=literal(frame.index.names[along]), ylabel=literal(label))
    return ax
