"""Plots of one estimand. Each frame has the columns mean, lower and upper."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import (
    add_panels,
    caption,
    label_axes,
    legend,
    new_figure,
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
    centre = _centre(frame)
    frame = _described(frame, scale, centre)
    overall = None if overall is None else _described(overall, scale, centre)
    title += ": medians" * (centre == "median")
    along = [i for i, dim in enumerate(dims) if dim in ("q", "x")]
    if along and len(frame.index.unique(along[0])) > 1:
        ax = plot_bands(frame, along[0], title, label, null, prob, ax)
        set_scale(ax, scale, vertical=True)
        return ax
    if centre == "median" or "group" in dims or "source" in frame or _is_crowded(draws, frame):
        ax = plot_forest(frame, title, label, null, ax, overall, by_colour=dims[:1] == ["arm"])
        if scale != "log":
            cut_widest(ax, frame, null)
        caption(ax, f"Posterior {centre}s and {100 * prob:g}% intervals.")
    else:
        ax = _plot_densities(draws, frame, title, label, null, prob, ax, log=scale == "log")
    set_scale(ax, scale, vertical=False)
    return ax


def _centre(frame: pd.DataFrame) -> str:
    """An estimate's frame has a median only if its mean is not to be trusted."""
    return "median" if "median" in frame else "mean"


def _is_crowded(draws: Array, frame: pd.DataFrame) -> bool:
    """Whether densities would be too many, be mere spikes, or have stems that hide each other."""
    widest = (frame["upper"] - frame["lower"]).max()
    span = frame["upper"].max() - frame["lower"].min()
    if len(frame) > _MOST_DENSITIES or 0 < widest < span / 20:
        return True
    return len(frame) > 1 and any(len(_point_masses(column)[0]) for column in draws.T)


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
        figure, ratios = new_figure(6.8, 0.6 + sum(heights)), [height - 0.6 for height in heights]
        axes = list(add_panels(figure, len(panels), 1, height_ratios=ratios).flat)
    centre = "means"
    for i, ((label, null, scale), frames) in enumerate(panels.items()):
        shown = [_described(f, scale, _centre(f)) for f in frames]
        centre = "means or medians" if any("median" in f for f in frames) else centre
        axes[i] = plot_forest(pd.concat(shown), title * (i == 0), label, null, axes[i])
        set_scale(axes[i], scale, vertical=False)
    caption(axes[-1], f"Posterior {centre} and {100 * prob:g}% intervals.")
    return axes[0] if len(axes) == 1 else axes[0].figure


def _described(frame: pd.DataFrame, scale: str, centre: str) -> pd.DataFrame:
    """With the `centre` as its ``mean``, and each row's estimate and interval as ``text``."""
    frame = frame.assign(mean=frame.get(centre, frame["mean"]))
    factor, sign = (100, "%") if scale == "percent" else (1, "")
    texts = []
    for row in factor * frame[["mean", "lower", "upper"]].to_numpy():
        unit = (row[2] - row[1]) or None
        text = "{} ({}, {})".format(*(format_number(x, unit) + sign for x in row))
        texts.append("" if np.isnan(row[0]) else text)
    return frame.assign(text=texts)


def _density(draws: Array) -> tuple[Array, Array]:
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


def _plot_densities(
    draws: Array,
    frame: pd.DataFrame,
    title: str,
    label: str,
    null: float | None,
    prob: float,
    ax: Axes | None,
    log: bool,
) -> Axes:
    """Curves with their intervals shaded. A point mass is a stem, labelled with its probability."""
    ax = one_panel(ax)
    lines, marks = [], []
    for column, row in zip(draws.T, frame.itertuples()):
        values, shares = _point_masses(column)
        rest = column[~np.isin(column, values)]
        x, height = _density(np.log(rest) if log else rest) if len(rest) else (rest, rest)
        x = np.exp(x) if log else x
        height = height * len(rest) / len(column)
        lines += ax.plot(x, height)
        colour = lines[-1].get_color()
        if len(rest):
            inside = (x >= row.lower) & (x <= row.upper)
            ax.fill_between(x[inside], height[inside], color=colour, alpha=0.2, linewidth=0)
            top = np.interp(row.mean, x, height, left=0, right=0)
            ax.vlines(row.mean, 0, top, color=colour, linestyle=":")
            marks.append(f"Dotted: posterior mean. Shaded: {100 * prob:g}% interval.")
        upright = ax.get_xaxis_transform()
        for value, share in zip(values, shares):
            top = 0.9 * share
            ax.plot([value, value], [0, top], color=colour, linewidth=3, transform=upright)
            if share >= 0.05:
                ax.text(value, top + 0.02, f"{share:.0%}", ha="center", transform=upright)
            marks.append("Stem: the probability of just that value.")
    reference_line(ax, null, vertical=True)
    if len(frame) > 1:
        texts = [f"{plain(n)}: {text}" for n, text in zip(row_labels(frame.index), frame["text"])]
        legend(ax, lines, texts, ", ".join(map(str, frame.index.names)))
    else:
        title = f"{title}\n{frame['text'].item()}"
    for mark in dict.fromkeys(marks):
        caption(ax, mark)
    ax.set(yticks=[], ylim=(0, None))
    return label_axes(ax, title, label, "Posterior")


def plot_bands(
    frame: pd.DataFrame,
    along: int,
    title: str,
    label: str,
    null: float | None,
    prob: float,
    ax: Axes | None,
) -> Axes:
    """A band along one level of the index, for each combination of the others."""
    ax = one_panel(ax)
    others = [level for level in range(frame.index.nlevels) if level != along]
    pieces = [("", frame)]
    if others:
        pieces = list(frame.groupby(level=others if len(others) > 1 else others[0], sort=False))
    lines, centre = [], _centre(frame)
    for _, piece in pieces:
        piece = piece.sort_index(level=along)
        x = piece.index.get_level_values(along)
        lines += ax.plot(x, piece[centre], marker="o" if len(x) < 12 else None)
        colour = lines[-1].get_color()
        alpha = min(0.2, 0.6 / len(pieces))
        ax.fill_between(x, piece["lower"], piece["upper"], color=colour, alpha=alpha, linewidth=0)
        if len(x) == 1:  # a band of no width would hide the interval
            ax.vlines(x, piece["lower"], piece["upper"], colour, alpha=0.6)
    reference_line(ax, null, vertical=False)
    if others:
        keys = pd.Index([key for key, _ in pieces], tupleize_cols=False)
        names = ", ".join(str(frame.index.names[i]) for i in others)
        legend(ax, lines, row_labels(keys), names)
    caption(ax, f"Line: posterior {centre}. Band: {100 * prob:g}% interval at each point.")
    return label_axes(ax, title, frame.index.names[along], label)
