"""What a family needs from all the outcomes of a Dask frame, found in one pass or in none."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows
from causalimpute.design.r_factors import merge_strata
from causalimpute.families import Family, check_support, refuse_rounded_zeros
from causalimpute.spec.cells import RESPONSE_FACTORS, factors_of


def check_outcomes(design: Design, family: Family) -> None:
    """Refuse any outside the family's support, and keep the factors of their transforms."""
    source = design.partitions
    if source is None or source.sample is None or design.outcome_levels or family.additive:
        return
    work = partial(_Outcomes.of, family, design.outcome, len(design.arms))
    if source.sample.complete:
        found = work(source.sample.rows, None)
    else:
        found = source.reduce(work, _Outcomes.merge)
    check_support(family, design.outcome, np.r_[found.examples, found.telling], found.outside)
    design.cache[RESPONSE_FACTORS] = found.factors


@dataclass(frozen=True)
class _Outcomes:
    outside: int  # the units whose outcome the family cannot take
    examples: Array  # the first of those
    telling: Array  # a few outcomes, which show which families can
    factors: dict[str, Array]

    @staticmethod
    def of(family: Family, outcome: str, arms: int, rows: Rows, _: Array | None) -> _Outcomes:
        refuse_rounded_zeros(family, outcome, rows.y, rows.data.index)
        seen = ~np.isnan(rows.y)
        y, factors = rows.y[seen], {}
        outside = ~family.in_support(y)
        for part in () if outside.any() else family.parts:
            if (response := family.response(part, rows.y)) is not rows.y:
                factors[part.prefix] = factors_of(rows, response, arms)
        telling = np.r_[_extremes(y), y[y != np.floor(y)][:1]]
        return _Outcomes(int(rows.sizes[seen][outside].sum()), y[outside][:3], telling, factors)

    @staticmethod
    def merge(parts: list[_Outcomes]) -> _Outcomes:
        outside, telling = sum(p.outside for p in parts), np.hstack([p.telling for p in parts])
        names = () if outside else parts[0].factors
        factors = {name: merge_strata([part.factors[name] for part in parts]) for name in names}
        return _Outcomes(outside, np.hstack([p.examples for p in parts])[:3], telling, factors)


def _extremes(y: Array) -> Array:
    return y[[y.argmin(), y.argmax()]] if len(y) else y
