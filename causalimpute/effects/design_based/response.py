"""Positive weights by which the units seen in an arm stand for all units."""

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.design import Rows
from causalimpute.design.logistic import Logistic
from causalimpute.effects.design_based.assignment import Groups
from causalimpute.effects.design_based.sample import whitening


def within_clusters(rows: Rows, clusters: Groups, weight: Array | float = 1.0) -> Array:
    """A cluster's observed units, who may have a `weight` already, stand for the whole of it."""
    observed = np.bincount(clusters.codes, weight * rows.sizes * ~np.isnan(rows.y))
    return (np.bincount(clusters.codes, rows.count) / np.maximum(observed, 1))[clusters.codes]


def by_covariates(rows: Rows, arms: int, assignment: bool) -> Array:
    """Inverse chances of showing an outcome, and with `assignment` of being in one's own arm."""
    x, observed = rows.units.basis, ~np.isnan(rows.y)
    if rows.units.offset is not None:
        x = np.column_stack([x, rows.units.offset])
    weights, count, took = np.ones(len(x)), rows.sizes, rows.units.received
    for k in range(arms):
        own = rows.arm == k
        # Who shows an outcome may well depend on who took the treatment.
        for alike in [own] if took is None else [own & (took == 0), own & (took == 1)]:
            if not observed[alike].all():
                weights[alike] /= _chances(x[alike], observed[alike], count[alike])
        if assignment:
            weights[own] *= np.average(own, weights=count) / _chances(x, own, count)[own]
    return weights


def _chances(x: Array, event: Array, count: Array) -> Array:
    """Logistic regression, with a prior of one unit against separation."""
    weighted = x * np.sqrt(count)[:, None]
    x = x @ whitening(weighted, np.linalg.norm(weighted, axis=0))
    regression = Logistic(x.__getitem__, event.astype(np.intp), count)
    slopes, _ = regression.mode(np.full(x.shape[1], 4.0 * count.sum()), np.zeros((x.shape[1], 1)))
    return np.maximum(special.expit(x @ slopes[:, 0]), 1 / count.sum())
