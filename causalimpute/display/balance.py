"""Normalized differences, a row for each covariate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.display.canvas import (
    caption,
    label_axes,
    legend,
    literal,
    one_panel,
    reference_line,
)
from causalimpute.exceptions import CausalImputeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 40
_SMALL = 0.1


def plot_balance(differences: pd.DataFrame, ax: Axes | None) -> Axes:
    """One set of markers for each column of `differences`, the largest difference at the top."""
    if differences.empty:
        raise CausalImputeError("The formula has no covariates whose balance to plot. Add some.")
    order = np.argsort(-differences.abs().max(axis=1).to_numpy(), kind="stable")
    shown = differences.iloc[order[:_MOST_ROWS]]
    ax = one_panel(ax, max(2.2, 1.1 + 0.28 * len(shown)))
    ax.axvspan(-_SMALL, _SMALL, color="0.93", zorder=-1)
    reference_line(ax, 0, vertical=True)
    rows = np.arange(len(shown))
    handles = [
        ax.plot(values, rows, "oDs^v"[i % 5], markersize=6 - (i > 0), alpha=0.85)[0]
        for i, values in enumerate(shown.to_numpy().T)
    ]
    ax.set_yticks(rows, [literal(name) for name in shown.index])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.grid(axis="y", color="0.88", linewidth=0.5)
    left_out = f" The {len(shown)} largest of {len(differences):,} are shown."
    caption(ax, f"Shaded: within {_SMALL}." + left_out * (len(shown) < len(differences)))
    legend(ax, handles, shown.columns, above=True)
    return label_axes(ax, "", "Normalized difference from control", "")
