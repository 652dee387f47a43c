"""The rows of the adjusting regression: its columns, weights and offsets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows
from causalimpute.design.propensity import Propensity
from causalimpute.design.r_factors import members_of, r_factor
from causalimpute.effects.design_based.assignment import Assignment

SIGNIFICANT = 0.05
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Levels:
    """How the error of the regression that gave the offsets reaches them: (units, columns)."""

    gradient: Array  # of each unit's offset in the coefficients
    scores: Array  # each unit's part in the coefficients' error


@dataclass(frozen=True)
class Sample:
    """Some units. Column 0 of `x` is the exposure, or ones, and multiplies the other columns.

    A row holds the values of one unit, and any sum over units takes it `count` times.
    """

    x: Array
    y: Array  # NaN where missing
    arm: Array
    subgroup: Array
    weight: Array | None = None
    offset: Array | None = None  # the level of each unit's site
    levels: Levels | None = None
    count: Array | None = None
    survey: Array | None = None  # the sampling weight, which is also a factor of `weight`
    inverse_chance: Array | None = None  # of its arm and of being seen; a factor of `weight` too

    @property
    def weights(self) -> Array:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    def summed(self, values: Array) -> Array:
        """Each row's total, from the `values` (rows, ...) of one of its units."""
        return values if self.count is None else (values.T * self.count).T

    def surveyed(self, values: Array) -> Array:
        """The `values` (rows, ...), times the part of the population that each unit stands for."""
        return values if self.survey is None else (values.T * self.survey).T

    @property
    def precision(self) -> Array:
        """The part of `weight` that tells how exact an outcome is, not whom it stands for."""
        standing_for = self.surveyed(np.ones(len(self.y)))
        if self.inverse_chance is not None:
            standing_for = standing_for * self.inverse_chance
        return np.maximum(self.weights / standing_for, 1e-300)

    @property
    def sizes(self) -> Array:
        return self.summed(np.ones(len(self.y)))

    @classmethod
    def plain(cls, rows: Rows, subgroup: Array | None) -> Sample:
        codes = np.zeros(len(rows.y), np.intp) if subgroup is None else subgroup
        survey = rows.sampling_weight
        return cls(
            rows.units.basis, rows.y, rows.arm, codes, survey, count=rows.count, survey=survey
        )

    def take(self, rows: Array | slice) -> Sample:
        taken: dict[str, Any] = {n: a[rows] for n, a in vars(self).items() if np.ndim(a)}
        return Sample(**taken)

    def factors(self, subgroups: int, arms: int) -> Array:
        """R factors of the weighted rows `[x, y - offset]` that have an outcome."""
        rows = np.column_stack([self.x, self.y if self.offset is None else self.y - self.offset])
        if self.weight is not None or self.count is not None:
            rows *= np.sqrt(self.summed(self.weights))[:, None]
        cell = np.where(np.isnan(self.y), subgroups * arms, self.subgroup * arms + self.arm)
        found = np.stack([r_factor(rows[own]) for own in members_of(cell, subgroups * arms)])
        return found.reshape(subgroups, arms, *found.shape[1:])


def sum_by(code: Array, count: int, values: Array) -> Array:
    """The sums of the rows of `values` that have each code."""
    if count == 1:
        return values.sum(axis=0, keepdims=True)
    ones = np.ones(len(code))
    return sparse.csc_array((ones, code, np.arange(len(code) + 1)), (count, len(code))) @ values


def cross_products(code: Array, count: int, values: Array) -> Array:
    """Of the columns of `values`, over the rows that have each code: (count, columns, columns)."""
    if count == 1:
        return (values.T @ values)[None]
    return np.stack([sum_by(code, count, values * own[:, None]) for own in values.T], axis=1)


def widen(
    design: Design, assignment: Assignment, sample: Sample, predictions: Array | None
) -> tuple[Sample, Array, Array]:
    """Add the strata, the propensity's bend and the model's predictions to the formula's columns.

    Also gives the maps (arms, width, coefficients) of a regression with the formula's own
    interactions, and which columns (arms, width) each arm may have a slope of its own for.
    """
    arms, x, maps = len(design.arms), sample.x, design.maps
    allowed = np.ones((arms, x.shape[1]), bool)
    added = [g.codes[:, None] == np.arange(1, g.count) for g in assignment.strata]
    if isinstance(design.propensity, Propensity) and design.propensity.bends:
        added.append(_shared_bend(design.propensity.bend(x), sample.arm, arms))
    for columns in added:
        common = np.tile(np.eye(columns.shape[1]), (arms, 1, 1))
        x, maps = np.hstack([x, columns]), _block_diagonal(maps, common)
        allowed = np.hstack([allowed, np.ones((arms, columns.shape[1]), bool)])
    if predictions is not None:
        x, (maps, allowed) = np.hstack([x, predictions]), allow_predictions(maps, allowed)
    return replace(sample, x=x), maps, allowed


def allow_predictions(maps: Array, allowed: Array) -> tuple[Array, Array]:
    """For one more column for each arm, which only that arm uses."""
    own = np.eye(len(maps), dtype=bool)
    return _block_diagonal(maps, own[:, :, None]), np.hstack([allowed, own])


def _shared_bend(bend: Array, arm: Array, arms: int) -> Array:
    """Balance on the score's curves and products undoes their shrinkage.

    They are held to the range that all arms share, since no arm can show its slope beyond that. A
    whole score that was nearly a line would, so held, differ from the basis in a few units alone.
    """
    ends = np.array([np.quantile(bend[arm == k], [0, 1], axis=0) for k in range(arms)])
    return np.clip(bend, ends[:, 0].max(axis=0), ends[:, 1].min(axis=0))


def _block_diagonal(first: Array, second: Array) -> Array:
    joined = np.pad(first, [(0, 0), (0, second.shape[1]), (0, second.shape[2])])
    joined[:, first.shape[1] :, first.shape[2] :] = second
    return joined


def per_exposure(sample: Sample, exposure: Array) -> Sample:
    """With these weights an arm's intercept is its total outcome over its total exposure."""
    relative = exposure / np.average(exposure, weights=sample.surveyed(sample.sizes))
    return replace(sample, x=sample.x * relative[:, None], weight=sample.weights / relative)


def whitening(rows: Array, scales: Array) -> Array:
    """A matrix that makes the columns orthonormal, dropping what is tiny beside `scales`."""
    scales = np.where(scales > 0, scales, 1)
    _, lengths, axes = np.linalg.svd(rows / scales, full_matrices=False)
    return (axes[lengths > _TOLERANCE] / scales).T / lengths[lengths > _TOLERANCE]
