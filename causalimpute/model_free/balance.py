"""How alike two sets of units are, covariate by covariate."""

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.model_free.covariates import Covariate


def balance_table(
    covariates: list[Covariate],
    control: Array,
    treated: Array,
    weights: Array | None = None,
    count: Array | int = 1,
) -> pd.DataFrame:
    """Means, normalized differences and variance ratios between the units of two masks.

    A difference is divided by the root of the two arms' average variance. That scale is always
    unweighted, so that weights cannot shrink a difference by inflating the spread. A row
    stands for `count` units, and `weights` are those of one unit.
    """
    plain = np.array([_moments(covariates, arm, count) for arm in (control, treated)])
    shown = plain
    if weights is not None:
        shown = np.array([_moments(covariates, arm * weights, count) for arm in (control, treated)])
    (mean0, variance0), (mean1, variance1) = shown
    origin = np.array([c.origin for c in covariates])
    with np.errstate(divide="ignore", invalid="ignore"):  # a covariate can be constant in an arm
        columns = {
            "mean_control": _restore(mean0, origin),
            "mean_treated": _restore(mean1, origin),
            "normalized_difference": (mean1 - mean0) / np.sqrt(plain[:, 1].mean(axis=0)),
            "variance_ratio": variance1 / variance0,
        }
    return pd.DataFrame(columns, index=pd.Index([c.name for c in covariates], name="covariate"))


def _moments(covariates: list[Covariate], weights: Array, count: Array | int) -> Array:
    """Weighted means and unbiased variances, as (2, covariates)."""
    members = np.flatnonzero(weights)
    each = weights[members] / np.sum(weights * count)
    shares = each * np.broadcast_to(count, weights.shape)[members]
    moments = np.empty((2, len(covariates)))
    for j, covariate in enumerate(covariates):
        values = covariate.centred[members]
        shifted = values - values[0]  # so that a constant has a variance of exactly zero
        mean = shares @ shifted
        moments[:, j] = values[0] + mean, shares @ (shifted - mean) ** 2
    moments[1] /= (1 - shares @ each) or np.nan
    return moments


def _restore(mean: Array, origin: Array) -> Array:
    """Undo the centring, without leaving 1e-17 where a mean is zero."""
    return np.where(np.abs(mean + origin) < 1e-13 * np.abs(origin), 0.0, mean + origin)
