"""A block of the experiment's units as arrays, and its division into subgroups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.censoring import FollowUp
from causalimpute.design.frames import clean_column, clean_columns
from causalimpute.design.labels import check_labels, find_levels
from causalimpute.design.names import aligned, find_column
from causalimpute.design.r_factors import reduce_strata
from causalimpute.design.table import Table, as_column
from causalimpute.exceptions import CausalImputeError, listing

MAX_SUBGROUPS = 5_000
MAX_EXPANDED_VALUES = 50_000_000
MAX_ARM_COLUMNS = 4_000  # arms x distinct columns: a fit's time grows about as its cube
MAX_SUBGROUP_SQUARES = 100_000_000


@dataclass(frozen=True)
class Units:
    """What a prediction needs to know of some units."""

    basis: Array  # (units, width): ones, then the covariate columns less their means in the fit
    offset: Array | None = None  # log exposure
    groups: tuple[Array | None, ...] = ()  # codes for each multilevel term; None for a new group
    row: Array | None = None  # positions in the data, for a model that knows its units by those
    received: Array | None = None  # 1 if the unit took the treatment, under received=

    def __len__(self) -> int:
        return len(self.basis)

    def take(self, rows: Array | slice) -> Units:
        parts = self.offset, self.row, self.received, *self.groups
        offset, row, received, *groups = (None if a is None else a[rows] for a in parts)
        return Units(self.basis[rows], offset, tuple(groups), row, received)

    def distinct(self, *also: Array) -> tuple[Array, Array]:
        """The first of each set of identical units, and the set that each unit is in."""
        own = self.row, self.offset, self.received, *self.groups
        others = [a for a in (*own, *also) if a is not None]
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
    """The units of the experiment. A row is one unit, or `count` identical ones."""

    units: Units
    y: Array  # NaN where the outcome is missing
    arm: Array
    data: pd.DataFrame  # the user's index and columns for these rows: at least those of the formula
    from_file: bool = False  # if so, `data` has only the columns that were saved
    native: Any = None  # the polars or Arrow frame that holds the other columns
    count: Array | None = None  # whole numbers above zero
    source: Array | None = None  # under trials=, the user's row that each is part of, from 0 up
    sampling_weight: Array | None = None  # of each unit, with a mean of one over the units
    chance: Array | None = None  # under known_propensity=, of the arm that each unit got
    follow_up: FollowUp | None = None  # under Surv(), where `y` holds pseudo-values

    @property
    def recorded(self) -> Array:
        """The outcomes as the likelihood sees them. A censored time has a minus sign."""
        if self.follow_up is None:
            return self.y
        return np.where(np.isnan(self.y), np.nan, self.follow_up.recorded)

    @property
    def known(self) -> Array:
        """The outcomes, with NaN for those that are missing or censored."""
        return (
            self.y if self.follow_up is None else np.where(self.recorded < 0, np.nan, self.recorded)
        )

    @property
    def sizes(self) -> Array:
        """The number of units in each row."""
        return np.ones(len(self.y), np.int64) if self.count is None else self.count

    @property
    def survey_weights(self) -> Array:
        """The sampling weights, or ones."""
        return np.ones(len(self.y)) if self.sampling_weight is None else self.sampling_weight

    @property
    def mass(self) -> Array | None:
        """How much of the population each row stands for, unless all stand for as much."""
        return self.count if self.sampling_weight is None else self.sampling_weight * self.sizes

    @property
    def leading(self) -> Array | slice:
        """The first part of each of the user's rows."""
        if self.source is None:
            return slice(None)
        return np.flatnonzero(np.diff(self.source, prepend=-1))

    @property
    def index(self) -> pd.Index:
        """The labels of the user's rows."""
        return self.data.index[self.leading]

    def per_row(self, values: Array) -> Array:
        """From a unit's value in each row (rows, ...) to the outcome's scale in the user's rows.

        Under trials= that is the total over the row's units.
        """
        if self.source is None:
            return values
        return np.add.reduceat((values.T * self.sizes).T, np.asarray(self.leading))

    def take(self, rows: Array) -> Rows:
        names = "y", "arm", "count", "source", "sampling_weight", "chance"
        arrays = {name: a[rows] for name in names if (a := getattr(self, name)) is not None}
        if self.follow_up is not None:
            arrays["follow_up"] = self.follow_up.take(rows)
        return replace(self, units=self.units.take(rows), data=self.data.iloc[rows], **arrays)

    @cached_property
    def alike(self) -> tuple[Array, Array, Array]:
        """Sets of rows with one arm, outcome and covariates: their first rows, codes and units."""
        y = self.recorded
        first, code = self.units.distinct(self.arm, np.where(np.isnan(y), np.inf, y))
        return first, code, np.bincount(code, self.count).astype(np.int64)

    def row_of_units(self) -> Array:
        units, width = int(self.sizes.sum()), self.units.basis.shape[1]
        if units * width > MAX_EXPANDED_VALUES:
            raise CausalImputeError(
                f"This treats the units one by one, and {units:,} units by {width} columns is past "
                f"the limit of {MAX_EXPANDED_VALUES:,} values. Population and conditional effects "
                "work from the counts at any size."
            )
        return np.repeat(np.arange(len(self.y)), self.sizes)

    def expanded(self) -> Rows:
        """A row for each unit, with the index but no column of the data."""
        bare = replace(self, data=self.data.iloc[:, :0], count=None, source=None)
        return bare.take(self.row_of_units())

    @property
    def table(self) -> Table:
        return Table(self.data, self.native)

    def stratum(self, arms: int) -> Array:
        """A unit's arm, plus the number of arms if its outcome is missing."""
        return self.arm + arms * np.isnan(self.y)

    def arm_of_groups(self, codes: Array) -> Array | None:
        """Each group's arm, or None unless every group lies in one arm."""
        assigned = np.zeros(codes.max() + 1, np.intp)
        assigned[codes] = self.arm
        return assigned if (assigned[codes] == self.arm).all() else None

    @property
    def clusters(self) -> Array | None:
        """The codes of the coarsest grouping whose groups each lie in one arm."""
        groups = [codes for codes in self.units.groups if codes is not None]
        whole = [codes for codes in groups if self.arm_of_groups(codes) is not None]
        return min(whole, key=np.max, default=None)

    def counts(self, arms: int, subgroup: Array | None = None, subgroups: int = 1) -> Array:
        """The number of units by (subgroup, stratum)."""
        cell = self._cell(arms, subgroup)
        counts = np.bincount(cell, self.count, subgroups * 2 * arms)
        return counts.astype(np.int64).reshape(subgroups, -1)

    def factors(self, arms: int, subgroup: Array | None = None, subgroups: int = 1) -> Array:
        """The R factors of `[basis, y]` by (subgroup, stratum). A missing outcome counts as 0."""
        self._refuse_size(arms, subgroups)
        y = np.where(np.isnan(self.y), 0.0, self.y)
        cell = self._cell(arms, subgroup)
        factors = reduce_strata(self.units.basis, y, cell, subgroups * 2 * arms, self.count)
        return factors.reshape(subgroups, 2 * arms, *factors.shape[1:])

    def _refuse_size(self, arms: int, subgroups: int) -> None:
        width = self.units.basis.shape[1]
        if width > (most := MAX_ARM_COLUMNS // arms):
            raise CausalImputeError(
                f"The model has {width:,} distinct columns, past the limit of {most:,} for {arms} "
                "arms. Use fewer arms or terms, or write many levels as (1 | group)."
            )
        if subgroups * arms * width**2 > MAX_SUBGROUP_SQUARES:
            raise CausalImputeError(
                f"{subgroups:,} subgroups by {arms} arms by the square of {width:,} distinct "
                f"columns is past the limit of {MAX_SUBGROUP_SQUARES:,}. Use fewer subgroups, arms "
                "or terms, or write many levels as (1 | group)."
            )

    def _cell(self, arms: int, subgroup: Array | None) -> Array:
        stratum = self.stratum(arms)
        return stratum if subgroup is None else subgroup * 2 * arms + stratum

    def column(self, name: str) -> pd.Series:
        if self.from_file and find_column(name, self.data.columns) is None:
            raise CausalImputeError(
                f"The saved result has no column {name!r}, only {listing(self.data.columns, 40)}. "
                f"Pass the labels themselves, as by=data[{name!r}], or save with keep=[{name!r}]."
            )
        return clean_columns(self.table.having([name]), [name])[name]

    def subgroups(self, by: Any) -> tuple[Array, pd.Index]:
        """Codes and labels from a column name, or from one label for each unit."""
        if isinstance(by, str):
            column = self.column(by)
        else:
            name = getattr(by, "name", None) or None
            by = aligned("by=", as_column("by=", by), index := self.index)
            shape = (len(by),) if isinstance(by, list | tuple) else np.shape(by)
            if shape != index.shape:
                raise CausalImputeError(
                    f"by= is one column's name, or one label for each of the {len(index):,} rows "
                    'in the model. For two columns, pass by=["a", "b"].'
                )
            column = clean_column("by=", pd.Series(by)).rename(name)
            column = column if self.source is None else column.iloc[self.source]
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


def check_subgroups(labels: pd.Index) -> pd.Index:
    if len(labels) > MAX_SUBGROUPS:
        raise CausalImputeError(
            f"by= makes {len(labels):,} subgroups, past the limit of {MAX_SUBGROUPS:,}. "
            "Bin it, as with pd.qcut."
        )
    return labels
