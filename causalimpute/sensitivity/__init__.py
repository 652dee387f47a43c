"""How much of a conclusion is assumption: rho, the priors, and power scaling."""

from causalimpute.sensitivity.power import PowerSensitivity
from causalimpute.sensitivity.priors import PriorSensitivity
from causalimpute.sensitivity.rho import RhoSensitivity
from causalimpute.sensitivity.scenarios import PriorGrid, prior_grid
from causalimpute.sensitivity.tipping import TippingPoint

__all__ = [
    "PowerSensitivity",
    "PriorGrid",
    "PriorSensitivity",
    "RhoSensitivity",
    "TippingPoint",
    "prior_grid",
]
