"""The completed table of a Dask frame, made by the workers a partition at a time.

Each stratum's summed noise is shared among the partitions, as it is among the chunks within one.
So these are the very tables whose sums give the average effects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, Stream, generator
from causalimpute.design.partitioned import Partitions, graph
from causalimpute.design.partitioned.partitions import changed_error, subgroup_codes
from causalimpute.design.partitioned.reduction import Reducer
from causalimpute.effects.contrasts import Sets
from causalimpute.imputation.tables import Tables
from causalimpute.imputation.tiles import Rules
from causalimpute.imputation.totals import Totals, split_total
from causalimpute.posterior import Posterior


@dataclass(frozen=True)
class _Imputer:
    """All that a worker needs, which leaves out the Dask frame."""

    posterior: Posterior
    rules: Rules
    reducer: Reducer
    counts: Array
    noise: list[Array]

    def shares(self) -> list[list[Array]]:
        """For each partition and stratum, its units' summed noise."""
        # Partitions' own streams have a longer key.
        by_stratum = [
            split_total(total, self.counts[:, s], generator(self.rules.seed, Stream.SHARES, s))
            for s, total in enumerate(self.noise)
        ]
        return [list(shares) for shares in zip(*by_stratum)]

    def tables(self, number: int, shares: list[Array], part: pd.DataFrame) -> Tables | None:
        screened, expected = self.reducer.screener(part), self.counts[number]
        if len(screened.frame) != expected.sum():
            raise changed_error()
        if not expected.any():
            return None
        rows = self.reducer.read(screened)
        if (
            np.bincount(rows.stratum(len(expected) // 2), minlength=len(expected)) != expected
        ).any():
            raise changed_error()
        return Tables(self.posterior, self.rules, rows, shares, number)


def _prepare(totals: Totals, rules: Rules, frame: Any) -> tuple[Any, list[tuple[Any, ...]]]:
    """The imputer, and for each partition the arguments of its `tables`."""
    posterior, partitions = totals.posterior, _partitions(totals)
    spec = replace(posterior.spec, design=replace(posterior.design, partitions=None))
    imputer = graph.shared(
        _Imputer(
            Posterior(spec, posterior.run),
            rules,
            partitions.reducer,
            partitions.counts,
            totals.noise,
        )
    )
    shares = graph.task(_Imputer.shares, imputer)
    return imputer, [(i, shares[i], part) for i, part in enumerate(partitions.split(frame))]


def _partitions(totals: Totals) -> Partitions:
    assert totals.posterior.design.partitions is not None
    return totals.posterior.design.partitions


def lazy_frame(totals: Totals, rules: Rules, summarise: Callable[..., pd.DataFrame]) -> Any:
    """A Dask frame of `summarise` for every partition. Nothing is read until it is computed."""
    import dask.dataframe as dd

    partitions = _partitions(totals)
    frame = partitions.frame()[0].simplify()
    one = summarise(
        Tables(totals.posterior, rules, partitions.examples, None), positions=np.arange(1)
    )
    meta = one.iloc[:0].set_axis(frame._meta.index)
    imputer, arguments = _prepare(totals, rules, frame)
    constants = graph.shared((summarise, meta))
    parts = [graph.task(_complete, imputer, constants, *own) for own in arguments]
    divisions = frame.divisions if frame.known_divisions else None
    return dd.from_delayed(parts, meta, divisions, verify_meta=False)


def _complete(imputer: _Imputer, constants: tuple[Any, pd.DataFrame], *own: Any) -> pd.DataFrame:
    summarise, meta = constants
    tables = imputer.tables(*own)
    return meta if tables is None else summarise(tables)


def partitioned_sums(totals: Totals, rules: Rules, sets: Sets | None) -> Array:
    """The tables' sums over sets, or else strata: (sets, arms, draws). This walks every row."""
    frame, name = _partitions(totals).frame(None if sets is None else sets.by)
    imputer, arguments = _prepare(totals, rules, frame)
    division = graph.shared((name, None if sets is None else sets.labels))
    sums = graph.fold([graph.attempt(_sum, imputer, division, *own) for own in arguments], _add)
    if sets is None:
        return sums
    by_set = sums.reshape(sets.shape[0], -1, sets.shape[1], *sums.shape[1:]).sum(axis=1)
    return by_set.reshape(sets.count, *sums.shape[1:])


def _sum(imputer: _Imputer, division: tuple[str, pd.Index | None], *own: Any) -> Array:
    """Sums by subgroup and, within that, by stratum."""
    (name, labels), strata = division, imputer.counts.shape[1]
    count = strata * (1 if labels is None else len(labels))
    if (tables := imputer.tables(*own)) is None:
        return np.zeros((count, strata // 2, imputer.posterior.size))
    code = tables.rows.stratum(strata // 2)
    if labels is not None:
        code = code + strata * subgroup_codes(tables.rows, name, labels)
    return tables.sums(code, count)


def _add(parts: Sequence[Array]) -> Array:
    return np.sum(parts, axis=0)
