"""Plots of one estimand. Each frame has the columns mean, lower and upper."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import (
    caption,
    legend,
    literal,
    new_panels,
    one_panel,
    plain,
    reference_line,
    row_labels,
    set_scale,
)
from causalimpute.display.forest import cut_widest, plot_forest
from causalimpute.display.report import format_number
from causalimpute.exceptions import CausalImputeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_DENSITIES = 5
_MOST_PANELS = 12
_MOST_STEMS = 12
_POINT_MASS = 0.15  # a single value with this share of the draws is not smoothed


def plot_estimate(
    draws: Array,
    frame: pd.DataFrame,
    overall: pd.DataFrame | None,
    dims: list[str],
    title: str,
    label: str,
    null: float | None,
    scale: str,
    prob: float,
    ax: Axes | None,
) -> Axes:
    """The plot that suits an estimate. `dims` is the dimension of each level of the index."""
    centre = "median" if "median" in frame else "mean"
    frame = described(frame, scale, centre)
    overall = None if overall is None else described(overall, scale, centre)
    title += ": medians" * (centre == "median")
    along = [i for i, dim in enumerate(dims) if dim in ("q", "x")]
    if along and len(frame.index.unique(along[0])) > 1:
        ax = plot_curves(frame, along[0], title, label, null, ax)
        set_scale(ax, scale, vertical=True)
        caption(ax, f"Line: posterior {centre}. Band: {100 * prob:g}% interval at each point.")
        return ax
    if centre == "median" or {"units", "source"} & set(frame) or _is_crowded(frame):
        ax = plot_forest(frame, title, label, null, ax, overall, by_colour=dims[:1] == ["arm"])
        if scale != "log":
            cut_widest(ax, frame, null)
        caption(ax, f"Posterior {centre}s and {100 * prob:g}% intervals.")
    else:
        ax = plot_densities(draws, frame, title, label, null, ax, log=scale == "log")
        caption(ax, f"Dotted: posterior mean. Shaded: {100 * prob:g}% interval.")
    set_scale(ax, scale, vertical=False)
    return ax


def _is_crowded(frame: pd.DataFrame) -> bool:
    """Whether densities would be too many, or mere spikes on an axis that must hold them all."""
    widest, span = (
        (frame["upper"] - frame["lower"]).max(),
        frame["upper"].max() - frame["lower"].min(),
    )
    return len(frame) > _MOST_DENSITIES or 0 < widest < span / 20


def plot_side_by_side(
    panels: dict[tuple[str, float | None, str], list[pd.DataFrame]],
    title: str,
    prob: float,
    ax: Axes | None,
) -> Axes | Figure:
    """A forest for each axis, given as its label, null and scale. Several give their figure."""
    heights = [0.9 + 0.26 * min(sum(map(len, frames)), 40) for frames in panels.values()]
    if len(panels) > 1 and (ax is not None or len(panels) > _MOST_PANELS):
        raise CausalImputeError(
            f"These effects are in {len(panels):,} different units, too many for "
            f'{"a figure" if ax is None else "one ax"}. Lifts share an axis: pass estimand="lift".'
        )
    axes: list[Any] = [ax]
    if len(panels) > 1:
        axes = list(new_panels(len(panels), 1, 6.8, 0.6 + sum(heights))[1].flat)
        axes[0].get_gridspec().set_height_ratios([height - 0.6 for height in heights])
    centre = "means"
    for i, ((label, null, scale), frames) in enumerate(panels.items()):
        shown = [described(f, scale, "median" if "median" in f else "mean") for f in frames]
        centre = "means or medians" if any("median" in f for f in frames) else centre
        axes[i] = plot_forest(pd.concat(shown), title * (i == 0), label, null, axes[i])
        set_scale(axes[i], scale, vertical=False)
    caption(axes[-1], f"Posterior {centre} and {100 * prob:g}% intervals.")
    return axes[0] if len(axes) == 1 else axes[0].figure


def described(frame: pd.DataFrame, scale: str, centre: str) -> pd.DataFrame:
    """With the `centre` as its ``mean``, and each row's estimate and interval as ``text``."""
    frame = frame.assign(mean=frame.get(centre, frame["mean"]))
    factor, sign = (100, "%") if scale == "percent" else (1, "")
    texts = []
    for row in factor * frame[["mean", "lower", "upper"]].to_numpy():
        unit = (row[2] - row[1]) or None
        texts.append("{} ({}, {})".format(*(format_number(x, unit) + sign for x in row)))
    return frame.assign(text=texts)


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
    draws: Array,
    frame: pd.DataFrame,
    title: str,
    label: str,
    null: float | None,
    ax: Axes | None,
    log: bool,
) -> Axes:
    """Curves with their intervals shaded. A point mass is a stem, labelled with its probability."""
    ax = one_panel(ax)
    lines = []
    for column, row in zip(draws.T, frame.itertuples()):
        values, shares = _point_masses(column)
        rest = column[~np.isin(column, values)]
        x, height = density(np.log(rest) if log else rest) if len(rest) else (rest, rest)
        x = np.exp(x) if log else x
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
        texts = [f"{plain(n)}: {text}" for n, text in zip(row_labels(frame.index), frame["text"])]
        legend(ax, lines, texts, ", ".join(map(str, frame.index.names)), beside=True)
    else:
        title = f"{title}\n{frame['text'].item()}"
    ax.set(title=literal(title), xlabel=literal(label), ylabel="Posterior", yticks=[])
    ax.set_ylim(bottom=0)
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
