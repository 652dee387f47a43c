"""One factor fitted to data: its levels and contrasts, or the state of its transforms."""

from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import C
from formulaic.utils.cast import as_columns

from causalimpute.arrays import Array
from causalimpute.design.expression import Expression, unwrapped
from causalimpute.design.labels import (
    as_numbers,
    check_labels,
    codes_among,
    find_levels,
    is_numeric,
    is_text,
    refuse_text_numbers,
)
from causalimpute.design.names import quoted
from causalimpute.design.term_count import MAX_COLUMNS
from causalimpute.design.transforms import State
from causalimpute.design.weights import proportional_sample
from causalimpute.exceptions import CausalImputeError

# Past this a square overflows. Such values are codes for "missing", as Stata's 8.99e307 is.
_HUGE = 1e100
_UNITS_TO_LEARN_FROM = 200_000


class NotFiniteError(CausalImputeError):
    """Keeps its parts, so that counts from several partitions can be added."""

    def __init__(self, name: str, rows: int) -> None:
        super().__init__(name, rows)

    def __str__(self) -> str:
        name, rows = self.args
        way_out = "Correct or remove them"
        if "log" in name and "(" in name:
            way_out = (
                "A log needs positive values: remove those rows, use np.log1p, or for an outcome "
                'with zeros, leave out the log and pass family="hurdle_lognormal"'
            )
        return f"{name} is infinite or undefined in {rows:,} row{'s' * (rows != 1)}. {way_out}."


def refuse_infinite(name: str, values: Array) -> None:
    if values.size and not -_HUGE < values.min() <= values.max() < _HUGE:
        usable = (np.abs(values) < _HUGE).reshape(len(values), -1).all(axis=1)
        raise NotFiniteError(name, int((~usable).sum()))


@dataclass
class Coding:
    """Values are codes (rows,) for a categorical factor, and floats (rows, columns) otherwise."""

    factor: Expression
    state: State
    levels: pd.Index | None = None
    contrasts: dict[bool, Array] = field(default_factory=dict)  # by whether the rank is reduced
    fields: tuple[Any, ...] = ()  # names of the columns of a spline or the like
    metadata: Any = None

    @classmethod
    def classify(
        cls, factor: Expression, frame: pd.DataFrame, state: State
    ) -> tuple[Coding, Array | pd.Series]:
        """The factor's floats, or a series of its labels. Any part of the data is judged alike."""
        raw = _evaluate(factor, frame, state)
        coding = cls(factor, state, metadata=getattr(raw, "__formulaic_metadata__", None))
        plain = unwrapped(raw)
        if isinstance(plain, dict) or np.ndim(plain) == 2:
            coding.fields = tuple(_spread(raw))
            return coding, coding._numbers(raw, len(frame))
        column = coding._one_column(plain, len(frame))
        if is_numeric(column) and not coding.declared:
            return coding, coding._numbers(raw, len(frame))
        coding._refuse_undefined(column)
        return coding, column

    @classmethod
    def fit(cls, factor: Expression, frame: pd.DataFrame, state: State) -> tuple[Coding, Array]:
        coding, column = cls.classify(factor, frame, state)
        if not isinstance(column, pd.Series):
            return coding, column
        if not coding.declared and column.dtype.kind in "mMc":
            raise CausalImputeError(
                f"{factor.text} is {column.dtype}, neither a number nor a label. Convert it to a "
                f"number (of days, say), or write C({factor.text}) for one level a value."
            )
        for name in sorted(factor.arithmetic):
            if coding.declared and is_numeric(frame[name]) and frame[name].abs().max() > 2**53:
                raise CausalImputeError(
                    f"{factor.text} computes with {name!r} as floats, which cannot tell such long "
                    "numbers apart. Compute the labels beforehand, as a column."
                )
        distinct = pd.Series(column.unique())
        if not coding.declared:
            for name in sorted(factor.arithmetic) if is_text(column) else ():
                refuse_text_numbers(name, frame[name])  # "20" * 2 is "2020"
            refuse_text_numbers(factor.text, distinct, may_be_labels=factor.code is None)
        if len(distinct) > MAX_COLUMNS:  # said now, as sorting a million IDs is slow
            raise CausalImputeError(
                f"{factor.text} has {len(distinct):,} levels, past the limit of {MAX_COLUMNS:,} "
                "columns. Leave out an ID column, and write groups as "
                f"(1 | {quoted(factor.columns[0]) if factor.columns else 'group'})."
            )
        codes, coding.levels = find_levels(column)
        check_labels(factor.text, coding.levels, factor.code is not None or not is_text(column))
        return coding, codes

    def __getstate__(self) -> bytes:
        # The metadata of C() holds a closure.
        return cloudpickle.dumps(self.__dict__)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))

    @property
    def declared(self) -> bool:
        """Whether the formula says that the values are labels, as C() does."""
        return self.metadata is not None and self.metadata.kind.value == "categorical"

    @property
    def width(self) -> int:
        return max(len(self.fields) if self.levels is None else len(self.levels) - 1, 1)

    def stand_in(self) -> Any:
        """This factor without rows, enough for formulaic to name and code its columns."""
        if self.levels is not None:
            row = pd.Series(pd.Categorical.from_codes([], self.levels))
            return C(row) if self.metadata is None else FactorValues(row, metadata=self.metadata)
        if not self.fields:
            return np.zeros(0)
        values = dict.fromkeys(self.fields, np.zeros(0))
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
        raw = _evaluate(self.factor, frame, self.state)
        if self.levels is None:
            return self._numbers(raw, len(frame))
        column = self._one_column(unwrapped(raw), len(frame))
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
        parts = _spread(raw).values() if self.fields else [unwrapped(raw)]
        arrays = [as_numbers(self.factor.text, self._one_column(part, rows)) for part in parts]
        values = np.stack(arrays).T if self.fields else arrays[0][:, None]
        refuse_infinite(self.factor.text, values)
        return values


def learn_from_units(factor: Expression, frame: pd.DataFrame, count: Array, state: State) -> None:
    """Let transforms learn from the units that the rows stand for, as knots and means must."""
    if factor.code is None:
        return
    learnt: State = {}
    _evaluate(factor, frame, learnt)
    frame = frame[list(factor.columns)]
    if learnt:
        units = frame.iloc[proportional_sample(count, _UNITS_TO_LEARN_FROM)]
        _evaluate(factor, units.reset_index(drop=True), state)
    # Anything else that looks at other rows, as `x > x.median()` does, would count rows.
    rows = proportional_sample(count, 4 * len(frame) + 1000)
    alone, among = (
        np.asarray(_as_frame(_evaluate(factor, f, state)))
        for f in (frame, frame.iloc[rows].reset_index(drop=True))
    )
    same = np.allclose if alone.dtype.kind == "f" else np.array_equal
    if len(among) == len(rows) and not pd.isna(alone).any() and not same(alone[rows], among):
        raise CausalImputeError(
            f"{factor.text} depends on other rows than a unit's own, and would count each row "
            "once, however many units it stands for. Use center() or scale(), which count the "
            "units, or compute the column beforehand."
        )


def _evaluate(factor: Expression, frame: pd.DataFrame, state: State) -> Any:
    for name in sorted(factor.arithmetic - factor.filled):
        # An expression such as `x > 0` would hide an infinity.
        if frame[name].dtype.kind == "f":
            refuse_infinite(name, frame[name].to_numpy())
    return factor.evaluate(frame, state)


def _as_frame(raw: Any) -> pd.DataFrame:
    plain = unwrapped(raw)
    return pd.DataFrame(_spread(raw) if isinstance(plain, dict) else np.atleast_1d(plain))


def _spread(raw: Any) -> dict[Any, Any]:
    return {key: value for key, value in as_columns(raw).items() if not str(key).startswith("__")}
