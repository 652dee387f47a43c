"""The rows of one part of a model, as few as will give its likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows, Units
from causalimpute.design.r_factors import members_of, r_factor, reduce_strata
from causalimpute.families import Family, Part

RESPONSE_FACTORS = "response factors"  # in the cache of a Dask frame's design, by part


@dataclass(frozen=True)
class AllRows:
    """The way to a part's rows on a Dask frame."""

    design: Design
    response: Callable[[Array], Array]  # of the outcomes, with NaN where the part has none


@dataclass(frozen=True)
class Cells:
    """Weighted rows with the same likelihood kernel as the data, unless they are a sample."""

    units: Units
    arm: Array
    y: Array
    weight: Array
    sampled_from: AllRows | None = None

    @classmethod
    def none(cls, design: Design, sampled_from: AllRows | None = None) -> Cells:
        units, nothing = Units(np.empty((0, len(design.origin)))), np.empty(0)
        return cls(units, nothing.astype(np.intp), nothing, nothing, sampled_from)


def response_factors(design: Design, family: Family, part: Part) -> tuple[Array, Array | None]:
    """Each arm's factor of the basis and the part's response, and the rows that have one."""
    arms, rows = len(design.arms), design.in_memory
    if rows is None:
        transformed = design.cache.get(RESPONSE_FACTORS, {})
        return transformed.get(part.prefix, design.factors[:arms]), None
    response = family.response(part, rows.y)
    used = ~np.isnan(response)
    if part.likelihood.conjugate and rows.units.offset is not None:
        response = response - rows.units.offset
    return design.factors[:arms] if response is rows.y else factors_of(rows, response, arms), used


def factors_of(rows: Rows, response: Array, arms: int) -> Array:
    stratum = np.where(np.isnan(response), arms, rows.arm)
    return reduce_strata(rows.units.basis, response, stratum, arms, rows.count)


def unit_counts(design: Design, family: Family, part: Part, factors: Array) -> Array:
    """Each arm's units with a response. Of a hurdle's outcomes, one part uses only some."""
    if (rows := design.in_memory) is None:
        return np.rint(factors[:, 0, 0] ** 2).astype(np.int64)
    if (response := family.response(part, rows.y)) is rows.y:
        return design.counts[0]
    units = np.bincount(rows.arm, rows.sizes * ~np.isnan(response), len(design.arms))
    return units.astype(np.int64)


def cells_of(design: Design, family: Family, part: Part, factors: Array) -> Cells:
    conjugate = part.likelihood.conjugate and design.scale_terms is None and not design.surfaces
    if conjugate and not design.groupings:
        rows = factors.reshape(-1, factors.shape[2])
        arm = np.repeat(np.arange(len(factors)), factors.shape[1])
        return Cells(Units(rows[:, :-1]), arm, rows[:, -1], np.ones(len(rows)))
    whole = AllRows(design, partial(family.response, part))
    if design.source is None:  # saved from a Dask frame
        return Cells.none(design, whole)
    observed, sample = design.source.stand_ins, design.partitions and design.partitions.sample
    response = family.response(part, observed.recorded)
    kept, count = np.arange(len(response)), observed.sizes
    if not conjugate:
        kept, _, count = observed.alike
    seen = ~np.isnan(response[kept])
    kept, count = kept[seen], count[seen].astype(float)
    used = slice(None) if len(kept) == len(response) else kept  # all the rows: spare the copy
    units, arm, y = observed.units.take(used), observed.arm[used], response[used]
    units = units if part.takes_exposure else replace(units, offset=None)
    if not conjugate:
        if response is not observed.recorded:  # a hurdle's gate tells fewer outcomes apart
            first, cell = units.distinct(arm, y)
            if len(first) < len(y):
                units, arm, y, count = (
                    units.take(first),
                    arm[first],
                    y[first],
                    np.bincount(cell, count),
                )
        return Cells(units, arm, y, count, None if not sample or sample.complete else whole)
    # Rows of one arm and one set of groups share their coefficients, so they reduce to a factor.
    first, cell = Units(units.basis[:, :1], None, units.groups).distinct(arm)
    rows = np.column_stack([units.basis, y if units.offset is None else y - units.offset])
    if observed.count is not None:
        rows *= np.sqrt(count)[:, None]
    members = members_of(cell, len(first))
    reduced = [r_factor(rows[m]) if len(m) > rows.shape[1] else rows[m] for m in members]
    rows, source = np.vstack(reduced), np.repeat(first, [len(block) for block in reduced])
    groups = units.take(source).groups
    return Cells(Units(rows[:, :-1], None, groups), arm[source], rows[:, -1], np.ones(len(rows)))
