"""Two-valued outcomes, with a logit link."""

from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families.base import Likelihood, Parameters, hermite
from causalimpute.families.quick import quickly


class Bernoulli(Likelihood):
    name = "bernoulli"
    support = "0 or 1"
    link = "logit"
    binary = True
    jumps = True

    def in_support(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Bernoulli(name, logit_p=p["eta"], **kwargs)

    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        # softplus, in a form whose value and gradient share one exp and need no slow log1p
        size = abs(p["eta"])
        return (y - 0.5) * p["eta"] - 0.5 * size - xp.log(0.5 + 0.5 * xp.exp(-size)) - np.log(2)

    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        odds_against = np.exp(np.minimum(-p["eta"], 700))
        chance = 1 / (1 + odds_against)
        return y - chance, odds_against * chance * chance

    def mean(self, p: Parameters) -> Array:
        if "eta_var" not in p:
            return special.expit(p["eta"])
        sd = np.sqrt(p["eta_var"])
        odds_against = np.exp(np.minimum(-p["eta"], 300))
        total = np.zeros(odds_against.shape)
        for node, weight in hermite(sd):
            total += weight / (1 + odds_against * np.exp(np.minimum(sd * node, 300)))
        return total

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        return quickly("event_score", event_score, y, p["eta"], 1.0 if uniform is None else uniform)

    def from_score(self, z: Array, p: Parameters) -> Array:
        return quickly("event", _event, z, p["eta"])

    def mean_given(self, centre: Array, spread: Array, p: Parameters) -> Array:
        return special.ndtr((centre - threshold(p["eta"])) / np.maximum(spread, 1e-150))


def event_score(y: Array, eta: Array, uniform: Array | float) -> Array:
    # Measured from the nearer end of the unit interval, where floats are dense.
    side = 1 - 2 * y
    within = (y + side * uniform) * special.expit(-side * eta)
    return side * special.ndtri(np.clip(within, 1e-300, 1 - 1e-16))


def _event(z: Array, eta: Array) -> Array:
    return (z > _threshold(0.0, eta, 1.0)).astype(float)


def threshold(eta: Array) -> Array:
    """The normal score above which the event happens: the top of the jump at zero."""
    return quickly("event_score", _threshold, 0.0, eta, 1.0)


def _threshold(y: Array | float, eta: Array, uniform: Array | float) -> Array:
    return np.sign(eta) * special.ndtri_exp(special.log_expit(-np.abs(eta)))
