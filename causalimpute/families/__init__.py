"""Outcome distributions. One class holds all that is particular to each."""

from __future__ import annotations

import numpy as np

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError, check_choice, listing
from causalimpute.families.base import NUMPY, Family, Likelihood, Parameters, Part
from causalimpute.families.bernoulli import Bernoulli
from causalimpute.families.counts import NegativeBinomial, Poisson
from causalimpute.families.gamma import Gamma
from causalimpute.families.gaussian import Gaussian, LogNormal
from causalimpute.families.hurdle import HurdleGamma, HurdleLogNormal
from causalimpute.families.student_t import StudentT

__all__ = ["FAMILIES", "NUMPY", "Family", "Likelihood", "Parameters", "Part"]

# Narrowest support first: the order in which they are suggested.
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Bernoulli(),
        NegativeBinomial(),
        Poisson(),
        LogNormal(),
        Gamma(),
        HurdleLogNormal(),
        HurdleGamma(),
        Gaussian(),
        StudentT(),
    )
}
_OTHER_NAMES = {"normal": "gaussian", "t": "student_t"} | dict.fromkeys(
    ["binomial", "binary", "logit", "logistic"], "bernoulli"
)


def family_named(name: str) -> Family:
    if (usual := _OTHER_NAMES.get(str(name).casefold())) is not None:
        raise CausalImputeError(f"Unknown family {name!r}. Did you mean {usual!r}?")
    check_choice("family", name, list(FAMILIES))
    return FAMILIES[name]


def default_family(two_valued: bool) -> Family:
    return FAMILIES["bernoulli" if two_valued else "gaussian"]


def check_support(family: Family, outcome: str, y: Array) -> None:
    y = y[~np.isnan(y)]
    outside = y[~family.in_support(y)]
    if len(outside):
        suited = [f'"{name}"' for name, other in FAMILIES.items() if other.in_support(y).all()]
        raise CausalImputeError(
            f"The {family.name} family needs an outcome that is {family.support}, but {outcome} "
            f"has {len(outside):,} other values, such as {listing(np.unique(outside[:3]))}. "
            f"Try family={' or '.join(suited[:3])}."
        )
