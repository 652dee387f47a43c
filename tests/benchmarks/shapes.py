"""The transformation model against Bambi's nearest models, in CPU seconds of one process.

Bambi's full run on 50,000 rows would take an hour. So it runs one short chain, and is charged only
for the gradients after warm-up: nothing for compiling or tuning. We are charged for everything.
"""

import logging
import time

import numpy as np
import pandas as pd

import causalimpute as ci
from causalimpute.inference.convergence import diagnose
from causalimpute.parallel import serial_blas
from tests.shapes import survival_times

COVARIATES = "treat * (x + a + b)"
TUNE, DRAWS = 80, 60


def _data(rows):
    data = survival_times("proportional", rows)
    data[["a", "b"]] = np.random.default_rng(1).normal(size=(rows, 2))
    scores = np.digitize(np.where(data.treat, data.y1, data.y0), [1, 3, 4, 6, 9])
    data["score"] = pd.Categorical(scores, ordered=True)
    return data.assign(censoring=np.where(data.status, "none", "right"))


def _ours(formula, data):
    """Seconds for 1,000 effective draws of the coefficient that has fewest."""
    start = time.process_time()
    posterior = ci.Model(formula, data).fit(random_seed=1, progressbar=False).outcome_model
    seconds = time.process_time() - start
    return 1000 * seconds / diagnose(posterior.coefficient_draws.to_numpy(), 4)["ess"].min()


def _bambi(formula, data, **family):
    """The same, as if every draw were an effective one."""
    import bambi
    import nutpie

    logging.getLogger("bambi").setLevel(logging.ERROR)
    model = bambi.Model(formula, data, **family)
    model.build()
    backend = model.backend.model
    compiled = nutpie.compile_pymc_model(backend, var_names=[rv.name for rv in backend.free_RVs])
    length = 5 if len(data) < 10_000 else 1
    start = time.process_time()
    trace = nutpie.sample(
        compiled, tune=length * TUNE, draws=length * DRAWS, chains=1, seed=1, progress_bar=False
    )
    seconds = time.process_time() - start
    steps, warm_up = (trace[group]["n_steps"] for group in ("sample_stats", "warmup_sample_stats"))
    return float(1000 * steps.mean() * seconds / (steps.sum() + warm_up.sum()))


def _nsw(outcome, family):
    nsw, times = ci.load_dataset("nsw"), []
    formula = f"{outcome} ~ treat * (age + educ + black + married + nodegr + re74 + re75)"
    for _ in range(4):
        start = time.process_time()
        ci.Model(formula, nsw, family=family).fit(random_seed=1).impute(0.5).qte()
        times.append(time.process_time() - start)
    return np.median(times[1:])


@serial_blas()
def learnt_shapes():
    ours, logistic = _nsw("re78", "semiparametric"), _nsw("I(re78 > 0)", "bernoulli")
    rows = [("NSW, semiparametric: fit, three QTEs", ours, "ours, logistic", logistic, 0.5)]
    for size in (1000, 50_000):
        data = _data(size)
        for work, outcome, theirs, family in [
            ("Ordinal", "score", "score", {"family": "cumulative"}),
            (
                "Censored times",
                "Surv(time, status)",
                "censored(time, censoring)",
                {"family": "weibull", "link": "log"},
            ),
        ]:
            ours = _ours(f"{outcome} ~ {COVARIATES}", data)
            peer = _bambi(f"{theirs} ~ {COVARIATES}", data, **family)
            name = f"{work}, {size:,} rows, per 1,000 ESS"
            rows.append((name, ours, f"Bambi, {family['family']}", peer, 10))
    return rows
