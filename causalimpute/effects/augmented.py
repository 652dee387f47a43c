"""The design-based estimates under `flex()`: held-out predictions, plus what those miss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalimpute.arrays import Array, blocks
from causalimpute.design import Design
from causalimpute.design.source import Subgroups
from causalimpute.effects.design_based import MeanEstimates
from causalimpute.effects.design_based.estimator import Estimator, Target
from causalimpute.effects.design_based.sample import cross_products, sum_by
from causalimpute.effects.domains import Domains
from causalimpute.families import Parameters, Part
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import map_threads, serial_blas
from causalimpute.posterior import Posterior

_ROWS = 2048
_HELD_OUT_VALUES, _FEWEST_DRAWS, _MOST_DRAWS = 4_000_000, 24, 400
_LEAST_LEFT = 0.15  # one minus a leverage, which the draws measure too roughly below this


@serial_blas()
@np.errstate(over="ignore", invalid="ignore")
def held_out_predictions(model: OutcomeModel) -> Array | None:
    """Each unit's expected outcome under each arm, had its own not been seen: (units, arms).

    A surface fits some of its units' noise, so their plain residuals would understate the error.
    There are none unless the model has flex().
    """
    if not (isinstance(model, Posterior) and model.spec.regressions[0].is_flexible):
        return None
    rows, family = model.design.rows, model.family
    count = np.clip(_HELD_OUT_VALUES // len(rows.y), _FEWEST_DRAWS, _MOST_DRAWS)
    draws = np.unique(np.linspace(0, model.size - 1, count).astype(int))
    low, high = np.nanmin(rows.y), np.nanmax(rows.y)
    margin = (high - low) * family.additive  # a log link can extrapolate without bound

    def work(block: slice) -> Array:
        units, y, arm = rows.units.take(block), rows.y[block], rows.arm[block]
        by_arm = [dict(model.parameters(units, k, draws)) for k in range(len(model.design.arms))]
        for part in family.parts:
            shifts = _leaving_out(part, by_arm, family.response(part, y), arm)
            for p, shift in zip(by_arm, shifts):
                p[part.prefix + "eta"] = p[part.prefix + "eta"] + shift
        means = (np.clip(family.mean(p), low - margin, high + margin) for p in by_arm)
        return np.column_stack([own.mean(axis=0) for own in means])

    return np.concatenate(map_threads(work, blocks(len(rows.y), _ROWS), None))


def _leaving_out(part: Part, by_arm: Sequence[Parameters], y: Array, arm: Array) -> Array:
    """How each unit's linear predictors would move without its outcome: (arms, units).

    It is one Newton step, and exact where the posterior is normal.
    """
    eta = np.stack([p[part.prefix + "eta"] for p in by_arm])
    centre, unit = eta.mean(axis=1), np.arange(len(y))
    eta -= centre[:, None]
    covariance = np.mean(eta * eta[arm, :, unit].T, axis=1)
    p = {"eta": centre[arm, unit]}
    for name in (parameter.name for parameter in part.likelihood.parameters(1.0)):
        p[name] = np.array([own[part.prefix + name].mean() for own in by_arm])[arm]
    score, weight = part.likelihood.working(y, p)
    left = np.maximum(1 - weight * covariance[arm, unit], _LEAST_LEFT)
    return -covariance * np.nan_to_num(score / left)


def augmented_estimates(
    design: Design,
    subgroups: Subgroups | None,
    targets: Sequence[Target],
    predictions: Array,
) -> list[MeanEstimates]:
    """The mean of the predictions, plus the design-based mean of what they miss.

    Their slope is held at 1. A regression on predictions that left each unit out would learn
    that unit's outcome from the gap.
    """
    rows, arms = design.rows, len(design.arms)
    residual = rows.y - predictions[np.arange(len(rows.y)), rows.arm]
    everyone = Domains(design, False, subgroups)
    code, count = everyone.codes(), everyone.count
    survey = rows.survey_weights
    events = [
        np.bincount(code * arms + rows.arm, rows.sizes * (np.abs(rows.y - value) > 0), count * arms)
        for value in (0, 1)
    ]
    found = []
    for target in targets:
        missed = Estimator(design, subgroups, target).of(residual)
        mass = rows.sizes * survey * (True if target is None else rows.arm == target)
        share = mass / np.maximum(np.bincount(code, mass, count), 1e-300)[code]
        predicted = sum_by(code, count, predictions * share[:, None])
        influence = (predictions - predicted[code]) * (share / np.sqrt(rows.sizes))[:, None]
        information = np.minimum(missed.information, 2 * np.minimum(*events).reshape(count, arms))
        mean = missed.mean + predicted
        shared = missed.shared + cross_products(code, count, influence)
        found.append(replace(missed, mean=mean, shared=shared, information=information))
    return found
