"""Numbers such as 9999 or -99 that stand for a missing value. Read as numbers, they swamp a fit.

Being far out is not enough, as earnings are skewed. A value must also be one that codebooks use.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.expression import Expression
from causalimpute.design.formula import Formula
from causalimpute.design.names import quoted
from causalimpute.exceptions import CausalImputeError, listing

_POSITIVE = [
    code
    for nines in (10**digits - 1 for digits in range(2, 13))
    for code in (nines, nines - 1, nines - 2, nines // 9 * 8, nines // 9 * 7, nines + 0.9)
]
_CODES = frozenset([-9, -8, -7, 9, *_POSITIVE, *(-code for code in _POSITIVE)])
_FAR, _FAR_FOR_SALES = 4, 25  # times the size of any other value
_REPEATS = 3  # that make a code of a number below 99, which could be the extreme by chance
_FEW = 8  # distinct values
_RECODING = re.compile(r"[<>]|[=!]=|\b(replace|map|isin|where|mask|clip|minimum|maximum|q?cut)\(")


@dataclass(frozen=True)
class Sketch:
    """What decides whether a column holds codes. Those of partitions can be merged."""

    values: pd.Series  # a few, under the units' labels
    counts: Array  # of the units with 0, with 1 and with any other number

    @classmethod
    def of(cls, column: pd.Series, count: Array | None = None) -> Sketch:
        values = column.to_numpy()
        kinds = values == 0, values == 1, ~np.isnan(values)
        zeros, ones, known = (np.count_nonzero(k) if count is None else count @ k for k in kinds)
        return cls(_extremes(column), np.array([zeros, ones, known - zeros - ones]))

    @classmethod
    def merge(cls, parts: Sequence[Sketch]) -> Sketch:
        values = _extremes(pd.concat([part.values for part in parts]))
        return cls(values, np.sum([part.counts for part in parts], axis=0))

    @property
    def is_like_sales(self) -> bool:
        """Mostly zeros, and unlike a count or an answer to a question, hardly ever 1."""
        zeros, ones, others = self.counts
        return bool(zeros > ones + others and ones < others / 20)


type Extremes = dict[str, Sketch]  # by column


def find_extremes(
    formula: Formula, treatment: str, frame: pd.DataFrame, index: pd.Index, count: Array | None
) -> Extremes:
    """From each column that the formula takes at face value."""
    factors = [*([] if formula.weighting.trials else [formula.outcome]), *formula.factors]
    numbers = [n for f in factors for n in f.columns if f.code is None or n in f.arithmetic]
    recoded = {name for factor in factors if _may_recode(factor) for name in factor.columns}
    return {
        name: Sketch.of(frame[name].set_axis(index), count)
        for name in dict.fromkeys(numbers)
        if frame[name].dtype.kind in "if"
        and name not in (treatment, *recoded)
        and not formula.vouches_for(name)
    }


def _may_recode(factor: Expression) -> bool:
    calls_the_user = any(map(callable, factor.context.values()))
    return factor.code is not None and (calls_the_user or bool(_RECODING.search(factor.text)))


def merge_extremes(parts: Sequence[Extremes]) -> Extremes:
    names = dict.fromkeys(name for part in parts for name in part)
    return {n: Sketch.merge([part[n] for part in parts if n in part]) for n in names}


def _extremes(column: pd.Series) -> pd.Series:
    """The least and greatest values. If one is a code, a few units with each, and a few others."""
    column = column.dropna() if column.hasnans else column
    if _CODES.isdisjoint(ends := _ends(column)):
        return ends
    coded = column.isin(_CODES).to_numpy()
    firsts = column[coded].groupby(column.to_numpy()[coded]).head(_REPEATS)
    others = column[~coded].drop_duplicates()
    return pd.concat([firsts, _ends(others), others.iloc[:_FEW]])


def _ends(column: pd.Series) -> pd.Series:
    values = column.to_numpy()
    return column.iloc[[values.argmin(), values.argmax()] if len(values) else []]


def refuse_missing_codes(extremes: Extremes) -> None:
    for name, sketch in extremes.items():
        column = sketch.values
        if _CODES.isdisjoint(column):
            continue
        coded = column.isin(_CODES).to_numpy()
        codes, others = column[coded], column[~coded]
        low, high = others.min(), others.max()
        if not low < high:
            continue
        # Sales may have one dear product, and refunds up to the largest price.
        far, least = (_FAR_FOR_SALES, -column.max()) if sketch.is_like_sales else (_FAR, 0)
        apart = (codes.abs() > far * max(-low, high)) | ((codes < least) & (low >= 0))
        if others.nunique() < min(_FEW, (high - low) / 2):  # a list of prices, as 5, 20 and 99
            apart &= ~codes.between(0, 1000)
        found = codes[apart]
        if found.abs().max() >= 99 or found.value_counts().max() >= _REPEATS:
            values = [int(v) if v.is_integer() else v for v in sorted(set(found.tolist()))]
            raise CausalImputeError(
                f"{name!r} lies between {low:g} and {high:g}, except that units such as "
                f"{listing(found.index.unique()[:3])} have {listing(values)}, which looks like a "
                f"code for a missing value. If it is one, use data[{name!r}].replace({values}, "
                f"np.nan). If it is a real value, write I({quoted(name)}) in the formula."
            )
