"""Normal outcomes, and outcomes whose logarithm is normal."""

from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.families.base import (
    Family,
    Likelihood,
    Parameter,
    Parameters,
    Part,
    log_link_mean,
    scale_parameter,
)
from causalimpute.priors import Prior


class LocationScale(Likelihood):
    """`y = eta + sigma * noise`."""

    support = "finite"
    additive = True

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        return (scale_parameter(unit),)

    def mean(self, p: Parameters) -> Array:
        return p["eta"]


class Gaussian(LocationScale):
    name = "gaussian"
    linear = True
    conjugate = True

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Normal(name, mu=p["eta"], sigma=p["sigma"], **kwargs)

    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        return -0.5 * ((y - p["eta"]) / p["sigma"]) ** 2

    def log_normaliser(self, p: Parameters, xp: Any) -> Any:
        return -xp.log(p["sigma"]) - 0.5 * np.log(2 * np.pi)

    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        return (y - p["eta"]) / p["sigma"] ** 2, p["sigma"] ** -2.0

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        z = y - p["eta"]
        z *= 1 / p["sigma"]
        return z

    def from_score(self, z: Array, p: Parameters) -> Array:
        y = z * p["sigma"]
        y += p["eta"]
        return y

    def mean_given(self, centre: Array, spread: Array, p: Parameters) -> Array:
        return self.from_score(centre, p)


class _Logs(Gaussian):
    name = "gaussian"

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        # The mean grows as exp(sigma^2 / 2), which an exponential prior's tail would make absurd.
        return (Parameter("sigma", Prior("HalfNormal", sigma=unit)),)


class LogNormal(Family):
    name = "lognormal"
    support = "positive"
    _logs = _Logs()

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part("", self._logs, "log"),)

    def response(self, part: Part, y: Array) -> Array:
        return np.log(y)

    def in_support(self, y: Array) -> Array:
        return y > 0

    def rounded_zeros(self, y: Array) -> Array:
        """Those below a gap of ten orders of magnitude, which would make exp(sigma^2) overflow."""
        positive = y[y > 0]
        if not len(positive) or positive.min() > 1e-10 * positive.max():
            return super().rounded_zeros(y)
        positive.sort()
        below_gap = positive[:-1][positive[:-1] < 1e-10 * positive[1:]]
        return (y > 0) & (y <= below_gap.max(initial=0))

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.LogNormal(name, **self.pymc_parameters(p), **kwargs)

    def pymc_parameters(self, p: Parameters) -> dict[str, Any]:
        return {"mu": p["eta"], "sigma": p["sigma"]}

    def log_density(self, y: Array, p: Parameters) -> Array:
        return self._logs.log_density(np.log(y), p) - np.log(y)

    def mean(self, p: Parameters) -> Array:
        return log_link_mean(p) * np.exp(p["sigma"] ** 2 / 2)

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        return self._logs.to_score(np.log(y), p, None)

    def from_score(self, z: Array, p: Parameters) -> Array:
        return positive_exp(self._logs.from_score(z, p))

    def mean_given(self, centre: Array, spread: Array, p: Parameters) -> Array:
        return self.from_score(centre + p["sigma"] * spread**2 / 2, p)


def positive_exp(x: Array) -> Array:
    """`exp`, kept above zero. It may overflow, which a limit would hide as a finite number."""
    with np.errstate(over="ignore"):
        return np.exp(np.maximum(x, -700))
