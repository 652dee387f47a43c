"""One factor fitted to data: its levels and contrasts, or the state of its transforms."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import C
from formulaic.utils.cast import as_columns

from causalimpute.arrays import Array
from causalimpute.design.expression import Expression
from causalimpute.design.labels import (
    codes_among,
    find_levels,
    is_numeric,
    is_text,
    refuse_near_duplicates,
    refuse_text_numbers,
)
from causalimpute.exceptions import CausalImputeError


class NotFiniteError(CausalImputeError):
    """Keeps its parts, so that counts from several partitions can be added."""

    def __init__(self, name: str, rows: int) -> None:
        super().__init__(name, rows)

    def __str__(self) -> str:
        name, rows = self.args
        return (
            f"{name} is infinite or undefined in {rows:,} row{'s' * (rows != 1)}. "
            "Correct or remove them, or change the transform (for the log of an outcome with "
            'zeros, use family="hurdle_lognormal").'
        )


def refuse_infinite(name: str, values: Array) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        raise NotFiniteError(name, int((~finite.reshape(len(values), -1).all(axis=1)).sum()))


@dataclass
class Coding:
    """Values are codes (rows,) for a categorical factor, and floats (rows, columns) otherwise."""

    factor: Expression
    state: dict[str, Any]
    levels: pd.Index | None = None
    contrasts: dict[bool, Array] = field(default_factory=dict)  # by whether the rank is reduced
    fields: tuple[Any, ...] = ()  # names of the columns of a spline or the like
    metadata: Any = None

    @classmethod
    def fit(
        cls, factor: Expression, frame: pd.DataFrame, state: dict[str, Any]
    ) -> tuple[Coding, Array]:
        if factor.code is not None:
            for name in factor.arithmetic:
                # One infinity under center() would spoil every row, and hide its own.
                if frame[name].dtype.kind == "f" and not factor.fills_gaps:
                    refuse_infinite(name, frame[name].to_numpy())
        raw = factor.evaluate(frame, state)
        coding = cls(factor, state, metadata=getattr(raw, "__formulaic_metadata__", None))
        declared = coding.metadata is not None and coding.metadata.kind.value == "categorical"
        plain = getattr(raw, "__wrapped__", raw)
        if isinstance(plain, dict) or np.ndim(plain) == 2:
            coding.fields = tuple(_spread(raw))
            return coding, coding._numbers(raw, len(frame))
        column = coding._one_column(plain, len(frame))
        if is_numeric(column) and not declared:
            return coding, coding._numbers(raw, len(frame))
        if not declared and column.dtype.kind in "mMc":
            raise CausalImputeError(
                f"{factor.text} is {column.dtype}, neither a number nor a label. Convert it to a "
                f"number (of days, say), or write C({factor.text}) for one level a value."
            )
        codes, coding.levels = find_levels(column)
        if not declared and is_text(column):
            refuse_text_numbers(factor.text, pd.Series(coding.levels))
            way_out = f", or write C({factor.text}) if they really differ"
            refuse_near_duplicates(factor.text, coding.levels[:10_000], way_out)
        coding._refuse_undefined(column)
        return coding, codes

    @property
    def width(self) -> int:
        return max(len(self.fields) if self.levels is None else len(self.levels) - 1, 1)

    def stand_in(self) -> Any:
        """One row of this factor, enough for formulaic to name and code its columns."""
        if self.levels is not None:
            row = pd.Series(pd.Categorical.from_codes([0], self.levels))
            return C(row) if self.metadata is None else FactorValues(row, metadata=self.metadata)
        if not self.fields:
            return np.zeros(1)
        values = dict.fromkeys(self.fields, np.zeros(1))
        return FactorValues(values, metadata=self.metadata) if self.metadata else values

    def adopt(self, contrasts: Any) -> None:
        """Take formulaic's coding matrices, with one row for each of our levels."""
        rows = codes_among(self.factor.text, pd.Series(self.levels), pd.Index(contrasts.levels))
        for reduced in (False, True):
            self.contrasts[reduced] = np.asarray(contrasts.get_coding_matrix(reduced), float)[rows]

    def count(self, reduced: bool) -> int:
        if self.levels is None:
            return self.width - reduced
        if not self.contrasts:
            raise CausalImputeError(f"{self.factor.text} has a coding that is not supported.")
        return int(self.contrasts[reduced].shape[1])

    def evaluate(self, frame: pd.DataFrame) -> Array:
        raw = self.factor.evaluate(frame, self.state)
        if self.levels is None:
            return self._numbers(raw, len(frame))
        column = self._one_column(getattr(raw, "__wrapped__", raw), len(frame))
        self._refuse_undefined(column)
        return codes_among(self.factor.text, column, self.levels)

    def column(self, values: Array, reduced: bool, j: int) -> Array:
        if self.levels is not None:
            return self.contrasts[reduced][:, j].take(values)
        # A spline that spans the intercept loses its first column.
        return values[:, j + reduced]

    def _one_column(self, values: Any, rows: int) -> pd.Series:
        if np.shape(values) != (rows,):
            raise CausalImputeError(f"{self.factor.text} must give one value for each row.")
        return pd.Series(values, copy=False)

    def _refuse_undefined(self, column: pd.Series) -> None:
        if column.hasnans:
            raise NotFiniteError(self.factor.text, int(column.isna().sum()))

    def _numbers(self, raw: Any, rows: int) -> Array:
        parts = _spread(raw).values() if self.fields else [getattr(raw, "__wrapped__", raw)]
        columns = [self._one_column(part, rows) for part in parts]
        if not all(is_numeric(column) for column in columns):
            refuse_text_numbers(self.factor.text, columns[0])
            raise CausalImputeError(f"{self.factor.text} must be numeric, not {columns[0].dtype}.")
        arrays = [column.to_numpy(float) for column in columns]
        values = np.stack(arrays).T if self.fields else arrays[0][:, None]
        refuse_infinite(self.factor.text, values)
        return values


def _spread(raw: Any) -> dict[Any, Any]:
    return {key: value for key, value in as_columns(raw).items() if not str(key).startswith("__")}
