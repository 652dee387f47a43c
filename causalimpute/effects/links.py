"""The scale on which a mean is unbounded, so that whatever is added to it leaves it in range."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families import Family

_TINY = 1e-300


@dataclass(frozen=True)
class Link:
    """The identity, the log if means are `positive`, or the logit if they are also below 1."""

    positive: bool = False
    proportion: bool = False

    @classmethod
    def of(cls, family: Family) -> Link:
        negative, large = family.in_support(np.array([-1.0, 2.0]))
        return cls(not negative, not negative and not large)

    def allows(self, mean: Array) -> Array:
        return ((mean > 0) | (not self.positive)) & ((mean < 1) | (not self.proportion))

    def apply(self, mean: Array) -> Array:
        if self.proportion:
            return special.logit(np.clip(mean, _TINY, 1 - 1e-16))
        return np.log(np.maximum(mean, _TINY)) if self.positive else mean

    def invert(self, value: Array) -> Array:
        if self.proportion:
            return special.expit(value)
        return np.exp(value) if self.positive else value

    def step(self, mean: Array, error: Array) -> Array:
        """What moves `mean` by about `error`. A large error is damped, and so stays additive."""
        if not self.positive:
            return error
        slope = mean * (1 - mean) if self.proportion else mean
        return np.arcsinh(error / np.maximum(slope, 1e-150))

    def add(self, mean: Array, error: Array) -> Array:
        return self.invert(self.apply(mean) + self.step(mean, error))
