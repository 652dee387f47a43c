"""Averages under `s()` and `flex()`: the model's own, and those of the first rung."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from causalimpute.arrays import Array, blocks, generator
from causalimpute.design import Design, Units
from causalimpute.design.source import Subgroups
from causalimpute.design.triangle import members_of
from causalimpute.effects.design_based import MeanEstimates
from causalimpute.effects.design_based.estimator import Estimator, Target
from causalimpute.effects.design_based.sample import sum_by
from causalimpute.effects.sets import Sets
from causalimpute.families import Parameters, Part
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import map_threads, serial_blas
from causalimpute.posterior import Posterior

_ROWS = 512
_EXACT_UNITS = 5_000  # in each set
_HELD_OUT_VALUES, _FEWEST_DRAWS, _MOST_DRAWS = 4_000_000, 24, 400
_LEAST_LEFT = 0.15  # one minus a leverage, which the draws measure too roughly below this
_STEP = 1e-4


@serial_blas()
def surface_means(
    model: Posterior, units: Units, code: Array, share: Array, sets: int, added: Array
) -> Array:
    """Sums of `share` times the units' expected outcomes, by `code`: (draws, sets, arms).

    The part that is linear in the coefficients is summed over all units. What is left, which is
    nothing for a Gaussian model and small wherever units are many, is taken from a sample.
    """
    means = np.zeros((model.size, sets, len(added)))
    linearised = _Linearised(model, added)
    for s, members in enumerate(members_of(code, sets)):
        own, weight = units.take(members), share[members]
        if not len(members):
            continue
        if model.design.groupings or model.design.scale_terms is not None:
            means[:, s] = _exact(model, own, weight, added)
        elif model.family.additive:
            means[:, s] = linearised.sums(own, weight)
        elif len(members) <= 2 * _EXACT_UNITS:
            means[:, s] = _exact(model, own, weight, added)
        else:
            rows = generator(0).choice(len(members), _EXACT_UNITS, p=weight / weight.sum())
            sample = own.take(rows), np.full(len(rows), weight.sum() / len(rows))
            left = _exact(model, *sample, added) - linearised.sums(*sample)
            means[:, s] = linearised.sums(own, weight) + left
    return means


def _exact(model: Posterior, units: Units, share: Array, added: Array) -> Array:
    def work(rows: slice) -> Array:
        own, found = units.take(rows), []
        for k, shift in enumerate(added):
            p = model.parameters(own, k)
            found.append(model.family.mean({**p, "eta": p["eta"] + shift}) @ share[rows])
        return np.column_stack(found)

    return np.sum(map_threads(work, blocks(len(units), _ROWS // 4), "Averaging"), axis=0)


class _Linearised:
    """Expected outcomes to first order in the linear predictors, about their posterior means."""

    def __init__(self, model: Posterior, added: Array) -> None:
        self.model, self.average, self.added = model, model.averaged(), added
        self.moves = []  # the draws of every part's coefficients, less their means
        for regression in model.spec.regressions:
            values = model.values_of(regression)
            for name in (regression.fixed.variable.name, *(t.effect for t in regression.surfaces)):
                self.moves.append(values[name] - values[name].mean(axis=0))

    def sums(self, units: Units, share: Array) -> Array:
        found = map_threads(
            lambda rows: self._reduce(units.take(rows), share[rows]),
            blocks(len(units), 8 * _ROWS),
            None,
        )
        centre, *slopes = (np.sum(part, axis=0) for part in zip(*found))
        return centre + sum(moves @ own.T for moves, own in zip(self.moves, slopes))

    def _reduce(self, units: Units, share: Array) -> list[Array]:
        """Each arm's sum at the posterior mean, and then its gradient in each of `moves`."""
        family, points = self.model.family, []
        for k, shift in enumerate(self.added):
            p = self.average.parameters(units, k)
            points.append({**p, "eta": p["eta"] + shift})
        centres = np.vstack([family.mean(p) for p in points])
        found = [centres @ share]
        for regression in self.model.spec.regressions:
            eta, slopes = regression.part.prefix + "eta", np.ones(centres.shape)
            if not family.additive:
                moved = np.vstack([family.mean({**p, eta: p[eta] + _STEP}) for p in points])
                slopes = (moved - centres) / _STEP
            pieces: list[tuple[Array, Any]] = [(units.basis.T, regression.maps)]
            pieces += [(t.columns(units.basis), t.surface.maps) for t in regression.surfaces]
            for columns, maps in pieces:
                totals = slopes * share @ columns.T
                found.append(np.stack([total @ own for total, own in zip(totals, maps)]))
        return found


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

    return np.concatenate(map_threads(work, blocks(len(rows.y), 4 * _ROWS), None))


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
    everyone = Sets(design, False, subgroups)
    code, count = everyone.codes(), everyone.count
    survey = np.ones(len(code)) if rows.sampling_weight is None else rows.sampling_weight
    events = [
        np.bincount(code * arms + rows.arm, rows.sizes * (np.abs(rows.y - value) > 0), count * arms)
        for value in (0, 1)
    ]
    found = []
    for target in targets:
        missed = Estimator(design, subgroups, target).of(residual)
        mass = rows.sizes * survey * (True if target is None else rows.arm == target)
        share = mass / np.maximum(np.bincount(code, mass, count), 1e-300)[code]
        mean = sum_by(code, count, predictions * share[:, None])
        influence = (predictions - mean[code]) * (share / np.sqrt(rows.sizes))[:, None]
        spread = np.stack([sum_by(code, count, influence * own[:, None]) for own in influence.T], 1)
        information = np.minimum(missed.information, 2 * np.minimum(*events).reshape(count, arms))
        changes = {"mean": missed.mean + mean, "shared": missed.shared + spread}
        found.append(replace(missed, **changes, information=information))
    return found
