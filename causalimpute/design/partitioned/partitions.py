"""A Dask frame as the source of a Design's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.labels import codes_among, find_levels
from causalimpute.design.names import find_column, unknown_column
from causalimpute.design.partitioned import graph
from causalimpute.design.partitioned.graph import DaskFrame
from causalimpute.design.partitioned.reduction import Pass, Reducer
from causalimpute.design.partitioned.sample import RowSample
from causalimpute.design.r_factors import merge_strata
from causalimpute.design.rows import Rows, check_subgroups, find_subgroups
from causalimpute.design.source import Merge, Source, Subgroups, Work
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import by_cloudpickle

_BY = "__causalimpute_by__"


@dataclass(frozen=True)
class Partitions(Source):
    data: DaskFrame
    reducer: Reducer
    counts: Array  # (partitions, strata)
    sample: RowSample | None = None  # if the family needs one
    _subgroups: dict[str, Subgroups] = field(default_factory=dict)
    _rider: _Rider | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return by_cloudpickle(Partitions, self.data, self.reducer, self.counts, self.sample)

    @cached_property
    def examples(self) -> Rows:
        return self.reducer.read(self.reducer.examples)

    @property
    def stand_ins(self) -> Rows:
        if self.sample is None:
            raise CausalImputeError("A Gaussian model of a Dask frame keeps no rows.")
        return self.sample.rows

    def subgroups(self, by: Any) -> Subgroups:
        from dask.base import tokenize

        frame, name = self.frame(by)
        if (key := tokenize(by)) not in self._subgroups:
            work = partial(_Division.of, self.reducer.arms, name)
            found = self._pass(frame, work, _Division.merge)
            seen = found.labels["label"].rename(by if isinstance(by, str) else by.name)
            labels = find_subgroups(seen, found.unlabelled)[1]
            counts, factors = (np.array(part) for part in zip(*(found.cells[g] for g in labels)))
            self._subgroups[key] = Subgroups(by, labels, counts, None, factors.view)
        return self._subgroups[key]

    def reduce[T](self, work: Work[T], merge: Merge[T], by: Any = None) -> T:
        if by is None:
            return self._pass(self.frame()[0], lambda rows: work(rows, None), merge)
        groups = self._divide(by)
        (frame, name), labels = self.frame(groups.by), groups.labels
        return self._pass(frame, lambda rows: work(rows, subgroup_codes(rows, name, labels)), merge)

    def sharing[T](
        self, work: Callable[[Rows], T], merge: Merge[T], other: Callable[[Partitions], None]
    ) -> T:
        other(replace(self, _rider=(rider := _Rider(work, merge))))
        return rider.found[0] if rider.found else self._pass(self.frame()[0], work, merge)

    def frame(self, by: Any = None) -> tuple[DaskFrame, str]:
        """The columns that the model uses and any subgroups' labels, with the name of those."""
        columns = self.reducer.screener.formula.columns
        if by is None:
            return graph.project(self.data, columns), ""
        if isinstance(by, str):
            names = [str(name) for name in self.data.columns]
            if (found := find_column(by, names)) is None:
                raise unknown_column(by, names, [self.data.index.name])
            return graph.project(self.data, [*columns, found]), found
        if not hasattr(by, "dask") or getattr(by, "ndim", None) != 1:
            raise CausalImputeError(
                "For a model of a Dask frame, by= is a column name or a Dask series made from "
                'that frame, as by=data["age"] > 40.'
            )
        return graph.project(self.data, columns).assign(**{_BY: by}), _BY

    def _pass[T](self, frame: DaskFrame, work: Callable[[Rows], T], merge: Merge[T]) -> T:
        if (rider := self._rider) is None or rider.found:
            return self._run(frame, work, merge)
        both = partial(_each, (work, rider.work)), partial(_merge_each, (merge, rider.merge))
        own, rider.found[:] = (results := self._run(frame, *both))[0], results[1:]
        return own

    def _run[T](self, frame: DaskFrame, work: Callable[[Rows], T], merge: Merge[T]) -> T:
        results, counts = Pass(self.reducer, work, merge).run(graph.split(frame))
        if (counts.sum(axis=0) != self.counts.sum(axis=0)).any():
            raise changed_error()
        return results[0]


@dataclass(frozen=True)
class _Rider:
    """Work that goes along on another's pass."""

    work: Callable[[Rows], Any]
    merge: Merge[Any]
    found: list[Any] = field(default_factory=list)


def _each(works: Sequence[Callable[[Rows], Any]], rows: Rows) -> list[Any]:
    return [work(rows) for work in works]


def _merge_each(merges: Sequence[Merge[Any]], parts: list[list[Any]]) -> list[Any]:
    return [merge(list(own)) for merge, own in zip(merges, zip(*parts))]


def changed_error() -> CausalImputeError:
    return CausalImputeError(
        "The Dask frame no longer gives the partitions that the model was built from. Build the "
        "model again, on files that do not change or on data.persist()."
    )


def subgroup_codes(rows: Rows, name: str, labels: pd.Index) -> Array:
    return codes_among("by=", rows.column(name), labels)


@dataclass(frozen=True)
class _Division:
    """Some rows by subgroup, before all the labels are known."""

    labels: pd.DataFrame  # each once, in the dtype that decides their order
    unlabelled: int
    cells: dict[Any, tuple[Array, Array]]  # each label's counts and factors, by stratum

    @staticmethod
    def of(arms: int, name: str, rows: Rows) -> _Division:
        column = rows.column(name)
        seen = column.dropna().drop_duplicates().to_frame("label")
        check_subgroups(pd.Index(seen["label"]))
        if column.hasnans:
            return _Division(seen, int(column.isna().sum()), {})
        code, labels = find_levels(column)
        cells = zip(rows.counts(arms, code, len(labels)), rows.factors(arms, code, len(labels)))
        return _Division(seen, 0, dict(zip(labels, cells)))

    @staticmethod
    def merge(parts: Sequence[_Division]) -> _Division:
        seen = graph.stack([part.labels for part in parts]).drop_duplicates()
        check_subgroups(pd.Index(seen["label"]))
        cells = {}
        for label in {label for part in parts for label in part.cells}:
            counts, factors = zip(*(part.cells[label] for part in parts if label in part.cells))
            cells[label] = np.sum(counts, axis=0), merge_strata(factors)
        return _Division(seen, sum(part.unlabelled for part in parts), cells)
