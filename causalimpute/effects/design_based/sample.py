"""The rows of the adjusting regression: its columns, and weights and offsets for sites."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows, own_rows
from causalimpute.design.triangle import members_of, triangle
from causalimpute.effects.design_based.assignment import Assignment, Groups

CHEAP = 1.15  # exact balance is always bought if it multiplies the variance by no more than this
NEEDED = 0.05  # and otherwise if a test at this level finds a use for it
_NEARLY_ALL = 0.9  # of the units, in sites that hold every arm
_MOST_CELLS = 100  # subgroups times arms, past which site effects stay in the residuals


@dataclass(frozen=True)
class Sample:
    """Some units. Column 0 of `x` is the exposure, or ones, and multiplies the other columns."""

    x: Array
    y: Array  # NaN where missing
    arm: Array
    subgroup: Array
    weight: Array | None = None
    offset: Array | None = None  # each unit's site effect
    dilution: Array | None = None  # for each subgroup, the share of its effect that those absorb

    @classmethod
    def plain(cls, rows: Rows, subgroup: Array | None) -> Sample:
        codes = np.zeros(len(rows.y), np.intp) if subgroup is None else subgroup
        return cls(rows.units.basis, rows.y, rows.arm, codes)

    def take(self, rows: Array | slice) -> Sample:
        per_unit = self.x, self.y, self.arm, self.subgroup, self.weight, self.offset
        x, y, arm, subgroup, weight, offset = (a if a is None else a[rows] for a in per_unit)
        return Sample(x, y, arm, subgroup, weight, offset, self.dilution)  # type: ignore[arg-type]

    def factors(self, subgroups: int, arms: int) -> Array:
        """R factors of the weighted rows `[x, y - offset]` that have an outcome."""
        rows = np.column_stack([self.x, self.y if self.offset is None else self.y - self.offset])
        if self.weight is not None:
            rows *= np.sqrt(self.weight)[:, None]
        cell = np.where(np.isnan(self.y), subgroups * arms, self.subgroup * arms + self.arm)
        found = np.stack([triangle(rows[own]) for own in members_of(cell, subgroups * arms)])
        return found.reshape(subgroups, arms, *found.shape[1:])


def sum_by(code: Array, count: int, values: Array) -> Array:
    """The sums of the rows of `values` that have each code."""
    if count == 1:
        return values.sum(axis=0, keepdims=True)
    ones = np.ones(len(code))
    return sparse.csc_array((ones, code, np.arange(len(code) + 1)), (count, len(code))) @ values


def widen(
    design: Design, assignment: Assignment, sample: Sample, predictions: Array | None
) -> tuple[Sample, Array, Array]:
    """Add the strata and the model's predictions to the formula's columns.

    Also gives the maps (arms, width, coefficients) of a regression with the formula's own
    interactions, and which columns (arms, width) each arm may have a slope of its own for.
    """
    arms, x, maps = len(design.arms), sample.x, design.maps
    allowed = np.ones((arms, x.shape[1]), bool)
    dummies = [g.codes[:, None] == np.arange(1, g.count) for g in assignment.strata]
    for columns in dummies:
        common = np.tile(np.eye(columns.shape[1]), (arms, 1, 1))
        x, maps = np.hstack([x, columns]), _block_diagonal(maps, common)
        allowed = np.hstack([allowed, np.ones((arms, columns.shape[1]), bool)])
    if predictions is not None:
        own = np.eye(arms, dtype=bool)
        x, maps = np.hstack([x, predictions]), _block_diagonal(maps, own[:, :, None])
        allowed = np.hstack([allowed, own])
    return replace(sample, x=x), maps, allowed


def _block_diagonal(first: Array, second: Array) -> Array:
    joined = np.pad(first, [(0, 0), (0, second.shape[1]), (0, second.shape[2])])
    joined[:, first.shape[1] :, first.shape[2] :] = second
    return joined


def per_exposure(sample: Sample, exposure: Array) -> Sample:
    """With these weights an arm's intercept is its total outcome over its total exposure."""
    relative = exposure / exposure.mean()
    return replace(sample, x=sample.x * relative[:, None], weight=1 / relative)


def within_sites(
    sample: Sample, maps: Array, sites: Groups, clusters: Groups | None, target: int | None
) -> Sample:
    """Compare arms within sites, and weight each site by its number of units.

    `target` is the arm whose units are averaged over, or None for all units.
    """
    arms = len(maps)
    observed = ~np.isnan(sample.y)
    assigned = np.arange(len(observed))
    if clusters is not None:
        assigned = np.unique(clusters.codes, return_index=True)[1]
    table, seen = (
        np.bincount(sites.codes[u] * arms + sample.arm[u], minlength=sites.count * arms)
        .reshape(-1, arms)
        .astype(float)
        for u in (assigned, assigned[observed[assigned]] if clusters is None else assigned)
    )
    wanted = table.sum(axis=1) if target is None else table[:, target]
    overall = wanted.sum() / seen.sum(axis=0)
    complete = seen.all(axis=1)
    inverse_chance = np.where(complete[:, None], wanted[:, None] / np.maximum(seen, 1), overall)
    cost = np.max(np.sum(seen * inverse_chance**2, axis=0) / (wanted.sum() * overall))
    by_design = _shares_differ(seen)

    weight = np.ones(len(observed)) if sample.weight is None else sample.weight
    size, compared = table.sum(axis=1), table[complete].sum() / table.sum()
    if compared > 0.5 if by_design else compared > _NEARLY_ALL and cost <= CHEAP:
        weight = weight * inverse_chance[sites.codes, sample.arm] / overall.mean()
        shrinkage = np.ones(sites.count)
    elif by_design:  # most sites lack an arm, so they are as good as clusters
        return sample
    else:  # units were assigned without regard to their small groups
        between, within = _variance_components(sample, maps, sites)
        shrinkage, planned = (
            between * n / (between * n + within) for n in (seen.sum(axis=1), size)
        )
        # A unit tells the less of the effect, the more it is needed for its own site's level.
        weight = weight * (np.maximum(size, 1) / np.maximum(size - planned, 0.2))[sites.codes]
    return _remove_site_effects(replace(sample, weight=weight), maps, sites, shrinkage)


def _shares_differ(table: Array) -> bool:
    """Whether the arms' shares vary between sites by more than complete randomization gives."""
    table = table[table.any(axis=1)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = np.sum((table - expected) ** 2 / expected)
    return bool(special.chdtrc((len(table) - 1) * (table.shape[1] - 1), statistic) < NEEDED)


def _variance_components(sample: Sample, maps: Array, sites: Groups) -> tuple[float, float]:
    """The residuals' variance between sites and within them, by the analysis of variance."""
    observed = ~np.isnan(sample.y)
    sample, site = sample.take(observed), sites.codes[observed]
    columns = np.hstack([sample.arm[:, None] == np.arange(len(maps)), _columns(sample, maps)])
    residual = sample.y - columns @ _least_squares(np.column_stack([columns, sample.y]))
    size = np.bincount(site, minlength=sites.count)
    means, filled = np.bincount(site, residual, sites.count) / np.maximum(size, 1), size > 0
    within = np.sum((residual - means[site]) ** 2) / max(len(site) - filled.sum(), 1)
    between = max(means[filled].var() - within * np.mean(1 / size[filled]), 0)
    return between, max(within, 1e-300)


def _remove_site_effects(sample: Sample, maps: Array, sites: Groups, shrinkage: Array) -> Sample:
    """Estimate them by generalised least squares, beside a mean for each subgroup in each arm."""
    arms, subgroups = len(maps), int(sample.subgroup.max()) + 1
    if subgroups > 1 and subgroups * arms > _MOST_CELLS:
        return sample
    observed = ~np.isnan(sample.y)
    known, site = sample.take(observed), sites.codes[observed]
    weight, exposure = np.asarray(known.weight), known.x[:, :1]
    cells = (known.subgroup * arms + known.arm)[:, None] == np.arange(subgroups * arms)
    rows = np.column_stack([cells * exposure, _columns(known, maps), known.y])
    mass = np.maximum(np.bincount(site, weight * exposure[:, 0] ** 2, sites.count), 1e-300)
    means = sum_by(site, sites.count, rows * weight[:, None] * exposure) / mass[:, None]
    demeaned = rows - ((1 - np.sqrt(1 - shrinkage))[:, None] * means)[site] * exposure
    scales = np.linalg.norm(rows[:, :-1] * np.sqrt(weight)[:, None], axis=0)
    fit = _least_squares(demeaned * np.sqrt(weight)[:, None], scales)
    effects = means[:, -1] - means[:, :-1] @ fit
    effects = shrinkage * (effects - effects @ mass / mass.sum()) * (mass > 1e-300)

    in_site = (means[:, : subgroups * arms] * mass[:, None]).reshape(-1, subgroups, arms)
    totals = np.maximum(in_site.sum(axis=0), 1e-100)
    absorbed = (shrinkage / mass) @ (in_site / totals).var(axis=2, ddof=1)
    dilution = np.minimum(absorbed / np.mean(1 / totals, axis=1), 0.9)
    return replace(sample, offset=effects[sites.codes] * sample.x[:, 0], dilution=dilution)


def _columns(sample: Sample, maps: Array) -> Array:
    return own_rows(sample.x[:, 1:], sample.arm, maps[:, 1:])


def _least_squares(rows: Array, scales: Array | None = None) -> Array:
    """Coefficients for the last column. One that is tiny beside its entry in `scales` is idle."""
    factor = triangle(rows)
    scales = np.linalg.norm(factor[:, :-1], axis=0) if scales is None else scales
    scales = np.where(scales > 0, scales, 1)
    return np.linalg.lstsq(factor[:, :-1] / scales, factor[:, -1], rcond=1e-9)[0] / scales
