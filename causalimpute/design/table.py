"""The user's frame, of which a polars or Arrow column is converted only when it is asked for."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from causalimpute.design.names import find_column, unknown_column
from causalimpute.exceptions import CausalImputeError

_VIEWS = {
    pd.ArrowDtype(pa.string_view()): pa.large_string(),
    pd.ArrowDtype(pa.binary_view()): pa.large_binary(),
}


def is_dask(data: Any) -> bool:
    """Without importing Dask: whoever has one of its frames has done that."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # our own, with text for names; it shares memory until written to
    native: Any = None  # a polars or Arrow frame, among whose rows `frame.index` gives positions

    @staticmethod
    def of(data: Any) -> Table:
        if is_dask(data):
            raise CausalImputeError(
                "This needs the rows in memory, and only Model takes a Dask frame. Pass "
                "data.compute(), or a sample: data.sample(frac=...).compute()."
            )
        if isinstance(data, Mapping):
            one_row = all(np.isscalar(value) for value in data.values())
            columns = {name: as_column(str(name), values) for name, values in data.items()}
            try:
                data = pd.DataFrame([data] if one_row else columns)
            except ValueError as error:
                raise CausalImputeError(
                    f"data must map each name to one value for each row: {error}."
                ) from None
        if isinstance(data, pd.DataFrame):
            return Table(_without_views(data.set_axis([str(n) for n in data.columns], axis=1)))
        try:
            other = nw.from_native(data, pass_through=True)
        except nw.exceptions.DuplicateError:
            raise CausalImputeError("Several columns have one name. Rename all but one.") from None
        if not isinstance(other, nw.DataFrame):
            way_out = "data.collect()" if isinstance(other, nw.LazyFrame) else "a pd.DataFrame"
            raise CausalImputeError(
                f"data must be a pandas, polars or Arrow frame, not a {type(data).__name__}. "
                f"Pass {way_out}."
            )
        return Table(pd.DataFrame(index=range(len(other))), other.clone().to_native())

    @property
    def columns(self) -> list[str]:
        theirs = [] if self.native is None else nw.from_native(self.native).columns
        return [*theirs, *(name for name in self.frame.columns if name not in theirs)]

    @property
    def text_columns(self) -> list[str]:
        schema = {} if self.native is None else nw.from_native(self.native).schema
        theirs = [n for n, dtype in schema.items() if dtype in (nw.String, nw.Categorical, nw.Enum)]
        return theirs + [str(n) for n, dtype in self.frame.dtypes.items() if dtype.kind in "OU"]

    def having(self, names: Iterable[str]) -> pd.DataFrame:
        """`frame`, with these columns among its own."""
        frame, columns, converted = self.frame, self.columns, {}
        for name in names:
            if (found := find_column(name, columns)) is None:
                raise unknown_column(name, columns, frame.index.names)
            if found not in frame:
                converted[found] = _to_pandas(nw.from_native(self.native)[found])
        return with_columns(frame, converted)


def with_columns(frame: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A new frame, with all added at once: inserting into a wide one makes pandas warn."""
    if not columns:
        return frame.copy(deep=False)
    return pd.concat([frame, pd.DataFrame(columns, frame.index, copy=False)], axis=1)


def _without_views(frame: pd.DataFrame) -> pd.DataFrame:
    """Recast Arrow's view types, from which pandas cannot select rows."""
    for position, dtype in enumerate(frame.dtypes):
        if dtype in _VIEWS:
            frame.isetitem(position, _recast(frame.iloc[:, position]))
    if frame.index.dtype in _VIEWS:
        frame.index = pd.Index(_recast(frame.index), name=frame.index.name)
    return frame


def _recast(views: Any) -> Any:
    return pd.arrays.ArrowExtensionArray(pa.array(views.array).cast(_VIEWS[views.dtype]))


def as_column(name: str, values: Any) -> Any:
    """Values that pandas would misread, as a pandas array. Any others stay as they are."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return from_arrow(name, values).array
    if nw.dependencies.is_polars_series(values):
        return _to_pandas(nw.from_native(values, series_only=True)).array
    if isinstance(values, list) and any(value is None for value in values):
        return pd.Series(values, dtype=object).array
    return values


def _to_pandas(column: nw.Series[Any]) -> pd.Series:
    if column.dtype in (nw.Int128, nw.UInt128, nw.Object):  # which Arrow lacks
        return pd.Series(column.to_list(), dtype=object)
    converted = from_arrow(column.name, column.to_arrow())
    if column.dtype == nw.Categorical and column.implementation.is_polars():
        # Their order is that in which the process first met them, and polars sorts them as text.
        return converted.astype("str").astype("category")
    return converted


def from_arrow(name: str, values: Any) -> pd.Series:
    """Integers with nulls come as objects, since floats would merge 64-bit IDs."""
    try:
        return values.to_pandas(integer_object_nulls=True)
    except (NotImplementedError, ValueError) as error:
        raise CausalImputeError(
            f"{name!r} is {values.type}, which pandas cannot read ({error}). "
            "Cast it to numbers or text."
        ) from None
