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
from causalimpute.effects.domains import Domains
from causalimpute.posterior import Posterior
from causalimpute.spec.cells import Cells

type Means = Callable[[Domains], Array]  # (draws, domains, arms), for domains of rows in memory

_SAMPLED_ROWS = 20, 2000  # the least and the most from each domain, where there are subgroups


def saved_name(population: bool, by_arm: bool) -> str:
    """Of the draws of means that a file keeps among the parameters', for want of any rows."""
    return f"{'population' if population else 'conditional'}_means{'_by_arm' * by_arm}"


def saved_means(model: Posterior, domains: Domains, population: bool, added: Array) -> Array:
    name = saved_name(population, domains.by_arm)
    if added.any() or name not in model.run.values:
        domains.design.require_source()
    return model.run.values[name].copy()


def over_partitions(means: Means, domains: Domains) -> Array:
    """Over all the rows, which takes a pass unless the model's sample is the whole of them."""
    source = domains.design.partitions
    if domains.subgroups is None and source and source.sample and source.sample.complete:
        return means(on_a_sample(domains))
    work = partial(_sums, means, _rowless(domains.design), domains.by_arm, domains.shape[0])
    totals = domains.design.require_source().reduce(
        work, partial(reduce, np.add), domains.subgroups
    )
    return totals / np.maximum(domains.sizes(), 1)[:, None]


def _sums(
    means: Means, design: Design, by_arm: bool, subgroups: int, rows: Rows, subgroup: Array | None
) -> Array:
    counts = rows.counts(len(design.arms), subgroup, subgroups)
    domains = _domains_of(design, by_arm, rows, subgroup, counts)
    return means(domains) * domains.sizes()[:, None]


def on_a_sample(domains: Domains) -> Domains:
    """The same domains, of weighted rows in memory that stand for all. Subgroups take a pass."""
    design, source = domains.design, domains.design.require_source()
    if domains.subgroups is None:
        return _domains_of(design, domains.by_arm, source.stand_ins, None, design.counts[None])
    arms = len(design.arms)
    room = SAMPLED_VALUES // (arms * domains.shape[0] * len(design.origin))
    work = partial(_sample, arms, int(np.clip(room, *_SAMPLED_ROWS)))
    sample = source.reduce(work, RowSample.merge, domains.subgroups)
    return _domains_of(
        design, domains.by_arm, sample.rows, sample.code // arms, domains.subgroups.counts
    )


def _sample(arms: int, most: int, rows: Rows, subgroup: Array | None) -> RowSample:
    return RowSample.of(rows, arms * np.asarray(subgroup) + rows.arm, most)


def _domains_of(
    design: Design, by_arm: bool, rows: Rows, subgroup: Array | None, counts: Array
) -> Domains:
    """`counts` are of the units that the rows stand for, by subgroup and stratum."""
    overall = counts.sum(axis=0).reshape(design.counts.shape)
    design = replace(design, in_memory=rows, partitions=None, counts=overall, cache={})
    if subgroup is None:
        return Domains(design, by_arm)
    factors = partial(rows.factors, len(design.arms), subgroup, len(counts))
    labels = pd.RangeIndex(len(counts))
    return Domains(design, by_arm, Subgroups(None, labels, counts, subgroup, factors))


def _rowless(design: Design) -> Design:
    return replace(design, partitions=None, encoder=None, cache={})


def for_workers(model: Posterior) -> Posterior:
    """The draws and what evaluates them, without the frame or any of its rows."""
    design = _rowless(model.design)
    regressions = tuple(replace(r, cells=Cells.none(design)) for r in model.spec.regressions)
    return replace(model, spec=replace(model.spec, design=design, regressions=regressions))
