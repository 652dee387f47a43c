"""Two-part outcomes: a logistic regression for being positive, and another for how much."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families import tabulated
from causalimpute.families.base import Family, Parameters, Part
from causalimpute.families.bernoulli import Bernoulli
from causalimpute.families.gamma import Gamma
from causalimpute.families.gaussian import LogNormal

_PREFIX = "hurdle_"
_FAR = 4.5  # past this normal score, probabilities are kept as logarithms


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
        uniform = np.ones(p["eta"].shape) if uniform is None else uniform
        z, gate = np.empty(uniform.shape), _gate(p)["eta"]
        zero, other = np.flatnonzero(y == 0), np.flatnonzero(y != 0)
        z[:, zero] = Bernoulli().to_score(
            y[zero], {"eta": gate.take(zero, 1)}, uniform.take(zero, 1)
        )
        positive = {name: v.take(other, 1) if v.shape[1] == len(y) else v for name, v in p.items()}
        amount, gate = self.positive.to_score(y[other], positive, None), _gate(positive)["eta"]
        score = -tabulated.ndtri(tabulated.expit(gate) * tabulated.ndtr(-amount))
        if (far := np.abs(score) > _FAR).any():
            above = special.log_expit(gate[far]) + special.log_ndtr(-amount[far])
            score[far] = -special.ndtri_exp(np.minimum(above, -1e-300))
        z[:, other] = score
        return z

    def from_score(self, z: Array, p: Parameters) -> Array:
        gate = _gate(p)["eta"]
        above = tabulated.ndtr(-z) / np.maximum(tabulated.expit(gate), 1e-300)
        positive = above < 1  # and then it is the share of positive outcomes above this one
        amount = -tabulated.ndtri(np.maximum(above * positive, 0.5 * ~positive))
        if (far := (np.abs(amount) > _FAR) | (np.abs(z) > _FAR)).any():
            logged = special.log_ndtr(-z[far]) - special.log_expit(gate[far])
            positive[far] = logged < 0
            amount[far] = -special.ndtri_exp(np.where(logged < 0, logged, -1))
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
