"""Importance resampling: from weighted draws of one distribution to plain draws of another."""

import numpy as np
from scipy import special

from causalimpute.arrays import Array

_CAPS = (1.0, 0.99, 0.97, 0.9, 0.8, 0.65, 0.5)  # as quantiles of the weights


def effective_size(weights: Array) -> float:
    """The number of independent draws that weights summing to 1 are worth (Kish)."""
    return float(np.nan_to_num(1 / (weights @ weights)))


def truncated_weights(log_ratios: Array, least: float) -> Array:
    """Capped as little as leaves `least` effective draws (Ionides 2008), up to half of them all.

    Draws that the target rules out still get no weight. What is lost is some of the target's mass
    where the draws seldom go.
    """
    for cap in np.quantile(log_ratios, _CAPS):
        weights = special.softmax(np.minimum(log_ratios, cap))
        if effective_size(weights) >= least:
            break
    return weights


def resample(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Positions, systematically and in order, so that a repeated draw shows as autocorrelation."""
    return np.searchsorted(np.cumsum(weights)[:-1], (np.arange(size) + rng.random()) / size)
