"""Two-part outcomes: a logistic regression for being positive, and another for how much."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families.base import Family, Parameters, Part
from causalimpute.families.bernoulli import Bernoulli
from causalimpute.families.gamma import Gamma
from causalimpute.families.gaussian import LogNormal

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
        assert uniform is not None
        z, gate, zero = np.empty(uniform.shape), _gate(p)["eta"], y == 0
        z[:, zero] = Bernoulli().to_score(y[zero], {"eta": gate[:, zero]}, uniform[:, zero])
        positive = {name: v[:, ~zero] if v.shape[1] == len(y) > 1 else v for name, v in p.items()}
        amount = self.positive.to_score(y[~zero], positive | {"eta": p["eta"][:, ~zero]}, None)
        above = special.log_expit(gate[:, ~zero]) + special.log_ndtr(-amount)
        z[:, ~zero] = -special.ndtri_exp(np.minimum(above, -1e-300))
        return z

    def from_score(self, z: Array, p: Parameters) -> Array:
        above = special.log_ndtr(-z) - special.log_expit(_gate(p)["eta"])
        positive, amount = above < 0, np.zeros(z.shape)
        amount[positive] = -special.ndtri_exp(above[positive])
        return np.where(positive, self.positive.from_score(amount, p), 0.0)


def _gate(p: Parameters) -> Parameters:
    return {name.removeprefix(_PREFIX): p[name] for name in p if name.startswith(_PREFIX)}


class HurdleLogNormal(Hurdle):
    name = "hurdle_lognormal"
    positive = LogNormal()
    pymc_name = "HurdleLogNormal"


class HurdleGamma(Hurdle):
    name = "hurdle_gamma"
    positive = Gamma()
    pymc_name = "HurdleGamma"
