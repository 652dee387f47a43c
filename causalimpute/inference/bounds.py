"""The map by which samplers move a bounded parameter on an unbounded scale."""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Bounded:
    """A parameter between two bounds, as a function of an unbounded number."""

    lower: float
    upper: float

    @property
    def two_sided(self) -> bool:
        return bool(np.isfinite(self.upper - self.lower))

    @property
    def edge_and_span(self) -> tuple[float, float]:
        """The value is `edge + span * f(x)`, with `f` the logistic if two-sided and else `exp`."""
        if self.two_sided:
            return self.lower, self.upper - self.lower
        return (self.lower, 1.0) if np.isfinite(self.lower) else (self.upper, -1.0)

    def value(self, x: float) -> float:
        edge, span = self.edge_and_span
        return edge + span * (special.expit(x) if self.two_sided else np.exp(x))

    def log_slope(self, x: float) -> float:
        if self.two_sided:
            return np.log(self.upper - self.lower) + special.log_expit(x) + special.log_expit(-x)
        return x

    def position(self, value: float) -> float:
        edge, span = self.edge_and_span
        share = max((value - edge) / span, 1e-300)
        return special.logit(np.clip(share, 1e-9, 1 - 1e-9)) if self.two_sided else np.log(share)

    def start_near(self, value: float, sd: float) -> tuple[float, float]:
        """The position and its SD, for an estimate and SD that were found without the bounds."""
        margin = min(sd, (self.upper - self.lower) / 4)
        x = self.position(np.clip(value, self.lower + margin, self.upper - margin))
        return x, min(margin / np.exp(self.log_slope(x)), 1.0)
