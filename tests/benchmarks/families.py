"""The other families, each timed beside our own quickest work of the same size."""

import time

import numpy as np
import pandas as pd

import causalimpute as ci
from tests.benchmarks.jobs import formula, simulated
from tests.experiments import FAMILIES, quantile


def outcomes(family, rows, covariates=10):
    data, rng = simulated(rows, covariates), np.random.default_rng(1)
    eta = 0.2 * (data.x0 - data.x1 + data.treat * (1 + data.x2)).to_numpy()
    sigma, level = 0.6 + 0.2 * data.treat.to_numpy(), rng.random(rows)
    return data.assign(y=quantile(family, level, eta + 0.5, sigma, gate=eta + 1))


def quickest(work, repeat=2, clock=time.perf_counter):
    times = []
    for _ in range(repeat):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def imputation(rows=100_000, clock=time.perf_counter):
    """Each for the same 40 million pairs of a unit and a draw."""
    found = []
    for family in FAMILIES:
        data = outcomes(family, rows)
        res = ci.Model(formula(10), data, family=family).fit(progressbar=False, random_seed=1)
        thinned, some = res.thin(100), data.iloc[: rows // 10]
        works = {
            "three finite-sample QTEs": lambda r=thinned: r.impute(0.5).qte(),
            "finite-sample ATE": lambda r=thinned: r.impute(0.5).ate(),
            "predict": lambda r=res, d=some: r.predict(d),
        }
        times = {name: quickest(work, clock=clock) for name, work in works.items()}
        if family == "gaussian":
            yardstick = times.pop("three finite-sample QTEs")
        found += [
            (f"{family}: {n}", t, "our Gaussian QTEs", yardstick, 0.5) for n, t in times.items()
        ]
    return found


def hurdle(rows=500_000, clock=time.perf_counter):
    data, rng = simulated(rows, kind="logistic"), np.random.default_rng(1)
    eta = 0.2 * (data.x0 - data.x1 + data.treat * (1 + data.x2))
    level = rng.random(rows)

    def revenue(family):
        return data.assign(y=quantile(family, level, eta.to_numpy(), 0.7, gate=eta - 3.1))

    def seconds(data, family):
        def work():
            ci.Model(formula(10), data, family=family).fit(progressbar=False).summary()

        return quickest(work, clock=clock)

    logistic, work = seconds(data, "bernoulli"), f"{rows:,} rows, 95% zeros: build, fit, summary"
    return [
        (f"{family}, {work}", seconds(revenue(family), family), "our logistic", logistic, 1 / 3)
        for family in ("hurdle_lognormal", "hurdle_gamma")
    ]


def repeated_rows(clock=time.perf_counter):
    """Finding the rows that repeat takes one pass for each fit, which is timed apart."""

    def seconds(rows):
        rng = np.random.default_rng(0)
        data = pd.DataFrame(
            {"treat": rng.integers(2, size=rows), "tier": rng.integers(3, size=rows)}
        )
        data["y"] = rng.random(rows) < 0.2 + 0.02 * data.treat + 0.05 * data.tier
        res = ci.Model("y ~ treat * C(tier)", data).fit(progressbar=False, random_seed=1)
        res.ate()
        first = quickest(lambda: res.impute(0).ate(), 1, clock)
        print(f"The first finite-sample ATE of {rows:,} units: {first:.3f} s")
        return quickest(lambda: res.impute(0.5).ate(), 5, clock)

    work = "Finite-sample ATE of a binary test with three segments, 1,000,000 units"
    return [(work, seconds(1_000_000), "ours, 1,000 units", seconds(1000), 0.8)]
