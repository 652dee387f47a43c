"""The bias that each observed covariate would have caused, had it been hidden."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, generator
from causalimpute.design import Design
from causalimpute.design.propensity import Propensity
from causalimpute.design.r_factors import column_means, merge
from causalimpute.effects.design_based.estimator import Estimator
from causalimpute.parallel import map_threads, serial_blas

ALL = "(all together)"
MOST_COVARIATES = 12
_ROWS_OF_EACH_ARM = 10_000


@serial_blas()
def yardsticks(design: Design, target: int | None, arm: int, base: int) -> pd.Series:
    """The design-based estimate without a covariate, less that with it; the largest first."""
    found: dict[str, float] = {}
    if design.in_memory is not None and (hidden := _columns_by_covariate(design, arm, base)):
        if len(hidden) > 1:
            hidden[ALL] = np.arange(1, len(design.origin))
        design = _subsample(design)

        def effect(columns: Array) -> float:
            without = _without(design, columns)
            means = Estimator(without, None, target).of(without.rows.y).mean[0]
            return float(means[arm] - means[base])

        sets = [np.zeros(0, np.intp), *hidden.values()]
        full, *others = map_threads(effect, sets, "Hiding covariates")
        found = {name: other - full for name, other in zip(hidden, others)}
    order = sorted(found, key=lambda name: (name == ALL, -abs(found[name])))
    return pd.Series(found, pd.Index(order, name="covariate"), float, "bias")


def _columns_by_covariate(design: Design, arm: int, base: int) -> dict[str, Array]:
    """Of many covariates, those that both differ between the arms and go with the outcome."""
    columns: dict[str, list[int]] = {}
    for j, names in enumerate(design.sources):
        for name in names:
            columns.setdefault(name, []).append(j)
    factors = design.factors[[base, arm]]
    within = merge(factors[:, 1:, 1:])
    slopes = within[:, -1] @ within / np.maximum(np.sum(within**2, axis=0), 1e-300)
    bias = np.r_[0, np.abs(slopes * np.diff(column_means(factors), axis=0)[0, 1:])]
    likeliest = sorted(columns, key=lambda name: -bias[columns[name]].sum())[:MOST_COVARIATES]
    return {name: np.array(columns[name]) for name in likeliest}


def _subsample(design: Design) -> Design:
    """A large arm's rows at random, each standing for those left out."""
    rows = design.rows
    kept = np.minimum(_ROWS_OF_EACH_ARM / np.bincount(rows.arm), 1)[rows.arm]
    if kept.min() > 0.5:
        return design
    chosen = np.flatnonzero(generator(0).random(len(kept)) < kept)
    rows = rows.take(chosen)
    weight = rows.survey_weights / kept[chosen]
    weight /= np.average(weight, weights=rows.count)
    return design.with_rows(replace(rows, sampling_weight=weight))


def _without(design: Design, columns: Array) -> Design:
    """As if every unit had the average of these columns of the basis."""
    basis = design.rows.units.basis.copy("F")
    basis[:, columns] = 0
    rows = replace(design.rows, units=replace(design.rows.units, basis=basis))
    if isinstance(design.propensity, Propensity):
        design = replace(design, propensity=design.propensity.refitted(rows))
    return design.with_rows(rows)
