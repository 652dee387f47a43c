"""Plots of estimands across assumptions: a panel for each, and the heat map of a grid."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.display.canvas import add_panels, label_axes, literal, new_figure, one_panel
from causalimpute.display.report import format_number
from causalimpute.exceptions import CausalImputeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 12
_MOST_TICKS = 10
_MOST_WRITTEN = 7  # cells across, past which their numbers would not fit


def draw_panels(
    count: int, draw: Callable[[int, Axes], None], ax: Axes | None, height: float = 3.8
) -> Axes | Figure:
    """Call `draw` for each panel. One gives its axes, and several their figure."""
    if count == 1:
        draw(0, ax := one_panel(ax, height))
        return ax
    if ax is not None or count > _MOST_PANELS:
        room = f"a figure holds {_MOST_PANELS}" if ax is None else "ax holds one"
        raise CausalImputeError(
            f"This plot has {count:,} panels, and {room}. Choose with estimand=, or vary less."
        )
    columns = 2 if count in (2, 4) else 3
    rows = math.ceil(count / columns)
    figure = new_figure(4.6 * columns, height * rows)
    for i, panel in enumerate(add_panels(figure, rows, columns).flat):
        if i < count:
            draw(i, panel)
        else:
            panel.remove()
    return figure


def plot_heat_map(
    values: pd.DataFrame, title: str, statistic: str, label: str, null: float | None, ax: Axes
) -> None:
    """A cell for each pair of hyperparameters; a failed one stays blank."""
    from matplotlib.colors import CenteredNorm, Normalize

    cells = values.to_numpy()
    colours, norm, key = "viridis", Normalize(), f"{label} ({statistic})" if label else statistic
    if statistic == "prob_above":
        if null is None:
            raise CausalImputeError(f'{title} has no value of no effect. Use statistic="mean".')
        key = f"P(> {null:g})"
    elif statistic != "sd" and null is not None and np.nanmin(cells) < null < np.nanmax(cells):
        colours, norm = "RdBu", CenteredNorm(null)
    image = ax.imshow(cells, colours, norm, aspect="auto", origin="lower")
    ax.figure.colorbar(image, ax=ax, label=literal(key, 36))
    for axis, index in ((ax.xaxis, values.columns), (ax.yaxis, values.index)):
        at = np.arange(0, len(index), math.ceil(len(index) / _MOST_TICKS))
        axis.set_ticks(at, [format_number(value) for value in index[at]])
    if max(cells.shape) <= _MOST_WRITTEN:
        unit = float(np.nanmax(np.abs(cells)))
        for (row, column), value in np.ndenumerate(cells):
            dark = np.dot(image.cmap(norm(value))[:3], [0.3, 0.6, 0.1]) < 0.5
            colour, text = "white" if dark else "black", format_number(value, unit)
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    label_axes(ax, title, values.columns.name, values.index.name)
