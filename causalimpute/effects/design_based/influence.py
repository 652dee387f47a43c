"""Each unit's or cluster's part in the error of the adjusted means: the HC2 and CR2 sandwich."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.effects.design_based.adjustment import Adjustment
from causalimpute.effects.design_based.assignment import Groups
from causalimpute.effects.design_based.moments import MeanEstimates
from causalimpute.effects.design_based.sample import Sample, sum_by

_EXACT_FIT = 1e-9  # a residual with less than this share of its variance left is rounding error
_UNITS_PER_SLOPE = 300  # with more in every cell, the slopes' leverage is nothing


@dataclass(frozen=True)
class Sums:
    """Sums over what was sampled, which add over blocks of rows."""

    powers: Array  # (subgroups, arms, 8): see `_powers`
    shared: Array  # (subgroups, arms, arms)

    @property
    def count(self) -> Array:
        return self.powers[..., -1]

    def __add__(self, other: Sums) -> Sums:
        return Sums(self.powers + other.powers, self.shared + other.shared)


def _powers(influence: Array, variance: Array, left: Array | float, y: Array | None) -> Array:
    """Columns to sum. `variance` is what the influence would have if the noise were standard."""
    powers = np.ones((8, len(influence)))
    powers[0] = influence * influence
    powers[1] = powers[0] * influence
    powers[2], powers[3], powers[4] = variance, variance * variance, left
    if y is not None:
        powers[5], powers[6] = y != 0, y != 1
    return powers.T


def _degrees_of_freedom(powers: Array) -> Array:
    """Satterthwaite's, from the weights and the leverages, as if the noise were normal."""
    square, _, variance, variance_squared, left, _, _, count = np.moveaxis(powers, -1, 0)
    effective = variance**2 / np.maximum(variance_squared, 1e-300)
    kept = np.maximum(left / np.maximum(count, 1), 0.5)
    return np.maximum(np.minimum(effective - 1, effective * kept), 0) * (square > 0)


class Influence:
    """The means over one target: all units, or those of one arm. It holds no rows."""

    def __init__(self, adjustment: Adjustment, target: int | None, totals: Array, sizes: Array):
        """`totals` are the target's sums of `[x, offset]` by subgroup, and `sizes` its counts."""
        factors, slopes = adjustment.factors, adjustment.slopes
        self.target, self.lin, self.sizes = target, adjustment.is_lin, np.maximum(sizes, 1)
        self.subgroups, self.arms = adjustment.counts.shape
        self.slopes, self.heterogeneity = slopes.values, adjustment.heterogeneity
        self.calibration = adjustment.calibration(totals[:, :-1].sum(axis=0) / sizes.sum())
        exposure, covariates, offset = np.split(totals / self.sizes[:, None], [1, -1], axis=1)

        reweighted = np.einsum("gkij,kj->gki", factors[..., :-1], self.calibration)
        reweighted = np.einsum("gki,gkij->gkj", reweighted, factors)
        usable = reweighted[..., 0] > 1e-9 * np.abs(reweighted[..., 0]).max()
        self.normaliser = usable * exposure / np.where(usable, reweighted[..., 0], 1)
        own = reweighted * self.normaliser[..., None]
        adjusted = own[..., -1] - np.einsum("gkc,kc->gk", own[..., 1:-1], self.slopes)
        self.intercept = adjusted / np.where(exposure > 0, exposure, 1)
        self.mean = adjusted + covariates @ self.slopes.T + offset

        error = np.einsum("gkc,kcr->gkr", covariates[:, None] - own[..., 1:-1], slopes.noise)
        self.slope_error = error @ error.swapaxes(1, 2)
        self.mass = np.maximum(factors[..., 0, 0] ** 2, 1e-300)
        self.centre = factors[..., 0, 1:-1] / np.sqrt(self.mass)[..., None]
        self.leverage = slopes.leverage
        self.large = adjustment.counts.min() > _UNITS_PER_SLOPE * self.slopes.shape[1]

    def _terms(self, sample: Sample) -> tuple[Array, Array, Array]:
        """Each unit's influence through its covariates (units, arms); its weight and residual."""
        x, arm = sample.x, sample.arm[None]
        subgroup = sample.subgroup if self.subgroups > 1 else slice(1)
        products = np.vstack([np.pad(self.slopes, [(0, 0), (1, 0)]), self.calibration]) @ x.T
        fit = products[: self.arms] + x[:, 0] * self.intercept[subgroup].T
        if sample.offset is not None:
            fit += sample.offset
        residual = sample.y - np.take_along_axis(fit, arm, 0)[0]
        weight = np.take_along_axis(products[self.arms :], arm, 0)[0]
        weight *= self.normaliser[sample.subgroup, sample.arm]
        if sample.weight is not None:
            weight *= sample.weight

        fit -= self.mean[subgroup].T
        fit -= (1 - self.heterogeneity) * (fit - fit.mean(axis=0))
        fit /= self.sizes[subgroup]
        if self.target is not None:
            fit *= sample.arm == self.target
        return fit.T, weight, residual

    def weights(self, sample: Sample) -> Array:
        """What each observed outcome counts for in its arm's mean."""
        return self._terms(sample)[1]

    def _left(self, subgroup: Array, arm: Array, x: Array, weight: Array | float) -> Array:
        """The share of its variance that each row's residual keeps: one minus its leverage."""
        leverage = x[:, 0] ** 2 / self.mass[subgroup, arm]
        for k in () if self.large else range(self.arms):
            own = np.flatnonzero(arm == k)
            deviation = x[own, 1:] - x[own, :1] * self.centre[subgroup[own], k]
            leverage[own] += np.einsum("ij,ij->i", deviation @ self.leverage[k], deviation)
        return 1 - weight * leverage

    def _by_cell(self, subgroup: Array, arm: Array, powers: Array) -> Array:
        sums = sum_by(subgroup * self.arms + arm, self.subgroups * self.arms, powers)
        return sums.reshape(self.subgroups, self.arms, -1)

    def _cross_products(self, subgroup: Array, influence: Array) -> Array:
        if self.subgroups == 1:
            return (influence.T @ influence)[None]
        rows = [sum_by(subgroup, self.subgroups, influence * own[:, None]) for own in influence.T]
        return np.stack(rows, axis=1)

    def of_units(self, sample: Sample) -> Sums:
        covariates, weight, residual = self._terms(sample)
        shared = self._cross_products(sample.subgroup, covariates)
        if not (seen := ~np.isnan(residual)).all():
            sample, weight, residual = sample.take(seen), weight[seen], residual[seen]
        precision = 1.0 if sample.weight is None else sample.weight
        left = self._left(sample.subgroup, sample.arm, sample.x, precision)
        variance = weight**2 / np.maximum(precision, 1e-300)
        powers = _powers(weight * residual * _inflation(left), variance, left, sample.y)
        return Sums(self._by_cell(sample.subgroup, sample.arm, powers), shared)

    def estimates(self, units: Sums) -> MeanEstimates:
        """If units were sampled and assigned one by one."""
        return self._summarise(units, units, np.full(self.subgroups, np.inf), np.inf, units.count)

    def clustered(self, sample: Sample, units: Sums, groups: Groups) -> MeanEstimates:
        """If these groups were sampled. A group's units in one subgroup are one piece."""
        covariates, weight, residual = self._terms(sample)
        piece, keys = pd.factorize(groups.codes * self.subgroups + sample.subgroup)
        subgroup, count, arms = keys % self.subgroups, len(keys), self.arms
        seen = ~np.isnan(residual)
        precision = seen * (1.0 if sample.weight is None else sample.weight)
        per_unit = (
            weight * np.nan_to_num(residual),
            seen * weight**2 / np.maximum(precision, 1e-300),
        )
        columns = np.column_stack([*per_unit, sample.x * (precision * sample.x[:, 0])[:, None]])
        totals = sum_by(piece * arms + sample.arm, count * arms, columns)

        # A piece's units in one arm count as one row at their mean, which is CR2's main term.
        mass = totals[:, 2]
        row = subgroup.repeat(arms), np.tile(np.arange(arms), count)
        left = self._left(*row, totals[:, 2:] / np.maximum(mass, 1e-300)[:, None], mass)
        mass, left = mass.reshape(count, arms), left.reshape(count, arms)
        filled = mass.any(axis=1)
        left = np.where(filled, np.sum(mass * left, axis=1) / (mass.sum(axis=1) + ~filled), 1)
        own, variance = totals[:, :2].T.reshape(2, count, arms)
        shared = sum_by(piece, count, covariates)
        pieces = np.bincount(subgroup, minlength=self.subgroups)

        if groups.whole:
            powers = _powers(own.sum(axis=1) * _inflation(left), variance.sum(axis=1), left, None)
            powers = self._by_cell(subgroup, mass.argmax(axis=1), powers * filled[:, None])
            sums = Sums(powers, self._cross_products(subgroup, shared))
            return self._summarise(
                sums, units, pieces - 1.0, _degrees_of_freedom(powers), sums.count
            )

        if sample.dilution is not None:
            restored = (sample.dilution / (1 - sample.dilution))[subgroup, None]
            own += restored * (own - own.mean(axis=1, keepdims=True))
        shared = (own + shared) * _inflation(left)[:, None]
        powers = _powers(shared.std(axis=1), variance.sum(axis=1), left, None)
        dof = _degrees_of_freedom(sum_by(subgroup, self.subgroups, powers))
        sums = Sums(0 * units.powers, self._cross_products(subgroup, shared))
        with_arm = sum_by(subgroup, self.subgroups, 1.0 * (mass > 0))
        return self._summarise(sums, units, dof, np.minimum(dof[:, None], with_arm - 1), with_arm)

    def _summarise(
        self, sampled: Sums, units: Sums, shared_dof: Array, group_dof: Array | float, count: Array
    ) -> MeanEstimates:
        variance, third = sampled.powers[..., 0], sampled.powers[..., 1]
        # The slopes' error is scaled like that of the residuals themselves.
        noise = (variance if variance.any() else units.powers[..., 0]).sum(axis=1)
        noise /= np.maximum(units.powers[..., 2].sum(axis=1), 1e-300)
        events = units.powers[..., 5:7].min(axis=-1)
        information = np.minimum(
            np.minimum(_degrees_of_freedom(units.powers), 2 * events), group_dof
        )
        return MeanEstimates(
            mean=self.mean,
            variance=variance,
            dof=_degrees_of_freedom(sampled.powers),
            skewness=third / np.where(variance > 0, variance, 1) ** 1.5,
            shared=sampled.shared + self.slope_error * noise[:, None, None],
            shared_dof=shared_dof,
            information=information,
            sampled=count,
            lin=self.lin,
        )


def _inflation(left: Array) -> Array:
    return (left > _EXACT_FIT) / np.sqrt(np.maximum(left, _EXACT_FIT))
