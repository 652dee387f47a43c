"""Experiments randomized within sites: weights that count each by its size, and its own level.

A site's level is estimated first and taken off its outcomes. That costs nothing for each site,
where a column would, and its error is carried into the means' as in any two-step estimator.

Many small sites need care. A level holds part of its units' own effects, which cancels only if the
same sites stand behind every arm's mean. And a few units cannot be reweighted to stand for a site.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.design import Design, own_rows
from causalimpute.design.propensity import Propensity
from causalimpute.design.r_factors import r_factor
from causalimpute.effects.design_based import response
from causalimpute.effects.design_based.assignment import Assignment, Groups
from causalimpute.effects.design_based.sample import SIGNIFICANT, Levels, Sample, sum_by, whitening
from causalimpute.effects.design_based.weighting import chances, inverse_chances

_NEARLY_ALL = 0.9
_MOST_COLUMNS, _MOST_VALUES = 400, 50_000_000  # of dummies, for subgroups or a second grouping
_LARGE_SITE = 10  # units; its level then takes up little of any subgroup's effect


def within_sites(
    design: Design,
    sample: Sample,
    standing: Array,
    maps: Array,
    assignment: Assignment,
    target: int | None,
) -> Sample:
    """`target` is the arm whose units are averaged over, or None for all units.

    `standing` is the part of each unit's weight by which it stands for other arms' and lost units.
    """
    *others, sites = assignment.blocks
    arms, weight = len(maps), sample.weights
    assigned, count = np.arange(len(weight)), sample.sizes
    if assignment.clusters is not None:
        assigned = np.unique(assignment.clusters.codes, return_index=True)[1]
        count = np.ones(len(weight))  # the tables then count clusters
    tables = {g.name: _by_arm(g, sample.arm, assigned, arms, count) for g in assignment.blocks}
    blocks = [g for g in assignment.blocks if _are_blocks(tables[g.name])]
    table = tables[sites.name]
    small = sites.are_many_and_small(table.sum())
    if small and _chances_suffice(design, sites):
        return sample
    by_response = small and _response_suffices(design, sites, table)

    # Raking: each pass gives every arm the sizes of one grouping's groups.
    counted = np.flatnonzero(~np.isnan(sample.y))
    balance = np.ones(len(weight))
    if assignment.clusters or by_response:
        counted = assigned
        standing = balance if design.propensity is None else inverse_chances(design, target)
    standing = count * standing
    for groups in blocks * (1 if len(blocks) == 1 else 5):
        own = tables[groups.name]
        wanted = own.sum(axis=1) if target is None else own[:, target]
        present = _by_arm(groups, sample.arm, counted, arms, balance * standing)
        compared = np.count_nonzero(present, axis=1)[:, None] > 1
        overall = wanted.sum() / present.sum(axis=0)
        factor = np.where(compared, wanted[:, None] / np.maximum(present, 1e-300), overall)
        balance *= (factor * (present > 0))[groups.codes, sample.arm] / overall.mean()
    weight = weight * balance
    if by_response or (small and not sites.lie_within(sample.subgroup)):
        return replace(sample, weight=weight)

    if any(groups is sites for groups in blocks):
        shrinkage = np.ones(sites.count)
    elif _shares_differ(table):  # most sites hold one arm, so they are as good as clusters
        shrinkage = np.zeros(sites.count)
    else:  # units were assigned without regard to their small groups
        between, within = _variance_components(sample, maps, sites)
        size = table.sum(axis=1)
        seen = _by_arm(sites, sample.arm, counted, arms, count).sum(axis=1)
        planned, shrinkage = (between * n / (between * n + within) for n in (size, seen))
        # A unit tells the less of the effect, the more it is needed for its own site's level.
        weight = weight * (np.maximum(size, 1) / np.maximum(size - planned, 0.2))[sites.codes]
    return _remove_levels(replace(sample, weight=weight), maps, sites, shrinkage, others)


def _chances_suffice(design: Design, sites: Groups) -> bool:
    """Whether the propensity leaves the sites nothing to say of assignment, or of attrition."""
    if design.propensity is None or not response.ignores(design, sites):
        return False
    if not isinstance(design.propensity, Propensity):
        return True
    rows = design.rows
    residuals = np.eye(len(design.arms))[rows.arm] - chances(design)
    return not any(sites.explain(residual, rows.sizes) for residual in residuals.T)


def _response_suffices(design: Design, sites: Groups, table: Array) -> bool:
    """Whether outcomes are lost by the columns alone, and intact sites are no fair sample."""
    if not design.counts[1].any():
        return False
    unfair = np.ptp(table, axis=0).any() or design.received or response.is_selective(design)
    return bool(unfair) and response.ignores(design, sites)


def _by_arm(groups: Groups, arm: Array, rows: Array, arms: int, weight: Array) -> Array:
    """The weight of these rows in each group and arm."""
    cell = groups.codes[rows] * arms + arm[rows]
    return np.bincount(cell, weight[rows], groups.count * arms).reshape(-1, arms)


def _are_blocks(table: Array) -> bool:
    """Whether arms can be compared within nearly all groups, or must be and can be within most."""
    compared = table[np.count_nonzero(table, axis=1) > 1].sum() / table.sum()
    return bool(compared > _NEARLY_ALL or (compared > 0.5 and _shares_differ(table)))


def _shares_differ(table: Array) -> bool:
    """Whether the arms' shares vary between groups by more than complete randomization gives."""
    table = table[table.any(axis=1)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    statistic = np.sum((table - expected) ** 2 / expected)
    return bool(special.chdtrc((len(table) - 1) * (table.shape[1] - 1), statistic) < SIGNIFICANT)


def _variance_components(sample: Sample, maps: Array, sites: Groups) -> tuple[float, float]:
    """The residuals' variance between sites and within them, by the analysis of variance."""
    observed = ~np.isnan(sample.y)
    sample, site = sample.take(observed), sites.codes[observed]
    columns = _columns(sample, maps, sample.arm)
    count = sample.sizes
    rows = np.column_stack([columns, sample.y]) * np.sqrt(count)[:, None]
    residual = sample.y - columns @ _least_squares(rows)[0]
    size = np.bincount(site, count, sites.count)
    means, filled = np.bincount(site, count * residual, sites.count) / np.maximum(size, 1), size > 0
    within = count @ (residual - means[site]) ** 2 / max(count.sum() - filled.sum(), 1)
    between = max(means[filled].var() - within * np.mean(1 / size[filled]), 0)
    return between, max(within, 1e-300)


def _remove_levels(
    sample: Sample, maps: Array, sites: Groups, shrinkage: Array, others: list[Groups]
) -> Sample:
    """By generalized least squares, with dummies for subgroups by arm and for `others`."""
    size, exposure, site = len(sample.y), sample.x[:, :1], sites.codes
    most = min(_MOST_COLUMNS, _MOST_VALUES // size)
    cell = sample.subgroup * len(maps) + sample.arm
    if sample.subgroup.any() and cell.max() >= most:
        if sample.sizes.sum() < _LARGE_SITE * sites.count:
            return sample
        cell = sample.arm
    crossed = [
        g for g in others if g.count <= most and not (shrinkage.all() and sites.lie_within(g.codes))
    ]
    dummies = np.hstack([exposure[:, :0], *(_dummies(g.codes) * exposure for g in crossed)])
    rows = np.column_stack([dummies, _columns(sample, maps, cell), np.nan_to_num(sample.y)])
    weight = sample.summed(sample.weights * ~np.isnan(sample.y))[:, None]

    mass = np.maximum(sum_by(site, sites.count, weight * exposure**2), 1e-300)
    means = sum_by(site, sites.count, weight * exposure * rows) / mass
    removed = (1 - np.sqrt(1 - shrinkage))[:, None] * means
    demeaned = np.sqrt(weight) * (rows - removed[site] * exposure)
    fit, inverse = _least_squares(demeaned, np.linalg.norm(np.sqrt(weight) * rows[:, :-1], axis=0))
    residual = demeaned @ np.append(-fit, 1)

    # Each unit's level is linear in the coefficients, with this gradient.
    level = means[site]
    if (lost := (np.bincount(site, weight[:, 0]) == 0)[site]).any():
        # A site that shows no outcome takes the mean level of its subgroup.
        totals = sum_by(sample.subgroup, sample.subgroup.max() + 1, weight * level)
        mean = totals / np.maximum(np.bincount(sample.subgroup, weight[:, 0]), 1e-300)[:, None]
        level[lost] = mean[sample.subgroup[lost]]
    gradient = -shrinkage[site, None] * level * exposure
    gradient[:, : dummies.shape[1]] += dummies
    offset = gradient @ np.append(fit, -1)
    levels = Levels(gradient[:, :-1] @ inverse, (demeaned[:, :-1] @ inverse) * residual[:, None])
    return replace(sample, offset=offset, levels=levels)


def _dummies(codes: Array) -> Array:
    return codes[:, None] == np.arange(codes.max() + 1)


def _columns(sample: Sample, maps: Array, cell: Array) -> Array:
    slopes = own_rows(sample.x[:, 1:], sample.arm, maps[:, 1:])
    return np.hstack([_dummies(cell) * sample.x[:, :1], slopes])


def _least_squares(rows: Array, scales: Array | None = None) -> tuple[Array, Array]:
    """Coefficients for the last column, and a root of the inverse of the others' cross-products.

    A column that is tiny beside its entry in `scales` is idle.
    """
    factor = r_factor(rows)
    scales = np.linalg.norm(factor[:, :-1], axis=0) if scales is None else scales
    inverse = whitening(factor[:, :-1], scales)
    return inverse @ (factor[:, -1] @ factor[:, :-1] @ inverse), inverse
