"""Experiments on samples that over-represent some of the population, and their survey weights."""

import numpy as np
from scipy import special, stats

from tests.calibration.designs import Trial, frame, qte, subgroup, within

WEIGHTED = {"sampling_weights": "w"}


def tilted(outcome, size=600, tilt=0.7):
    """`u` is standard normal in the population and unrecorded. The sample's has mean `-tilt`."""

    def draw(rng):
        u, x, t = rng.normal(-tilt, 1, size), rng.normal(size=size), rng.integers(2, size=size)
        return frame(t, outcome(t, x, u, rng), x=x, grp=1 * (x > 0.5), w=np.exp(tilt * u))

    return draw


def _normal(t, x, u, rng):
    return x + u / 2 + t * (0.5 + u / 2) + rng.normal(size=len(t))


def _binary(t, x, u, rng):
    return 1 * (x / 2 + u / 2 + 0.4 * t - 1 > rng.normal(size=len(t)))


def villages(rng):
    """Remote villages gain more, and a third as many of them are sampled."""
    remote, g = rng.random(60) < 0.25, np.arange(60).repeat(15)
    t = rng.permutation(np.arange(60) % 2)
    y = (t * remote + rng.normal(0, 0.4, 60))[g] + rng.normal(size=len(g))
    return frame(t[g], y, g=g, w=np.where(remote, 3.0, 1.0)[g])


def sites(rng):
    remote, s = rng.random(30) < 0.25, np.arange(30).repeat(30)
    t = within(s, np.where(remote, 0.3, 0.5)[s], rng)
    y = t * remote[s] + rng.normal(size=30)[s] + rng.normal(size=len(s))
    return frame(t, y, s=s, w=np.where(remote, 3.0, 1.0)[s] * rng.uniform(0.5, 1.5, len(s)))


_risk = np.diff(special.ndtr(np.array([-1, -0.6]) / np.sqrt(1.5)))[0]
_quartile = 0.5 + stats.norm.ppf(0.75) * (np.sqrt(3) - 1.5)
SURVEYS = [
    Trial("Effects rise with the weight", tilted(_normal), "y ~ t", 0.5, WEIGHTED),
    Trial("Effects rise with the weight", tilted(_normal), "y ~ t + x", 0.5, WEIGHTED),
    Trial("The same, 100 units", tilted(_normal, 100), "y ~ t * x", 0.5, WEIGHTED),
    Trial("The same: a subgroup", tilted(_normal), "y ~ t + x", 0.5, WEIGHTED, subgroup("grp", 1)),
    Trial("The same: QTE 0.75", tilted(_normal), "y ~ t + x", _quartile, WEIGHTED, qte(0.75)),
    Trial("Binary", tilted(_binary), "y ~ t * x", _risk, WEIGHTED),
    Trial("60 clusters, remote ones gain", villages, "y ~ t + (1 | g)", 0.5, WEIGHTED),
    Trial("30 sites, remote ones gain", sites, "y ~ t + (1 | s)", 0.5, WEIGHTED),
]
