"""Randomized experiments on units from populations whose average effect is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special


@dataclass(frozen=True)
class Continuous:
    """`y(t) = x + t * (ate + interaction * x) + sd[t] * noise(t)`, with standard normal `x`."""

    units: int = 200
    treated: float = 0.5
    rho: float = 0.5
    interaction: float = 0.3
    sd: tuple[float, float] = (1.0, 1.3)
    skewed: bool = False  # standardised lognormal noise, of skewness 6.2
    fanning: float = 0.0  # the slope of the noise's log SD in x
    ate = 0.5

    def draw(self, rng):
        x, noise = rng.standard_normal(self.units), _scores(self.units, self.rho, rng)
        if self.skewed:
            noise = (np.exp(noise) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
        noise *= np.exp(self.fanning * x - self.fanning**2)  # the mean variance stays 1
        y0 = x + self.sd[0] * noise[0]
        y1 = x + self.ate + self.interaction * x + self.sd[1] * noise[1]
        return _observe(y0, y1, _assign(self.units, self.treated, rng), x=x)


@dataclass(frozen=True)
class Binary:
    """`logit P(y(t) = 1) = intercepts[t] + slopes[t] * x`, with standard normal `x`."""

    units: int = 200
    treated: float = 0.5
    rho: float = 0.5
    intercepts: tuple[float, float] = (-0.5, 0.2)
    slopes: tuple[float, float] = (1.0, 1.3)

    @property
    def ate(self):
        nodes, weights = special.roots_hermitenorm(80)
        control, treated = self._chances(nodes) @ weights / weights.sum()
        return treated - control

    def draw(self, rng):
        x = rng.standard_normal(self.units)
        y0, y1 = 1.0 * (special.ndtr(_scores(self.units, self.rho, rng)) < self._chances(x))
        return _observe(y0, y1, _assign(self.units, self.treated, rng), x=x)

    def _chances(self, x):
        return special.expit(np.c_[list(self.intercepts)] + np.outer(self.slopes, x))


@dataclass(frozen=True)
class Clustered:
    """Whole clusters of 5 to 35 units are assigned. The units' own noise has SD 1."""

    clusters: int
    treated: float = 0.5
    rho: float = 0.5
    cluster_sd: float = 0.5
    effect_sd: float = 0.0  # of the clusters' own average effects
    ate = 0.5

    def draw(self, rng):
        cluster = np.repeat(np.arange(self.clusters), rng.integers(5, 36, self.clusters))
        level = rng.normal(0, self.cluster_sd, self.clusters)[cluster]
        effect = rng.normal(self.ate, self.effect_sd, self.clusters)[cluster]
        y0, y1 = level + _scores(len(cluster), self.rho, rng)
        treat = _assign(self.clusters, self.treated, rng)[cluster]
        return _observe(y0, y1 + effect, treat, cluster=cluster)


def _scores(units, rho, rng):
    first, second = rng.standard_normal((2, units))
    return np.array([first, rho * first + np.sqrt(1 - rho**2) * second])


def _assign(size, share, rng):
    return (rng.permutation(size) < round(share * size)).astype(int)


def _observe(y0, y1, treat, **columns):
    y = np.where(treat, y1, y0)
    return pd.DataFrame({"y": y, "treat": treat, "y0": y0, "y1": y1, **columns})
