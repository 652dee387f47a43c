"""The principal-strata mixture against the same one written plainly in PyMC, in CPU seconds."""

import time

import arviz_stats
import numpy as np

import causalimpute as ci
from tests.compliance.trials import VITAMIN_A, trial


def _ours(formula, data, **options):
    start = time.process_time()
    res = ci.Model(formula, data, received="took", **options).fit(random_seed=1)
    return time.process_time() - start, _least_ess(res.idata)


def _least_ess(idata):
    return min(float(ess.min()) for ess in arviz_stats.ess(idata).data_vars.values())


def _plain_model(data):
    """Two-sided `y ~ assigned * x`. Each unit is evaluated only in the strata open to it."""
    import pymc as pm

    with pm.Model() as model:
        logits = pm.Normal("logits", 0, 2.5, shape=(2, 2))
        beta = pm.Normal("beta", 0, 2.5, shape=(4, 2))  # compliers in each arm, never, always
        sigma = pm.Gamma("sigma", 3, 3, shape=4)
        for (arm, took), rows in data.groupby(["assigned", "took"]):
            x, y = rows.x.to_numpy(), rows.y.to_numpy()
            never, always = (logits[k, 0] + logits[k, 1] * x for k in (0, 1))
            not_always = -pm.math.log1pexp(always)
            complies = not_always - pm.math.log1pexp(never)

            def density(k, x=x, y=y):
                return pm.logp(pm.Normal.dist(beta[k, 0] + beta[k, 1] * x, sigma[k]), y)

            total = not_always + always + density(3) if took else complies + never + density(2)
            if arm == took:
                total = pm.math.logaddexp(total, complies + density(arm))
            pm.Potential(f"rows_{arm}_{took}", total.sum())
    return model


def _theirs(data, chains):
    """Seconds to compile, and to sample; and the least effective sample size."""
    import nutpie

    start = time.process_time()
    compiled = nutpie.compile_pymc_model(_plain_model(data))
    middle = time.process_time()
    idata = nutpie.sample(compiled, chains=chains, cores=1, seed=1, progress_bar=False)
    return middle - start, time.process_time() - middle, _least_ess(idata)


def mixture():
    _ours("y ~ assigned", trial(np.random.default_rng(0), 200))  # imports
    rows = []
    # Each chain of the peer's is the same work, so one stands for four on the large data.
    for size, chains in ((1_000, 4), (20_000, 1)):
        data = trial(np.random.default_rng(size), size, always=0.4)
        seconds, ess = _ours("y ~ assigned * x", data)
        compiling, sampling, theirs = _theirs(data, chains)
        print(
            f"{size:,} rows: ours {seconds:.2f} s, ESS {ess:.0f}; PyMC compiles {compiling:.1f} s"
        )
        work = f"Noncompliance, {size:,} rows: 1,000 effective draws"
        peer = "PyMC with nutpie, compiling left out"
        rows.append((work, 1000 * seconds / ess, peer, 1000 * sampling / theirs, 5))
        whole = sampling + compiling * chains / 4
        rows.append((work, 1000 * seconds / ess, "With compiling", 1000 * whole / theirs, 5))
    units = VITAMIN_A.loc[VITAMIN_A.index.repeat(VITAMIN_A.n)]
    expanded, counted = (
        _ours("survived ~ assigned", data, weights=weights)[0]
        for data, weights in ((units, None), (VITAMIN_A, "n"))
    )
    return [
        *rows,
        ("Vitamin A, 23,682 rows: build and fit", expanded, "Its six rows", counted, 0.5),
    ]
