"""The completed table of a Dask frame, made by the workers a partition at a time.

Under normal errors each stratum's summed noise is shared among the partitions, as it is among the
chunks within one. So these are the very tables whose sums give the average effects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from causalimpute.arrays import Array, Stream, generator
from causalimpute.design.partitioned import Partitions, graph
from causalimpute.design.partitioned.partitions import changed_error, subgroup_codes
from causalimpute.design.partitioned.reduction import Reducer
from causalimpute.effects.domains import Domains
from causalimpute.effects.partitioned import for_workers
from causalimpute.imputation.sums import GaussianSums
from causalimpute.imputation.tables import Tables
from causalimpute.imputation.tiles import Assumptions
from causalimpute.imputation.totals import NoiseTotals, split_total
from causalimpute.outcome_model import OutcomeModel, require
from causalimpute.posterior import Posterior


@dataclass(frozen=True)
class _Worker:
    """All that a worker needs, which leaves out the Dask frame."""

    posterior: Posterior
    assumptions: Assumptions
    reducer: Reducer
    counts: Array
    noise: list[Array] | None  # under normal errors

    def shares(self) -> list[list[Array]]:
        """For each partition and stratum, its units' summed noise."""
        if self.noise is None:
            return [[] for _ in self.counts]
        key = self.assumptions.seed, Stream.SHARES  # partitions' own streams have a longer one
        by_stratum = [
            split_total(total, self.counts[:, s], generator(*key, s))
            for s, total in enumerate(self.noise)
        ]
        return [list(shares) for shares in zip(*by_stratum)]

    def tables(
        self, number: int, shares: list[Array], part: pd.DataFrame
    ) -> tuple[Tables | None, Array]:
        """A partition's tables, and the position in it of each of their units."""
        screened, expected = self.reducer.screener(part), self.counts[number]
        if len(screened.frame) != expected.sum():
            raise changed_error()
        # A shuffle delivers rows in any order, so units get their random numbers by content.
        contents = screened.data.index, screened.frame
        order = np.lexsort([hash_pandas_object(c, index=False).to_numpy() for c in contents])
        if not len(order):
            return None, order
        rows = self.reducer.read(screened.take(order))
        if (rows.counts(self.reducer.arms) != expected).any():
            raise changed_error()
        totals = NoiseTotals(self.posterior, self.assumptions, rows, shares) if shares else None
        return Tables(self.posterior, self.assumptions, rows, totals, number), order


def _prepare(
    source: Partitions,
    model: OutcomeModel,
    sums: GaussianSums | None,
    assumptions: Assumptions,
    frame: Any,
) -> tuple[Any, list[tuple[Any, ...]]]:
    """The worker, and for each partition the arguments of its `tables`."""
    parts = graph.split(frame)
    if len(parts) != len(source.counts):
        raise changed_error()
    posterior = for_workers(require(Posterior, model, "A Dask frame"))
    noise = None if sums is None else sums.noise
    worker = graph.shared(_Worker(posterior, assumptions, source.reducer, source.counts, noise))
    shares = graph.task(_Worker.shares, worker)
    return worker, [(i, shares[i], part) for i, part in enumerate(parts)]


def lazy_frame(
    source: Partitions,
    model: OutcomeModel,
    sums: GaussianSums | None,
    assumptions: Assumptions,
    summarise: Callable[..., pd.DataFrame],
) -> Any:
    """A Dask frame of `summarise` for every partition. Nothing is read until it is computed."""
    import dask.dataframe as dd
    from dask.dataframe.utils import make_meta

    frame = source.frame()[0].simplify()
    one = summarise(Tables(model, assumptions, source.examples, None), positions=np.arange(1))
    meta = one.iloc[:0].set_axis(make_meta(frame).index)
    worker, arguments = _prepare(source, model, sums, assumptions, frame)
    constants = graph.shared((summarise, meta))
    parts = [graph.task(_complete, worker, constants, *own) for own in arguments]
    divisions = frame.divisions if frame.known_divisions else None
    return dd.from_delayed(parts, meta, divisions, verify_meta=False)


def _complete(worker: _Worker, constants: tuple[Any, pd.DataFrame], *own: Any) -> pd.DataFrame:
    summarise, meta = constants
    tables, order = worker.tables(*own)
    return meta if tables is None else summarise(tables).iloc[np.argsort(order)]


def partitioned_sums(
    source: Partitions,
    model: OutcomeModel,
    sums: GaussianSums | None,
    assumptions: Assumptions,
    domains: Domains | None,
) -> Array:
    """The tables' sums over domains, or else strata: (domains, arms, draws), from every row."""
    frame, name = source.frame(None if domains is None else domains.by)
    worker, arguments = _prepare(source, model, sums, assumptions, frame)
    subgroups = None if domains is None else domains.subgroups
    division = graph.shared((name, None if subgroups is None else subgroups.labels))
    totals = graph.fold([graph.attempt(_sum, worker, division, *own) for own in arguments], sum)
    if domains is None:
        return totals
    by_domain = totals.reshape(domains.shape[0], -1, domains.shape[1], *totals.shape[1:]).sum(
        axis=1
    )
    return by_domain.reshape(domains.count, *totals.shape[1:])


def _sum(worker: _Worker, division: tuple[str, pd.Index | None], *own: Any) -> Array:
    """Sums by subgroup and, within that, by stratum."""
    (name, labels), arms = division, worker.reducer.arms
    count = 2 * arms * (1 if labels is None else len(labels))
    if (tables := worker.tables(*own)[0]) is None:
        return np.zeros((count, arms, worker.posterior.size))
    code = tables.rows.stratum(arms)
    if labels is not None:
        code = code + 2 * arms * subgroup_codes(tables.rows, name, labels)
    return tables.sums(code, count)
