"""The arguments, beside the formula, that say how the data are to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from causalimpute.design.weights import UNWEIGHTED, Weighting


@dataclass(frozen=True)
class Options:
    treatment: str | None = None
    control: Any = None
    missing: str = "raise"
    center: bool = True
    event: Any = None
    exposure: str | None = None
    binary: bool | None = None  # whether the family wants a two-valued outcome; None to decide
    context: Mapping[str, Any] = field(default_factory=dict)
    caller: str = "Model"  # what the user called, so that errors offer only what it takes
    sigma: str | None = None  # the terms of the regression for the scale
    randomized: bool = True  # False if, unknown to the formula, units were not assigned singly
    weighting: Weighting = UNWEIGHTED
    propensity: bool | str = False
    known_propensity: str | None = None
    received: str | None = None
    horizon: float | None = None
