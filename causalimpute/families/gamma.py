"""Positive, skewed outcomes. `sigma` is the coefficient of variation, so the shape is 1/sigma^2."""

from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families.base import (
    Likelihood,
    Parameter,
    Parameters,
    log_link_mean,
    scale_parameter,
)
from causalimpute.families.gaussian import positive_exp
from causalimpute.families.quick import quickly
from causalimpute.families.shapes import ShapeCurve, log_tail


class Gamma(Likelihood):
    name = "gamma"
    support = "positive"
    link = "log"

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        return (scale_parameter(unit),)

    def in_support(self, y: Array) -> Array:
        return y > 0

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Gamma(name, **self.pymc_parameters(p), **kwargs)

    def pymc_parameters(self, p: Parameters) -> dict[str, Any]:
        return {"alpha": p["sigma"] ** -2, "beta": p["sigma"] ** -2 * np.exp(-p["eta"])}

    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        relative = xp.log(y) - p["eta"]
        return (relative - xp.exp(relative)) / p["sigma"] ** 2

    def log_normaliser(self, p: Parameters, xp: Any) -> Any:
        shape = 1 / p["sigma"] ** 2
        return shape * xp.log(shape) - xp.gammaln(shape)

    def log_base(self, y: Array) -> Array:
        return -np.log(y)

    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        return (y * np.exp(-p["eta"]) - 1) / p["sigma"] ** 2, p["sigma"] ** -2.0

    def mean(self, p: Parameters) -> Array:
        return log_link_mean(p)

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        return _Curve().to_score(np.log(y) - p["eta"], p["sigma"] ** -2.0)

    def from_score(self, z: Array, p: Parameters) -> Array:
        logs = _Curve().from_score(z, p["sigma"] ** -2.0)
        logs += p["eta"]
        return quickly("exp", positive_exp, logs)


class _Curve(ShapeCurve):
    """The log of a gamma variable with mean 1."""

    def quantile(self, tail: Array, upper: Array, shape: Array | float) -> Array:
        x, shapes = np.empty(tail.shape), np.broadcast_to(shape, tail.shape)
        x[upper] = special.gammainccinv(shapes[upper], tail[upper])
        x[~upper] = special.gammaincinv(shapes[~upper], tail[~upper])
        below = np.where(upper, np.log1p(-tail), np.log(tail))
        return log_tail(x, (below + special.gammaln(shape + 1)) / shape) - np.log(shape)

    def exact_score(self, value: Array, shape: Array) -> Array:
        x = shape * np.exp(value)
        # Either tail is the density of log x over the slope of its logarithm.
        asymptote = shape * (np.log(shape) + value) - x - special.gammaln(shape)
        asymptote -= np.log(np.abs(x - shape) + 1e-300)
        tail = np.where(value > 0, special.gammaincc(shape, x), special.gammainc(shape, x))
        return np.where(value > 0, -1, 1) * special.ndtri_exp(log_tail(tail, asymptote))
