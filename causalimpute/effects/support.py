"""Which average effects the arms' overlap supports, judged from the chances of assignment."""

from dataclasses import dataclass

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.propensity import Propensity
from causalimpute.effects.design_based.weighting import can_weight, chances, inverse_chances

ESTIMANDS = ("ATE", "ATT", "ATC")
_MOST_INFLATION = 5.0  # of an effect's variance, by the weights
_MOST_UNMATCHED = 0.1  # of the units averaged over
_BY_CHANCE = 10.0  # times the share that an arm would miss if it were like the others


@dataclass(frozen=True)
class Support:
    """How well each arm can stand for one target: all units, or those of one arm."""

    units: Array  # (arms,): with an observed outcome
    effective: Array  # Kish's effective number of those, under the weights
    heaviest: Array  # the share of the arm's weight that its heaviest unit has
    unmatched: Array  # the share of the target that is less likely to be in the arm than any in it

    @classmethod
    def of(cls, design: Design, target: int | None) -> Support:
        if ("support", target) in design.cache:
            return design.cache["support", target]
        rows, weight = design.rows, inverse_chances(design, target, capped=False)
        count = rows.sizes * ~np.isnan(rows.y)
        averaged = rows.sizes * (True if target is None else rows.arm == target)
        found = []
        for k, chance in enumerate(chances(design).T):
            own = (rows.arm == k) & (count > 0)
            share = weight[own] / (count[own] @ weight[own])
            # A known chance, however small, is one that the design gave.
            beyond = (chance < chance[own].min()) & isinstance(design.propensity, Propensity)
            unmatched = np.average(beyond, weights=averaged)
            found.append([1 / (count[own] @ share**2), share.max(), unmatched])
        design.cache["support", target] = cls(design.counts[0], *np.transpose(found))
        return design.cache["support", target]

    def strain(self, design: Design, pair: list[int]) -> str:
        """What is wrong with a comparison of two arms, as the end of a sentence; or nothing."""
        faults, names = [], [f"{design.treatment}={arm!r}" for arm in design.arms]
        if np.sum(1 / self.effective[pair]) > _MOST_INFLATION * np.sum(1 / self.units[pair]):
            k = pair[self.effective[pair].argmin()]
            faults.append(
                f"rests on a few extreme weights: the {self.units[k]:,} units with {names[k]} "
                f"count for {self.effective[k]:,.0f}"
            )
        beyond = [
            k for k in pair if self.unmatched[k] > max(_MOST_UNMATCHED, _BY_CHANCE / self.units[k])
        ]
        if beyond:
            k, *other = beyond
            faults.append(
                f"is an extrapolation: {self.unmatched[k]:.0%} of the units that it averages over "
                f"are unlike any with {names[k]}"
                + "".join(
                    f", and {self.unmatched[j]:.0%} unlike any with {names[j]}" for j in other
                )
            )
        return ". It ".join(faults)


def target_of(estimand: str, arm: int, base: int) -> int | None:
    """The arm whose units an estimand averages over, or None for all."""
    return {"ATE": None, "ATT": arm, "ATC": base}[estimand]


def caveat(design: Design, estimand: str, base: int = 0) -> str:
    """Sentences on an estimand that the data do not support, and on which ones they do."""
    if design.propensity is None or not (fault := _fault(design, estimand, base)):
        return ""
    sound = [n for n in ESTIMANDS if can_weight(design, 0) and not _fault(design, n, base)]
    if sound:
        calls = " or ".join(f"{name.lower()}()" for name in sound)
        advice = f"The data support the {' and the '.join(sound)}: report {calls}."
    else:
        advice = (
            "No average over these units is well supported. Keep those who had a fair chance of "
            "every arm, by Model.overlap().scores, and fit again."
        )
    return f"The {estimand} {fault}. {advice}"


def _fault(design: Design, estimand: str, base: int) -> str:
    for arm in (k for k in range(len(design.arms)) if k != base):
        if fault := Support.of(design, target_of(estimand, arm, base)).strain(design, [base, arm]):
            return fault
    return ""
