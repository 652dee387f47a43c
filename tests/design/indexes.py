"""Every kind of pandas index, as a function of its length."""

import datetime as dt
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd


def _cycle(values, n, **options):
    return pd.Index([values[i % len(values)] for i in range(n)], tupleize_cols=False, **options)


_ODD = [1, "1", 2.5, True, None, ("a", 1), b"\xff", Decimal("1.10"), dt.date(2020, 1, 2), pd.NA]
_ODD += [uuid.UUID(int=7), dt.time(9, 30), pd.Timedelta(5), dt.datetime(2020, 1, 2, tzinfo=dt.UTC)]
_ODD += [Fraction(1, 3), 1j, frozenset([1]), pd.Period("2020"), pd.Interval(0.5, np.inf)]

INDEXES = {
    "range": lambda n: pd.RangeIndex(2 * n, 0, -2, name="row"),
    "duplicates": lambda n: _cycle([5, 3, 3], n),
    "unsigned": lambda n: pd.Index(np.arange(n, dtype="uint64") + 2**63),
    "floats with gaps": lambda n: _cycle([0.1, np.nan, np.inf], n),
    "booleans": lambda n: _cycle([True, False], n),
    "text": lambda n: _cycle(["a/b", "", "é\0", "<b>", None], n, name="chain"),
    "string": lambda n: _cycle(["a", None], n, dtype="string"),
    "nullable": lambda n: _cycle([2**60 + 1, None], n, dtype="Int64", name=0),
    "arrow": lambda n: _cycle([1, None], n, dtype="int64[pyarrow]"),
    "arrow text": lambda n: _cycle(["a", "b"], n, dtype="utf8[pyarrow]"),
    "mixed objects": lambda n: _cycle(_ODD, n, dtype=object, name=("a", 1)),
    "categorical": lambda n: pd.CategoricalIndex(_cycle(["z", "a"], n), ["z", "q", "a"], True),
    "bins": lambda n: pd.CategoricalIndex(pd.cut(np.arange(n), 3)),
    "dates": lambda n: pd.date_range("2020", periods=n, unit="s"),
    "zoned": lambda n: pd.date_range("2021-10-30", periods=n, freq="h", tz="Europe/Paris"),
    "offset": lambda n: pd.DatetimeIndex(_cycle(["2021-01-01T00:00+05:30", None], n)),
    "durations": lambda n: pd.to_timedelta(np.arange(n) ** 2, "D"),
    "periods": lambda n: pd.period_range("2020", periods=n, freq="Q-NOV"),
    "intervals": lambda n: pd.interval_range(0, n, closed="left"),
    "multi": lambda n: pd.MultiIndex.from_arrays(
        [
            pd.Categorical(_cycle(["b", "a", None], n)),
            pd.date_range("2020", periods=n, tz="UTC"),
            _cycle([1, 2], n),
        ],
        names=["unit", None, "draw"],
    ),
}
