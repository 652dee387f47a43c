"""Any mixture of features gives finite numbers or one of our errors, and only our warnings."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalimpute as ci
from tests.experiments import FAMILIES, quantile

TERMS = ["", " + x", " * x", " * (x + kind)", " + C(site)", " * C(site)", " + I(x > 1) + np.exp(x)"]
GROUPS = ["", "", " + (1 | site)", " + (1 | family)"]
MODELS = 8


def random_model(rng):
    size, arms = rng.choice([9, 14, 40, 150]), rng.choice([2, 2, 3])
    family = rng.choice([*FAMILIES, *["gaussian"] * 4])
    data = pd.DataFrame({"x": rng.normal(size=size), "family": np.arange(size) // 3})
    data["site"], data["kind"] = (
        rng.integers(rng.choice([2, 7]), size=size),
        rng.choice(["a", "b"], size),
    )
    assigned = data.family if rng.random() < 0.3 else rng.permutation(size)
    data["t"] = np.minimum(assigned % rng.choice([arms, 5]), arms - 1)
    eta = rng.choice([-3, 0, 3]) + data.t * rng.normal() + data.x
    data["y"] = quantile(
        family, rng.random(size), eta, rng.choice([0.1, 1.5]), gate=special.logit(0.6)
    )
    if family not in ("bernoulli", "poisson", "negative_binomial"):
        data["y"] *= rng.choice([1e-8, 1, 1e8])
    data["x"] *= rng.choice([1, 1, 30])
    options = {"family": str(family), "variance": str(rng.choice(["separate", "pooled"]))}
    if rng.random() < 0.3:
        data["y"], options["missing"] = data.y.mask(rng.random(size) < 0.2), "impute"
    if family not in ("gaussian", "student_t", "bernoulli") and rng.random() < 0.5:
        data["days"], options["exposure"] = rng.lognormal(size=size), "days"
    for argument, values in (("weights", rng.choice([3, 20])), ("sampling_weights", 20)):
        if rng.random() < 0.25:
            data[argument], options[argument] = rng.integers(1, values, size), argument
    narrow = {"t": ci.Prior("Normal", sigma=0.1)}, {"t": ci.Prior("Default", width=0.1)}
    options["priors"] = [None, None, "flat", *narrow][rng.integers(5)]
    # Other families' multilevel models would each be compiled.
    groups = rng.choice(GROUPS) if family in ("gaussian", "lognormal") else ""
    formula = f"y ~ t{rng.choice(TERMS)}{groups}"
    if rng.random() < 0.3:
        options["propensity"] = [True, "x * kind"][rng.integers(2)]
    if family == "student_t" and not groups and rng.random() < 0.7:
        options["family"] = "semiparametric"
        if rng.random() < 0.5:
            data["y"], data["seen"] = data.y.abs(), rng.random(size) < 0.7
            formula = formula.replace("y ~", "Surv(y, seen) ~")
    return ci.Model(formula, data, treatment="t", center=bool(rng.random() < 0.8), **options)


def questions(res, rng):
    by, rho = [None, "kind", "site", "family"][rng.integers(4)], rng.choice([-0.4, 0.5, 1])
    imp = res.impute(rho)
    for name in ("ate", "att", "atc", "lift", "arm_means"):
        yield lambda name=name: getattr(res, name)(by=by).to_frame()
        yield lambda name=name: getattr(imp, name)(by=by).to_frame()
    yield lambda: res.ate("conditional", by=by).to_frame()
    yield lambda: res.ate(by=by, shift={1: -1}).to_frame()
    yield lambda: res.qte([0.2, 0.5], by=by).to_frame()
    yield lambda: imp.qte(by=by).to_frame()
    yield lambda: imp.share_above(by=by).to_frame()
    yield lambda: imp.to_frame().drop(columns=["observed", "censored_at"], errors="ignore")
    yield lambda: res.predict()
    yield lambda: res.prob_superior(by=by).to_frame()
    yield lambda: res.distribution(by=by).to_frame()
    yield lambda: res.survival(by=by).to_frame()
    yield lambda: res.prob_best().to_frame()
    yield lambda: res.check(100).effects()
    yield lambda: res.summary(rho).tables["Finite sample"][["2.5%", "97.5%"]]
    yield lambda: res.confounding_sensitivity("att", arm=1).yardsticks.to_frame()
    yield lambda: res.targeting(arm=1, folds=2).to_frame()
    yield lambda: res.thin(1).ate().draws.to_dataframe()


@pytest.mark.parametrize("batch", range(4))
def test_numbers_are_finite_or_refused(batch):
    answered = 0
    for number in range(MODELS):
        rng = np.random.default_rng([batch, number])
        with warnings.catch_warnings(), suppress(ci.CausalImputeError):
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ci.CausalImputeWarning)
            res = random_model(rng).fit(100, 2, random_seed=number)
            for ask in questions(res, rng):
                with suppress(ci.CausalImputeError):
                    assert np.isfinite(ask().select_dtypes("number")).all(axis=None), number
                    answered += 1
    assert answered > 5 * MODELS
