"""The scale on which a mean is unbounded, so that whatever is added to it leaves it in range."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families import Family

_TINY = 1e-300
# Where a family's support is probed: densely, for one that is truncated, and at whole numbers.
_GRID = np.geomspace(1e-3, 1e9, 400)
_PROBES = np.union1d(_GRID, np.ceil(_GRID))


@dataclass(frozen=True)
class MeanLink:
    """The identity, the log if means are `positive`, or the logit if they have a `ceiling`."""

    positive: bool = False
    ceiling: float | None = None
    floor: float = 0.0  # of the logit

    @classmethod
    def of(cls, family: Family, horizon: float | None = None) -> MeanLink:
        """A restricted mean survival time lies below its `horizon`."""
        if (ends := family.ends) is not None:
            return cls(ends[0] >= 0, ends[1], ends[0])
        negative, positive = family.in_support(np.r_[-_PROBES, _PROBES]).reshape(2, -1)
        if negative.any() or not positive.any():
            return cls()
        return cls(True, horizon if _PROBES[positive].max() > 1 else 1.0)

    @property
    def proportion(self) -> bool:
        return (self.floor, self.ceiling) == (0, 1)

    def allows(self, mean: Array) -> Array:
        if self.ceiling is not None:
            return (mean > self.floor) & (mean < self.ceiling)
        return (mean > 0) | (not self.positive)

    def apply(self, mean: Array) -> Array:
        if self.ceiling is not None:
            share = (mean - self.floor) / (self.ceiling - self.floor)
            return special.logit(np.clip(share, _TINY, 1 - 1e-16))
        return np.log(np.maximum(mean, _TINY)) if self.positive else mean

    def invert(self, value: Array) -> Array:
        if self.ceiling is not None:
            return self.floor + (self.ceiling - self.floor) * special.expit(value)
        return np.exp(value) if self.positive else value

    def step(self, mean: Array, error: Array) -> Array:
        """What moves `mean` by about `error`. A large error is damped, and so stays additive."""
        if self.ceiling is not None:
            slope = (mean - self.floor) * (1 - (mean - self.floor) / (self.ceiling - self.floor))
        elif self.positive:
            slope = mean
        else:
            return error
        return np.arcsinh(error / np.maximum(slope, 1e-150))

    def add(self, mean: Array, error: Array) -> Array:
        return self.invert(self.apply(mean) + self.step(mean, error))
