"""Saved files that every later version must open, and what they held.

    python tests/storage/pinned.py

writes the fixtures of the current format version again, with their answers. Once a version is
released, its files are never rewritten: a change of format is a new version and new files.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import causalimpute as ci
from causalimpute.storage.container import FORMAT_VERSION

FOLDER = Path(__file__).parent / "fixtures"


def models():
    rng, rows = np.random.default_rng(0), np.arange(48)
    x, treat = rng.normal(size=48), rows % 2
    data = pd.DataFrame(
        {
            "treat": treat,
            "arm": np.resize(["placebo", "low", "high"], 48),
            "x": x,
            "site": pd.Categorical(np.where(rows % 8 < 4, "north", "south")),
            "school": rows // 8,
            "days": 1.0 + rows % 5,
            "y": x + rows % 3 + rng.normal(size=48),
            "visits": rng.negative_binomial(3, 1 / (2 + treat)),
            "income": rng.lognormal(treat) * (rng.random(48) < 0.7),
        }
    )
    days = pd.date_range("2021-03-27", periods=len(data), tz="Europe/Paris")
    yield (
        "three_arms",
        ci.Model(
            "y ~ arm * center(x) + site",
            data.assign(y=data.y.mask(rows % 13 == 0)).set_index([rows % 4, days]),
            control="placebo",
            missing="impute",
            priors={"site": ci.Prior("Normal", mu=0, sigma=0.5)},
        ),
    )
    yield (
        "multilevel_counts",
        ci.Model(
            "visits ~ treat + x + (1 + treat | school)",
            data.assign(x=data.x.mask(rows == 5)),
            family="negative_binomial",
            exposure="days",
            missing="drop",
        ),
    )
    yield "hurdle", ci.Model("income ~ treat", data, family="hurdle_lognormal")
    whole = data.assign(treat=data.school % 2)
    yield "clusters", ci.Model("y ~ treat + (1 | school)", whole, sigma="x")


def digest(res):
    """What must never change: the data and the draws, as sums that every value moves."""
    model = res.outcome_model
    rows = model.design.rows
    arrays = {"y": rows.y, "arm": rows.arm, "basis": rows.units.basis, **model.run.values}
    return {
        name: float(np.nan_to_num(values).ravel() @ np.cos(np.arange(values.size)))
        for name, values in arrays.items()
    }


def estimates(res):
    """Means and SDs. Later versions may draw other random numbers for them."""
    res = res.noting([])
    found = {"Conditional ATE": res.ate("conditional"), "ATE": res.impute(1).ate()}
    return {name: e.to_frame()[["mean", "sd"]].values.tolist() for name, e in found.items()}


def main():
    for name, model in models():
        path = FOLDER / f"v{FORMAT_VERSION}_{name}.nc"
        # Few draws keep the files small; nobody is to rely on their estimates.
        with warnings.catch_warnings(action="ignore", category=ci.ConvergenceWarning):
            res = model.fit(40, 2, random_seed=1, progressbar=False)
        res.save(path)
        pins = {"facts": res.summary().facts, "digest": digest(res), "estimates": estimates(res)}
        path.with_suffix(".json").write_text(json.dumps(pins, indent=0) + "\n")


if __name__ == "__main__":
    main()
