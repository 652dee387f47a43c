"""Whether the arms have the sizes that were intended: the test of sample ratio mismatch."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.display.report import Report, Reported
from causalimpute.exceptions import CausalImputeError, check_number, check_probability, listing

_MISMATCH = 0.001  # every experiment is tested, so false alarms must be rare


@dataclass(frozen=True, repr=False, eq=False)
class Allocation(Reported):
    """Pearson's test of the arms' sizes. Made by `Model.overlap` when it is given `shares`.

    Attributes
    ----------
    p_value
        The chance of sizes as far from those intended, if each unit or cluster was assigned
        independently.
    """

    sizes: pd.DataFrame
    p_value: float
    dropped: int

    @property
    def mismatch(self) -> bool:
        """Whether the p-value is below 0.001."""
        return self.p_value < _MISMATCH

    @property
    def verdict(self) -> str:
        """The finding, in words."""
        p = "p < 1e-10" if self.p_value < 1e-10 else f"p = {self.p_value:.2g}"
        if not self.mismatch:
            return f"The arms' sizes agree with the intended shares ({p})."
        return (
            f"Sample ratio mismatch: chance does not explain the arms' sizes ({p}). Units were "
            "probably lost or added in one arm after assignment, which can bias every effect. "
            "Find the cause before you use the results."
        ) + f" The {self.dropped:,} dropped rows are not counted." * bool(self.dropped)

    def _report(self) -> Report:
        return Report("Sizes of the arms", tables={"": self.sizes}, notes=[self.verdict])


def check_allocation(design: Design, shares: Any) -> Allocation:
    """Where clusters were assigned whole, it is they that are counted."""
    intended, counts, counted = _intended(design, shares), design.counts.sum(axis=0), "units"
    if (clusters := design.rows.clusters) is not None:
        first = np.unique(clusters, return_index=True)[1]
        counts, counted = np.bincount(design.rows.arm[first], minlength=len(counts)), "clusters"
    expected = intended * counts.sum()
    p_value = special.chdtrc(len(counts) - 1, np.sum((counts - expected) ** 2 / expected))
    sizes = pd.DataFrame(
        {
            counted: counts,
            "expected": expected,
            "share": counts / counts.sum(),
            "intended": intended,
        },
        pd.Index(design.arms, name="arm", tupleize_cols=False),
    )
    return Allocation(sizes, float(p_value), design.dropped)


def _intended(design: Design, shares: Any) -> Array:
    arms = design.arms
    if isinstance(shares, str) and shares == "equal":
        return np.full(len(arms), 1 / len(arms))
    if isinstance(shares, numbers.Real) and len(arms) == 2:
        treated = check_probability("The treated share", shares)
        return np.array([1 - treated, treated])
    if not isinstance(shares, Mapping):
        raise CausalImputeError(
            f'shares is "equal", or gives each arm its own, as {dict.fromkeys(arms, 1)}; with two '
            f"arms it may be the share that is treated. Got {shares!r}."
        )
    weights = np.zeros(len(arms))
    for arm, share in shares.items():
        weights[design.arm_position(arm)] = check_number(f"The share of {arm!r}", share)
    if lacking := [arm for arm, weight in zip(arms, weights) if not 0 < weight < math.inf]:
        raise CausalImputeError(f"shares needs a positive number for {listing(lacking)} too.")
    return weights / weights.sum()
