"""Symmetric outcomes with heavy tails."""

from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families.base import Parameter, Parameters
from causalimpute.families.gaussian import LocationScale
from causalimpute.families.quick import quickly
from causalimpute.families.shapes import ShapeCurve, log_tail
from causalimpute.priors import Prior


class StudentT(LocationScale):
    name = "student_t"
    concave = False

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        # Above 1, so that the outcome has a mean and an average effect exists.
        nu = Parameter("nu", Prior("Gamma", alpha=2.0, beta=0.1), False, 1.0, False)
        return (*super().parameters(unit), nu)

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.StudentT(name, nu=p["nu"], mu=p["eta"], sigma=p["sigma"], **kwargs)

    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        return -(p["nu"] + 1) / 2 * xp.log1p(((y - p["eta"]) / p["sigma"]) ** 2 / p["nu"])

    def log_normaliser(self, p: Parameters, xp: Any) -> Any:
        nu = p["nu"]
        ratio = xp.gammaln((nu + 1) / 2) - xp.gammaln(nu / 2)
        return ratio - 0.5 * xp.log(np.pi * nu) - xp.log(p["sigma"])

    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        residual = y - p["eta"]
        weight = (p["nu"] + 1) / (p["nu"] * p["sigma"] ** 2 + residual**2)
        return weight * residual, weight

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        t = y - p["eta"]
        t *= 1 / p["sigma"]
        return _Curve().to_score(quickly("arcsinh", _arcsinh, t), p["nu"])

    def from_score(self, z: Array, p: Parameters) -> Array:
        y = quickly("sinh", np.sinh, _Curve().from_score(z, p["nu"]))
        y *= p["sigma"]
        y += p["eta"]
        return y


def _arcsinh(t: Array) -> Array:
    return np.arcsinh(np.clip(t, -1e150, 1e150))


class _Curve(ShapeCurve):
    """The inverse hyperbolic sine of a standard t variable."""

    def quantile(self, tail: Array, upper: Array, shape: Array | float) -> Array:
        return np.arcsinh(special.stdtrit(shape, tail)) * np.where(upper, -1, 1)

    def exact_score(self, value: Array, shape: Array) -> Array:
        t = np.maximum(np.sinh(np.abs(value)), 1e-100)
        p = {"eta": 0.0, "sigma": 1.0, "nu": shape}
        density = StudentT().log_density(t, p)
        tail = log_tail(special.stdtr(shape, -t), density + np.log(1 / t + t / shape))
        return -np.sign(value) * special.ndtri_exp(tail)
