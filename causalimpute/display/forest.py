"""Intervals in rows. Each frame has the columns mean, lower and upper."""

from __future__ import annotations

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
    plain,
    reference_line,
    row_labels,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 40
_MOST_DRAWN = 400
_MOST_COLOURS = 6
_FAR_WIDER = 50  # than the typical interval
_ALL = "All"


def plot_forest(
    frame: pd.DataFrame,
    title: str,
    label: str,
    null: float | None,
    ax: Axes | None,
    overall: pd.DataFrame | None = None,
    by_colour: bool = False,
) -> Axes:
    """Named rows in their own order; too many to name are ranked by their means.

    A column ``text`` is printed at the right, and ``units`` beside the names. `overall` is set
    below the rest. If `by_colour`, the index's first level is told by colour and not by name.
    """
    for level in reversed(range(frame.index.nlevels)):
        if frame.index.nlevels > 1 and len(frame) > 1 and len(frame.index.unique(level)) == 1:
            frame = frame.droplevel(level)
    if by_colour and frame.index.nlevels == 1:
        by_colour, overall = False, None
    if len(frame) > _MOST_NAMED:
        rows_are = _ranked(frame, ax := one_panel(ax, height=4.6))
    else:
        rows = len(frame) + (0 if overall is None else len(overall) + 1)
        ax = one_panel(ax, height=1.6 + (0.26 if "text" in frame else 0.2) * rows)
        rows_are = _named(frame, overall, by_colour, ax)
    if overall is not None and len(overall) == 1:
        ax.axvline(overall["mean"].item(), color="0.3", linewidth=0.8, linestyle=":", zorder=0)
        if len(frame) > _MOST_NAMED:
            caption(ax, f"Dotted: all units, {overall['text'].item()}.")
    reference_line(ax, null, vertical=True)
    return label_axes(ax, title, label, rows_are)


def cut_widest(ax: Axes, frame: pd.DataFrame, null: float | None) -> None:
    """Keep a tiny subgroup's interval from squeezing all the others into dots."""
    width = frame["upper"] - frame["lower"]
    typical = width.quantile(0.5, "lower")
    if typical > 0 and (width > _FAR_WIDER * typical).any():
        kept = width <= _FAR_WIDER * typical
        ends = [*frame["lower"][kept], *frame["upper"][kept], *([] if null is None else [null])]
        ax.set_xlim(min(ends) - 0.1 * np.ptp(ends), max(ends) + 0.1 * np.ptp(ends))
        caption(ax, "The widest intervals run off the axis.")


def _named(frame: pd.DataFrame, overall: pd.DataFrame | None, by_colour: bool, ax: Axes) -> str:
    """Draw the rows, and return what they are."""
    keys, pieces = [""], [frame]
    if by_colour:
        keys = list(frame.index.unique(0))
        pieces = [frame[frame.index.get_level_values(0) == key].droplevel(0) for key in keys]
    first, whole = pieces[0], overall is not None
    centres = np.arange(len(first))[::-1].astype(float)
    offsets = 0.8 * ((len(pieces) - 1) / 2 - np.arange(len(pieces))) / len(pieces)
    lines, texts = [], dict[float, str]()
    for i, (piece, offset) in enumerate(zip(pieces, offsets)):
        position = centres + offset
        lines += ax.plot(piece["mean"], position, "o", markersize=4, zorder=3)
        colour = lines[-1].get_color()
        ax.hlines(position, piece["lower"], piece["upper"], colour, linewidth=1.6, alpha=0.6)
        _mark_modelled(ax, piece, position, colour)
        texts |= dict(zip(position, piece.get("text", ())))
        if overall is not None:
            row, colour = overall.iloc[i], colour if by_colour else "0.15"
            ax.plot(row["mean"], offset - 1.3, "D", markersize=5, color=colour, zorder=3)
            ax.hlines(offset - 1.3, row["lower"], row["upper"], colour, linewidth=2.2, alpha=0.7)
            texts[offset - 1.3] = row["text"]

    labels, levels = row_labels(first.index), [n for n in first.index.names if n is not None]
    if whole and len(levels) > 1:  # "0, 1" would not say which is which
        labels = [
            ", ".join(f"{n} = {plain(p)}" for n, p in zip(levels, row)) for row in first.index
        ]
        levels = []
    names = [literal(name) for name in labels] + [_ALL] * whole
    # The arms' sizes differ only where each is averaged over its own units.
    if "units" in frame and all(piece["units"].equals(first["units"]) for piece in pieces):
        sizes = [*first["units"], first["units"].sum()]
        names = [f"{name}  (n = {size:,})" for name, size in zip(names, sizes)]
    ax.set_yticks([*centres, *[-1.3] * whole], names)
    ax.set_ylim(-0.6 - 1.3 * whole, len(first) - 0.4)
    if texts:
        right = ax.secondary_yaxis("right")
        right.set_yticks(list(texts), [literal(text) for text in texts.values()], fontsize="small")
        right.tick_params(length=0, pad=8)
        right.spines["right"].set_visible(False)
    if by_colour:
        name = frame.index.names[0]
        legend(ax, lines, [f"{name} = {key}" if name else key for key in keys], above=True)
    return ", ".join(map(str, levels))


def _mark_modelled(ax: Axes, frame: pd.DataFrame, position: Array, colour: Any) -> None:
    if "source" in frame and (modelled := (frame["source"] == "model").to_numpy()).any():
        centres = frame["mean"][modelled], position[modelled]
        ax.plot(*centres, "o", markersize=5, color=colour, markerfacecolor="white", zorder=4)
        caption(ax, "Hollow: from the model, not from the subgroup alone.")


def _ranked(frame: pd.DataFrame, ax: Axes) -> str:
    """As `_named`. A level with few labels, such as the arm, has a ranking and colour for each."""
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
        _mark_modelled(ax, piece, rank, colour)
    if split is not None:
        legend(ax, lines, [key for key, _ in pieces], str(names.pop(split) or ""))
    return ", ".join([*(str(name) for name in names if name), "ranked"])
