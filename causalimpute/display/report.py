"""The one renderer of tables, for the terminal, notebooks and papers."""

import html
import math
import numbers
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.display import markup
from causalimpute.display.canvas import plain

_WIDTH = 88
_MOST_ROWS = 80
# Columns in the units of their row, shown to the precision that the row's SD supports.
_IN_ROW_UNITS = {
    "mean",
    "estimate",
    "sd",
    "se",
    "lower",
    "upper",
    "observed",
    "predicted",
    "median",
}
_INTERVAL_END = re.compile(r"[\d.]+%")
_PLACES = {"prior": 3, "likelihood": 3, "weight": 2}
_PLACES |= dict.fromkeys(["elpd", "elpd_diff", "dse", "p_loo"], 1)


@dataclass(frozen=True)
class Report:
    """A title, facts, named tables and notes. Every piece of text is shown as typed.

    Columns of text are set flush left, unless their table has ``attrs["numbers"]``.
    """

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

    def to_frame(self) -> pd.DataFrame:
        """The numbers, unrounded. Several tables are stacked under their names."""
        if not self.tables:
            return pd.Series(self.facts, name=self.title).to_frame()
        if len(self.tables) == 1:
            return next(iter(self.tables.values())).copy()
        flat = {name: t.set_axis(t.index.to_flat_index()) for name, t in self.tables.items()}
        return pd.concat(flat, names=["table", "row"])

    def to_latex(self, *, bare: bool = False) -> str:
        """A ``table`` for LaTeX with the booktabs package; if `bare`, its ``tabular`` alone."""
        return markup.latex(self.title, self.facts, self._cells(), self.notes, bare)

    def to_markdown(self) -> str:
        """The report in GitHub's Markdown."""
        return markup.markdown(self.title, self.facts, self._cells(), self.notes)

    def _cells(self) -> list[markup.Cells]:
        return [_grid(name, table, len(table)) for name, table in self.tables.items()]

    __repr__ = __str__ = as_text
    _repr_html_ = as_html


class Reported(ABC):
    """Gives a result object its text, HTML, LaTeX and Markdown from one report."""

    @abstractmethod
    def _report(self) -> Report: ...

    def __repr__(self) -> str:
        return self._report().as_text()

    def _repr_html_(self) -> str:
        return self._report().as_html()

    def to_frame(self) -> pd.DataFrame:
        """The numbers of the printed report, unrounded."""
        return self._report().to_frame()

    def to_latex(self, *, bare: bool = False) -> str:
        """A ``table`` for LaTeX with the booktabs package; if `bare`, its ``tabular`` alone."""
        return self._report().to_latex(bare=bare)

    def to_markdown(self) -> str:
        """The report in GitHub's Markdown."""
        return self._report().to_markdown()


def interval_names(prob: float) -> dict[str, str]:
    """What a table calls the columns ``lower`` and ``upper``."""
    return {"lower": f"{50 * (1 - prob):.6g}%", "upper": f"{50 * (1 + prob):.6g}%"}


def format_number(value: float, unit: float | None = None) -> str:
    """`value` to the decimal place that shows three digits of `unit`, by default of itself."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if unit is None or not 1e-12 * abs(value) < unit < math.inf:
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.4g}"
    places = 2 - math.floor(math.log10(unit))
    if not -9 <= places <= 7:
        digits = math.floor(math.log10(max(abs(value), unit))) + places
        return f"{value:.{digits}e}"
    return f"{value:z,.{max(places, 0)}f}"


def three_digits(value: float) -> str:
    """For a value of which Monte Carlo error leaves no more worth showing."""
    return format_number(float(f"{value:.3g}"))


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
    in_row_units = column in _IN_ROW_UNITS or _INTERVAL_END.fullmatch(column)
    return format_number(number, unit if in_row_units else None)


def _grid(name: str, table: pd.DataFrame, most: int = _MOST_ROWS) -> markup.Cells:
    shown = table.iloc[:most]
    levels = [str(level or "") for level in shown.index.names]
    columns = [str(column) for column in shown.columns]
    rows = [[name or levels[0], *levels[1:], *columns]]
    for label, *values in shown.itertuples(name=None):
        labels = label if len(levels) > 1 else (label,)
        row = dict(zip(columns, values))
        width = row["97.5%"] - row["2.5%"] if "predicted" in row else None
        unit = row.get("sd", row.get("se", width))
        unit = unit if isinstance(unit, float) else None
        rows.append(
            list(map(plain, labels))
            + [_format(column, value, unit) for column, value in zip(columns, values)]
        )
    if len(table) > len(shown):
        rows.append([f"... and {len(table) - len(shown):,} more"] + [""] * (len(rows[0]) - 1))
    prose = [dtype.kind == "O" and not table.attrs.get("numbers") for dtype in table.dtypes]
    return markup.Cells(rows, [True] * len(levels) + prose)


def _text_table(name: str, table: pd.DataFrame) -> str:
    rows, left = _grid(name, table)
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(c.ljust(w) if flush else c.rjust(w) for c, w, flush in zip(row, widths, left))
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in [lines[0], "-" * len(lines[0]), *lines[1:]])


def _html_table(name: str, table: pd.DataFrame) -> str:
    rows, left = _grid(name, table)
    sides = ["left" if flush else "right" for flush in left]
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
