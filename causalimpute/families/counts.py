"""Counts, with a log link: Poisson, and negative binomial with variance mu + (sigma mu)^2."""

from abc import abstractmethod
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
from causalimpute.families.inversion import LARGEST_COUNT
from causalimpute.families.quick import compiled
from causalimpute.families.shapes import log_tail


class Count(Likelihood):
    """Small counts sum their probabilities in a loop; large ones and far tails use the CDF."""

    support = "a whole number, zero or more"
    link = "log"
    jumps = True

    @abstractmethod
    def _dispersion(self, p: Parameters) -> Array | float:
        """The variance is `mu + dispersion * mu^2`."""

    @abstractmethod
    def _tail(self, k: Array, p: Parameters, upper: bool) -> Array:
        """P(Y > k) if `upper`, else P(Y < k) for k of 1 or more."""

    def calibrate(
        self, mean: Array, variance: Array, size: Array, exposure: Array
    ) -> tuple[float, float]:
        return float(np.log((mean * size + 0.5) / exposure).mean()), 1.0

    def in_support(self, y: Array) -> Array:
        return (y >= 0) & (y == np.floor(y))

    def log_base(self, y: Array) -> Array:
        return -special.gammaln(y + 1)

    def mean(self, p: Parameters) -> Array:
        return log_link_mean(p)

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        def exact(y: Array, eta: Array, dispersion: Array, uniform: Array) -> Array:
            return self._exact_score(y, {"eta": eta, "dispersion": dispersion}, uniform)

        uniform = np.ones(1) if uniform is None else uniform
        return compiled("count_score", exact, y, p["eta"], self._dispersion(p), uniform)

    def from_score(self, z: Array, p: Parameters) -> Array:
        def exact(z: Array, eta: Array, dispersion: Array) -> Array:
            return self._search(z, {"eta": eta, "dispersion": dispersion})

        return compiled("count_quantile", exact, z, p["eta"], self._dispersion(p))

    def _recursion(self, p: Parameters) -> tuple[Array, Array]:
        """The `a` and `b` of `P(k + 1) = P(k) * (a + b k) / (k + 1)`."""
        mean = np.exp(p["eta"])
        odds = mean * p["dispersion"]
        return mean / (1 + odds), odds / (1 + odds)

    def _exact_score(self, y: Array, p: Parameters, uniform: Array | float) -> Array:
        z = np.empty(len(y))
        high = y > np.exp(p["eta"])
        for upper, rows in ((True, high), (False, ~high)):
            k, q = y[rows], _subset(p, rows)
            a, b = self._recursion(q)
            mass = self.log_density(k, q)
            with np.errstate(divide="ignore", invalid="ignore"):
                # Far out, the probabilities fall off geometrically.
                ratio = (a + b * k) / (k + 1) if upper else k / (a + b * (k - 1))
                tail = log_tail(self._tail(k, q, upper), mass + special.logit(ratio))
                share = np.log(1 - _at(rows, uniform) if upper else _at(rows, uniform))
            beyond = np.logaddexp(np.where(k > 0, tail, -np.inf), mass + share)
            z[rows] = (-1 if upper else 1) * special.ndtri_exp(np.minimum(beyond, -1e-300))
        return z

    def _search(self, z: Array, p: Parameters) -> Array:
        """The least count whose jump ends at or above `z`: stride out from a guess, then bisect."""
        mean, b = np.exp(p["eta"]), self._recursion(p)[1]
        spread = 1 / np.sqrt(mean * (1 - b))
        skew = spread * (1 + b) / 6
        guess = mean + mean * spread * (np.maximum(1 + skew * (z - skew), 0) ** 3 - 1) / (3 * skew)
        probe = np.clip(np.rint(guess), 0, LARGEST_COUNT)
        short, enough = np.full(len(z), -1.0), np.full(len(z), LARGEST_COUNT + 1)
        stride = 1.0
        while (live := enough - short > 1).any():
            reached = np.zeros(len(z), bool)
            reached[live] = self._exact_score(probe[live], _subset(p, live), 1.0) >= z[live]
            enough = np.where(reached, probe, enough)
            short = np.where(live & ~reached, probe, short)
            middle = np.floor((short + enough) / 2)
            probe = np.where(
                reached, np.maximum(probe - stride, middle), np.minimum(probe + stride, middle)
            )
            stride *= 2
        return enough


def _at(rows: Array, values: Array | float) -> Array:
    return np.broadcast_to(values, rows.shape)[rows]


def _subset(p: Parameters, rows: Array) -> Parameters:
    return {name: _at(rows, values) for name, values in p.items()}


class Poisson(Count):
    name = "poisson"

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Poisson(name, mu=pm.math.exp(p["eta"]), **kwargs)

    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        return y * p["eta"] - xp.exp(p["eta"])

    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        mean = np.exp(p["eta"])
        return y - mean, mean

    def _dispersion(self, p: Parameters) -> float:
        return 0.0

    def _tail(self, k: Array, p: Parameters, upper: bool) -> Array:
        mean = np.exp(p["eta"])
        return special.gammainc(k + 1, mean) if upper else special.gammaincc(k, mean)


class NegativeBinomial(Count):
    name = "negative_binomial"

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        # The likelihood stays positive as sigma goes to 0, so 1/sigma would not integrate.
        return (scale_parameter(unit, log_flat_is_proper=False),)

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.NegativeBinomial(name, mu=pm.math.exp(p["eta"]), alpha=_alpha(p), **kwargs)

    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        alpha = _alpha(p)
        odds = p["eta"] - xp.log(alpha)
        return xp.gammaln(y + alpha) + y * odds - (y + alpha) * xp.softplus(odds)

    def log_normaliser(self, p: Parameters, xp: Any) -> Any:
        return -xp.gammaln(_alpha(p))

    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        mean = np.exp(p["eta"])
        damping = 1 + mean / _alpha(p)
        return (y - mean) / damping, mean / damping

    def _dispersion(self, p: Parameters) -> Array:
        return 1 / _alpha(p)

    def _tail(self, k: Array, p: Parameters, upper: bool) -> Array:
        odds = p["eta"] - np.log(_alpha(p))
        if upper:
            return special.betainc(k + 1, _alpha(p), special.expit(odds))
        return special.betainc(_alpha(p), k, special.expit(-odds))


def _alpha(p: Parameters) -> Any:
    # Past 1e8 the distribution is Poisson, and differences of log-gammas are rounding error.
    return 1 / (p["dispersion"] if "dispersion" in p else p["sigma"] ** 2 + 1e-8)
