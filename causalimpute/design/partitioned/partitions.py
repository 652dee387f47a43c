"""What a Design keeps of a Dask frame, for the few questions that read it again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.frames import clean_columns
from causalimpute.design.labels import codes_among, find_levels
from causalimpute.design.names import find_column, unknown_column
from causalimpute.design.partitioned import graph
from causalimpute.design.partitioned.graph import DaskFrame
from causalimpute.design.partitioned.reduction import Reducer, merge_strata
from causalimpute.design.rows import Rows, check_subgroups, find_subgroups
from causalimpute.design.source import Merge, Source, Subgroups, Work
from causalimpute.design.triangle import reduce_strata, sizes
from causalimpute.exceptions import CausalImputeError

_BY = "__causalimpute_by__"


@dataclass(frozen=True)
class Partitions(Source):
    data: DaskFrame
    reducer: Reducer
    counts: Array  # (partitions, strata)
    _reduced_by: dict[str, tuple[Array, pd.Index]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # A frame's graph may hold lambdas.
        return _unpickle, (cloudpickle.dumps((self.data, self.reducer, self.counts)),)

    @cached_property
    def examples(self) -> Rows:
        """A few of the rows, which show every level in every stratum that has it."""
        return self.reducer.read(self.reducer.witness)

    def frame(self, by: Any = None) -> tuple[DaskFrame, str | None]:
        """The columns that the model uses and the subgroups' labels, with the name of those."""
        columns = self.reducer.screener.formula.columns
        if by is None:
            return graph.project(self.data, columns), None
        if isinstance(by, str):
            names = [str(name) for name in self.data.columns]
            if (found := find_column(by, names)) is None:
                raise unknown_column(by, names, self.data._meta.index.names)
            return graph.project(self.data, [*columns, found]), found
        if not hasattr(by, "dask") or getattr(by, "ndim", None) != 1:
            raise CausalImputeError(
                "For a model of a Dask frame, by= is a column name or a Dask series made from "
                'that frame, as by=data["age"] > 40.'
            )
        return graph.project(self.data, columns).assign(**{_BY: by}), _BY

    def split(self, frame: DaskFrame) -> list[graph.Delayed]:
        parts = graph.split(frame)
        if len(parts) != len(self.counts):
            raise changed_error()
        return parts

    def subgroups(self, by: Any) -> Subgroups:
        factors, labels = self.reduce_by(by)
        return Subgroups(by, labels, sizes(factors), None, lambda: factors)

    def reduce[T](self, work: Work[T], merge: Merge[T], by: Any = None) -> T:
        groups = None if by is None else self._divide(by)
        frame, name = self.frame(groups and groups.by)
        job = graph.shared(_Pass(self.reducer, work, merge, name, groups and groups.labels))
        leaves = [graph.attempt(_Pass.read, job, part) for part in graph.split(frame)]
        results, counts = graph.fold(leaves, _Pass.join, job)
        if np.any(counts != self.counts.sum(axis=0)):
            raise changed_error()
        return results[0]

    def reduce_by(self, by: Any) -> tuple[Array, pd.Index]:
        """Factors (subgroups, strata, ...) and the subgroups' labels, from one more pass."""
        frame, name = self.frame(by)
        key = by if isinstance(by, str) else by._name
        if key not in self._reduced_by:
            reducer = graph.shared(self.reducer)
            leaves = [graph.attempt(_reduce_by, reducer, name, p) for p in graph.split(frame)]
            found = graph.fold(leaves, _merge_subgroups)
            examples = found.examples["label"].rename(by if isinstance(by, str) else by.name)
            labels = find_subgroups(examples, found.unlabelled)[1]
            factors = np.array([found.factors[label] for label in labels])
            if not len(labels) or (sizes(factors).sum(axis=0) != self.counts.sum(axis=0)).any():
                raise changed_error()
            self._reduced_by[key] = factors, labels
        return self._reduced_by[key]


@dataclass(frozen=True)
class _Pass[T]:
    """Each step gives a list of one result, or of none for no rows, and the units by stratum."""

    reducer: Reducer
    work: Work[T]
    merge: Merge[T]
    by: str | None
    labels: pd.Index | None

    def read(self, part: pd.DataFrame) -> tuple[list[T], Any]:
        found: tuple[list[T], Any] = [], 0
        for piece in self.reducer.pieces(self.reducer.screener(part)):
            rows = self.reducer.read(piece)
            codes = None if self.by is None else subgroup_codes(rows, self.by, self.labels)
            counts = rows.counts(self.reducer.shape[0] // 2)[0]
            found = self.join([found, ([self.work(rows, codes)], counts)])
        return found

    def join(self, parts: Sequence[tuple[list[T], Any]]) -> tuple[list[T], Any]:
        results = [result for found, _ in parts for result in found]
        merged = [self.merge(results)] if len(results) > 1 else results
        return merged, sum(counts for _, counts in parts)


def _unpickle(payload: bytes) -> Partitions:
    return Partitions(*cloudpickle.loads(payload))


def changed_error() -> CausalImputeError:
    return CausalImputeError(
        "The Dask frame no longer gives the partitions that the model was built from. Build the "
        "model again, on files that do not change or on data.persist()."
    )


def subgroup_codes(rows: Rows, name: str, labels: pd.Index) -> Array:
    return codes_among("by=", rows.column(name), labels)


@dataclass(frozen=True)
class _Subgroups:
    factors: dict[Any, Array]
    examples: pd.DataFrame  # each label once, in the dtype that decides their order
    unlabelled: int


def _reduce_by(reducer: Reducer, name: str, part: pd.DataFrame) -> _Subgroups:
    screened = reducer.screener(part)
    column = clean_columns(screened.data, [name])[name]
    examples = column.dropna().drop_duplicates().to_frame("label")
    check_subgroups(pd.Index(examples["label"]))
    found = [_Subgroups({}, examples, int(column.isna().sum()))]
    strata, *shape = reducer.shape
    for piece in () if column.hasnans else reducer.pieces(screened):
        rows = reducer.read(piece)
        code, labels = find_levels(rows.column(name))
        code = code * strata + rows.stratum(strata // 2)
        factors = reduce_strata(rows.units.basis, np.nan_to_num(rows.y), code, len(labels) * strata)
        by_label = dict(zip(labels, factors.reshape(-1, strata, *shape)))
        found = [_merge_subgroups([*found, replace(found[0], factors=by_label)])]
    return found[0]


def _merge_subgroups(parts: Sequence[_Subgroups]) -> _Subgroups:
    examples = graph.stack([part.examples for part in parts]).drop_duplicates()
    check_subgroups(pd.Index(examples["label"]))
    factors = {
        label: merge_strata([part.factors[label] for part in parts if label in part.factors])
        for label in {label for part in parts for label in part.factors}
    }
    return _Subgroups(factors, examples, sum(part.unlabelled for part in parts))
