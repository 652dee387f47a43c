"""Comparisons whose tolerances come from Monte Carlo error."""

import numpy as np
from arviz_stats.base import array_stats

SIGMAS = 4.5  # a correct sampler fails one comparison in about 150,000


def errors(draws):
    """The mean and SD of (chain, draw) values, and the Monte Carlo error of each."""
    draws = np.asarray(draws)
    mcse = [array_stats.mcse(draws, chain_axis=0, draw_axis=1, method=m) for m in ("mean", "sd")]
    return np.array([draws.mean(), draws.std(ddof=1)]), np.array(mcse, float)


def assert_moments(draws, mean, sd, reference_draws=np.inf, rounding=0.0):
    found, error = errors(draws)
    error = error * np.sqrt(1 + np.size(draws) / reference_draws)
    assert (np.abs(found - [mean, sd]) <= SIGMAS * error + rounding).all(), (found, mean, sd, error)


def assert_same_posterior(first, second):
    """Two arrays (chain, draw, ...) agree in every element's mean and SD."""
    first, second = (np.asarray(a).reshape(*a.shape[:2], -1) for a in (first, second))
    for j in range(first.shape[2]):
        (a, a_error), (b, b_error) = errors(first[:, :, j]), errors(second[:, :, j])
        assert (np.abs(a - b) <= SIGMAS * np.hypot(a_error, b_error)).all(), (j, a, b)


def assert_rate(hits, rate):
    """Independent trials succeed at the given rate."""
    error = np.sqrt(rate * (1 - rate) / np.size(hits))
    assert abs(np.mean(hits) - rate) <= 4 * error, (np.mean(hits), rate)
