"""The links that a family of the user's own may name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array


@dataclass(frozen=True)
class Link:
    scale: str  # what coefficients are measured in
    inverse: Callable[[Any, Any], Any]  # of the linear predictor and `xp`
    calibrate: Callable[[Array, Array, Array, Array], tuple[float, float]]  # as in `Likelihood`


def _identity(mean: Array, variance: Array, size: Array, exposure: Array) -> tuple[float, float]:
    # Arms count equally, so that the unit also suits a small arm with a large spread.
    return float(mean.mean()), float(np.sqrt(variance.mean() + mean.var()))


def _log(mean: Array, variance: Array, size: Array, exposure: Array) -> tuple[float, float]:
    return float(np.log(np.where(mean > 0, mean * size, 0.5) / exposure).mean()), 1.0


def _logit(mean: Array, variance: Array, size: Array, exposure: Array) -> tuple[float, float]:
    return float(special.logit((mean.clip(0, 1) * size + 0.5) / (size + 1)).mean()), 1.0


LINKS = {
    "identity": Link("outcome", lambda eta, xp: eta, _identity),
    "log": Link("log", lambda eta, xp: xp.exp(eta), _log),
    "logit": Link("log-odds", lambda eta, xp: xp.sigmoid(eta), _logit),
}
