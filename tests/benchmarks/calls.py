"""The time of every other public call. These have no peer, so they are printed, not compared."""

import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

import causalimpute as ci
from tests.benchmarks.families import outcomes
from tests.benchmarks.jobs import formula
from tests.experiments import FAMILIES

STATED = {"stated": {"treat": ci.Prior("Normal", mu=0, sigma=0.2)}}


def _save_and_load(res):
    with tempfile.TemporaryDirectory() as folder:
        res.save(Path(folder) / "fit.nc")
        ci.load(Path(folder) / "fit.nc")


CALLS = {
    "res.ate()": lambda res, data: res.ate(),
    "res.att()": lambda res, data: res.att(),
    'res.ate("conditional")': lambda res, data: res.ate("conditional"),
    "res.ate(by=...)": lambda res, data: res.ate(by=data.x0 > 0),
    'res.ate("conditional", by=...)': lambda res, data: res.ate("conditional", by=data.x0 > 0),
    "res.qte()": lambda res, data: res.qte(0.5),
    "res.summary()": lambda res, data: res.summary(),
    "res.fittedvalues": lambda res, data: res.fittedvalues,
    "res.plot_effect(x)": lambda res, data: res.plot_effect("x0"),
    "res.check()": lambda res, data: res.check(),
    "res.prior_sensitivity(one)": lambda res, data: res.prior_sensitivity(STATED).to_frame(),
    "res.power_sensitivity()": lambda res, data: res.power_sensitivity(),
    "model.overlap()": lambda res, data: res.model.overlap(),
    "model.prior_predictive()": lambda res, data: res.model.prior_predictive(),
    "save and load": lambda res, data: _save_and_load(res),
    "imp.plot_units()": lambda res, data: res.impute(0.5).plot_units(),
    "imp.plot_missing()": lambda res, data: res.impute(0.5).plot_missing(),
}
# These need every unit in every draw. On large data they are timed on some draws, and scaled up.
WALKS = {
    "res.predict()": lambda res, data: res.predict(),
    "imp.ate()": lambda res, data: res.impute(0.5).ate(),
    "imp.qte()": lambda res, data: res.impute(0.5).qte(),
    "imp.to_frame()": lambda res, data: res.impute(0.5).to_frame(),
    "imp.share_above()": lambda res, data: res.impute(0.5).share_above(),
    "imp.estimand(f)": lambda res, data: res.impute(0.5).estimand(lambda a, b: (b - a).std(-1)),
}


def seconds(call, *arguments, clock=time.perf_counter):
    start = clock()
    call(*arguments)
    plt.close("all")
    return clock() - start


def times_of(family, rows, clock=time.perf_counter):
    data, start = outcomes(family, rows), clock()
    res = ci.Model(formula(10), data, family=family).fit(progressbar=False, random_seed=1)
    times = {"Model and fit": clock() - start}
    times |= {name: seconds(call, res, data, clock=clock) for name, call in CALLS.items()}
    thinning = 1 if rows <= 1000 else 40
    res = res.thin(1000 // thinning)
    res.ate(), res.qte(0.5)  # which are not in proportion to the draws
    return times | {
        n: thinning * seconds(call, res, data, clock=clock) for n, call in WALKS.items()
    }


def other_calls(rows, families=FAMILIES, clock=time.perf_counter):
    plt.switch_backend("Agg")
    warnings.simplefilter("ignore", ci.CausalImputeWarning)
    for family in families:  # to pay for imports and compilation
        data = outcomes(family, 1000)
        ci.Model(formula(10), data, family=family).fit().thin(1).impute(0.5).plot_missing()
    times = [times_of(family, rows, clock) for family in families]
    print(f"| Seconds at {rows:,} rows | {' | '.join(families)} |\n|---|{'--:|' * len(families)}")
    for name in times[0]:
        print(f"| `{name}` | {' | '.join(f'{own[name]:.2f}' for own in times)} |")
    return []
