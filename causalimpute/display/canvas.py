"""What every plot shares: axes, colours, and text that stays text."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plain(label: object) -> str:
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def row_labels(index: Iterable[Any]) -> list[Any]:
    return [", ".join(map(plain, label)) if isinstance(label, tuple) else label for label in index]


def literal(text: object) -> str:
    """A user's label as Matplotlib must be given it to draw it as typed."""
    return plain(text).replace("$", r"\$")


def new_panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, Any]:
    """A figure and its two-dimensional array of axes."""
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(
        rows, columns, figsize=(width, height), layout="constrained", squeeze=False
    )
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def one_panel(ax: Axes | None, height: float = 3.8) -> Axes:
    return new_panels(1, 1, 6.8, height)[1][0, 0] if ax is None else ax


def legend(
    ax: Axes,
    handles: Iterable[Any],
    labels: Iterable[object],
    title: str = "",
    columns: int = 1,
    beside: bool = False,
    above: bool = False,
) -> None:
    # Matplotlib hides a label that starts with an underscore, unless it is set afterwards.
    texts = [literal(label) for label in labels]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    if above:
        place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0}
        ax.set_title("", pad=10 + 16 * math.ceil(len(texts) / columns))
    box = ax.legend(
        list(handles),
        ["-"] * len(texts),
        title=literal(title),
        frameon=False,
        ncols=columns,
        **place,
    )
    for entry, text in zip(box.get_texts(), texts):
        entry.set_text(text)


def reference_line(ax: Axes, at: float | None, vertical: bool) -> None:
    """Mark the value that means no effect."""
    if at is not None:
        (ax.axvline if vertical else ax.axhline)(at, color="0.55", linewidth=0.8, zorder=0)


def caption(ax: Axes, text: str) -> None:
    """Say under the axis what the marks mean. A second sentence goes on a line of its own."""
    for earlier in ax.texts:
        if earlier.get_gid() == "caption":
            earlier.set_text("\n".join(dict.fromkeys([text, *earlier.get_text().split("\n")])))
            return
    style: dict[str, Any] = {"ha": "center", "va": "top", "fontsize": "small", "color": "0.35"}
    ax.annotate(text, (0.5, 0), (0, -4), ax.xaxis.label, "offset points", gid="caption", **style)


def set_scale(ax: Axes, scale: str, vertical: bool) -> None:
    """Give an axis percentages, or a log scale whose ticks are plain numbers."""
    from matplotlib import ticker

    axis = ax.yaxis if vertical else ax.xaxis
    if scale == "percent":
        axis.set_major_formatter(ticker.PercentFormatter(1))
    elif scale == "log":
        (ax.set_yscale if vertical else ax.set_xscale)("log")
        low, high = axis.get_view_interval()
        if high < 4 * low:  # too short for multiples of 1, 2 and 5
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        else:
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axis.set_minor_locator(ticker.NullLocator())
