"""Positive weights by which the units seen in an arm stand for all units."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows
from causalimpute.design.logistic import Expansion, Logistic, add, find_mode
from causalimpute.design.r_factors import merge, merge_strata, reduce_rows, sums
from causalimpute.effects.design_based.assignment import Groups
from causalimpute.effects.design_based.sample import SIGNIFICANT, whitening

_TOLERANCE = 1e-4  # of the log likelihood; on a Dask frame each step of the search is a pass

type Weights = Callable[[Rows], Array]
type Question = Callable[[Rows], tuple[Array, Array]]  # whom a regression is of, and their events


def within_clusters(rows: Rows, clusters: Groups, weight: Array | float = 1.0) -> Array:
    """A cluster's observed units, who may have a `weight` already, stand for the whole of it."""
    observed = np.bincount(clusters.codes, weight * rows.sizes * ~np.isnan(rows.y))
    return (np.bincount(clusters.codes, rows.count) / np.maximum(observed, 1))[clusters.codes]


def ignores(design: Design, groups: Groups) -> bool:
    """Whether, given the columns, a unit's group says nothing of its showing an outcome."""
    rows = design.rows
    return not groups.explain(by_covariates(design)(rows) * ~np.isnan(rows.y) - 1, rows.sizes)


def is_selective(design: Design) -> bool:
    """Whether, in some arm, those who show no outcome differ from the rest beyond chance.

    If they do not, the inverse chance of being seen is about linear in the columns, and the
    adjusting regression already allows for it. This is the score test of the logistic regression.
    """
    factors = design.factors.reshape(2, len(design.arms), *design.factors.shape[1:])[..., :-1]
    lost_in = np.flatnonzero(design.counts[1])
    for k in lost_in:
        size, lost = design.counts[:, k].sum(), design.counts[1, k]
        standard = _standardising(merge(factors[:, k]))
        explained = np.sum((sums(factors[1, k]) @ standard) ** 2) - lost**2 / size
        statistic = explained / (lost / size * (1 - lost / size))
        columns = standard.shape[1] - 1
        if columns and special.chdtrc(columns, statistic) < SIGNIFICANT / len(lost_in):
            return True
    return False


def by_covariates(design: Design, assignment: bool = False) -> Weights:
    """Inverse chances of showing an outcome, and with `assignment` of being in one's own arm."""
    if (key := ("response", assignment)) not in design.cache:
        fits: list[Weights | None]
        if assignment:
            questions = [partial(_assigned, k) for k in range(len(design.arms))]
            fits = [by_covariates(design), *(_fit(design, q, stabilised=True) for q in questions)]
        else:
            # Who shows an outcome may well depend on who took the treatment.
            takes = (None,) if design.received is None else (0, 1)
            lost_in = np.flatnonzero(design.counts[1]).tolist()
            fits = [_fit(design, partial(_seen, k, took)) for k in lost_in for took in takes]
        design.cache[key] = partial(_inverse_chances, [fit for fit in fits if fit])
    return design.cache[key]


def _seen(arm: int, took: int | None, rows: Rows) -> tuple[Array, Array]:
    alike = True if took is None else rows.units.received == took
    return (rows.arm == arm) & alike, ~np.isnan(rows.y)


def _assigned(arm: int, rows: Rows) -> tuple[Array, Array]:
    return np.ones(len(rows.arm), bool), rows.arm == arm


def _columns(rows: Rows) -> Array:
    x, offset = rows.units.basis, rows.units.offset
    return x if offset is None else np.column_stack([x, offset])


def _standardising(factor: Array) -> Array:
    return whitening(factor, np.linalg.norm(factor, axis=0))


def _fit(design: Design, question: Question, stabilised: bool = False) -> Weights | None:
    """Logistic regression, with a prior of one unit against separation. None if all are events.

    Weights that are `stabilised` are multiplied by the share of events.
    """

    def reduce(rows: Rows, _: Array | None) -> Array:
        asked, event = question(rows)
        return reduce_rows(_columns(rows), 1.0 - event, np.flatnonzero(asked), rows.count)[None]

    source = design.require_source()
    factor = source.reduce(reduce, merge_strata)[0]
    size, others = sums(factor)[[0, -1]]
    if others < 0.5:
        return None
    standard = _standardising(factor[:, :-1])

    def expand(slopes: Array) -> Expansion:
        def work(rows: Rows, _: Array | None) -> Expansion:
            asked, event = question(rows)
            if not asked.any():
                return 0.0, np.zeros(len(slopes)), np.zeros((len(slopes), len(slopes)))
            x = _columns(rows)[asked] @ standard
            return Logistic(x.__getitem__, 1 * event[asked], rows.sizes[asked]).expand(slopes)

        return source.reduce(work, add)

    start = np.zeros((standard.shape[1], 1))
    slopes, _ = find_mode(expand, np.full(len(start), 4.0 * size), start, _TOLERANCE)
    share = 1 - others / size if stabilised else 1.0
    return partial(_inverse_chance, question, standard @ slopes[:, 0], 1 / size, share)


def _inverse_chance(
    question: Question, slopes: Array, least: float, share: float, rows: Rows
) -> Array:
    chance = np.maximum(special.expit(_columns(rows) @ slopes), least)
    return np.where(np.logical_and(*question(rows)), share / chance, 1)


def _inverse_chances(fits: list[Weights], rows: Rows) -> Array:
    return np.prod([np.ones(len(rows.y)), *(fit(rows) for fit in fits)], axis=0)
