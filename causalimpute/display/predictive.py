"""Plots of what a model predicts, after seeing the data and before."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import legend, literal, new_panels, reference_line
from causalimpute.display.forest import plot_forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_check(
    arms: Mapping[str, tuple[Array, Array, Array]],
    effects: pd.DataFrame,
    labels: tuple[str, str],
    binary: bool,
    prob: float,
) -> Figure:
    """A row for each arm, then the effects.

    An arm has the shares of units below some order statistics, those statistics as observed, and
    a row of them for each replication. If `binary`, its one statistic is the mean.
    """
    heights = [2.5] * len(arms) + [1.0 + 0.25 * len(effects)]
    figure, _ = new_panels(1, 1, 6.8 if binary else 9.0, sum(heights))
    figure.clear()
    grid = figure.add_gridspec(2, 1, height_ratios=[sum(heights[:-1]), heights[-1]])
    top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    panels = top.subplots(len(arms), 1 if binary else 2, squeeze=False, sharex="col")
    for row, (title, (shares, observed, replicated)) in zip(panels, arms.items()):
        if binary:
            handles = _rates(row[0], observed[0], replicated[:, 0])
        else:
            handles = _distribution(row[0], row[1], shares, observed, replicated, prob)
            row[1].set_title(literal(f"{title}: upper tail"))
        row[0].set_title(literal(title))
    names = ["Observed", "Replicated" if binary else f"Replicated, {100 * prob:g}% band"]
    legend(panels[0, 0], handles, names)
    for panel in panels[-1]:
        panel.set_xlabel(literal(labels[0]))
        panel.locator_params("x", nbins=5)
    forest = bottom.subplots()
    plot_forest(effects.rename(columns={"estimate": "mean"}), "", labels[1], 0, forest)
    forest.set_ylim(-0.6, len(effects) - 0.4)
    for panel in (*panels.flat, forest):
        panel.spines[["top", "right"]].set_visible(False)
    return figure


def _rates(ax: Axes, observed: float, replicated: Array) -> list[Any]:
    # Rates lie on a lattice, so bins hold equal numbers of its points.
    values = np.unique(replicated)
    step = np.diff(values).min() if len(values) > 1 else 0.01
    width = step * np.ceil((np.ptp(values) / step + 1) / 30)
    edges = np.arange(values[0] - step / 2, values[-1] + width, width)
    bars = ax.stairs(np.histogram(replicated, edges)[0], edges, fill=True, alpha=0.4)
    ax.set(ylabel="Replications", yticks=[])
    return [ax.axvline(observed, color="black"), bars]


def _distribution(
    body: Axes, tail: Axes, shares: Array, observed: Array, replicated: Array, prob: float
) -> list[Any]:
    lower, middle, upper = np.quantile(replicated, [(1 - prob) / 2, 0.5, (1 + prob) / 2], axis=0)
    for ax, height, kept in (
        # The outermost units would stretch the axis; the tail has its own panel.
        (body, shares, (shares > 0.005) & (shares < 0.985)),
        (tail, 1 - shares, shares >= 0.5),
    ):
        band = ax.fill_betweenx(height[kept], lower[kept], upper[kept], alpha=0.3, linewidth=0)
        ax.plot(middle[kept], height[kept], color="C0", linewidth=1)
        (line,) = ax.plot(observed[kept], height[kept], color="black")
    body.set(ylabel="Share of units below", ylim=(0, 1))
    tail.set(ylabel="Share of units above", yscale="log")
    return [line, band]


def plot_prior_predictive(
    effects: Mapping[Any, Array],
    outcomes: Mapping[Any, Array],
    observed: Array | None,
    labels: tuple[str, str, str],
) -> Figure:
    """Cumulative distributions, which show heavy tails and point masses as densities cannot.

    `observed` holds evenly spaced quantiles. Without it, `outcomes` are each arm's mean.
    """
    figure, ((left, right),) = new_panels(1, 2, 9.6, 3.8)
    lines = _cumulative(left, effects, first_colour=1)
    reference_line(left, 0, vertical=True)
    if len(lines) > 1:
        legend(left, lines, effects, labels[2])
    lines, names = _cumulative(right, outcomes, 0), [f"{labels[2]} = {arm}" for arm in outcomes]
    if observed is not None:
        lines += right.plot(observed, np.linspace(0, 1, len(observed)), color="black")
        names.append("Observed")
    legend(right, lines, names)
    left.set(title="Prior of the ATE", xlabel=literal(labels[0]), ylabel="Probability below")
    title = "Prior of the mean" if observed is None else "Prior of a unit's outcome"
    right.set(title=title, xlabel=literal(labels[1]))
    return figure


def _cumulative(ax: Axes, draws: Mapping[Any, Array], first_colour: int) -> list[Any]:
    levels = np.linspace(0.01, 0.99, 197)
    curves = np.array([np.nanquantile(d, levels, method="nearest") for d in draws.values()])
    curves[~(np.abs(curves) < 1e100)] = np.nan
    sizes = np.abs(curves[np.isfinite(curves) & (curves != 0)])
    # Through a log link the prior can span many orders of magnitude.
    if len(sizes) and sizes.max() > 30 * np.median(sizes):
        first, last = np.ceil(np.log10(np.quantile(sizes, [0.2, 1])))
        step = max(np.ceil((last - first) / 3), 1)
        ticks = 10 ** np.arange(first, last, step)
        ax.set_xscale("symlog", linthresh=10**first, linscale=step)
        ax.set_xticks([*(-ticks if np.nanmin(curves) < 0 else []), 0, *ticks])
        ax.minorticks_off()
        ax.autoscale()
    else:
        ax.locator_params("x", nbins=5)
    ax.set_ylim(0, 1)
    return [ax.plot(x, levels, color=f"C{first_colour + i}")[0] for i, x in enumerate(curves)]
