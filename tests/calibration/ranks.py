"""Simulation-based calibration: a draw from the prior ranks uniformly among its posterior's."""

import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import causalimpute as ci
from tests.calibration.generative import RHO
from tests.calibration.replication import CHAINS, fit, streams

KEPT = 50  # draws of each chain, far enough apart to be nearly independent
DEGREES = np.arange(1, 5)


def simulate_ranks(name, generative, replications, rho=RHO):
    """Ranks on (0, 1), a row for each replication, and the number of fits that warned."""
    rows, warned = zip(*(_replicate(generative, rho, rng) for rng in streams(name, replications)))
    return pd.DataFrame(rows), sum(warned)


def uniformity(ranks):
    """Each column's p-value in Neyman's smooth test, times the number of columns (Bonferroni).

    Its low Legendre polynomials are the shapes that a biased, narrow or wide posterior gives the
    ranks, so it has more power against those than a test of binned counts.
    """
    polynomials = special.eval_legendre(DEGREES, 2 * ranks.to_numpy()[..., None] - 1)
    statistic = len(ranks) * polynomials.mean(axis=0) ** 2 @ (2 * DEGREES + 1)
    return pd.Series(stats.chi2.sf(statistic, len(DEGREES)) * ranks.shape[1], ranks.columns)


def _replicate(generative, rho, rng):
    truth = generative.draw_parameters(rng)
    data = generative.draw_data(truth, rng)
    res, warned = fit(generative.model(data), rng, generative.sampler)
    res = res.thin(KEPT)
    draws = {name: res.idata.posterior[name].values.reshape(CHAINS * KEPT, -1) for name in truth}
    # The model is true here, and leaving out its false alarms would select on the data.
    with warnings.catch_warnings(action="ignore", category=ci.MisfitWarning):
        imp = res.impute(rho)
        conditional, finite = res.ate("conditional").values, imp.ate().values
        table = imp.potential_outcomes.values.reshape(CHAINS * KEPT, 2, -1)
    pairs = {
        f"{name}[{j}]": (value, draws[name][:, j])
        for name, values in truth.items()
        for j, value in enumerate(values)
    } | {
        # Every parameter's rank would be uniform under a sampler that ignored the data.
        "log likelihood": [generative.log_likelihood(p, data) for p in (truth, draws)],
        "conditional ATE": (generative.conditional_ate(truth, data), conditional),
        "finite-sample ATE": ((data.y1 - data.y0).mean(), finite),
        "missing y0": (data.y0.iloc[0], table[:, 0, 0]),
        "missing y1": (data.y1.iloc[-1], table[:, 1, -1]),
    }
    return {name: _rank(*pair, rng) for name, pair in pairs.items()}, warned


def _rank(truth, draws, rng):
    """Spread over its ties, which makes the rank of a count or a zero continuous and uniform."""
    assert np.isfinite(truth) & np.isfinite(draws).all()
    tied = np.isclose(draws, truth, rtol=1e-12, atol=0)
    below = np.sum((draws < truth) & ~tied)
    return (below + rng.random() * (tied.sum() + 1)) / (len(draws) + 1)
