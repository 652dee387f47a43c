"""The randomization test and matching, timed beside the tools that people use for them.

Each function returns rows of (work, our seconds, peer, its seconds, target), where the target is
the least ratio of the peer's time to ours.
"""

import timeit

import numpy as np
import pandas as pd
from scipy import stats

import causalimpute as ci

NSW_COVARIATES = ["age", "educ", "black", "hisp", "married", "nodegr", "re74", "re75"]


def _seconds(work, repeat):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def randomization():
    data = ci.simulate(10_000, random_seed=1)
    arms = [data.y[data.treat == k].to_numpy() for k in (1, 0)]

    def ours():
        ci.randomization_test("y ~ treat", data, draws=10_000, random_seed=1, progressbar=False)

    def peer():
        # In batches, as it otherwise holds every assignment at once.
        stats.permutation_test(
            arms,
            lambda a, b, axis: a.mean(axis) - b.mean(axis),
            n_resamples=10_000,
            vectorized=True,
            batch=100,
            rng=1,
        )

    work = "Randomization test, 10,000 assignments of 10,000 rows"
    return [(work, _seconds(ours, 3), "scipy permutation_test", _seconds(peer, 1), 2.0)]


def _matching_row(name, data, outcome, covariates, repeat):
    from causalinference import CausalModel

    formula = f"{outcome} ~ treat + {' + '.join(covariates)}"
    arrays = (
        data[outcome].to_numpy(float),
        data.treat.to_numpy(),
        np.array(data[covariates], float),
    )
    ours = _seconds(lambda: ci.match(formula, data, treatment="treat", progressbar=False), 5)
    peer = _seconds(lambda: CausalModel(*arrays).est_via_matching("maha"), repeat)
    return (f"Matching, {name}", ours, "causalinference", peer, 2.0)


def matching():
    from causaldata import cps_mixtape

    cps = cps_mixtape.load_pandas().data.rename(columns={"marr": "married", "nodegree": "nodegr"})
    observational = pd.concat([ci.load_dataset("nsw").query("treat == 1"), cps], join="inner")
    simulated = ci.simulate(10_000, covariates=5, random_seed=1)
    return [
        _matching_row("NSW against CPS, 16,177 rows", observational, "re78", NSW_COVARIATES, 1),
        _matching_row("10,000 rows", simulated, "y", [f"x{j}" for j in range(1, 6)], 1),
    ]


def small_matching():
    """At this size most of our time goes to reading the formula, which the peer does not do."""
    return [_matching_row("NSW, 445 rows", ci.load_dataset("nsw"), "re78", NSW_COVARIATES, 5)]
