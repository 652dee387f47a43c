"""Two-part outcomes: a logistic regression for being positive, and another for how much."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families.base import Family, Parameters, Part
from causalimpute.families.bernoulli import Bernoulli, event_score
from causalimpute.families.gamma import Gamma
from causalimpute.families.gaussian import LogNormal, positive_exp
from causalimpute.families.quick import NO_AMOUNT, quickly

_PREFIX = "hurdle_"


class Hurdle(Family):
    support = "zero or positive"
    jumps = True
    positive: ClassVar[LogNormal | Gamma]
    pymc_name: ClassVar[str]

    @property
    def parts(self) -> tuple[Part, ...]:
        amount = replace(self.positive.parts[0], among=" above zero")
        return amount, Part(_PREFIX, Bernoulli(), "log-odds")

    def response(self, part: Part, y: Array) -> Array:
        if part.prefix:
            return np.sign(y)
        return self.positive.response(part, np.where(y > 0, y, np.nan))

    def in_support(self, y: Array) -> Array:
        return y >= 0

    def rounded_zeros(self, y: Array) -> Array:
        return self.positive.rounded_zeros(y)

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        psi = pm.math.sigmoid(_gate(p)["eta"])
        return getattr(pm, self.pymc_name)(name, psi, **self.positive.pymc_parameters(p), **kwargs)

    def log_density(self, y: Array, p: Parameters) -> Array:
        amount = self.positive.log_density(np.where(y > 0, y, 1.0), p)
        return Bernoulli().log_density(np.sign(y), _gate(p)) + np.where(y > 0, amount, 0.0)

    def mean(self, p: Parameters) -> Array:
        return Bernoulli().mean(_gate(p)) * self.positive.mean(p)

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        passed, gate = np.flatnonzero(y), _gate(p)["eta"]
        uniform = np.ones(1) if uniform is None else uniform
        if 4 * len(passed) < len(y):  # as for revenue: only a few amounts need a score
            own = {name: v.take(passed, 1) if v.shape[1] == len(y) else v for name, v in p.items()}
            amount = np.zeros(gate.shape)
            amount[:, passed] = self.positive.to_score(y[passed], own, None)
        else:  # any amount will do for a zero, and a typical one is quickest
            typical = np.where(y > 0, y, np.exp(p["eta"][0].clip(-700, 700)))
            amount = self.positive.to_score(typical, p, None)
        return quickly("hurdle_score", _score, y > 0, gate, uniform, amount)

    def from_score(self, z: Array, p: Parameters) -> Array:
        amount = quickly("amount_score", _amount_score, z, _gate(p)["eta"])
        y = self.positive.from_score(amount, p)
        # Clearing the bits takes no branch, and unlike a product it leaves no NaN after overflow.
        y.view(np.int64)[:] *= amount != NO_AMOUNT
        return y


def _score(positive: Array, gate: Array, uniform: Array, amount: Array) -> Array:
    """From the chance of passing the gate and then exceeding the amount, if there is one."""
    above = np.minimum(special.log_expit(gate) + special.log_ndtr(-amount), -1e-300)
    return np.where(positive, -special.ndtri_exp(above), event_score(np.zeros(1), gate, uniform))


def _amount_score(z: Array, gate: Array) -> Array:
    """The score among the positive outcomes, or `NO_AMOUNT` if the outcome is zero."""
    above = special.log_ndtr(-z) - special.log_expit(gate)
    return np.where(above < 0, -special.ndtri_exp(np.minimum(above, -1e-300)), NO_AMOUNT)


def _gate(p: Parameters) -> Parameters:
    return {name.removeprefix(_PREFIX): p[name] for name in p if name.startswith(_PREFIX)}


class _Amount(LogNormal):
    def from_score(self, z: Array, p: Parameters) -> Array:
        """By the compiled `exp`, which alone would not repay importing numba."""
        return quickly("exp", positive_exp, self._logs.from_score(z, p))


class HurdleLogNormal(Hurdle):
    name = "hurdle_lognormal"
    positive = _Amount()
    pymc_name = "HurdleLogNormal"


class HurdleGamma(Hurdle):
    name = "hurdle_gamma"
    positive = Gamma()
    pymc_name = "HurdleGamma"
