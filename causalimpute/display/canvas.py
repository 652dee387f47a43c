"""What every plot shares: axes, colours, and text that stays text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def literal(text: object) -> str:
    """A user's label as Matplotlib must be given it to draw it as typed."""
    return (f"{text:.6g}" if isinstance(text, float) else str(text)).replace("$", r"\$")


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
) -> None:
    # Matplotlib hides a label that starts with an underscore, unless it is set afterwards.
    texts = [literal(label) for label in labels]
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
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
