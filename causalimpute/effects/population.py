"""The arms' means in the population: the model's answer, plus what the model missed.

What it missed is the gap to a design-based estimate, whose own error is drawn with it. All of the
gap is added, unless the data are too few to measure it well and do not contradict the model.
"Population effects" in the manual's mathematics page gives the formulas.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator, ranks
from causalimpute.design import Units
from causalimpute.design.source import Subgroups
from causalimpute.effects import evidence
from causalimpute.effects.as_covariate import predictor, share_explained
from causalimpute.effects.augmented import augmented_estimates, held_out_predictions
from causalimpute.effects.design_based import MeanEstimates, estimate_means, overall_estimates
from causalimpute.effects.design_based.partitioned import aided_estimates
from causalimpute.effects.design_based.weighting import can_weight
from causalimpute.effects.domains import Domains
from causalimpute.effects.evidence import Evidence, Statement
from causalimpute.effects.expected import expected_means, shifted
from causalimpute.effects.links import MeanLink
from causalimpute.effects.quantiles import Quantiles
from causalimpute.exceptions import require_finite
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import serial_blas

# Degrees of freedom below which none of the gap is added, and from which all of it is.
LEAST_INFORMATION, _FULL_INFORMATION = 1.5, 12.0
_VAGUE = 10.0  # times the design-based variance
_UNLIKE = 0.001  # the p-value of imbalance that chance does not explain
_UNITS_TO_JUDGE_BY = 20_000
_WORTHWHILE = 0.95  # of the variance; a smaller gain from the predictions may be chance
_UNITS_FOR_THE_MODEL = 500  # in each domain; where there are more, the model's centre counts little


@dataclass(frozen=True)
class PopulationMeans:
    draws: Array  # (draws, domains, arms)
    share: Array  # (domains, arms): how much of the gap was added
    modelled: Array  # (draws, domains, arms): the model's own answer, without the user's priors
    estimates: list[MeanEstimates]  # for all units, or for each arm's
    predictions: Array | None  # the model's, if those estimates adjust for them

    @property
    def design_based_effects(self) -> Array:
        return by_domain([own.effect for own in self.estimates])


class Population:
    """One fit's population means, for any domains."""

    def __init__(
        self, model: OutcomeModel, find_evidence: Callable[[], Evidence], surveyed: bool = True
    ) -> None:
        self.model, self._find_evidence = model, find_evidence
        self.design = model.design if surveyed else model.design.unsurveyed
        self.link = MeanLink.of(model.family, model.design.horizon)
        self._known: dict[tuple[bool, bool], tuple[Subgroups | None, PopulationMeans]] = {}

    @cached_property
    def evidence(self) -> Evidence:
        return self._find_evidence()

    @property
    def unsurveyed(self) -> Population:
        """That of units like these, which is what the model's own estimands can be held to."""
        return self if self.design is self.design.unsurveyed else self._without_survey

    @cached_property
    def _without_survey(self) -> Population:
        return Population(self.model, self._find_evidence, surveyed=False)

    @cached_property
    def _predict(self) -> Callable[[Units], Array] | None:
        return predictor(self.evidence.reference)

    @cached_property
    def _predictions(self) -> Array | None:
        rows = self.design.in_memory
        return None if rows is None or self._predict is None else self._predict(rows.units)

    @cached_property
    def _held_out(self) -> Array | None:
        return held_out_predictions(self.evidence.reference)

    def quantiles(self, domains: Domains) -> Quantiles:
        return self._overall_quantiles if domains.subgroups is None else self._quantiles(domains)

    @cached_property
    def _overall_quantiles(self) -> Quantiles:
        return self._quantiles(Domains(self.design, False))

    def _quantiles(self, domains: Domains) -> Quantiles:
        inflation: Array | float = 1.0
        if not self.design.formula:  # the user's model may know of clusters, as its means show
            found = self.means(domains)
            design = np.maximum(found.estimates[0].effect_variance, 1e-300)
            ratio = np.maximum(arm_effects(found.modelled).var(axis=0) / design, 1)
            inflation = np.sqrt(ratio.max(axis=1, keepdims=True))
        return Quantiles(domains, self.model.size, self.model.seed, inflation)

    def means(self, domains: Domains) -> PopulationMeans:
        """Those of the latest subgroups are kept too, since one call asks for them repeatedly."""
        key = domains.by_arm, domains.subgroups is None
        if key not in self._known or self._known[key][0] is not domains.subgroups:
            found = self._correct(domains)
            if self.design.horizon and domains.subgroups is None and not self.evidence.is_any:
                found = self._jeffreys_if_no_events(found)
            self._known[key] = domains.subgroups, found
        return self._known[key][1]

    def _jeffreys_if_no_events(self, found: PopulationMeans) -> PopulationMeans:
        """An arm with no events gets the restricted mean of a constant hazard, by Jeffreys' prior.

        The model's is too sure, since it knows only of the times at which other arms had events.
        """
        rows, draws = self.design.rows, found.draws.copy()
        if (follow_up := rows.follow_up) is None or not found.estimates:
            return found
        horizon, arms = follow_up.horizon, len(self.design.arms)
        events = np.bincount(rows.arm, follow_up.event & (follow_up.time < horizon), arms)
        watched = np.nan_to_num(np.minimum(follow_up.time, horizon)) / horizon
        independent = found.estimates[0].sampled[0] / self.design.counts[0]  # a cluster counts once
        at_risk = np.bincount(rows.arm, rows.sizes * watched, arms) * independent
        for k in np.flatnonzero((events == 0) & (at_risk > 0)):
            levels = (ranks(-draws[..., k]) + 0.5) / len(draws)
            hazard = special.gammaincinv(0.5, levels) / at_risk[k]
            draws[..., k] = horizon * special.exprel(-hazard)
        return replace(found, draws=draws)

    def shifted(self, domains: Domains, draws: Array, shift: Array) -> Array:
        """The draws, moved as far as `shift` moves the model's own."""
        plain = expected_means(self.model, domains, True)
        moved = shifted(self.model, domains, plain, shift, True)
        link = self.link
        return link.invert(link.apply(draws) + link.apply(moved) - link.apply(plain))

    def modelled(self, model: OutcomeModel, domains: Domains) -> Array:
        exact = domains.partially_pooled or self.evidence.is_on_parameters
        return expected_means(model, domains, True, most=None if exact else _UNITS_FOR_THE_MODEL)

    @serial_blas()
    @np.errstate(over="ignore", invalid="ignore")  # what overflows is refused as an estimate
    def _correct(self, domains: Domains) -> PopulationMeans:
        """Take the user's priors out of the model, correct it by the design, and put them back."""
        link, reference = self.link, self.evidence.reference
        estimates, covariate = self.estimate(domains)
        own = self.modelled(self.model, domains)
        if not estimates:
            return PopulationMeans(own, np.zeros(own.shape[1:]), own, estimates, covariate)
        modelled = own if reference is self.model else self.modelled(reference, domains)
        overall = link.apply(domains.overall(modelled))
        statements, prior_free = self._separate_evidence(domains, own, modelled)

        by_target = prior_free.reshape(len(own), *domains.shape, -1)
        blends = [self._blend(by_target[:, :, t], e, domains) for t, e in enumerate(estimates)]
        share = by_domain([share for _, share in blends])
        if not share.any():
            return PopulationMeans(own, share, modelled, estimates, covariate)
        draws = np.stack([draws for draws, _ in blends], axis=2).reshape(own.shape)

        corrected = link.apply(domains.overall(link.invert(draws)))
        draws = evidence.update(draws, corrected, overall, statements)
        effects = self.evidence.effects
        if self.evidence.statements and link != MeanLink():
            # The update is linear, and the model is not. With no gap, it must give the posterior.
            uncorrected = evidence.update(prior_free, overall, overall, statements)
            uncorrected = evidence.update_effects(uncorrected, domains.overall, link, effects)
            draws += np.mean(link.apply(own) - uncorrected, axis=0)
        draws = evidence.update_effects(draws, domains.overall, link, effects)
        draws = _paired(link.invert(draws), own, domains)
        return PopulationMeans(draws, share, modelled, estimates, covariate)

    def _separate_evidence(
        self, domains: Domains, own: Array, modelled: Array
    ) -> tuple[list[Statement], Array]:
        """What the user knew, and on the link scale the model's means without it."""
        link, found = self.link, self.evidence
        if found.is_any:
            require_finite("The model's mean", modelled)
        means, overall = link.apply(modelled), link.apply(domains.overall(modelled))
        if found.by_comparison:
            return evidence.compared(link.apply(domains.overall(own)), overall), means
        if found.log_priors is None:
            return list(found.statements), means
        statements = evidence.explained(overall, found.log_priors)
        return statements, evidence.update(means, overall, overall, evidence.undone(statements))

    def estimate(self, domains: Domains) -> tuple[list[MeanEstimates], Array | None]:
        """The estimates, and the model's predictions if they proved of use as a covariate."""
        if not all(can_weight(self.design, target) for target in domains.targets):
            return [], None
        if (held_out := self._held_out) is not None:
            found = augmented_estimates(self.design, domains.subgroups, domains.targets, held_out)
            return found, None
        if domains.subgroups is None:
            plain = overall_estimates(self.design, domains.by_arm)
        else:
            plain = estimate_means(self.design, domains.subgroups, domains.targets)
        # Between unlike arms they also remove the bias of a straight line.
        # A user's own PyMC model may adjust for covariates that we see only through them.
        unlike = self.design.counts[1].any() or any(e.imbalance < _UNLIKE for e in plain)
        unlike = unlike or not self.design.formula or self.design.propensity is not None
        if (unlike or self._predictions_may_help) and self._predict is not None:
            asked = self.design, domains.subgroups, domains.targets
            if self._predictions is None:  # on a Dask frame, the workers make them
                aided = aided_estimates(*asked, self._predict)
            else:
                aided = estimate_means(*asked, self._predictions)
            before, after = (sum(e.effect_variance.sum() for e in both) for both in (plain, aided))
            if unlike or after < _WORTHWHILE * before:
                return aided, self._predictions
        return plain, None

    @cached_property
    def _predictions_may_help(self) -> bool:
        """On large data, a sample first shows whether they are worth another pass."""
        if self.design.size < 2 * _UNITS_TO_JUDGE_BY or self.design.exposure is not None:
            return True
        return share_explained(self.evidence.reference, _UNITS_TO_JUDGE_BY) > (1 - _WORTHWHILE) / 2

    def _blend(
        self, modelled: Array, found: MeanEstimates, domains: Domains
    ) -> tuple[Array, Array]:
        """Draws on the link scale (draws, subgroups, arms), and the share of the gap in them."""
        link, share = self.link, self._share(self.link.invert(modelled), found, domains)
        # One stream for every target, whose errors come from nearly the same residuals.
        rng = generator(self.model.seed, Stream.BOOTSTRAP, 2)
        errors = found.errors(rng.standard_normal((2, *modelled.shape)), rng)
        mean = np.where(share > 0, found.mean, link.invert(modelled[0]))
        errors = link.step(mean, errors - errors.mean(axis=0))
        # On a curved scale, errors of mean zero would still move the mean.
        centre = link.apply(mean)
        centre = 2 * centre - link.apply(link.invert(centre + errors).mean(axis=0))

        spread = share
        if self.evidence.log_priors is not None:
            # The user's model may know of clusters, which we cannot see. So it is never narrowed.
            wider = arm_effects(errors).var(axis=0) > arm_effects(modelled).var(axis=0)
            spread = share * _with_control(wider)
        draws = _mix(centre, errors, modelled, share, spread)
        if np.ptp([share, spread], axis=2).any():
            controls = _mix(centre[:, :1], errors[..., :1], modelled[..., :1], share, spread)
            draws = _follow_control(draws, controls)
        return draws, share

    def _share(self, modelled: Array, found: MeanEstimates, domains: Domains) -> Array:
        """How much of the gap to add, for each subgroup and arm: lambda in the manual."""
        missed = found.effect_variance + (found.effect - arm_effects(modelled).mean(axis=0)) ** 2
        variance = np.maximum(arm_effects(modelled).var(axis=0), 1e-300)
        # Each degree of freedom counts for more if the data contradict the model, and also if the
        # model is so vague that it has nothing to lend them.
        vague = variance / np.maximum(_VAGUE * found.effect_variance, 1e-300)
        surprise = np.nan_to_num(np.maximum(np.maximum(missed / variance, vague), 1), nan=np.inf)
        information = found.effect_information
        share = np.minimum(information * np.minimum(surprise, 1e6) / _FULL_INFORMATION, 1)
        in_range = self.link.allows(found.mean)
        usable = (information >= LEAST_INFORMATION) & in_range[:, 1:] & in_range[:, :1]
        return _with_control(share * usable * (not domains.partially_pooled))


def arm_effects(means: Array) -> Array:
    """Each arm against control, from means whose last axis is the arms."""
    return means[..., 1:] - means[..., :1]


def by_domain(by_target: list[Array]) -> Array:
    """(domains, ...) from an array (subgroups, ...) for each target."""
    return np.stack(by_target, axis=1).reshape(-1, by_target[0].shape[-1])


def _mix(centre: Array, errors: Array, modelled: Array, share: Array, spread: Array) -> Array:
    """Draws that take `share` of their mean from the design, and `spread` of their variance."""
    model_centre = modelled.mean(axis=0)
    # A model that counts for nothing may well have overflowed.
    kept = np.where(spread < 1, np.sqrt(1 - spread) * (modelled - model_centre), 0)
    centre = centre + np.where(share < 1, (1 - share) * (model_centre - centre), 0)
    return centre + np.sqrt(spread) * errors + kept


def _follow_control(draws: Array, controls: Array) -> Array:
    """Move each arm by its regression on `controls`: control, mixed with that arm's own share.

    An error that the arms have in common, such as the sites' mean level, cancels from an effect
    only if both arms take it from the design and the model in the same proportions.
    """
    deviation = controls - controls.mean(axis=0)
    slope = np.mean(deviation * draws, axis=0) / np.maximum(deviation.var(axis=0), 1e-300)
    move = slope * (draws[..., :1] - controls)
    return draws + np.where(np.isfinite(move), move, 0)


def _with_control(by_effect: Array) -> Array:
    return np.column_stack([by_effect.max(axis=1), by_effect])


def _paired(draws: Array, own: Array, domains: Domains) -> Array:
    """The draws in the order of the model's own, by the overall effect.

    A high draw then goes with parameters that give a high effect, in every estimand. That is what
    lets estimands be combined, and be reweighted by the parameters' densities.
    """
    ours, theirs = (arm_effects(domains.overall(means)).mean(axis=1) for means in (draws, own))
    # A chain that stayed put repeats a draw, and rounding must not decide between the repeats.
    theirs = np.round((theirs - np.median(theirs)) / (np.ptp(ours) or 1), 9)
    return draws[np.argsort(ours)[ranks(theirs)]]
