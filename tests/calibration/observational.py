"""Studies in which covariates decide assignment, with the outcome's or assignment's model wrong."""

from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller

import numpy as np
import pandas as pd
from scipy import special

import causalimpute as ci
from tests.calibration.replication import fit, streams

ESTIMANDS = "ate", "att", "atc"


@dataclass(frozen=True)
class Confounded:
    """Two covariates, and a wave in the first that either model may or may not have."""

    units: int = 1000
    outcome_wave: float = 0.0
    assignment_wave: float = 0.0
    slope: float = 0.6  # of the log odds in each covariate
    intercept: float = -0.5
    binary: bool = False
    sites: int = 0
    clustered: bool = False  # whether sites, not units, have the covariates and the arm
    attrition: bool = False
    kink: float = 0.0  # in the outcome, along the very direction that decides assignment

    def table(self, rng, units):
        size = units // 10 if self.clustered else units
        x, z = rng.normal(size=(2, size))
        wave = np.cos(2 * x)
        site = np.arange(size) % max(self.sites, 1)
        level = rng.normal(size=site.max() + 1)[site] * bool(self.sites)
        log_odds = self.intercept + self.slope * (x + z + level) + self.assignment_wave * wave
        chance = special.expit(log_odds)
        t = (rng.random(size) < chance).astype(int)
        mean0 = x + z / 2 + self.outcome_wave * wave + self.kink * np.abs(x + z) + level
        columns = {"x": x, "z": z, "t": t, "site": site, "p": np.where(t, chance, 1 - chance)}
        table = pd.DataFrame(columns | {"mean0": mean0, "mean1": mean0 + 1 + x / 2})
        if self.clustered:
            table[["mean0", "mean1"]] += rng.normal(0, 0.5, (size, 1))
            table = table.assign(site=table.index).loc[table.index.repeat(10)]
        if self.binary:
            table[["mean0", "mean1"]] = special.expit(table[["mean0", "mean1"]] - 1)
        return table.reset_index(drop=True)

    def draw(self, rng):
        table = self.table(rng, self.units)
        mean = table.mean1.where(table.t == 1, table.mean0)
        y = 1.0 * (rng.random(len(mean)) < mean) if self.binary else rng.normal(mean)
        if self.attrition:
            y = np.where(rng.random(len(y)) < special.expit(1.5 - table.x * table.t), y, np.nan)
        return table.drop(columns=["mean0", "mean1"]).assign(y=y)

    @cached_property
    def truth(self):
        many = Confounded(**vars(self) | {"sites": self.sites and 10**6, "clustered": False})
        table = many.table(np.random.default_rng(0), 10**6)
        effect, chance = table.mean1 - table.mean0, table.p.where(table.t == 1, 1 - table.p)
        weights = {"ate": None, "att": chance, "atc": 1 - chance}
        return {name: np.average(effect, weights=w) for name, w in weights.items()}


@dataclass(frozen=True)
class Study:
    name: str
    population: Confounded
    formula: str
    options: dict


LINEAR, WAVY = "y ~ t * (x + z)", "y ~ t * (x + z + np.cos(2 * x))"
AUTOMATIC = {"propensity": True}
_WAVES = Confounded(outcome_wave=1.5, assignment_wave=0.8)
_SITES = Confounded(outcome_wave=1.5, assignment_wave=0.8, sites=40)
_CLUSTERS = Confounded(2000, outcome_wave=1.5, clustered=True)

STUDIES = [
    Study("Both models right", Confounded(), LINEAR, {"propensity": "x + z"}),
    Study("Outcome's model wrong", _WAVES, LINEAR, {"propensity": "x + z + np.cos(2 * x)"}),
    Study(
        "Outcome wrong, linear assignment",
        Confounded(outcome_wave=1.5),
        LINEAR,
        {"propensity": "x + z"},
    ),
    Study("A kink that only the weights mend", Confounded(kink=2), LINEAR, {"propensity": "x + z"}),
    Study("The same, with no weights", Confounded(kink=2), LINEAR, {"propensity": False}),
    Study("Assignment's model wrong", _WAVES, WAVY, {"propensity": "x + z"}),
    Study("Both wrong", _WAVES, LINEAR, {"propensity": "x + z"}),
    Study("Both wrong, but assignment's curve is learnt", _WAVES, LINEAR, AUTOMATIC),
    Study("Known chances, no covariates", _WAVES, "y ~ t", {"known_propensity": "p"}),
    Study("150 units", Confounded(150, outcome_wave=1.5), LINEAR, AUTOMATIC),
    Study("Poor overlap", Confounded(slope=1.5), LINEAR, AUTOMATIC),
    Study(
        "Poor overlap, outcome wrong", Confounded(outcome_wave=1.5, slope=1.5), LINEAR, AUTOMATIC
    ),
    Study("One in twenty treated", Confounded(3000, 1.5, intercept=-3.3), LINEAR, AUTOMATIC),
    Study("Binary outcome", Confounded(outcome_wave=1.5, binary=True), LINEAR, AUTOMATIC),
    Study(
        "Attrition with x",
        Confounded(outcome_wave=1.5, attrition=True),
        LINEAR,
        AUTOMATIC | {"missing": "impute"},
    ),
    Study("40 sites that confound", _SITES, LINEAR + " + (1 | site)", AUTOMATIC),
    Study("200 clusters", _CLUSTERS, LINEAR + " + (1 | site)", AUTOMATIC),
]


def simulate_study(study, replications):
    """For each estimand: its error, whether its interval covers, and whether it has a caveat."""
    rows = []
    for rng in streams(study.name, replications):
        data = study.population.draw(rng)
        res, _ = fit(ci.Model(study.formula, data, treatment="t", **study.options), rng)
        for name in ESTIMANDS:
            estimate, truth = methodcaller(name)(res), study.population.truth[name]
            lower, upper = estimate.interval()
            covers, error = lower <= truth <= upper, estimate.mean - truth
            rows.append((name, error, estimate.sd, covers, bool(estimate.note)))
    return pd.DataFrame(rows, columns=["estimand", "error", "sd", "covers", "caveat"])


@dataclass(frozen=True)
class Varying:
    """An experiment whose effect is `0.3 + slope * x0`, among idle covariates."""

    name: str
    slope: float = 0.0
    units: int = 1000
    covariates: int = 8
    cluster: int = 1  # units in each
    confounded: bool = False
    binary: bool = False

    @property
    def formula(self):
        names = " + ".join(f"x{j}" for j in range(self.covariates))
        return f"y ~ t * ({names})" + " + (1 | g)" * (self.cluster > 1)

    def draw(self, rng):
        g = np.arange(self.units) // self.cluster
        x = rng.normal(size=(g.max() + 1, self.covariates))
        t = rng.random(len(x)) < special.expit(self.confounded * (x[:, 0] - 0.5))
        level = (self.cluster > 1) * rng.normal(0, 0.5, len(x))
        level += self.confounded * np.cos(2 * x[:, 0])
        y = rng.normal((level + t * (0.3 + self.slope * x[:, 0]))[g])
        y = 1 * (y > 1.5) if self.binary else y
        return pd.DataFrame(x[g]).add_prefix("x").assign(t=1 * t[g], y=y, g=g)


VARYING = [
    Varying("No variation, 1 covariate", covariates=1),
    Varying("No variation, 8 covariates"),
    Varying("No variation, 30 covariates", covariates=30),
    Varying("No variation, 100 units", units=100, covariates=3),
    Varying("No variation, 10% events", binary=True),
    Varying("No variation, 100 clusters", cluster=10, covariates=3),
    Varying("No variation, confounded", confounded=True, covariates=3),
    Varying("Weak variation", 0.15),
    Varying("Strong variation", 1.0),
    Varying("Strong variation, confounded", 1.0, confounded=True, covariates=3),
]


def simulate_targeting(population, replications, share=0.2):
    """Whether a gain is found, and whether its interval holds the true gain of the ranking."""
    rows = []
    for rng in streams(population.name, replications):
        data = population.draw(rng)
        model = ci.Model(population.formula, data, propensity=population.confounded)
        found = fit(model, rng)[0].targeting(progressbar=False)
        gain, top = found.gain(share), found.predicted.rank(pct=True) > 1 - share
        truth = population.slope * (data.x0[top].mean() - data.x0.mean())
        lower, upper = gain.interval()
        sure = [estimate.prob_above(0) > 0.95 for estimate in (gain, found.average_gain)]
        rows.append((*sure, lower <= truth <= upper, gain.mean - truth, gain.sd))
    return pd.DataFrame(rows, columns=["found", "found on average", "covers", "error", "sd"])
