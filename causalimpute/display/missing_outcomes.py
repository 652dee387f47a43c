"""The predictive distributions of some units' missing outcomes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import legend, literal, one_panel
from causalimpute.display.estimates import row_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    ax = one_panel(ax, height=1.8 + 0.42 * len(units))
    low, high = np.quantile(table, [0.003, 0.99], axis=1)
    low, high = low.min(), high.max()
    # Histograms, not smooth curves, so that zeros and whole numbers show as the spikes they are.
    edges = np.linspace(low, high + 1e-9 * max(abs(high), high - low, 1e-300), 61)
    if (table == np.rint(table)).all():
        edges = np.arange(low - 0.5, high + 1 + (high - low) // 60, 1 + (high - low) // 60)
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
                    tops, edges, baseline=base, fill=True, color=f"C{arm}", alpha=0.5
                )
    ax.set_yticks(np.arange(len(units))[::-1], [literal(text) for text in row_labels(units)])
    ax.set(title=literal(title), xlabel=literal(outcome), ylabel="unit")
    ax.set_ylim(-0.4, len(units) + 0.55 * len(arms))
    names = sorted(handles)
    legend(ax, [handles[name] for name in names], names, columns=2)
    return ax
