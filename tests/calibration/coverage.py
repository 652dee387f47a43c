"""How often the 95% intervals of a model with default priors hold the truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import causalimpute as ci
from causalimpute.effects.domains import Domains
from tests.calibration.populations import Binary, Clustered, Continuous
from tests.calibration.replication import fit, streams

LEVELS = [0.1, 0.5, 0.9]
TABLE_DRAWS = 200  # of each chain, for the estimands that need whole tables


@dataclass(frozen=True)
class Scenario:
    name: str  # of the data, which it seeds: scenarios of one name analyse the same experiments
    population: Continuous | Binary | Clustered
    formula: str
    replications: int = 1000  # in the full study
    assumed_rho: float | None = None  # by default the true one
    averages_only: bool = False  # quantiles and units need whole tables, which cost far more


def simulate_coverage(scenario, replications):
    """Hits, a row for each experiment, and the number of fits that warned.

    The hit of the unit effects is the share of the experiment's units that are covered.
    """
    rows, warned = zip(*(_replicate(scenario, rng) for rng in streams(scenario.name, replications)))
    return pd.DataFrame(rows, dtype=float), sum(warned)


def _replicate(scenario, rng):
    population = scenario.population
    data = population.draw(rng)
    res, warned = fit(ci.Model(scenario.formula, data), rng)
    res = res.noting([])  # a wrong model is the point of many rows
    rho = population.rho if scenario.assumed_rho is None else scenario.assumed_rho
    effects = data.y1 - data.y0
    hits = {
        "Population ATE": _holds(*res.ate().interval(), population.ate),
        "Finite-sample ATE": _holds(*res.impute(rho).ate().interval(), effects.mean()),
    }
    if not scenario.averages_only:
        imp = res.thin(TABLE_DRAWS).noting([]).impute(rho)
        truth = np.quantile(data.y1, LEVELS) - np.quantile(data.y0, LEVELS)
        hits |= {f"QTE {q}": hit for q, hit in _holds(*imp.qte(LEVELS).interval(), truth).items()}
        units = imp.to_frame()
        hits["Unit effects"] = _holds(units.effect_lower, units.effect_upper, effects).mean()
    return hits, warned


def simulate_trial(trial, replications, review=False):
    """A row for each experiment. The model's own interval is the one before any correction."""
    rows = []
    for rng in streams(trial.name, replications):
        res, _ = fit(ci.Model(trial.formula, trial.draw(rng), treatment="t", **trial.options), rng)
        lower, upper = trial.ask(res).interval()
        rows.append({"covers": _holds(lower, upper, trial.truth), "width": upper - lower})
        if review:
            everyone = Domains(res.outcome_model.design, by_arm=False)
            modelled = np.diff(res.review.population.means(everyone).modelled[:, 0, :2])
            rows[-1]["model width"] = np.ptp(np.quantile(modelled, [0.025, 0.975]))
            notes = []
            res.noting(notes).ate("conditional")
            if not res.outcome_model.family.binary:
                res.thin(100).noting(notes).impute(0.5).qte()
            rows[-1]["misfit"] = bool(notes)
    return pd.DataFrame(rows, dtype=float)


def _holds(lower, upper, truth):
    # A binary outcome's finite-sample ATE can equal an end of its interval, up to rounding.
    return (lower - 1e-12 <= truth) & (truth <= upper + 1e-12)
