"""What every plot shares: axes, colours, and text that stays text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, FigureBase

_OURS = "causalimpute"  # marks a figure that we made, and so may resize
_LEAST_WIDTH = 3.8  # of a panel without its labels, in inches
_LETTERS_PER_INCH = 13  # in a label; a title's are larger by a fifth
_LINE = 0.22  # of a legend, in inches
_ABOVE, _BESIDE, _INSIDE = 50, 36, 24  # the letters in a line of a legend, by its place


def plain(label: object) -> str:
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def row_labels(index: Iterable[Any]) -> list[Any]:
    return [", ".join(map(plain, label)) if isinstance(label, tuple) else label for label in index]


def literal(text: object, width: int | None = None) -> str:
    """A user's label as Matplotlib must be given it to draw it as typed, in lines of `width`."""
    lines = plain(text).split("\n")
    if width is not None:
        lines = [textwrap.fill(line, width, break_on_hyphens=False) for line in lines]
    return "\n".join(lines).replace("$", r"\$")


def new_figure(width: float, height: float) -> Figure:
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(width, height), layout="constrained")
    figure.set_gid(_OURS)
    return figure


def add_panels(figure: FigureBase, rows: int, columns: int, **options: Any) -> Any:
    """A two-dimensional array of axes."""
    panels = figure.subplots(rows, columns, squeeze=False, **options)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def one_panel(ax: Axes | None, height: float = 3.8) -> Axes:
    return add_panels(new_figure(6.8, height), 1, 1)[0, 0] if ax is None else ax


def label_axes(ax: Axes, title: object, x: object, y: object) -> Axes:
    """The last step of a plot, as it also widens our figure to hold what is beside the panel."""
    from matplotlib.ticker import AutoLocator

    if isinstance(ax.xaxis.get_major_locator(), AutoLocator):  # which crowds long numbers
        ax.locator_params(axis="x", nbins=6)
    figure = cast("Figure", ax.get_figure(root=True))
    width, height = ax.bbox.width / figure.dpi, ax.bbox.height / figure.dpi
    ax.set_ylabel(literal(y, round(_LETTERS_PER_INCH * max(height, 1.5))))
    if figure.get_gid() == _OURS:
        whole, grid = cast(Any, (ax.get_tightbbox(for_layout_only=True), ax.get_gridspec()))
        margins = whole.width / figure.dpi - width
        width = max(figure.get_figwidth() / grid.ncols - margins, _LEAST_WIDTH)
        figure.set_figwidth(grid.ncols * (width + margins))
    letters = round(_LETTERS_PER_INCH * max(width, 2.5))
    ax.set_xlabel(literal(x, letters))
    ax.title.set_text(literal(title, letters * 5 // 6))  # set_title would undo a legend's room
    return ax


def legend(
    ax: Axes,
    handles: Iterable[Any],
    labels: Iterable[object],
    title: str = "",
    *,
    above: bool = False,
) -> None:
    """Unless it is `above`, a small one is in the panel and any other beside it."""
    figure = cast("Figure", ax.get_figure(root=True))
    texts = [literal(label, _ABOVE if above else _BESIDE) for label in labels]
    longest, lines = max(map(len, texts)), sum(text.count("\n") + 1 for text in texts)
    height, place = figure.get_figheight(), dict[str, Any]()
    if above:
        columns = max((_ABOVE + 10) // (longest + 6), 1)
        lines = math.ceil(lines / columns)
        place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": columns}
        place["borderaxespad"] = 0
        ax.set_title("", pad=10 + 72 * _LINE * lines)
        height += _LINE * lines
    elif len(texts) > 2 or longest > _INSIDE:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        height = max(height, 1.2 + _LINE * lines)
    if figure.get_gid() == _OURS:
        figure.set_figheight(height)
    # Matplotlib hides a label that starts with an underscore, unless it is set afterwards.
    blank, heading = ["-"] * len(texts), literal(title, _BESIDE)
    box = ax.legend(list(handles), blank, title=heading, frameon=False, **place)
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
