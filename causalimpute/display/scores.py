"""The arms' propensity scores, on the scale of log odds, where the tails can be seen."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.display.canvas import caption, label_axes, legend, one_panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 40
_LEAST = 1e-6
_TICKS = np.array([1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1, 0.5])
_CLOSE_TICKS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5])


def plot_scores(
    scores: list[tuple[Array, Array]], labels: list[str], chance_of: str, ax: Axes | None
) -> Axes:
    """A histogram of each arm's scores and counts, as shares of the arm. Control's hangs down."""
    ax = one_panel(ax)
    log_odds = [special.logit(np.clip(own, _LEAST, 1 - _LEAST)) for own, _ in scores]
    low, high = min(map(np.min, log_odds)) - 0.05, max(map(np.max, log_odds)) + 0.05
    edges, handles = np.linspace(low, high, _BINS + 1), []
    for k, (values, (_, count)) in enumerate(zip(log_odds, scores)):
        shares = np.histogram(values, edges, weights=count / count.sum())[0]
        filled = k == 0 or len(scores) == 2
        style = {"fill": filled, "color": f"C{k}", "alpha": 0.7, "linewidth": 1.5 * (not filled)}
        handles.append(ax.stairs(shares if k else -shares, edges, **style))  # type: ignore[arg-type]
    ax.axhline(0, color="0.3", linewidth=0.8)
    ticks = _TICKS if high - low > 7 else _CLOSE_TICKS
    ticks = np.unique([*ticks, *(1 - ticks)])
    ticks = ticks[(special.logit(ticks) > low - 0.1) & (special.logit(ticks) < high + 0.1)]
    if len(ticks) < 3:
        ticks = np.unique([float(f"{p:.3g}") for p in special.expit(edges[[1, _BINS // 2, -2]])])
    ticks = ticks[:: 1 + len(ticks) // 10]
    ax.set_xticks(special.logit(ticks), [np.format_float_positional(p, 7) for p in ticks])
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * abs(share):.3g}%")
    if any(((own < _LEAST) | (own > 1 - _LEAST)).any() for own, _ in scores):
        caption(ax, "The end bar holds all that lie beyond it.")
    legend(ax, handles[::-1], labels[::-1])
    return label_axes(ax, "", f"Chance of {chance_of}", "Share of the arm")
