"""Inverse chances of assignment, by which each arm stands for the units that are averaged over."""

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.propensity import Propensity
from causalimpute.exceptions import CausalImputeError

NEEDS_EVERY_CHANCE = (
    "This needs every unit's chance of every arm, and with three arms or more known_propensity= "
    "gives only one. Use ate(), or name the columns that set the chances, as propensity='C(block)'."
)
_LEAST_CHANCE = 1e-100


def chances(design: Design) -> Array:
    """Each row's chance of each arm: (rows, arms)."""
    if design.propensity is None:
        raise CausalImputeError(
            "Scores and weights need a model of assignment. Pass propensity=True to ci.Model."
        )
    if "chances" not in design.cache:
        design.cache["chances"] = np.maximum(design.propensity.chances(design.rows), _LEAST_CHANCE)
    return design.cache["chances"]


def can_weight(design: Design, target: int | None) -> bool:
    """One arm's units as the target need everyone's chance of that arm, which may be unknown."""
    return target is None or design.propensity is None or not np.isnan(chances(design)).any()


def inverse_chances(design: Design, target: int | None, capped: bool = True) -> Array:
    """Each unit's weight, with a mean of one in each arm. `target` is an arm, or None for all.

    A modelled chance near zero is mostly the model's extrapolation. So no unit may stand for more
    of the target than one over the root of the smaller one's size (Ionides's truncation), which
    leaves the estimate consistent. The regression makes up the covariates' means.
    """
    rows, chance = design.rows, chances(design)
    own = chance[np.arange(len(chance)), rows.arm]
    weight = 1 / own if target is None else chance[:, target] / own
    mass = rows.sizes * rows.survey_weights
    if capped and isinstance(design.propensity, Propensity):
        averaged = slice(None) if target is None else rows.arm == target
        sizes = np.minimum(design.counts.sum(axis=0), rows.sizes[averaged].sum())
        most = mass[averaged].sum() / np.sqrt(sizes[rows.arm]) * rows.sizes / mass
        weight = np.minimum(weight, np.maximum(most, 1))
    return weight * (np.bincount(rows.arm, mass) / np.bincount(rows.arm, mass * weight))[rows.arm]
