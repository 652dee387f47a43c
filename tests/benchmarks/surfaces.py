"""The accuracy and cost of flex(): `python -m tests.benchmarks.surfaces {acic,simulations,growth}`.

`acic` reads the ACIC 2016 competition's data from the files of causallib, which it never imports.
That and the peers are no dependencies of ours: docs/flexible.md says how to install them.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import causalimpute as ci
from causalimpute.inference.convergence import diagnose
from tests.surfaces.studies import STUDIES, study

FORMULA = "y ~ z * flex(.)"


def acic_set(number):
    """The data, and each unit's true expected effect."""
    package = Path(importlib.util.find_spec("causallib").origin).parent
    folder = package / "datasets/data/acic_challenge_2016"
    x, truth = (pd.read_csv(folder / name) for name in ("x.csv", f"zymu_{number}.csv"))
    data = x.assign(z=truth.z, y=np.where(truth.z, truth.y1, truth.y0))
    return data, (truth.mu1 - truth.mu0).to_numpy()


# Each method gives the ATT, its R-hat, the units' effects with 95% intervals, and its CPU seconds.


def ours(data):
    start = time.process_time()
    res = ci.Model(FORMULA, data, propensity=True).fit(random_seed=1)
    att = res.att("conditional")
    units = res.thin(250).predict()[["effect", "effect_lower", "effect_upper"]].to_numpy().T
    seconds = time.process_time() - start
    draws = np.column_stack([np.ravel(att.draws), np.ravel(res.ate("conditional").draws)])
    return att.mean, diagnose(draws, 4)["r_hat"].max(), units, seconds


def numbers(data):
    return pd.get_dummies(data.drop(columns=["z", "y"])).to_numpy(float)


def bart(data):
    """bartz's defaults in four chains. It is handed our propensity score, at no cost."""
    from bartz.BART import mc_gbart

    design = ci.Model("y ~ z + .", data, treatment="z", propensity=True)._spec.design
    x = np.column_stack([numbers(data), design.propensity.score(design.rows.units.basis)])
    start, z = time.process_time(), data.z.to_numpy(float)
    with_arm = lambda arm: np.column_stack([x, np.broadcast_to(arm, len(x))])  # noqa: E731
    fit = mc_gbart(with_arm(z), data.y.to_numpy(), nskip=1000, mc_cores=4, printevery=None, seed=1)
    effects = np.asarray(fit.predict(with_arm(1.0)) - fit.predict(with_arm(0.0)))
    units = effects.mean(axis=0), *np.quantile(effects, [0.025, 0.975], axis=0)
    seconds = time.process_time() - start
    draws = np.column_stack([effects[:, z == 1].mean(axis=1), effects.mean(axis=1)])
    return draws[:, 0].mean(), diagnose(draws, 4)["r_hat"].max(), units, seconds


def causal_forest(data):
    from econml.dml import CausalForestDML
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    x, start = numbers(data), time.process_time()
    forest = CausalForestDML(
        model_y=HistGradientBoostingRegressor(),
        model_t=HistGradientBoostingClassifier(max_depth=3, learning_rate=0.05),
        discrete_treatment=True,
        n_estimators=500,
        n_jobs=1,
        random_state=1,
    ).fit(data.y, data.z, X=x)
    units = forest.effect(x), *forest.effect_interval(x, alpha=0.05)
    return units[0][data.z == 1].mean(), np.nan, units, time.process_time() - start


def acic(arguments):
    methods = {"flex": ours, "bartz": bart, "econml": causal_forest}
    ours(study("linear", 100, 0)[0])  # numba compiles once, for every later process
    print("| Method | RMSE of the ATT | RMSE of unit effects | Their coverage | R-hat | CPU s |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in (name for name in methods if getattr(arguments, name)):
        rows = []
        for number in range(1, arguments.sets + 1):
            data, truth = acic_set(number)
            att, r_hat, (effect, lower, upper), seconds = methods[name](data)
            errors = (att - truth[data.z == 1].mean()) ** 2, np.mean((effect - truth) ** 2)
            rows.append((*errors, np.mean((lower <= truth) & (truth <= upper)), seconds, r_hat))
        att, units, coverage, seconds, _ = np.mean(rows, axis=0)
        print(
            f"| {name} | {att**0.5:.3f} | {units**0.5:.2f} | {coverage:.0%} "
            f"| {np.max(rows, axis=0)[-1]:.3f} | {seconds:.1f} |"
        )


def simulations(arguments):
    print("| Study | ATT covers | RMSE of the ATE | The linear model's | Units' effects cover |")
    print("|---|--:|--:|--:|--:|")
    for name in arguments.studies:
        everyone, effects = study(name, 400_000, 0)
        ate, att, rows = effects.mean(), effects[everyone.z == 1].mean(), []
        for seed in range(1, arguments.repeats + 1):
            data, truth = study(name, 1000, seed)
            res = ci.Model(FORMULA, data, propensity=True).fit(400, 1, random_seed=seed)
            linear = ci.Model("y ~ z + .", data, treatment="z").fit(400, 1, random_seed=seed)
            units, (lower, upper) = res.predict(), res.att().interval()
            covered = np.mean((units.effect_lower <= truth) & (truth <= units.effect_upper))
            errors = res.ate().mean - ate, linear.ate("conditional").mean - ate
            rows.append((lower <= att <= upper, *np.square(errors), covered))
        covers, flexible, straight, units = np.mean(rows, axis=0)
        print(
            f"| {name} | {covers:.0%} | {flexible**0.5:.4f} | {straight**0.5:.4f} | {units:.0%} |"
        )


def cost(name, rows):
    ours(study("linear", 100, 0)[0])
    data, times = study(name, rows, 1)[0], [time.process_time()]
    model = ci.Model(FORMULA, data, propensity=True)
    times.append(time.process_time())
    res = model.fit(random_seed=1)
    times.append(time.process_time())
    res.att()
    times.append(time.process_time())
    return *np.diff(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def growth(arguments):
    print("| Study | Rows | Model() | fit() | att() | Peak memory |\n|---|--:|--:|--:|--:|--:|")
    for name in arguments.studies:
        for rows in arguments.rows:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quiet) as process:
                *seconds, memory = process.submit(cost, name, rows).result()
            times = " | ".join(f"{value:.1f} s" for value in seconds)
            print(f"| {name} | {rows:,} | {times} | {memory:.2f} GB |")


def quiet():
    warnings.simplefilter("ignore", ci.CausalImputeWarning)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    job = jobs.add_parser("acic")
    job.add_argument("--sets", type=int, default=5, choices=range(1, 11), help="the first so many")
    job.add_argument("--flex", action=argparse.BooleanOptionalAction, default=True)
    job.add_argument("--bartz", action="store_true")
    job.add_argument("--econml", action="store_true")
    job.set_defaults(run=acic)
    job = jobs.add_parser("simulations")
    job.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    job.add_argument("--repeats", type=int, default=30)
    job.set_defaults(run=simulations)
    job = jobs.add_parser("growth")
    job.add_argument("--studies", nargs="+", choices=STUDIES, default=["friedman", "binary"])
    job.add_argument("--rows", nargs="+", type=int, default=[5_000, 50_000, 500_000])
    job.set_defaults(run=growth)
    quiet()
    arguments = parser.parse_args()
    arguments.run(arguments)
