"""The column that a name means, and the user's own series under the data's index."""

import keyword
import unicodedata
from collections.abc import Collection
from typing import Any

import pandas as pd

from causalimpute.exceptions import CausalImputeError, unknown


def visible(text: str) -> str:
    """Text without what a reader cannot see: odd spaces, byte-order marks, Unicode forms."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return " ".join(text.split())


def quoted(name: str) -> str:
    """A column's name as it is written in a formula."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column of this name, or the only one that reads the same, as `"age "` does."""
    if name in columns:
        return name
    wanted = visible(name.strip("`"))
    alike = {column for column in columns if visible(column) == wanted}
    return alike.pop() if len(alike) == 1 else None


def unknown_column(
    name: str, columns: Collection[str], index_names: Collection[Any] = ()
) -> CausalImputeError:
    if name in index_names:
        return CausalImputeError(
            f"{name!r} is in the index, not a column. Pass data.reset_index()."
        )
    if len(columns) == 1:
        (header,) = columns
        if separators := [s for s in ";\t|," if s in header]:
            return CausalImputeError(
                f"The data have the single column {header!r}, so no {name!r}. "
                f"Read the file with sep={separators[0]!r}."
            )
    return unknown("column", name, columns)


def aligned(name: str, values: Any, index: pd.Index) -> Any:
    """A series in the order of `index`. Values without an index stay as they are."""
    if not isinstance(values, pd.Series) or values.index.equals(index):
        return values
    comparable = values.index.is_unique and values.index.nlevels == index.nlevels
    if not comparable or not index.isin(values.index).all():
        raise CausalImputeError(
            f"{name} is a Series whose index does not match the data's, label for label. "
            "Make it a column of the data, and use that column's name."
        )
    return values.reindex(index)
