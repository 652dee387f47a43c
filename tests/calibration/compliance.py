"""Coverage of the compliers' effect, on the first rung and on the third."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import special

import causalimpute as ci
from causalimpute.compliance.wald import wald
from causalimpute.effects.domains import Domains
from tests.calibration.replication import fit, streams
from tests.compliance.trials import complier_effect, trial

_LEVELS = {"complier": 0.0, "never": -0.8, "always": 1.0}


@dataclass(frozen=True)
class Noncompliance:
    """Compliers gain `0.6 + 0.3 x`, and are the likelier at high `x`."""

    name: str
    compliers: float
    size: int = 1000
    always: float = 0.3  # of the others
    skewed: bool = False
    clusters: int = 0
    attrition: bool = False
    formula: str = "y ~ assigned * x"
    options: dict = field(default_factory=dict)

    def _chance(self, x):
        return special.expit(special.logit(self.compliers) + 0.5 * x)

    @property
    def truth(self):
        nodes, weights = special.roots_hermitenorm(40)
        return 0.6 + 0.3 * np.average(nodes, weights=weights * self._chance(nodes))

    def draw(self, rng):
        size, count = self.size, self.clusters or self.size
        g, shared = np.arange(size) % count, 0.5 * bool(self.clusters)
        # Clusters differ in their covariate, and so in their compliance and their effect.
        x = shared * rng.normal(size=count)[g] + np.sqrt(1 - shared**2) * rng.normal(size=size)
        other = np.where(rng.random(size) < self.always, "always", "never")
        stratum = pd.Series(np.where(rng.random(size) < self._chance(x), "complier", other))
        assigned = (rng.permutation(count) % 2)[g]
        took = np.where(stratum == "complier", assigned, stratum == "always")
        noise = rng.lognormal(size=size) if self.skewed else rng.normal(size=size)
        y = stratum.map(_LEVELS) + 0.5 * x + noise + shared * rng.normal(size=count)[g]
        y += (stratum == "complier") * assigned * (0.6 + 0.3 * x)
        if self.attrition:  # worst among those who were assigned and did not take it
            y = y.mask(rng.random(size) < special.expit(-2 + 2 * (assigned > took) + 0.5 * x))
        return pd.DataFrame({"y": y, "assigned": assigned, "took": took, "x": x, "g": g})


_BY_SHARE = [Noncompliance(f"{share:.0%} comply", share) for share in (0.2, 0.5, 0.9)]
POPULATION = [
    *_BY_SHARE,
    *(replace(s, name=f"{s.name}, lognormal noise", skewed=True) for s in _BY_SHARE),
    *(
        replace(s, name=f"{s.name}, 40 clusters", clusters=40, formula="y ~ assigned + x + (1 | g)")
        for s in _BY_SHARE
    ),
    Noncompliance("50% comply, one-sided, 100 units", 0.5, 100, 0.0, formula="y ~ assigned"),
    Noncompliance("50% comply, attrition", 0.5, attrition=True, options={"missing": "impute"}),
    Noncompliance("4% comply: a weak instrument", 0.04),
]
FINITE_SAMPLE = [("gaussian", 0.2), ("gaussian", 0.5), ("gaussian", 0.9)]


def population_intervals(scenario, replications):
    """Those of `cace()`, which needs no draws of the mixture. Refused experiments are left out."""
    ends = []
    for rng in streams(scenario.name, replications):
        with suppress(ci.CausalImputeError):  # by chance, take-up was no higher under assignment
            model = ci.Model(
                scenario.formula, scenario.draw(rng), received="took", **scenario.options
            )
            draws = wald(Domains(model._spec.design, False), 2000, int(rng.integers(2**32))).effect
            ends.append(np.quantile(draws, [0.025, 0.975]))
    return np.transpose(ends)


def population_coverage(scenario, replications):
    lower, upper = population_intervals(scenario, replications)
    return (lower <= scenario.truth) & (scenario.truth <= upper), upper - lower


def finite_sample_coverage(family, compliers, replications):
    """Hits at the true rho, and how many fits warned."""
    hits, warned = [], 0
    for rng in streams(f"{family}, {compliers} comply", replications):
        data = trial(rng, 400, family, compliers)
        res, trouble = fit(ci.Model("y ~ assigned + x", data, received="took"), rng)
        with warnings.catch_warnings(action="ignore", category=ci.MisfitWarning):
            lower, upper = res.impute(0.5).cace().interval()
        hits.append(lower - 1e-12 <= complier_effect(data) <= upper + 1e-12)
        warned += trouble
    return np.array(hits), warned
