"""The model's predictions, as one more covariate of the design-based estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Units
from causalimpute.design.r_factors import r_factor
from causalimpute.effects.expected import arm_mean
from causalimpute.effects.partitioned import for_workers
from causalimpute.outcome_model import OutcomeModel, require
from causalimpute.parallel import serial_blas
from causalimpute.posterior import Posterior

_PREDICTED_VALUES, _MOST_DRAWS = 400_000, 40  # for the posterior mean of each unit's prediction
_UNITS_PER_COLUMN = 5


def predictor(model: OutcomeModel) -> Callable[[Units], Array] | None:
    """What gives units' expected outcomes under each arm (units, arms), per unit of exposure.

    They are held to the range of the data, since a log link can extrapolate without bound. There
    are none if they would add nothing to the formula's columns, or could fit the outcomes' noise.
    Nor are there under `received=`, where the ATE must be the numerator of the model-free CACE.
    """
    design = model.design
    if model.linear is not None or design.source is None or design.received is not None:
        return None
    rows = design.source.stand_ins
    y = rows.y if rows.units.offset is None else rows.y / np.exp(rows.units.offset)
    observed = rows.sizes * ~np.isnan(y)
    telling = min(np.bincount(rows.arm, observed * (y != value)).min() for value in (0, 1))
    needed = 1 if np.isnan(y).any() else _UNITS_PER_COLUMN  # attrition calls for them
    if telling < needed * (rows.units.basis.shape[1] + 1):
        return None
    size = len(y)
    if design.in_memory is None:
        model, size = for_workers(require(Posterior, model, "A Dask frame")), design.size
    count = np.clip(_PREDICTED_VALUES // size, 1, _MOST_DRAWS)
    draws = np.unique(np.linspace(0, model.size - 1, count).astype(int))
    return partial(_predict, model, draws, np.nanmin(y), np.nanmax(y))


@serial_blas()
@np.errstate(over="ignore", invalid="ignore")
def _predict(model: OutcomeModel, draws: Array, low: float, high: float, units: Units) -> Array:
    offset = None if units.offset is None else np.zeros(len(units))
    units = replace(units, offset=offset, groups=(None,) * len(units.groups))
    arms = range(len(model.design.arms))
    means = [np.clip(arm_mean(model, units, k, draws), low, high).mean(axis=0) for k in arms]
    return np.nan_to_num(np.column_stack(means), nan=low)


def share_explained(model: OutcomeModel, units: int) -> float:
    """The most that the predictions add to an arm's linear regression, judged on so many rows."""
    if (predict := predictor(model)) is None:
        return 0.0
    rows = model.design.require_source().stand_ins
    chosen = slice(None, None, max(len(rows.y) // units, 1))
    basis, y, shares = rows.units.basis[chosen], rows.y[chosen], []
    for k, column in enumerate(predict(rows.units.take(chosen)).T):
        own = (rows.arm[chosen] == k) & ~np.isnan(y)
        root = np.sqrt(rows.sizes[chosen][own, None])
        left = r_factor(root * np.column_stack([basis[own], column[own], y[own]]))[-2:, -1] ** 2
        shares.append(left[0] / left.sum() if left.any() else 1.0)
    return float(max(shares))
