"""CPU seconds of each call on observational data: `python -m tests.benchmarks.observational`."""

import time

import numpy as np
import pandas as pd
from scipy import special

import causalimpute as ci

COVARIATES = [f"x{j}" for j in range(10)]


def seconds(size):
    rng = np.random.default_rng(size)
    data = pd.DataFrame(rng.normal(size=(size, len(COVARIATES))), columns=COVARIATES)
    data["t"] = rng.random(size) < special.expit(data.x0 / 2 + np.cos(2 * data.x1) - 1)
    data["y"] = data.x1**2 + data.t * (1 + data.x0) + rng.normal(size=size)
    formula, found = f"y ~ t * ({' + '.join(COVARIATES)})", {}

    def timed(name, call):
        start = time.process_time()
        value = call()
        found[name] = time.process_time() - start
        return value

    timed("Model()", lambda: ci.Model(formula, data))
    model = timed("Model(propensity=True)", lambda: ci.Model(formula, data, propensity=True))
    res = timed("fit()", lambda: model.fit(random_seed=1))
    timed("att()", res.att)
    timed("summary()", res.summary)
    timed("overlap()", lambda: str(model.overlap()))
    timed("confounding_sensitivity()", lambda: str(res.confounding_sensitivity("att")))
    timed("targeting()", lambda: str(res.targeting()))
    return found


if __name__ == "__main__":
    seconds(500)  # imports
    print(pd.DataFrame({f"{size:,}": seconds(size) for size in (1_000, 50_000, 500_000)}).round(2))
