"""Outcome distributions. One class holds all that is particular to each."""

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.weights import COUNTS_SPELLING
from causalimpute.exceptions import CausalImputeError, check_choice, listing
from causalimpute.families.base import NUMPY, Family, Likelihood, Parameters, Part
from causalimpute.families.bernoulli import Bernoulli
from causalimpute.families.counts import NegativeBinomial, Poisson
from causalimpute.families.gamma import Gamma
from causalimpute.families.gaussian import Gaussian, LogNormal
from causalimpute.families.hurdle import HurdleGamma, HurdleLogNormal
from causalimpute.families.student_t import StudentT
from causalimpute.families.transformation import Ordinal, Semiparametric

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
# Those that take any outcome, since they learn its shape.
LEARNT: dict[str, Family] = {family.name: family for family in (Semiparametric(), Ordinal())}
_NAMED = FAMILIES | LEARNT
_OTHER_NAMES = {"normal": "gaussian", "t": "student_t"} | dict.fromkeys(
    ["binary", "logit", "logistic"], "bernoulli"
)


def as_family(family: str | Family) -> Family:
    """What was passed as `family=`."""
    if isinstance(family, type) and issubclass(family, Family):
        raise CausalImputeError(f"family= takes an instance. Write family={family.__name__}().")
    if isinstance(family, Family):
        return family
    if str(family).casefold() == "binomial":
        raise CausalImputeError(
            f'For a two-valued outcome, the family is "bernoulli". For events out of a number of '
            f"units, no family is needed. {COUNTS_SPELLING}"
        )
    if (usual := _OTHER_NAMES.get(str(family).casefold())) is not None:
        raise CausalImputeError(f"Unknown family {family!r}. Did you mean {usual!r}?")
    check_choice("family", family, list(_NAMED))
    return _NAMED[family]


def is_named(family: Family) -> bool:
    """Whether its name is enough to find it again."""
    return type(_NAMED.get(family.name)) is type(family)


def family_for(design: Design, chosen: Family | None) -> Family:
    """The chosen family, or else the one that the outcome's type calls for, ready for the data."""
    if design.horizon is not None:
        if chosen is not None and chosen.name != "semiparametric":
            raise CausalImputeError(
                f"The {chosen.name} family takes no censored times. Leave out family=: Surv() "
                "learns each arm's survival curve, whatever its shape."
            )
        chosen = LEARNT["semiparametric"]
    default = "ordinal" if design.outcome_scores else "gaussian"
    return (chosen or _NAMED["bernoulli" if design.outcome_levels else default]).learn(design)


def refuse_rounded_zeros(family: Family, outcome: str, y: Array, index: pd.Index) -> None:
    if (tiny := family.rounded_zeros(y)).any():
        raise CausalImputeError(
            f"{outcome} is as small as {y[tiny].min():.2g} for the unit labelled "
            f"{listing(index[tiny], 3)}, over 1e10 times below the rest, and on the log scale that "
            'would swamp the fit. If it means zero, set it to 0 and use family="hurdle_lognormal".'
        )


def check_support(family: Family, outcome: str, y: Array, count: int | None = None) -> None:
    """If `y` holds only telling examples of the outcomes, `count` is how many lie outside."""
    y = y[~np.isnan(y)]
    outside = y[~family.in_support(y)]
    if len(outside):
        suited = [f'"{name}"' for name, other in FAMILIES.items() if other.in_support(y).all()]
        raise CausalImputeError(
            f"The {family.name} family needs an outcome that is {family.support}, but {outcome} "
            f"has {count or len(outside):,} other values, such as "
            f"{listing(np.unique(outside[:3]))}. Try family={' or '.join(suited[:3])}."
        )
