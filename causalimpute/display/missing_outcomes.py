"""The predictive distributions of some units' missing outcomes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import label_axes, legend, literal, one_panel, row_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 15


def plot_missing_outcomes(
    table: Array,
    own_arm: Array,
    units: pd.Index,
    arms: Sequence[str],
    title: str,
    outcome: str,
    ax: Axes | None,
) -> Axes:
    """`table` is (arms, draws, units); `own_arm` is -1 where no outcome was observed."""
    ax = one_panel(ax, height=1.4 + 0.42 * len(units))
    low, high = np.quantile(table, [0.003, 0.99], axis=1)
    low, high = low.min(), high.max()
    # Histograms, not smooth curves, so that zeros and whole numbers show as the spikes they are.
    edges = np.linspace(low, high + 1e-9 * max(abs(high), high - low, 1e-300), 61)
    if (table == np.rint(table)).all():
        low, high = np.floor(low), np.ceil(high)
        edges = np.arange(low - 0.5, high + 1 + (high - low) // 60, 1 + (high - low) // 60)
        if high - low <= _MOST_BARS:  # an empty bin between the values keeps their bars apart
            values = np.arange(low, high + 1)
            edges = np.add.outer(values, [-0.2, 0.2]).ravel()
            ax.set_xticks(values)
    handles: dict[str, object] = {}
    for unit, base in enumerate(np.arange(len(units))[::-1]):
        for arm, name in enumerate(arms):
            draws = table[arm, :, unit]
            if arm == own_arm[unit]:
                style = {"color": f"C{arm}", "markeredgecolor": "black", "zorder": 3}
                (handles[f"{name}, observed"],) = ax.plot(draws[0], base, "o", **style)  # type: ignore[arg-type]
            else:
                counts = np.histogram(draws, edges)[0]
                tops = base + 0.85 * counts / np.maximum(counts.max(), 1)
                handles[f"{name}, imputed"] = ax.stairs(
                    tops,
                    edges,
                    baseline=base,
                    fill=True,
                    fc=(f"C{arm}", 0.35),
                    ec=f"C{arm}",
                    lw=0.8,
                )
    ax.set_yticks(np.arange(len(units))[::-1], [literal(text) for text in row_labels(units)])
    ax.set_ylim(-0.4, len(units))
    order = [f"{name}, {kind}" for kind in ("imputed", "observed") for name in arms]
    names = [name for name in order if name in handles]
    legend(ax, [handles[name] for name in names], names)
    return label_axes(ax, title, outcome, units.name or "unit")
