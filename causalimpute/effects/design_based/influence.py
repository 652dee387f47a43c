"""Each unit's or cluster's part in the error of the adjusted means: the HC2 and CR2 sandwich."""

import enum
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from causalimpute.arrays import Array, psd_root
from causalimpute.design import own_rows
from causalimpute.effects.design_based.adjustment import Adjustment
from causalimpute.effects.design_based.assignment import Groups
from causalimpute.effects.design_based.moments import MeanEstimates
from causalimpute.effects.design_based.sample import Sample, cross_products, sum_by

_EXACT_FIT = 1e-9  # a residual with less than this share of its variance left is rounding error
_MOST_DEPENDENT = 600  # subgroups times arms, past which subgroups are drawn independently
_UNITS_PER_SLOPE = 300  # with more in every cell, the slopes' leverage is nothing


class Summand(enum.IntEnum):
    """What is summed over the units or groups that were sampled."""

    SQUARE = 0  # of the influence
    CUBE = 1
    VARIANCE = 2  # what the square would average if the noise were standard
    VARIANCE_SQUARED = 3
    LEFT = 4  # one minus the leverage
    NOT_ZERO = 5  # of the outcome
    NOT_ONE = 6
    COUNT = 7


@dataclass(frozen=True)
class Sums:
    """They add over blocks of rows."""

    powers: Array  # (subgroups, arms, summands)
    shared: Array  # (subgroups, arms, arms)

    @property
    def count(self) -> Array:
        return self.powers[..., Summand.COUNT]

    def __add__(self, other: Sums) -> Sums:
        return Sums(self.powers + other.powers, self.shared + other.shared)


def _powers(influence: Array, variance: Array, left: Array, y: Array | None = None) -> Array:
    powers = np.ones((len(Summand), len(influence)))
    powers[Summand.SQUARE] = influence * influence
    powers[Summand.CUBE] = powers[Summand.SQUARE] * influence
    powers[Summand.VARIANCE] = variance
    powers[Summand.VARIANCE_SQUARED] = variance * variance
    powers[Summand.LEFT] = left
    if y is not None:
        powers[Summand.NOT_ZERO], powers[Summand.NOT_ONE] = y != 0, y != 1
    return powers.T


def _degrees_of_freedom(powers: Array) -> Array:
    """Satterthwaite's, from the weights and the leverages, as if the noise were normal."""
    sums = np.moveaxis(powers, -1, 0)
    effective = sums[Summand.VARIANCE] ** 2 / np.maximum(sums[Summand.VARIANCE_SQUARED], 1e-300)
    kept = np.maximum(sums[Summand.LEFT] / np.maximum(sums[Summand.COUNT], 1), 0.5)
    return np.maximum(np.minimum(effective - 1, effective * kept), 0) * (sums[Summand.SQUARE] > 0)


class Influence:
    """The means over one target: all units, or those of one arm. It holds no rows."""

    def __init__(
        self,
        adjustment: Adjustment,
        target: int | None,
        totals: Array,
        sizes: Array,
        reweighted: bool,
    ):
        """`totals` are the target's sums of `[x, offset]` by subgroup, and `sizes` its counts.

        The units are `reweighted` if they count by their inverse chances of assignment or response.
        """
        self.reweighted = reweighted
        factors, slopes = adjustment.factors, adjustment.slopes
        self.target, self.lin, self.sizes = target, adjustment.is_lin, sizes + (sizes == 0)
        self.imbalance = adjustment.imbalance
        self.subgroups, self.arms = adjustment.counts.shape
        self.slopes, self.heterogeneity = slopes.values, adjustment.heterogeneity
        self.calibration = adjustment.calibration(totals[:, :-1].sum(axis=0) / sizes.sum())
        exposure, covariates, offset = np.split(totals / self.sizes[:, None], [1, -1], axis=1)

        calibrated = np.einsum("gkij,kj->gki", factors[..., :-1], self.calibration)
        calibrated = np.einsum("gki,gkij->gkj", calibrated, factors)
        usable = calibrated[..., 0] > 1e-9 * np.abs(calibrated[..., 0]).max()
        self.normaliser = usable * exposure / np.where(usable, calibrated[..., 0], 1)
        own = calibrated * self.normaliser[..., None]
        adjusted = own[..., -1] - np.einsum("gkc,kc->gk", own[..., 1:-1], self.slopes)
        self.intercept = adjusted / np.where(exposure > 0, exposure, 1)
        self.mean = adjusted + covariates @ self.slopes.T + offset

        gaps = covariates[:, None] - own[..., 1:-1]  # what the weights leave to the slopes
        error = np.einsum("gkc,kcr->gkr", gaps, slopes.noise)
        self.slope_error = error @ error.swapaxes(1, 2)
        self.loadings = slopes.loadings
        self.slope_gradient = np.einsum("gkc,kcp->gkp", gaps, slopes.loadings)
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
        return sample.surveyed(fit.T), weight, residual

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

    def of_units(self, sample: Sample) -> Sums:
        covariates, weight, residual = self._terms(sample)
        if sample.count is not None:
            covariates = covariates * np.sqrt(sample.count)[:, None]
        shared = cross_products(sample.subgroup, self.subgroups, covariates)
        if not (seen := ~np.isnan(residual)).all():
            sample, weight, residual = sample.take(seen), weight[seen], residual[seen]
        left = self._left(sample.subgroup, sample.arm, sample.x, sample.weights)
        variance = weight**2 / sample.precision
        powers = _powers(weight * residual * self._inflation(left), variance, left, sample.y)
        return Sums(self._by_cell(sample.subgroup, sample.arm, sample.summed(powers)), shared)

    def estimates(self, units: Sums) -> MeanEstimates:
        """If units were sampled and assigned one by one."""
        # The slopes' error is scaled like that of the residuals themselves.
        square, variance = (
            units.powers[..., at].sum(axis=1) for at in (Summand.SQUARE, Summand.VARIANCE)
        )
        noise = square / np.maximum(variance, 1e-300)
        sums = Sums(units.powers, units.shared + self.slope_error * noise[:, None, None])
        return self._summarise(sums, units, np.full(self.subgroups, np.inf), np.inf, units.count)

    def clustered(self, sample: Sample, units: Sums, groups: Groups) -> MeanEstimates:
        """If these groups were sampled. A group's units in one subgroup are one piece."""
        covariates, weight, residual = self._terms(sample)
        piece, keys = pd.factorize(groups.codes * self.subgroups + sample.subgroup)
        subgroup, count, arms = keys % self.subgroups, len(keys), self.arms
        seen = ~np.isnan(residual)
        precision = seen * (1.0 if sample.weight is None else sample.weight)
        per_unit = weight * np.nan_to_num(residual), seen * weight**2 / sample.precision
        columns = np.column_stack([*per_unit, sample.x * (precision * sample.x[:, 0])[:, None]])
        totals = sum_by(piece * arms + sample.arm, count * arms, sample.summed(columns))

        # A piece's units in one arm count as one row at their mean, which is CR2's main term.
        mass = totals[:, 2]
        row = subgroup.repeat(arms), np.tile(np.arange(arms), count)
        left = self._left(*row, totals[:, 2:] / np.maximum(mass, 1e-300)[:, None], mass)
        mass, left = mass.reshape(count, arms), left.reshape(count, arms)
        filled = mass.any(axis=1)
        left = np.where(filled, np.sum(mass * left, axis=1) / (mass.sum(axis=1) + ~filled), 1)
        own, variance = totals[:, :2].T.reshape(2, count, arms)
        shared = sum_by(piece, count, sample.summed(covariates))
        pieces = np.bincount(subgroup, minlength=self.subgroups)

        shared += self._through_regressions(sample, weight, residual, piece, keys)
        position = keys // self.subgroups, subgroup

        own, shared = (part * self._inflation(left)[:, None] for part in (own, shared))
        if groups.whole and sample.levels is None:  # a cluster then bears on its own arm alone
            powers = _powers(own.sum(axis=1), variance.sum(axis=1), left)
            powers = self._by_cell(subgroup, mass.argmax(axis=1), powers * filled[:, None])
            sums = Sums(powers, cross_products(subgroup, self.subgroups, shared))
            dof = _degrees_of_freedom(powers)
            found = self._summarise(sums, units, pieces - 1.0, dof, sums.count)
            return replace(found, dependence=self._dependence(position, own, shared))

        shared += own
        powers = _powers(shared.std(axis=1), variance.sum(axis=1), left)
        dof = _degrees_of_freedom(sum_by(subgroup, self.subgroups, powers))
        sums = Sums(0 * units.powers, cross_products(subgroup, self.subgroups, shared))
        with_arm = sum_by(subgroup, self.subgroups, 1.0 * (mass > 0))
        found = self._summarise(sums, units, dof, np.minimum(dof[:, None], with_arm - 1), with_arm)
        return replace(found, dependence=self._dependence(position, 0 * own, shared))

    def _through_regressions(
        self, sample: Sample, weight: Array, residual: Array, piece: Array, keys: Array
    ) -> Array:
        """Each piece's influence by way of the slopes and the sites' levels: (pieces, arms)."""
        cell, seen = (sample.subgroup, sample.arm), ~np.isnan(residual)
        deviation = sample.x[:, 1:] - sample.x[:, :1] * self.centre[cell]
        precision = sample.summed(seen * sample.weights)
        columns = own_rows(deviation, sample.arm, self.loadings) * precision[:, None]
        gradient, scores = self.slope_gradient, columns * np.nan_to_num(residual)[:, None]
        if (levels := sample.levels) is not None:
            # An arm's mean adds the levels of all units, and takes off those of the units it uses.
            averaged = sample.surveyed(sample.sizes) / self.sizes[sample.subgroup]
            if self.target is not None:
                averaged = averaged * (sample.arm == self.target)
            added = sum_by(sample.subgroup, self.subgroups, levels.gradient * averaged[:, None])
            used = self._by_cell(*cell, levels.gradient * sample.summed(seen * weight)[:, None])
            used += self.slope_gradient @ (columns.T @ levels.gradient)
            gradient = np.concatenate([gradient, added[:, None] - used], axis=2)
            scores = np.hstack([scores, levels.scores])
        group, subgroup = np.divmod(keys, self.subgroups)
        scores = sum_by(group[piece], group.max() + 1, scores)[group]
        by_arm = gradient.swapaxes(0, 1)
        return np.column_stack([np.sum(own[subgroup] * scores, axis=1) for own in by_arm])

    def _dependence(self, position: tuple[Array, Array], *parts: Array) -> Array | None:
        """See `MeanEstimates`. `position` is each piece's group and subgroup."""
        (group, subgroup), size = position, self.subgroups * self.arms
        if self.subgroups == 1 or size > _MOST_DEPENDENT:
            return None
        rows = group.repeat(self.arms)
        columns = (subgroup[:, None] * self.arms + np.arange(self.arms)).ravel()
        roots = []
        for influence in parts:
            covariance = cross_products(subgroup, self.subgroups, influence)
            inverse = np.linalg.pinv(psd_root(covariance), rcond=1e-7)
            standard = np.einsum("pk,pkl->pl", influence, inverse[subgroup])
            matrix = sparse.csr_array((standard.ravel(), (rows, columns)), (group.max() + 1, size))
            roots.append(psd_root((matrix.T @ matrix).toarray()))
        return np.stack(roots)

    def _summarise(
        self, sampled: Sums, units: Sums, shared_dof: Array, group_dof: Array | float, count: Array
    ) -> MeanEstimates:
        variance, third = sampled.powers[..., Summand.SQUARE], sampled.powers[..., Summand.CUBE]
        events = units.powers[..., [Summand.NOT_ZERO, Summand.NOT_ONE]].min(axis=-1)
        # A few heavy weights show that the model extrapolates, which is no reason to lean on it.
        dof = _degrees_of_freedom(units.powers)
        dof = np.where(dof > 0, units.count - 1, 0) if self.reweighted else dof
        information = np.minimum(np.minimum(dof, 2 * events), group_dof)
        return MeanEstimates(
            mean=self.mean,
            variance=variance,
            dof=_degrees_of_freedom(sampled.powers),
            skewness=third / np.where(variance > 0, variance, 1) ** 1.5,
            shared=sampled.shared,
            shared_dof=shared_dof,
            information=information,
            sampled=count,
            lin=self.lin,
            imbalance=self.imbalance,
        )

    def _inflation(self, left: Array) -> Array:
        """HC2's. A heavy weight draws the fit further to its own unit, and needs HC3's.

        That is bounded, or a unit that is alone in its level of a factor would swamp the rest.
        """
        left = np.where(left > _EXACT_FIT, left, np.inf)
        return 1 / np.sqrt(left * np.maximum(left, 0.25) if self.reweighted else left)
