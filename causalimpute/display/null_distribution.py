"""A test statistic over the assignments that could have been made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.display.canvas import label_axes, legend, one_panel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_VALUES, _MOST_SPIKES = 20, 80


def plot_null_distribution(
    values: Array, observed: float, name: str, title: str, ax: Axes | None
) -> Axes:
    """A spike for each value if they are few or repeat, since bins would lump them unevenly."""
    ax = one_panel(ax)
    finite = np.sort(values[np.isfinite(values)])
    span = np.ptp(finite) if len(finite) else 0.0
    starts = np.flatnonzero(np.diff(finite, prepend=-np.inf) > 1e-6 * span)
    drawn: Any
    if len(starts) <= np.clip(len(finite) / 2, _FEW_VALUES, _MOST_SPIKES):
        shares = np.diff(starts, append=len(finite)) / len(values)
        drawn = ax.vlines(finite[starts], 0, shares, color="C0", linewidth=5, alpha=0.6)
    else:
        counts, edges = np.histogram(finite, min(50, int(np.sqrt(len(finite)))))
        drawn = ax.stairs(counts / len(values), edges, fill=True, color="C0", alpha=0.6)
    line = ax.axvline(observed, color="C3", linewidth=1.5)
    ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
    legend(ax, [drawn, line], ["Under the null", "Observed"])
    return label_axes(ax, title, name, "Share of assignments")
