"""Each unit's leave-one-out log predictive density, and models ranked by it."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize

from causalimpute.arrays import Array
from causalimpute.inference.densities import pointwise_log_likelihood
from causalimpute.outcome_model import OutcomeModel

# With many units each one's weights are nearly even, and few draws average them well.
_VALUES_WANTED, _LEAST_DRAWS = 40_000_000, 400
# Fitting a tail takes a millisecond, so past this many units it is done only where some draw has
# more than this many times the mean weight. Elsewhere there is no tail to smooth.
_ALWAYS_SMOOTHED, _EVEN_WEIGHTS = 1_000, 4.0


@dataclass(frozen=True)
class Loo:
    elpd: Array  # of one unit in each row with an observed outcome
    count: Array  # the units in those rows
    p: float  # the effective number of parameters
    draws: int
    unreliable: int  # units whose Pareto k is past `good_k`


def good_k(draws: int) -> float:
    """The largest Pareto k at which this many draws can be trusted."""
    return min(1 - 1 / math.log10(draws), 0.7)


def loo(model: OutcomeModel) -> Loo:
    from arviz_stats.base import array_stats

    rows = model.design.rows
    seen = np.flatnonzero(~np.isnan(rows.y))
    first, code, _ = rows.alike
    first, same = np.unique(first[code[seen]], return_inverse=True)
    draws = max(_VALUES_WANTED // len(first), _LEAST_DRAWS)
    model = model.thin(math.ceil(draws / model.chains))
    even = _EVEN_WEIGHTS if len(first) > _ALWAYS_SMOOTHED else 1 + 1e-6

    def work(block: slice) -> Array:
        density = pointwise_log_likelihood(model, first[block])
        least = density.min(axis=1)
        with np.errstate(all="ignore"):
            weights = np.exp(least[:, None] - density)  # the largest of each unit's is 1
            mean = weights.mean(axis=1)
            elpd, k = least - np.log(mean), np.zeros(len(mean))
            p = np.log((1 / weights).mean(axis=1) * mean)
            if (uneven := ~(mean * even > 1)).any():
                elpd[uneven], k[uneven], p[uneven] = array_stats.loo(density[uneven, None])
        return np.column_stack([elpd, k, p])

    elpd, k, p = model.over_units(len(first), work, "Cross-validating")[same].T
    count = rows.sizes[seen]
    unreliable = int(count @ (k > good_k(model.size)))
    return Loo(elpd.copy(), count, float(count @ p), model.size, unreliable)


def rank(results: list[Loo]) -> pd.DataFrame:
    """The columns of ArviZ's `compare`, best first, and indexed by position in `results`."""
    pointwise = np.array([result.elpd for result in results])
    count = results[0].count
    elpd = pointwise @ count
    gaps = pointwise - pointwise[elpd.argmax()]
    columns = {
        "elpd": elpd,
        "se": _errors_of_sums(pointwise, count),
        "p": [result.p for result in results],
        "elpd_diff": gaps @ count,
        "dse": _errors_of_sums(gaps, count),
        "weight": _stacking_weights(pointwise, count / count.sum()),
        "high_k": [result.unreliable for result in results],
    }
    table = pd.DataFrame(columns).sort_values("elpd", ascending=False, kind="stable")
    table.insert(0, "rank", range(len(table)))
    return table


def _errors_of_sums(pointwise: Array, count: Array) -> Array:
    return np.sqrt(count.sum() * np.diag(np.cov(pointwise, fweights=count)))


def _stacking_weights(pointwise: Array, share: Array) -> Array:
    """The mixture of the models that best predicts the left-out units."""
    density = np.exp(pointwise - pointwise.max(axis=0))

    def loss(weights: Array) -> tuple[float, Array]:
        # The penalty is least where the weights sum to one, so they need no constraint.
        mixture = weights @ density + 1e-12
        return weights.sum() - np.log(mixture) @ share, 1 - (density / mixture) @ share

    even, bounds = np.full(len(density), 1 / len(density)), optimize.Bounds(0, 1)
    weights = optimize.minimize(loss, even, jac=True, method="SLSQP", bounds=bounds, tol=1e-14).x
    return weights / weights.sum()
