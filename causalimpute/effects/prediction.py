"""Expected outcomes and effects of single units, and along a covariate."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, generator, mean_and_interval
from causalimpute.design import Units, encode_new
from causalimpute.design.labels import is_numeric
from causalimpute.effects.contrasts import Contrasts, effect_label, unit_frame
from causalimpute.effects.expected import arm_mean
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, unknown
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior

_CURVE_UNITS, _CURVE_POINTS = 500, 40
_MANY_UNITS = 2000
_NARROW = 0.15  # an SD on the link's scale, below which the error is a tenth of Monte Carlo's


@np.errstate(over="ignore", invalid="ignore")  # what overflows is refused in the frame
def predict(posterior: OutcomeModel, data: Any, prob: float) -> pd.DataFrame:
    design = posterior.design
    if data is None:
        units, index = design.rows.units.take(design.rows.leading), design.rows.index
    else:
        units, index = encode_new(design, data)
    first, cell = units.distinct()

    def work(block: slice) -> Array:
        chosen = units.take(first[block])
        means = [arm_mean(posterior, chosen, k) for k in range(len(design.arms))]
        effects = [mean - means[0] for mean in means[1:]]
        return np.stack([mean_and_interval(draws, prob) for draws in (*means, *effects)], axis=1)

    return unit_frame(design, posterior.over_units(len(first), work, "Predicting")[cell], index)


def fitted_values(posterior: OutcomeModel) -> Array:
    """The posterior mean of each unit's expected outcome under its own arm."""
    rows = posterior.design.rows
    if isinstance(posterior, Posterior) and posterior.linear:  # the draws can be averaged first
        posterior = posterior.averaged()
    fitted = np.empty(len(rows.y))
    for arm in range(len(posterior.design.arms)):
        units = rows.units.take(np.flatnonzero(rows.arm == arm))
        first, cell = units.distinct()
        fitted[rows.arm == arm] = _posterior_means(posterior, units.take(first), arm)[cell]
    return fitted


def _posterior_means(model: OutcomeModel, units: Units, arm: int) -> Array:
    """Where a unit's parameters vary little, their mean and covariance say all that draws would."""
    means = np.full(len(units), np.nan)
    if isinstance(model, Posterior) and len(units) > _MANY_UNITS and _is_plain_glm(model):
        points = model.sigma_points()

        @np.errstate(all="ignore")
        def quick(block: slice) -> Array:
            p = points.parameters(units.take(block), arm)
            spread = reduce(np.maximum, (values.std(axis=0) for values in p.values()))
            return np.where(spread < _NARROW, points.family.mean(p).mean(axis=0), np.nan)

        means = points.over_units(len(units), quick, "Fitting")
    if len(rest := np.flatnonzero(np.isnan(means))):
        means[rest] = model.over_units(
            len(rest), lambda at: arm_mean(model, units.take(rest[at]), arm).mean(axis=0), "Fitting"
        )
    return means


def _is_plain_glm(model: Posterior) -> bool:
    """With a log or logit link, and far fewer parameters than draws."""
    regressions = model.spec.regressions
    linked = all(r.part.likelihood.has_kernel and r.part.scale != "outcome" for r in regressions)
    return linked and 10 * sum(a[0].size for a in model.run.values.values()) < model.size


def effect_curve(contrasts: Contrasts, covariate: str, at: Any, versus: Any) -> Estimate:
    """The average expected effect with every unit's `covariate` set to each value in turn."""
    posterior, design = contrasts.model, contrasts.design
    rows, (base, others) = design.rows, contrasts.pair(versus)
    groupings = {name for grouping in design.groupings for name in grouping.name.split(":")}
    covariates = [
        n
        for n in design.columns
        if n not in (design.treatment, design.outcome, *groupings, *design.weighting.given.values())
    ]
    if covariate not in covariates:
        raise unknown("covariate", covariate, covariates)
    column = rows.column(covariate).dropna()
    if not is_numeric(column):
        raise CausalImputeError(f"{covariate!r} is not numeric. Use ate(by={covariate!r}).")
    grid = _grid(column, at)

    def units_at(value: float, data: pd.DataFrame) -> Units:
        units = encode_new(design, data.assign(**{covariate: value}))[0]
        return replace(units, groups=(None,) * len(units.groups))

    # A linear predictor needs only the mean row, so all units count; otherwise a sample stands in.
    additive = posterior.family.additive and not design.surfaces
    most = 200 * _CURVE_UNITS if additive else _CURVE_UNITS
    # A copy is consolidated, so that pandas has no cause to warn of fragments.
    data, count = rows.data[list(design.columns)].copy(), rows.sizes
    if len(data) > most:
        chosen = generator(0).choice(len(data), most, p=count / count.sum())
        data, count = data.iloc[chosen], np.ones(most)
    curve = []
    for value in grid:
        units, weight = units_at(value, data), count / count.sum()
        if additive:
            units, weight = replace(units, basis=(weight @ units.basis)[None]), np.ones(1)
        first, cell = units.distinct()
        share, cells = np.bincount(cell, weight), units.take(first)

        def work(block: slice, cells: Units = cells, share: Array = share) -> Array:
            means = [arm_mean(posterior, cells, k, block) @ share for k in range(len(design.arms))]
            return np.column_stack([means[k] - means[base] for k in others])

        curve.append(posterior.over_draws(len(first), work, "Averaging"))
    coords = {"x": pd.Index(grid, name=covariate)}
    return contrasts.by_arm(
        np.stack(curve, axis=-1), coords, "effect", others, effect_label(design)
    )


def _grid(column: pd.Series, at: Any) -> Array:
    if at is None:
        few = column.nunique() <= _CURVE_POINTS
        at = np.unique(column) if few else np.linspace(column.min(), column.max(), _CURVE_POINTS)
    with suppress(TypeError, ValueError):
        grid = np.unique(np.asarray(at, bool if column.dtype == bool else float))
        if len(grid) and np.isfinite(grid).all():
            return grid
    raise CausalImputeError(
        f"at= holds one or more finite values of {column.name}, as [0, 1]; got {at!r}."
    )


def random_effects(posterior: Posterior, name: str | None) -> Estimate:
    groupings = posterior.design.groupings
    names = list(dict.fromkeys(grouping.name for grouping in groupings))
    if not names:
        raise CausalImputeError("The model has no multilevel term. Add one, as + (1 | school).")
    name = names[0] if name is None and len(names) == 1 else name
    if name not in names:
        raise unknown("grouping", name, names)
    draws, levels, terms = posterior.group_effects(str(name))
    coords = {"group": levels, "term": terms}
    return Estimate(draws, posterior.chains, "Random effects", coords, fit=posterior.identity)
