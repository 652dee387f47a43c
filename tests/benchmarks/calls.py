"""The time of every other public call. These have no peer, so they are printed, not compared."""

import time

import matplotlib.pyplot as plt

import causalimpute as ci
from causalimpute.families import FAMILIES
from tests.benchmarks.jobs import formula, simulated
from tests.experiments import experiment

CALLS = {
    "res.summary()": lambda res, imp, data: res.summary(),
    "res.ate(by=...)": lambda res, imp, data: res.ate(by=data.x0 > 0),
    "res.fittedvalues": lambda res, imp, data: res.fittedvalues,
    "res.predict(data)": lambda res, imp, data: res.predict(data),
    "res.plot_effect(x)": lambda res, imp, data: res.plot_effect("x0"),
    "res.check()": lambda res, imp, data: res.check(),
    "imp.to_frame()": lambda res, imp, data: imp.to_frame(),
    "imp.estimand(f)": lambda res, imp, data: imp.estimand(lambda a, b: (b - a).std(axis=-1)),
    "imp.share_above()": lambda res, imp, data: imp.share_above(),
    "imp.plot_qte()": lambda res, imp, data: imp.plot_qte(),
    "imp.plot_units()": lambda res, imp, data: imp.plot_units(),
    "imp.plot_missing()": lambda res, imp, data: imp.plot_missing(),
}


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    plt.close("all")
    return time.perf_counter() - start


def other_calls():
    plt.switch_backend("Agg")
    fits = []
    for rows in (500, 500, 100_000):  # the first pays for imports
        data = simulated(rows)
        res = ci.Model(formula(10), data).fit()
        fits.append((res, res.impute(0.5), data))
    print("| Call | 500 rows | 100,000 rows |\n|---|--:|--:|")
    for name, call in CALLS.items():
        _, small, large = (seconds(call, *fit) for fit in fits)
        print(f"| `{name}` | {small:.2f} s | {large:.2f} s |")
    print("\n| Family | Three QTEs, 1,000 rows |\n|---|--:|")
    for family in FAMILIES:
        res = ci.Model("y ~ treat * x", experiment(family, 1000), family=family).fit(
            progressbar=False
        )
        res.thin(1).impute(0.5).qte()
        print(f"| `{family}` | {seconds(res.impute(0.5).qte):.2f} s |")
    return []
