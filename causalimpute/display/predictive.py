"""Plots of what a model predicts, after seeing the data and before."""

from __future__ import annotations

from collections.abc import Mapping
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
    reference_line,
)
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
    heights = [2.6 * len(arms), 1.2 + 0.25 * len(effects)]
    figure = new_figure(6.8 if binary else 9.0, sum(heights))
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights).flat
    panels = add_panels(top, len(arms), 1 if binary else 2, sharex="col")
    for i, (title, (shares, observed, replicated)) in enumerate(arms.items()):
        row, outcome = panels[i], labels[0] * (i == len(arms) - 1)
        if binary:
            handles = _rates(row[0], observed[0], replicated[:, 0])
        else:
            handles = _distribution(row[0], row[1], shares, observed, replicated, prob)
            label_axes(row[1], "Its upper tail", outcome, "Share of units above")
        label_axes(row[0], title, outcome, "Replications" if binary else "Share of units below")
    names = ["Observed", "Replicated" + f": median and {100 * prob:g}% band" * (not binary)]
    top.legend(handles, names, loc="outside upper center", ncols=2, frameon=False)
    forest = add_panels(bottom, 1, 1)[0, 0]
    plot_forest(effects, "", labels[1], 0, forest, by_colour=True)
    caption(forest, f"Estimates and {100 * prob:g}% intervals.")
    return figure


def _rates(ax: Axes, observed: float, replicated: Array) -> list[Any]:
    # Rates lie on a lattice, so bins hold equal numbers of its points.
    values = np.unique(replicated)
    step = np.diff(values).min() if len(values) > 1 else 0.01
    width = step * np.ceil((np.ptp(values) / step + 1) / 30)
    edges = np.arange(values[0] - step / 2, values[-1] + width, width)
    bars = ax.stairs(np.histogram(replicated, edges)[0], edges, fill=True, alpha=0.4)
    ax.set_yticks([])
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
    body.set_ylim(0, 1)
    tail.set_yscale("log")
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
    figure = new_figure(9.6, 3.8)
    ((left, right),) = add_panels(figure, 1, 2)
    _cumulative(left, effects, first_colour=1)  # so that an arm has one colour in both panels
    reference_line(left, 0, vertical=True)
    lines, names = _cumulative(right, outcomes, 0), [f"{labels[2]} = {arm}" for arm in outcomes]
    if observed is not None:
        lines += right.plot(observed, np.linspace(0, 1, len(observed)), color="black")
        names.append("Observed")
    legend(right, lines, names)
    label_axes(left, "Prior of the ATE", labels[0], "Probability below")
    title = "Prior of the mean" if observed is None else "Prior of a unit's outcome"
    label_axes(right, title, labels[1], "")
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
    ax.set_ylim(0, 1)
    return [ax.plot(x, levels, color=f"C{first_colour + i}")[0] for i, x in enumerate(curves)]
