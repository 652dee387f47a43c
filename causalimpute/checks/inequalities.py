"""The instrumental inequalities (Balke and Pearl; Kitagawa): no share of compliers is negative.

Assignment moves only compliers into treatment. So it cannot lower the share of units that take the
treatment and have an outcome in some range, nor raise the share that do not and have one there.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from causalimpute.arrays import Array
from causalimpute.compliance.designs import received, strata_present
from causalimpute.design import Design
from causalimpute.display.report import format_number
from causalimpute.effects.design_based.estimator import Estimator

FALSE_ALARM = 0.01  # over all the inequalities
_MOST_RANGES, _UNITS_PER_RANGE = 8, 60
_COLUMNS = ["received", "outcome", "estimate", "se", "p_value"]


def inequalities(design: Design) -> pd.DataFrame:
    """As `Check.inequalities`. A treatment that compliers alone receive has nothing to test."""
    took, y, strata = received(design), design.rows.y, strata_present(design)
    estimator, rows = Estimator(design, None, rate=False), []
    for taken in (k for k, other in enumerate(("never", "always")) if other in strata):
        for label, inside in _ranges(design):
            found = estimator.of(np.where(np.isnan(y), np.nan, inside & (took == taken)))
            share = (1 if taken else -1) * found.effect.item()
            # An arm with no unit in the range shows no variance, so it is at least the pooled one.
            pooled = np.clip(np.average(found.mean[0], weights=design.counts[0]), 0, 1)
            least = pooled * (1 - pooled) * np.sum(1 / design.counts[0])
            se = np.sqrt(max(found.effect_variance.item(), least, 1e-300))
            p = special.stdtr(found.effect_dof.item(), share / se)
            rows.append((taken, label, share, se, p if found.sampled.min() > 1 else 1.0))
    frame = pd.DataFrame(rows, columns=_COLUMNS)
    frame["p_value"] = np.minimum(frame["p_value"] * len(frame), 1)
    return frame.assign(violated=frame["p_value"] < FALSE_ALARM)


def describe_inequalities(frame: pd.DataFrame) -> str:
    if not frame["violated"].any():
        return (
            "No share of compliers is negative beyond chance. The assumptions imply that, but it "
            "does not prove them: see exclusion_sensitivity()."
        )
    return (
        "The data violate the instrumental inequalities: some share of compliers would have to be "
        "negative. Assignment affects those whose treatment it does not change, or there are "
        "defiers, or it was not random. Report ate(); see exclusion_sensitivity(), or pass "
        "exclusion=False."
    )


def _ranges(design: Design) -> Iterator[tuple[str, Array]]:
    """Each of a few values, or else ranges that hold about equal shares."""
    y, seen = design.rows.y, ~np.isnan(design.rows.y)
    if len(values := np.unique(y[seen])) <= _MOST_RANGES:
        labels = design.outcome_levels or [format_number(value) for value in values]
        yield from ((str(label), y == value) for label, value in zip(labels, values))
        return
    count = np.clip(design.counts[0].sum() // _UNITS_PER_RANGE, 2, _MOST_RANGES)
    levels, weights = np.arange(1, count + 1) / count, design.rows.sizes[seen]
    tops = np.unique(np.quantile(y[seen], levels, method="inverted_cdf", weights=weights))
    for low, high in zip([-np.inf, *tops], tops):
        start = "up to" if np.isinf(low) else f"over {format_number(low)}, to"
        yield f"{start} {format_number(high)}", (y > low) & (y <= high)
