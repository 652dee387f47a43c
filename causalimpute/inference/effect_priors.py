"""The factor by which priors on effects multiply the others, at draws or in the PyMC model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.effects.domains import Domains
from causalimpute.effects.expected import UNITS_FOR_THE_PRIOR, expected_means
from causalimpute.effects.links import MeanLink
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import NUMPY
from causalimpute.posterior import Posterior
from causalimpute.priors import Prior
from causalimpute.spec import Spec

EFFECT_PRIOR = "effect_prior"  # the name of the potential
_STEP = 0.02  # of a coefficient's default prior SD. On the link scale a mean is nearly linear.
_MOST_ROUNDS, _TOLERANCE = 60, 1e-6


def _steps(spec: Spec) -> Array:
    """What is added to each arm's predictor to find how fast its mean moves."""
    steps = np.zeros(len(spec.design.arms))
    for effect in spec.indirect_priors:
        steps[effect.arm] = _STEP * spec.regressions[0].coefficients.default_sds[effect.coefficient]
    return steps


def _log_factor(
    spec: Spec, beta: Any, means: Any, moved: Any, density: Callable[[Prior, Any], Any], xp: Any
) -> Any:
    """Each effect's prior and Jacobian, over the default prior of the coefficients they replace.

    `means` are by arm, and `moved` are the same after `_steps`.
    """
    coefficients, effects = spec.regressions[0].coefficients, spec.indirect_priors
    rows, link = coefficients.default_rows, MeanLink.of(spec.family)
    # The part of the default's exponent that varies with these coefficients, given the others.
    directions = np.linalg.qr(rows[:, [effect.coefficient for effect in effects]])[0]
    total = (((beta - coefficients.mean) @ (rows.T @ directions)) ** 2).sum(axis=-1) / 2
    for effect in effects:
        control, mean, after = means[0], means[effect.arm], moved[effect.arm]
        slope = after - mean
        if link.proportion:
            slope = mean * (1 - mean) * xp.log(after * (1 - mean) / (mean * (1 - after)))
        elif link.positive:
            slope = mean * xp.log(after / mean)
        total += density(effect.prior, effect.of(mean, control))
        total += xp.log(abs(slope if effect.kind == "ate" else slope / control))
    return total


def conditional_means(
    posterior: Posterior, added: Array | None = None, most: int | None = None
) -> Array:
    """(arms, draws)."""
    return expected_means(posterior, Domains(posterior.design, False), False, added, most)[:, 0].T


@np.errstate(all="ignore")
def log_factor(posterior: Posterior, means: Array | None = None) -> Array:
    """At each draw, up to a constant. `means` are its `conditional_means`, if they are at hand."""
    spec = posterior.spec
    means = conditional_means(posterior) if means is None else means
    moved, beta = conditional_means(posterior, _steps(spec)), posterior.run.values["beta"]
    total = _log_factor(spec, beta, means, moved, priors.log_density, NUMPY)
    return np.where(np.isfinite(total), total, -np.inf)


def add_potential(spec: Spec, beta: Any, parameters: Callable[[int], Any], share: Array) -> None:
    """Add the factor to the open PyMC model. `parameters(arm)` are of units with these shares."""
    import pymc as pm
    import pytensor.tensor as pt

    from causalimpute.families.from_distribution import mean_graph

    def mean(p: dict[str, Any], step: float) -> Any:
        with pm.Model(model=None):
            outcome = spec.family.distribution(
                "y", p | {"eta": p["eta"] + step}, default_transform=None
            )
        try:
            return (mean_graph(outcome) * share).sum()
        except NotImplementedError:
            raise CausalImputeError(
                f"PyMC has no formula for the mean of {spec.family.name}, which this prior on the "
                f"effect needs. State a prior for the coefficient {spec.design.treatment!r}."
            ) from None

    def density(prior: Prior, x: Any) -> Any:
        return priors.log_density_graph(prior.name, prior.params, x)

    by_arm = [parameters(arm) for arm in range(len(spec.design.arms))]
    means, moved = [mean(p, 0.0) for p in by_arm], list(map(mean, by_arm, _steps(spec)))
    pm.Potential(EFFECT_PRIOR, _log_factor(spec, beta, means, moved, density, pt))


@np.errstate(all="ignore")
def with_drawn_effects(prior: Posterior, rng: np.random.Generator) -> Posterior:
    """Draws of the other priors, moved to have effects drawn from theirs.

    A draw is left out if no coefficient gives its effect, as when a risk would pass 1.
    """
    link, effects = MeanLink.of(prior.family), prior.spec.indirect_priors
    arms, columns = [e.arm for e in effects], [e.coefficient for e in effects]
    control = conditional_means(prior, most=UNITS_FOR_THE_PRIOR)[0]
    wanted = np.array(
        [e.treated_mean(priors.draw(e.prior, prior.size, rng), control) for e in effects]
    )
    possible, beta = link.allows(wanted).all(axis=0), prior.run.values["beta"].copy()
    tolerance = _TOLERANCE * _steps(prior.spec)[arms, None] / _STEP
    for _ in range(_MOST_ROUNDS):
        moved = replace(prior, run=replace(prior.run, values=prior.run.values | {"beta": beta}))
        means = conditional_means(moved, most=UNITS_FOR_THE_PRIOR)[arms]
        gap = np.where(possible, link.apply(wanted) - link.apply(means), 0)
        if not (np.abs(gap) > tolerance).any():
            break
        beta = beta.copy()
        beta[:, columns] += np.nan_to_num(gap.T)
    kept = np.flatnonzero(possible & (np.abs(gap) < 1e3 * tolerance).all(axis=0))
    if len(kept) < 0.05 * prior.size:
        raise CausalImputeError(
            "The prior on the effect is impossible for nearly every mean under control that the "
            "other priors allow. Check its units: a risk difference of two points is 0.02."
        )
    return moved.take(kept)
