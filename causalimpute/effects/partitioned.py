"""A model's mean expected outcomes on a Dask frame, or from a file that was saved from one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows
from causalimpute.design.partitioned.sample import SAMPLED_VALUES, RowSample
from causalimpute.design.source import Subgroups
from causalimpute.effects.sets import Sets
from causalimpute.posterior import Posterior
from causalimpute.spec.cells import Cells

type Means = Callable[[Sets], Array]  # (draws, sets, arms), for sets of rows in memory

_SAMPLED_ROWS = 20, 2000  # the least and the most from each set, where there are subgroups


def saved_name(population: bool, by_arm: bool) -> str:
    """Of the draws of means that a file keeps among the parameters', for want of any rows."""
    return f"{'population' if population else 'conditional'}_means{'_by_arm' * by_arm}"


def saved_means(model: Posterior, sets: Sets, population: bool, added: Array) -> Array:
    name = saved_name(population, sets.by_arm)
    if added.any() or name not in model.run.values:
        sets.design.require_source()
    return model.run.values[name].copy()


def over_partitions(means: Means, sets: Sets) -> Array:
    """Over all the rows, which takes a pass unless the model's sample is the whole of them."""
    source = sets.design.partitions
    if sets.subgroups is None and source and source.sample and source.sample.complete:
        return means(on_a_sample(sets))
    work = partial(_sums, means, _rowless(sets.design), sets.by_arm, sets.shape[0])
    totals = sets.design.require_source().reduce(work, partial(reduce, np.add), sets.subgroups)
    return totals / np.maximum(sets.sizes(), 1)[:, None]


def _sums(
    means: Means, design: Design, by_arm: bool, subgroups: int, rows: Rows, subgroup: Array | None
) -> Array:
    counts = rows.counts(len(design.arms), subgroup, subgroups)
    sets = _sets_of(design, by_arm, rows, subgroup, counts)
    return means(sets) * sets.sizes()[:, None]


def on_a_sample(sets: Sets) -> Sets:
    """The same sets, of weighted rows in memory that stand for all. Subgroups take a pass."""
    design, source = sets.design, sets.design.require_source()
    if sets.subgroups is None:
        return _sets_of(design, sets.by_arm, source.stand_ins, None, design.counts[None])
    arms = len(design.arms)
    room = SAMPLED_VALUES // (arms * sets.shape[0] * len(design.origin))
    work = partial(_sample, arms, int(np.clip(room, *_SAMPLED_ROWS)))
    sample = source.reduce(work, RowSample.merge, sets.subgroups)
    return _sets_of(design, sets.by_arm, sample.rows, sample.code // arms, sets.subgroups.counts)


def _sample(arms: int, most: int, rows: Rows, subgroup: Array | None) -> RowSample:
    return RowSample.of(rows, arms * np.asarray(subgroup) + rows.arm, most)


def _sets_of(
    design: Design, by_arm: bool, rows: Rows, subgroup: Array | None, counts: Array
) -> Sets:
    """`counts` are of the units that the rows stand for, by subgroup and stratum."""
    overall = counts.sum(axis=0).reshape(design.counts.shape)
    design = replace(design, in_memory=rows, partitions=None, counts=overall, cache={})
    if subgroup is None:
        return Sets(design, by_arm)
    factors = partial(rows.factors, len(design.arms), subgroup, len(counts))
    labels = pd.RangeIndex(len(counts))
    return Sets(design, by_arm, Subgroups(None, labels, counts, subgroup, factors))


def _rowless(design: Design) -> Design:
    return replace(design, partitions=None, encoder=None, cache={})


def for_workers(model: Posterior) -> Posterior:
    """The draws and what evaluates them, without the frame or any of its rows."""
    design = _rowless(model.design)
    regressions = tuple(replace(r, cells=Cells.none(design)) for r in model.spec.regressions)
    return replace(model, spec=replace(model.spec, design=design, regressions=regressions))
