"""From a design to its arms' adjusted means, in memory or in one more pass over a Dask frame."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalimpute.arrays import Array, blocks
from causalimpute.design import Design, Rows
from causalimpute.design.propensity import Propensity
from causalimpute.design.r_factors import merge_strata, sums
from causalimpute.design.source import Subgroups
from causalimpute.effects.design_based import response
from causalimpute.effects.design_based.adjustment import Adjustment
from causalimpute.effects.design_based.assignment import FEWEST_SITES, Assignment
from causalimpute.effects.design_based.influence import Influence, Sums
from causalimpute.effects.design_based.moments import MeanEstimates
from causalimpute.effects.design_based.sample import Sample, per_exposure, sum_by, widen
from causalimpute.effects.design_based.sites import within_sites
from causalimpute.effects.design_based.weighting import inverse_chances
from causalimpute.parallel import map_threads, serial_blas

ESTIMATES = "design-based estimates"
_VALUES_AT_ONCE = 2**19

type Target = int | None  # the arm whose units are averaged over, or None for all units


def overall_estimates(design: Design, by_arm: bool) -> list[MeanEstimates]:
    """Over all units, or over each arm's. Every fit of the design shares them.

    There are none for a Dask fit in file format 1, which kept neither these nor the rows.
    """
    wanted: list[Target] = list(range(len(design.arms))) if by_arm else [None]
    if (ESTIMATES, wanted[0]) not in design.cache and design.source is not None:
        found = estimate_means(design, None, wanted)
        design.cache.update({(ESTIMATES, target): own for target, own in zip(wanted, found)})
    return [design.cache[ESTIMATES, t] for t in wanted if (ESTIMATES, t) in design.cache]


@serial_blas()
def estimate_means(
    design: Design,
    subgroups: Subgroups | None,
    targets: Sequence[Target],
    predictions: Array | None = None,
) -> list[MeanEstimates]:
    """The arms' means in each subgroup, over each target.

    `predictions` (units, arms) are a model's, to be used as one more covariate.
    """
    own_columns = design.exposure is not None or predictions is not None
    own_columns |= design.horizon is not None and subgroups is not None
    attrition = design.received is not None and design.counts[1].any()
    own_weights = attrition or design.weighting.sampling_weights or design.propensity
    if design.groupings or own_columns or own_weights:
        rows, y = design.rows, design.rows.y
        if rows.follow_up is not None and subgroups is not None and subgroups.codes is not None:
            # Each subgroup has a Kaplan-Meier curve of its own, since censoring may differ by it.
            cell = subgroups.codes * len(design.arms) + rows.arm
            y = rows.follow_up.restricted_means(cell, rows.mass)
        return [Estimator(design, subgroups, target, predictions).of(y) for target in targets]

    # The columns are the design's own, so its R factors give the regression.
    factors = design.factors[None] if subgroups is None else subgroups.factors
    everything = np.ones(design.maps.shape[:2], bool)
    return from_factors(design, subgroups, targets, factors, design.maps, everything, lambda r: r)


def from_factors(
    design: Design,
    subgroups: Subgroups | None,
    targets: Sequence[Target],
    factors: Array,
    maps: Array,
    allowed: Array,
    widened: Callable[[Rows], Rows],
) -> list[MeanEstimates]:
    """Given the factors of the `widened` rows by subgroup and stratum.

    It takes one pass, and more where those who show an outcome must be weighted.
    """
    arms, source = len(design.arms), design.require_source()
    counts = unit_counts(design, subgroups)
    count, weights = len(counts), None
    if response.is_selective(design):
        weights = response.by_covariates(design)

    def sample_of(rows: Rows, subgroup: Array | None) -> Sample:
        sample = Sample.plain(widened(rows), subgroup)
        if weights is None:
            return sample
        return replace(sample, weight=(inverse := weights(rows)), inverse_chance=inverse)

    def reweight(rows: Rows, subgroup: Array | None) -> Array:
        return np.concatenate(sample_of(rows, subgroup).factors(count, arms))

    seen = factors[:, :arms]
    if weights is not None:
        seen = source.reduce(reweight, merge_strata, subgroups).reshape(seen.shape)
    totals = sums(factors).reshape(len(factors), 2, arms, -1).sum(axis=1)
    totals[..., -1] = 0  # the place of the offset
    everyone, sizes, reweighted = _mean(totals, counts), counts.sum(axis=1), weights is not None
    balanced = _is_blocked(design) or reweighted
    adjustment = Adjustment(seen, counts[:, 0], everyone, maps, allowed, 1.0, balanced)
    influences = [_influence(adjustment, target, totals, sizes, reweighted) for target in targets]

    # Decided here, since all that `work` refers to is sent to a Dask frame's workers.
    may_repeat = design.in_memory is not None and subgroups is None and bool(design.outcome_levels)

    def work(rows: Rows, subgroup: Array | None) -> list[Sums]:
        sample = sample_of(rows, subgroup)
        if may_repeat:
            first, _, count = rows.alike  # which the fit has found, and are often few
            if len(first) < len(rows.y):
                sample = replace(sample.take(first), count=count)
        return [_unit_sums(influence, sample) for influence in influences]

    found = source.reduce(work, _add_each, subgroups)
    return [influence.estimates(own) for influence, own in zip(influences, found)]


@dataclass(frozen=True)
class Estimator:
    """For rows in memory, and any outcome that is missing where the design's own is."""

    design: Design
    subgroups: Subgroups | None
    target: Target = None
    predictions: Array | None = None
    rate: bool = True  # whether the outcome is proportional to the exposure, if there is one
    weight: Array | None = None  # what each unit stands for, before any calibration

    @property
    def _codes(self) -> Array | None:
        return None if self.subgroups is None else self.subgroups.codes

    @functools.cached_property
    def assignment(self) -> Assignment:
        return Assignment.of(self.design, self._codes)

    def of(self, y: Array) -> MeanEstimates:
        influence, sample = self._fit(y)
        units = _unit_sums(influence, sample)
        # Where groupings cross, the one that gives the effects the largest variance is taken.
        return max(
            (influence.clustered(sample, units, groups) for groups in self.assignment.sampled),
            key=lambda found: found.effect_variance.sum(),
            default=influence.estimates(units),
        )

    def weights(self) -> Array:
        """What each observed outcome counts for in the mean of its subgroup and arm."""
        influence, sample = self._fit(self.design.rows.y)
        return influence.weights(sample)

    @functools.cached_property
    def _standing_in(self) -> Array | None:
        """For missing outcomes, where they may depend on what is no column: take-up or cluster."""
        design, clusters = self.design, self.assignment.clusters
        if not design.counts[1].any():
            return None
        # Within a small cluster, the units seen cannot make up for the kinds that were not.
        if clusters and clusters.are_many_and_small(design.size):
            clusters = None if response.ignores(design, clusters) else clusters
        if clusters is None and design.received is None:
            return None
        weight = np.ones(len(design.rows.y))
        if self.weight is None and (design.received is not None or response.is_selective(design)):
            weight = response.by_covariates(design)(design.rows)
        if clusters is not None:
            so_far = weight if self.weight is None else self.weight
            weight *= response.within_clusters(design.rows, clusters, so_far)
        return weight

    @functools.cached_property
    def _inverse_chances(self) -> Array | None:
        """Of a unit's arm; and of its showing an outcome, unless other weights allow for that."""
        design, inverse = self.design, None
        if design.propensity is not None:
            inverse = inverse_chances(design, self.target)
        if self.weight is not None or self._standing_in is not None:
            return inverse
        if inverse is None and not response.is_selective(design):
            return None
        return response.by_covariates(design)(design.rows) * (1 if inverse is None else inverse)

    def _fit(self, y: Array) -> tuple[Influence, Sample]:
        design, assignment, rows = self.design, self.assignment, self.design.rows
        sample = replace(Sample.plain(rows, self._codes), y=y)
        inverse, standing = self._inverse_chances, np.ones(len(y))
        for factor in (self._standing_in, self.weight, inverse):
            if factor is not None:
                sample = replace(sample, weight=sample.weights * factor, inverse_chance=inverse)
                standing = standing * factor
        sample, maps, allowed = widen(design, assignment, sample, self.predictions)
        if self.rate and rows.units.offset is not None:
            sample = per_exposure(sample, np.exp(rows.units.offset))
        if assignment.sites is not None:
            sample = within_sites(design, sample, standing, maps, assignment, self.target)

        counts, arms = unit_counts(design, self.subgroups), len(design.arms)
        cell, offset = sample.subgroup * arms + sample.arm, sample.offset
        columns = np.column_stack([sample.x, np.zeros(len(y)) if offset is None else offset])
        mass = sample.surveyed(sample.sizes)
        totals = sum_by(cell, len(counts) * arms, columns * mass[:, None])
        totals = totals.reshape(len(counts), arms, -1)
        sizes = np.bincount(cell, mass, len(counts) * arms).reshape(-1, arms)
        clustering = design.size / assignment.clusters.count if assignment.clusters else 1.0
        clustering *= sample.surveyed(mass).sum() / design.size  # Kish's design effect
        factors, everyone = sample.factors(len(counts), arms), _mean(totals, counts)
        # Weights hide the imbalance. Exact balance on their covariates also absorbs their error.
        modelled = isinstance(design.propensity, Propensity) or response.is_selective(design)
        balanced = _is_blocked(design) or modelled
        adjustment = Adjustment(
            factors, counts[:, 0], everyone, maps, allowed, clustering, balanced
        )
        influence = _influence(adjustment, self.target, totals, sizes, inverse is not None)
        return influence, sample


def unit_counts(design: Design, subgroups: Subgroups | None) -> Array:
    """Units by (subgroup, outcome observed or missing, arm)."""
    counts = design.counts if subgroups is None else subgroups.counts
    return counts.reshape(-1, *design.counts.shape)


def _is_blocked(design: Design) -> bool:
    """Whether a factor of many levels has every arm in nearly all of them.

    If their shares are fixed by design, no test of imbalance would show that they differ.
    """
    arms, origin = len(design.arms), design.origin
    variance = np.sum(design.whole**2, axis=0) / design.size
    dummy = (origin > 0) & np.isclose(variance, origin * (1 - origin), rtol=1e-6, atol=0)
    by_arm = sums(design.factors)[:, :-1] + design.counts.reshape(-1, 1) * origin
    shared = (by_arm.reshape(2, arms, -1).sum(axis=0) > 0.5).all(axis=0)
    terms = np.array(design.terms)
    for term in dict.fromkeys(design.terms):
        columns = dummy & design.maps[:, :, terms == term].any(axis=(0, 2))
        if columns.sum() >= FEWEST_SITES - 1 and shared[columns].mean() > 0.75:
            return True
    return False


def _mean(totals: Array, counts: Array) -> Array:
    return totals[..., :-1].sum(axis=(0, 1)) / counts.sum()


def _influence(
    adjustment: Adjustment, target: Target, totals: Array, sizes: Array, reweighted: bool
) -> Influence:
    """`totals` and `sizes` are by subgroup and arm."""
    chosen = slice(None) if target is None else [target]
    totals, sizes = (values[:, chosen].sum(axis=1) for values in (totals, sizes))
    return Influence(adjustment, target, totals, sizes, reweighted)


def _unit_sums(influence: Influence, sample: Sample) -> Sums:
    width = sample.x.shape[1] + 4 * influence.arms
    pieces = blocks(len(sample.y), max(_VALUES_AT_ONCE // width, 8 * influence.subgroups))
    found = map_threads(lambda piece: influence.of_units(sample.take(piece)), pieces, None)
    return functools.reduce(operator.add, found)


def _add_each(found: list[list[Sums]]) -> list[Sums]:
    return [functools.reduce(operator.add, own) for own in zip(*found)]
