"""The quick route to a posterior with a prior on the effect: importance resampling.

The quick samplers know only priors on coefficients. So they draw under one of those, more often
than was asked, and the draws are resampled by the ratio of the two priors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalimpute import priors
from causalimpute.arrays import Array, Stream, generator
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.effect_priors import conditional_means, log_factor
from causalimpute.inference.resampling import effective_size, resample
from causalimpute.posterior import Posterior, Run, Settings
from causalimpute.priors import Prior
from causalimpute.spec import Spec
from causalimpute.spec.effect_priors import EffectPrior

_PILOT_DRAWS, _PILOTS = 2000, 3
_GOOD = 0.4  # an effective share of the draws that is not worth improving
_MOST_TIMES, _MOST_TIMES_BY_NUTS = 50, 5  # as many draws as were asked for
_MOST_VALUES = 50_000_000
_WIDER = 1.3  # a proposal must have the heavier tails

type Sample = Callable[[Spec, Settings], Run]


@dataclass(frozen=True)
class _Weighted:
    proposal: Spec
    posterior: Posterior  # the spec that is wanted, with the proposal's draws
    means: Array
    weights: Array

    @property
    def effective(self) -> float:
        return effective_size(self.weights)


def sample_reweighted(spec: Spec, settings: Settings, sample: Sample) -> Run:
    """If too few draws would count, the PyMC model itself is sampled."""
    wanted = settings.draws * settings.chains
    each = max(settings.draws, math.ceil(_PILOT_DRAWS / settings.chains))
    pilots = [_draw(spec, replace(spec, effect_priors=()), replace(settings, draws=each), sample)]
    drawn, adapts = each * settings.chains, _has_light_tails(spec)
    while adapts and pilots[-1].effective < _GOOD * drawn and len(pilots) < _PILOTS:
        pilots.append(_draw(spec, _nearer(pilots[-1]), replace(settings, draws=each), sample))
    best = max(pilots, key=lambda pilot: pilot.effective)

    run = best.posterior.run
    most = (
        _MOST_TIMES if set(run.sampler.split(" + ")) <= {"direct", "glm"} else _MOST_TIMES_BY_NUTS
    )
    most = min(most, max(_MOST_VALUES // (wanted * sum(r.size for r in spec.regressions)), 2))
    times = drawn / max(best.effective, 1)
    if best.effective < 0.9 * wanted and times <= most:
        more = replace(settings, draws=math.ceil(times * settings.draws))
        best = _draw(spec, best.proposal, more, sample)
    if best.effective >= max(0.6 * wanted, 100):
        kept = resample(best.weights, wanted, generator(settings.seed, Stream.SAMPLER, 0, 1))
        return replace(best.posterior.take(kept).run, settings=settings)

    bounded = any(map(_is_bounded, spec.indirect_priors))
    if bounded or spec.design.in_memory is None or settings.sampler in ("direct", "glm"):
        raise CausalImputeError(
            "The prior on the effect is far from the data, or far narrower, so few draws fit both. "
            'Check its units, and widen it. Otherwise it needs sampler="auto", a prior without '
            "bounds, and the data in memory."
        )
    return replace(sample(spec, replace(settings, sampler="pymc")), settings=settings)


def _draw(spec: Spec, proposal: Spec, settings: Settings, sample: Sample) -> _Weighted:
    posterior = Posterior(spec, sample(proposal, settings))
    means = conditional_means(posterior)
    beta = np.column_stack([posterior.run.values["beta"], -np.ones(posterior.size)])
    ours, theirs = (
        np.sum((beta @ own.regressions[0].coefficients.normal_rows.T) ** 2, axis=1) / 2
        for own in (spec, proposal)
    )
    with np.errstate(invalid="ignore"):  # no draw may be possible
        weights = special.softmax(log_factor(posterior, means) - ours + theirs)
    return _Weighted(proposal, posterior, means, weights)


def _is_bounded(effect: EffectPrior) -> bool:
    """Whether the prior rules out some effects, so that NUTS would meet a wall."""
    lower, upper = priors.support(effect.prior)
    return upper < np.inf or lower > {"ate": -np.inf, "lift": -1, "ratio": 0}[effect.kind]


def _has_light_tails(spec: Spec) -> bool:
    """A normal proposal could miss a heavy tail that reaches to the data, and not show it."""
    return all(effect.prior.name in ("Normal", "LogNormal") for effect in spec.indirect_priors)


def _nearer(pilot: _Weighted) -> Spec:
    """Normal priors on the coefficients that say about what those on the effects do."""
    spec, beta, found = pilot.posterior.spec, pilot.posterior.run.values["beta"], {}
    for effect in spec.indirect_priors:
        own, value = beta[:, effect.coefficient], effect.of(*pilot.means[[effect.arm, 0]])
        if effect.prior.name == "LogNormal":
            value = np.log(np.maximum(value, 1e-300))
        mu, sigma = priors.normal_parameters(effect.prior)
        # The effect as a line in the coefficient, with an error for the other parameters.
        others = np.delete(pilot.posterior.parameter_draws.to_numpy(), effect.coefficient, axis=1)
        x = np.column_stack([own, others])
        x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300)
        slope = np.linalg.lstsq(x, value - value.mean())[0][0] / own.std()
        spread = math.hypot(sigma, np.std(value - slope * own))
        widest = spec.regressions[0].coefficients.default_sds[effect.coefficient]
        centre = own.mean() + np.clip((mu - value.mean()) / slope, -widest, widest)
        width = min(_WIDER * spread / abs(slope), widest)
        found[effect.coefficient] = Prior("Normal", mu=float(centre), sigma=float(width))
    return replace(spec.with_coefficient_priors(found), effect_priors=())
