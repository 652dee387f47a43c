"""The first rung: the effect of assignment on the outcome over its effect on take-up.

With `b` that ratio of design-based estimates, assignment has no estimated effect on `y - b * took`.
A draw of the CACE is `b`, plus a draw of the error in that, over a draw of the effect on take-up.
So the errors of numerator and denominator are joint, and no derivative stands in for the ratio.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator, ranks
from causalimpute.compliance.designs import received, strata_present, take_up
from causalimpute.compliance.mixture import STRATA
from causalimpute.design import Design
from causalimpute.effects.design_based import MeanEstimates
from causalimpute.effects.design_based.estimator import Estimator
from causalimpute.effects.domains import Domains
from causalimpute.effects.population import LEAST_INFORMATION
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import serial_blas

_SURELY_POSITIVE = 100.0  # an F statistic at which no draw of the effect on take-up is negative


@dataclass(frozen=True)
class Wald:
    """The last axis of each array is the subgroups."""

    effect: Array  # (draws, subgroups)
    shares: Array  # (draws, strata, subgroups)
    gain: Array  # (draws, subgroups): the effect of assignment on take-up
    strength: Array  # the first stage's F statistic; 0 where take-up does not rise
    informed: Array  # whether it does, and there are enough units, clusters and events for an error
    sampled: Array  # whether there are enough units or clusters to tell that of the shares

    def take(self, draws: Array) -> Wald:
        drawn = self.effect[draws], self.shares[draws], self.gain[draws]
        return Wald(*drawn, self.strength, self.informed, self.sampled)


@serial_blas()
def wald(domains: Domains, size: int, seed: int) -> Wald:
    design, rng = domains.design, generator(seed, Stream.BOOTSTRAP, 18)
    everyone = Domains.of(take_up(design), domains.by, by_arm=False)
    first_stage = Estimator(everyone.design, everyone.subgroups).of(everyone.design.rows.y)
    informed, ratio, residual, correlation = _second_stage(domains, first_stage)
    strength = first_stage.effect[:, 0] ** 2 / np.maximum(first_stage.effect_variance[:, 0], 1e-300)
    strength = np.where(_rises(domains, first_stage), strength, 0)

    count = size if strength.min() > _SURELY_POSITIVE else 3 * size + 60
    take_ups = first_stage.mean + _errors(first_stage, count, rng)
    gain = take_ups[..., 1] - take_ups[..., 0]
    error = _paired(np.diff(_errors(residual, count, rng))[..., 0], gain, correlation, rng)
    # With no defiers the gain is positive, so the other draws are left out.
    kept = np.argsort(gain <= 0, axis=0, kind="stable")[:size]
    gain, error = (np.take_along_axis(draws, kept, 0) for draws in (gain, error))
    take_ups = np.take_along_axis(take_ups, kept[..., None], 0)
    return Wald(
        ratio + error / np.where(gain > 0, gain, np.inf),
        _shares(_jeffreys_if_unanimous(take_ups, domains, first_stage.sampled, rng), design),
        gain,
        strength,
        informed & (strength > 0),
        first_stage.sampled.min(axis=1) > 2,
    )


def _second_stage(
    domains: Domains, first_stage: MeanEstimates
) -> tuple[Array, Array, MeanEstimates, Array]:
    """Where the ratio is known, its value, the estimates for its residual, and the correlation of
    those with take-up's.
    """
    design, code = domains.design, domains.codes()
    estimator, y = Estimator(design, domains.subgroups, rate=False), design.rows.y
    took = np.where(np.isnan(y), np.nan, received(design))
    outcome, taken = estimator.of(y), estimator.of(took) if np.isnan(y).any() else first_stage
    rises = _rises(domains, taken)
    if domains.labels is None and not rises.all():
        raise CausalImputeError(
            "Among the units with an outcome, assignment does not raise take-up, so they say "
            "nothing of the compliers' effect. Report ate(), the effect of assignment."
        )
    gain = np.where(rises, taken.effect[:, 0], np.inf)
    ratio = outcome.effect[:, 0] / gain
    y = y - ratio[code] * took
    residual = estimator.of(y)
    # It is zero unless subgroups share slopes, or the two outcomes chose different adjustments.
    ratio = ratio + residual.effect[:, 0] / gain

    # The variances of the sum and the difference give the covariance.
    sd, sd_taken = (np.sqrt(found.effect_variance[:, 0]) for found in (residual, taken))
    scale = np.where(sd_taken > 1e-12, sd / np.maximum(sd_taken, 1e-12), 0)[code]
    plus, minus = (estimator.of(y + s * scale * took).effect_variance[:, 0] for s in (1, -1))
    informed = rises & (outcome.effect_information[:, 0] >= LEAST_INFORMATION)
    return informed, ratio, residual, (plus - minus) / np.maximum(plus + minus, 1e-300)


def _rises(domains: Domains, take_ups: MeanEstimates) -> Array:
    """Whether each subgroup has outcomes in both arms, and more take-up under assignment."""
    return domains.strata()[:, 0].all(axis=1) & (take_ups.effect[:, 0] > 1e-9)


def _errors(estimates: MeanEstimates, count: int, rng: np.random.Generator) -> Array:
    errors = estimates.errors(rng.standard_normal((2, count, *estimates.mean.shape)), rng)
    return errors - errors.mean(axis=0)


def _paired(draws: Array, other: Array, correlation: Array, rng: np.random.Generator) -> Array:
    """`draws` in an order that gives their normal scores this correlation with those of `other`."""
    scores = correlation * special.ndtri((ranks(other) + 0.5) / len(other))
    scores += np.sqrt(1 - correlation**2) * rng.standard_normal(scores.shape)
    return np.take_along_axis(np.sort(draws, axis=0), ranks(scores), 0)


def _jeffreys_if_unanimous(
    take_ups: Array, domains: Domains, sampled: Array, rng: np.random.Generator
) -> Array:
    """Where all of a subgroup's arm chose alike, it shows no variance but may yet hold others."""
    design, present = domains.design, strata_present(domains.design)
    cell, sizes = 2 * domains.codes() + design.rows.arm, design.rows.sizes
    took = np.bincount(cell, received(design) * sizes, 2 * domains.count).reshape(-1, 2)
    unanimous = (took == 0) | (took == domains.strata().sum(axis=1))
    may_vary = np.array(["always" in present, "never" in present])
    others = rng.beta(0.5, sampled + 0.5, take_ups.shape)
    return np.where(unanimous & may_vary, np.where(took == 0, others, 1 - others), take_ups)


def _shares(take_ups: Array, design: Design) -> Array:
    """A stratum that the data do not show has no share, whatever the adjustment leaves of it."""
    present, always = strata_present(design), take_ups[..., 0]
    complier = np.clip(take_ups[..., 1] - always, 0, 1)
    if len(present) == 1:
        complier[:] = 1
    always = np.clip(always, 0, 1 - complier) if "never" in present else 1 - complier
    always = always * ("always" in present)
    shares = {"complier": complier, "never": 1 - complier - always, "always": always}
    return np.stack([shares[stratum] for stratum in STRATA], axis=1)
