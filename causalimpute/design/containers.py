"""The checked arrays that everything above `design` works from."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.encoder import Encoder
from causalimpute.design.frames import Gaps, clean_column, clean_columns
from causalimpute.design.labels import check_labels, find_levels
from causalimpute.design.names import aligned, find_column
from causalimpute.design.triangle import merge, sizes
from causalimpute.exceptions import CausalImputeError, listing, unknown

if TYPE_CHECKING:
    from causalimpute.design.partitioned import Partitions


@dataclass(frozen=True)
class Units:
    """What a prediction needs to know of some units."""

    basis: Array  # (units, width): ones, then the covariate columns less their means in the fit
    offset: Array | None = None  # log exposure
    groups: tuple[Array | None, ...] = ()  # codes for each multilevel term; None for a new group

    def __len__(self) -> int:
        return len(self.basis)

    def take(self, rows: Array | slice) -> Units:
        offset, *groups = (None if a is None else a[rows] for a in (self.offset, *self.groups))
        return Units(self.basis[rows], offset, tuple(groups))

    def distinct(self, *also: Array) -> tuple[Array, Array]:
        """The first of each set of identical units, and the set that each unit is in."""
        others = [a for a in (self.offset, *self.groups, *also) if a is not None]
        code, count = np.zeros(len(self), np.int64), 1
        for column in (*self.basis.T[1:], *others):
            codes, values = pd.factorize(column)
            if len(values) == len(self):
                return np.arange(len(self)), np.arange(len(self))
            code, count = code * len(values) + codes, count * len(values)
            if count > 2**31:
                code, seen = pd.factorize(code)
                count = len(seen)
        code, seen = pd.factorize(code)
        first = np.empty(len(seen), np.intp)
        first[code[::-1]] = np.arange(len(self))[::-1]
        return first, code


@dataclass(frozen=True)
class Rows:
    """The units of the experiment."""

    units: Units
    y: Array  # NaN where the outcome is missing
    arm: Array
    data: pd.DataFrame  # the user's columns and index, for these rows
    from_file: bool = False  # if so, `data` has only the columns that were saved

    def stratum(self, arms: int) -> Array:
        """A unit's arm, plus the number of arms if its outcome is missing."""
        return self.arm + arms * np.isnan(self.y)

    def column(self, name: str) -> pd.Series:
        if self.from_file and find_column(name, self.data.columns) is None:
            raise CausalImputeError(
                f"The saved result has no column {name!r}, only {listing(self.data.columns, 40)}. "
                f"Pass the labels themselves, as by=data[{name!r}], or save with keep=[{name!r}]."
            )
        return clean_columns(self.data, [name])[name]

    def subgroups(self, by: Any) -> tuple[Array, pd.Index]:
        """Codes and labels from a column name, or from one label for each unit."""
        if isinstance(by, str):
            column = self.column(by)
        else:
            by = aligned("by=", by, self.data.index)
            shape = (len(by),) if isinstance(by, list | tuple) else np.shape(by)
            if shape != self.y.shape:
                raise CausalImputeError(
                    f"by= is one column's name, or one label for each of the {len(self.y):,} units "
                    'in the model. For two columns, pass by=data["a"] + " " + data["b"].'
                )
            column = clean_column("by=", pd.Series(by)).rename(getattr(by, "name", None) or None)
        return find_subgroups(column, int(column.isna().sum()))


def find_subgroups(column: pd.Series, unlabelled: int) -> tuple[Array, pd.Index]:
    name = "by=" if column.name is None else f"by={column.name!r}"
    if unlabelled:
        raise CausalImputeError(
            f"{name} is missing for {unlabelled:,} of the units. Give those a label "
            'of their own, as by=data[column].fillna("unknown").'
        )
    codes, labels = find_levels(column)
    check_labels(str(column.name or "by="), labels, True)
    return codes, check_subgroups(labels).rename(column.name)


MAX_SUBGROUPS = 5_000


def check_subgroups(labels: pd.Index) -> pd.Index:
    if len(labels) > MAX_SUBGROUPS:
        raise CausalImputeError(
            f"by= makes {len(labels):,} subgroups, past the limit of {MAX_SUBGROUPS:,}. "
            "Bin it, as with pd.qcut."
        )
    return labels


@dataclass(frozen=True)
class Grouping:
    """One multilevel term. Under arm `k` its columns are `basis @ maps[k]`."""

    name: str
    levels: pd.Index
    terms: tuple[str, ...]
    maps: Array


@dataclass(frozen=True)
class Design:
    """A formula applied to data. Under arm `k` the design matrix is `basis @ maps[k]`."""

    formula: str
    outcome: str
    treatment: str
    arms: tuple[Any, ...]  # labels, control first
    outcome_levels: tuple[Any, ...]  # (other, event) for a two-valued outcome, else ()
    exposure: str | None
    columns: tuple[str, ...]  # the data's columns that the formula uses
    coefs: tuple[str, ...]
    terms: tuple[str, ...]  # the term of each coefficient
    roles: tuple[str, ...]  # "intercept", "treatment" or "slope"
    centered: bool
    maps: Array  # (arms, width, coefs)
    origin: Array  # (width,): what was subtracted from the basis
    factors: Array  # (2 * arms, width + 1, width + 1): a triangle for each stratum
    groupings: tuple[Grouping, ...]
    gaps: Gaps  # the missing values for which rows were dropped
    dropped: int
    in_memory: Rows | None = field(repr=False)
    encoder: Encoder | None = field(repr=False)  # None after loading without the formula
    partitions: Partitions | None = field(default=None, repr=False)

    @property
    def rows(self) -> Rows:
        if self.in_memory is None and self.partitions is None:
            raise CausalImputeError(
                "This needs every row, and a result saved from a Dask frame holds none. "
                "Build the model from the frame again."
            )
        if self.in_memory is None:
            raise CausalImputeError(
                "This needs every row at once, which a model of a Dask frame never gathers. "
                "Average effects, their sensitivity and Imputation.to_frame() work on Dask; "
                "for the rest, fit a sample that fits in memory: data.sample(frac=...).compute()."
            )
        return self.in_memory

    @property
    def examples(self) -> Rows:
        """The rows, or for a Dask frame a few that show every level in every stratum."""
        return self.rows if self.partitions is None else self.partitions.witness

    @cached_property
    def counts(self) -> Array:
        """Units by (outcome observed or missing, arm)."""
        return sizes(self.factors).reshape(2, -1)

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def whole(self) -> Array:
        """The factor of the basis over all units."""
        return merge(self.factors[:, :-1, :-1])

    def arm_position(self, label: Any) -> int:
        if label not in self.arms:
            raise unknown("arm", label, self.arms)
        return self.arms.index(label)


def own_rows(basis: Array, arm: Array, maps: Array) -> Array:
    """Each unit's row of `basis @ maps[k]` for its own arm `k`."""
    matrix = np.empty((len(basis), maps.shape[2]))
    for k, arm_map in enumerate(maps):
        matrix[arm == k] = basis[arm == k] @ arm_map
    return matrix
