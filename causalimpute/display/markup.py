"""A report's text as LaTeX or Markdown. pandas lays out the tables."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

# pandas' own escaping leaves <, > and |, which LaTeX's default font prints as other signs.
_LATEX_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "`": "asciigrave"}
_LATEX_NAMES |= {"<": "less", ">": "greater", "|": "bar"}
# pdfLaTeX stops at these signs. Accented letters and other scripts are left to the document.
_MATHS = {"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty"}
_MATHS |= {"\N{MINUS SIGN}": "-", "\N{MICRO SIGN}": r"\mu"}
_SMALL_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_MATHS |= {letter: f"\\{name}" for letter, name in _SMALL_GREEK.items()}
_MATHS |= {letter: f"\\{_SMALL_GREEK[letter.lower()].title()}" for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_NEGATIVE = re.compile(r"(?<![^\s(])-(?=\d|inf\b)")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\text{name}{{}}" for sign, name in _LATEX_NAMES.items()}
    | {sign: f"{{{sign}}}" for sign in "[*"}  # after the end of a row, these would be its options
    | {sign: f"\\ensuremath{{{command}}}" for sign, command in _MATHS.items()}
)
# An underscore between letters, as in r_hat, is never emphasis.
_MARKDOWN = re.compile(r"[\\`*\[\]<|$~&#]|(?<![^\W_])_|_(?![^\W_])|^>|^[-+](?= )")


class Cells(NamedTuple):
    rows: list[list[str]]  # the header first
    left: list[bool]  # for each column, whether it is set flush left

    def frame(self, escape: Callable[[str], str]) -> pd.DataFrame:
        header, *body = ([escape(text) for text in row] for row in self.rows)
        return pd.DataFrame(body, columns=header)


def latex(
    title: str, facts: Mapping[str, str], tables: list[Cells], notes: Sequence[str], bare: bool
) -> str:
    tabulars = [_tabular(table) for table in tables]
    if facts and not (bare and tables):
        listed = Cells([["", ""], *map(list, facts.items())], [True, True]).frame(_latex_text)
        layout = r"lp{0.7\linewidth}"
        tabulars.insert(0, listed.to_latex(index=False, header=False, column_format=layout))
    body = "\\par\\medskip\n".join(tabulars).replace("\\toprule\n\\midrule", "\\toprule")
    if bare:
        return body
    if notes:
        text = " ".join(map(_latex_text, notes))
        body += f"\\par\\smallskip\n\\parbox{{\\linewidth}}{{\\footnotesize {text}}}\n"
    caption = f"\\caption{{{_latex_text(title)}}}"
    return f"\\begin{{table}}\n\\centering\n{caption}\n{body}\\end{{table}}\n"


def _tabular(table: Cells) -> str:
    layout = "".join("l" if left else "r" for left in table.left)
    return table.frame(_latex_text).to_latex(index=False, column_format=layout)


def _latex_text(text: str) -> str:
    text = _NEGATIVE.sub("\N{MINUS SIGN}", " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def markdown(
    title: str, facts: Mapping[str, str], tables: list[Cells], notes: Sequence[str]
) -> str:
    listed = [f"{name}: {value}" for name, value in facts.items()]
    sections = [f"**{_markdown_text(title)}**", _bullets(listed)]
    for table in tables:
        sides = ["left" if left else "right" for left in table.left]
        cells = table.frame(_markdown_text)
        sections.append(cells.to_markdown(index=False, colalign=sides, disable_numparse=True))
    return "\n\n".join(section for section in [*sections, _bullets(notes)] if section) + "\n"


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {_markdown_text(line)}" for line in lines)


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
