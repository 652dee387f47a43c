"""The one renderer of tables, for the terminal and for notebooks."""

from __future__ import annotations

import html
import math
import numbers
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

_WIDTH = 88
_MOST_ROWS = 80
# Columns in the units of their row, shown to the precision that the row's SD supports.
_IN_ROW_UNITS = {"mean", "estimate", "sd", "se", "lower", "upper", "observed", "2.5%", "97.5%"}
_IN_ROW_UNITS |= {"predicted", "median"}
_PLACES = {"prior": 3, "likelihood": 3, "weight": 2}
_PLACES |= dict.fromkeys(["elpd", "elpd_diff", "dse", "p_loo"], 1)


@dataclass(frozen=True)
class Report:
    """A title, facts, named tables and notes. Every piece of text is shown as typed."""

    title: str
    facts: Mapping[str, str] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        pad = max(map(len, self.facts), default=0) + 3
        facts = [_wrap(value, f"{name}:".ljust(pad)) for name, value in self.facts.items()]
        sections = ["\n".join([self.title, "=" * min(len(self.title), _WIDTH), *facts])]
        sections += [_text_table(name, table) for name, table in self.tables.items()]
        if self.notes:
            sections.append("\n".join(_wrap(note, "- ") for note in self.notes))
        return "\n\n".join(sections)

    def as_html(self) -> str:
        facts = "".join(
            f"<tr>{_cell('th', name, 'left')}{_cell('td', value, 'left')}</tr>"
            for name, value in self.facts.items()
        )
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return (
            # The classes stop notebooks from typesetting text between dollar signs.
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{html.escape(self.title)}</strong></p>"
            + (f"<table>{facts}</table>" if facts else "")
            + "".join(_html_table(name, table) for name, table in self.tables.items())
            + (f"<ul>{notes}</ul>" if notes else "")
            + "</div>"
        )

    __repr__ = __str__ = as_text
    _repr_html_ = as_html


class Reported(ABC):
    """Gives a result object its text and HTML forms from one report."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __repr__(self) -> str:
        return self._report().as_text()

    def _repr_html_(self) -> str:
        return self._report().as_html()


def format_number(value: float, unit: float | None = None) -> str:
    """`value` to the decimal place that shows three digits of `unit`, by default of itself."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if unit is None or not 1e-12 * abs(value) < unit < math.inf:
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    places = 2 - math.floor(math.log10(unit))
    if not -9 <= places <= 7:
        digits = math.floor(math.log10(max(abs(value), unit))) + places
        return f"{value:.{digits}e}"
    return f"{value:z,.{max(places, 0)}f}"


def _format(column: str, value: Any, unit: float | None) -> str:
    if isinstance(value, bool | np.bool_) or not isinstance(value, numbers.Real):
        return "" if value is None else str(value)
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    number = float(value)
    if math.isfinite(number) and (column == "r_hat" or column.startswith(("P(", "prob"))):
        return f"{number:.3f}"
    if math.isfinite(number) and column in _PLACES:
        return f"{number:z,.{_PLACES[column]}f}"
    if column == "ess":
        return format_number(number, 100)
    return format_number(number, unit if column in _IN_ROW_UNITS else None)


def _grid(name: str, table: pd.DataFrame) -> tuple[list[list[str]], int]:
    """Rows of text, the header first, and how many leading columns are labels."""
    shown = table.iloc[:_MOST_ROWS]
    levels = [str(level or "") for level in shown.index.names]
    columns = [str(column) for column in shown.columns]
    rows = [[name or levels[0], *levels[1:], *columns]]
    for label, *values in shown.itertuples(name=None):
        labels = label if len(levels) > 1 else (label,)
        row = dict(zip(columns, values))
        width = row["97.5%"] - row["2.5%"] if "predicted" in row else None
        unit = row.get("sd", row.get("se", width))
        rows.append(
            [f"{part:.6g}" if isinstance(part, float) else str(part) for part in labels]
            + [_format(column, value, unit) for column, value in zip(columns, values)]
        )
    if len(table) > len(shown):
        rows.append([f"... and {len(table) - len(shown):,} more"] + [""] * (len(rows[0]) - 1))
    return rows, len(levels)


def _text_table(name: str, table: pd.DataFrame) -> str:
    rows, labels = _grid(name, table)
    widths = [max(map(len, column)) for column in zip(*rows)]
    left = [True] * labels + [dtype.kind == "O" for dtype in table.dtypes]
    lines = [
        "  ".join(c.ljust(w) if flush else c.rjust(w) for c, w, flush in zip(row, widths, left))
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in [lines[0], "-" * len(lines[0]), *lines[1:]])


def _html_table(name: str, table: pd.DataFrame) -> str:
    rows, labels = _grid(name, table)
    sides = ["left"] * labels + ["left" if d.kind == "O" else "right" for d in table.dtypes]
    head, *body = (
        "<tr>" + "".join(_cell("td" if i else "th", *cell) for cell in zip(row, sides)) + "</tr>"
        for i, row in enumerate(rows)
    )
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def _cell(tag: str, text: str, side: str) -> str:
    return f'<{tag} style="text-align:{side}">{html.escape(text)}</{tag}>'


def _wrap(text: str, lead: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_long_words=False
    )
