"""How much of a conclusion is assumption: rho, priors, hidden bias, and a ranking's fit."""

from causalimpute.sensitivity.confounding import ConfoundingSensitivity
from causalimpute.sensitivity.power import PowerSensitivity
from causalimpute.sensitivity.priors import PriorSensitivity
from causalimpute.sensitivity.rho import RhoSensitivity
from causalimpute.sensitivity.scenarios import PriorGrid, prior_grid
from causalimpute.sensitivity.targeting import Targeting
from causalimpute.sensitivity.tipping import TippingPoint

__all__ = [
    "ConfoundingSensitivity",
    "PowerSensitivity",
    "PriorGrid",
    "PriorSensitivity",
    "RhoSensitivity",
    "Targeting",
    "TippingPoint",
    "prior_grid",
]
