"""What the user knew beside the data, applied again to draws that rest on the design.

Correcting a model by the design cancels its priors along with its errors. So the correction is
made to a reference model without them, and each is then put back by Bayes' rule in one dimension.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute import priors
from causalimpute.arrays import Array, sorted_quantiles
from causalimpute.effects.links import MeanLink
from causalimpute.outcome_model import OutcomeModel
from causalimpute.priors import Prior
from causalimpute.spec.effect_priors import EffectPrior

# In units of the reference's precision and SD. Less than this may be Monte Carlo error.
_LEAST_PRECISION, _LEAST_PULL = 0.25, 0.15
_MOST_OF_THE_PRECISION = 0.98
_SIGNIFICANT = 4.5
_ROUNDS = 8
_LEVELS = special.ndtr(np.linspace(-5, 5, 201))


@dataclass(frozen=True)
class Tilt:
    """The factor `exp(pull * u - precision * u**2 / 2)`: a normal prior, or a ratio of two."""

    precision: float
    pull: float


@dataclass(frozen=True)
class Statement:
    """Knowledge of one quantity, which is given at each of the reference's draws."""

    draws: Array
    knowledge: Prior | Tilt


@dataclass(frozen=True)
class Evidence:
    """Where the user's knowledge is to be found."""

    reference: OutcomeModel
    statements: tuple[Statement, ...] = ()
    by_comparison: bool = False  # whether it is all that sets the user's draws apart from these
    log_priors: Array | None = None  # (terms, draws), if the reference still holds the knowledge
    effects: tuple[EffectPrior, ...] = ()

    @property
    def is_any(self) -> bool:
        return self.is_on_parameters or bool(self.effects)

    @property
    def is_on_parameters(self) -> bool:
        """Whether any must be carried to the means by way of the reference's own."""
        return bool(self.statements) or self.by_comparison or self.log_priors is not None


def update(draws: Array, overall: Array, reference: Array, known: Sequence[Statement]) -> Array:
    """Move `draws` (draws, ...) by each statement in turn.

    `overall` holds the same draws' arm means over all units, and `reference` the reference's own.
    """
    if not known:
        return draws
    quantities = np.column_stack([statement.draws for statement in known])
    slopes = _regression(reference, quantities)
    joint = np.hstack([quantities + (overall - reference) @ slopes, draws.reshape(len(draws), -1)])
    for j, statement in enumerate(known):
        before = joint[:, j].copy()
        moved = _posterior(before, statement.knowledge) - before
        joint += moved[:, None] * _regression(before[:, None], joint)
    return joint[:, len(known) :].reshape(draws.shape)


def update_effects(
    draws: Array, overall: Callable[[Array], Array], link: MeanLink, effects: Sequence[EffectPrior]
) -> Array:
    """Move means on the link scale (draws, domains, arms) by each prior on an overall effect."""
    for effect in effects:
        means = overall(link.invert(draws))
        before = effect.of(means[:, effect.arm], means[:, 0])
        # It is the log of a ratio that is nearly normal.
        least = -float(effect.kind == "lift")
        logged = effect.kind != "ate" and (before > least).all()
        before = np.log(before - least) if logged else before
        after = _posterior(before, effect.prior, least if logged else None)
        slopes = _regression(before[:, None], draws.reshape(len(draws), -1))
        draws = draws + ((after - before)[:, None] * slopes).reshape(draws.shape)
        # That is linear, and through a link the effect is not. The arm's own means make it exact.
        after = least + np.exp(after) if logged else after
        for _ in range(_ROUNDS):
            means = overall(link.invert(draws))
            wanted = effect.treated_mean(after, means[:, 0])
            gap = link.apply(wanted) - link.apply(means[:, effect.arm])
            draws[:, :, effect.arm] += np.where(link.allows(wanted), gap, 0)[:, None]
    return draws


def _regression(x: Array, y: Array) -> Array:
    return np.linalg.pinv(x - x.mean(axis=0), rcond=1e-10) @ (y - y.mean(axis=0))


def _posterior(draws: Array, knowledge: Prior | Tilt, least: float | None = None) -> Array:
    """Each draw moved to its quantile of the normal that the draws suggest, times the knowledge.

    Given `least`, a `Prior` is that of `least + exp(draws)`.
    """
    centre = draws.mean()
    # By the interval, since a t with few degrees of freedom has no stable SD.
    sd = np.ptp(sorted_quantiles(np.sort(draws), [0.025, 0.975])) / (2 * special.ndtri(0.975))
    if sd == 0:
        return draws
    z = (draws - centre) / sd
    if isinstance(knowledge, Tilt):
        precision = max(1 + knowledge.precision * sd**2, 1 - _MOST_OF_THE_PRECISION)
        pull = sd * (knowledge.pull - knowledge.precision * centre)
        return centre + sd * (pull / precision + z / np.sqrt(precision))

    marks = np.r_[priors.support(knowledge), priors.quantiles(knowledge)]
    if least is not None:
        marks = np.log(np.clip(marks - least, 1e-100, 1e100))
    lower, upper = marks[:2]
    edges = np.geomspace(1e-9, 8, 60) * sd
    grid = [centre + sd * np.linspace(-8, 8, 401), marks[2:]]
    x = np.unique(np.concatenate([*grid, lower + edges, upper - edges]))
    for _ in range(3):  # each round looks closer at where the last found the mass
        x = x[(x > lower) & (x < upper)]
        height = priors.log_density(knowledge, x if least is None else least + np.exp(x))
        height += x * (least is not None) - ((x - centre) / sd) ** 2 / 2
        height = np.exp(height - height.max())
        mass = np.r_[0, np.cumsum((height[1:] + height[:-1]) * np.diff(x))]
        found, x = (mass / mass[-1], x), np.union1d(x, np.interp(_LEVELS * mass[-1], mass, x))
    return np.interp(special.ndtr(np.clip(z, -6, 6)), *found)


def compared(own: Array, reference: Array) -> list[Statement]:
    """The ratio of two posteriors of the arms' means (draws, arms), both taken as normal."""
    whitening = _whitening(reference)
    variances, axes = np.linalg.eigh(np.cov(own @ whitening, rowvar=False))
    standard = (reference - reference.mean(axis=0)) @ whitening @ axes
    shifts = (own.mean(axis=0) - reference.mean(axis=0)) @ whitening @ axes
    found = []
    for column, variance, shift in zip(standard.T, np.maximum(variances, 1e-12), shifts):
        if 1 / variance - 1 > _LEAST_PRECISION:
            found.append(Statement(column, Tilt(1 / variance - 1, shift / variance)))
        elif abs(shift) > _LEAST_PULL:
            found.append(Statement(column, Tilt(0.0, shift)))
    return found


def explained(means: Array, log_priors: Array) -> list[Statement]:
    """The quadratic in the arms' means (draws, arms) that the log priors follow, beyond chance."""
    standard = (means - means.mean(axis=0)) @ _whitening(means)
    size, (first, second) = standard.shape[1], np.triu_indices(standard.shape[1])
    x = np.hstack([standard, standard[:, first] * standard[:, second]])
    if len(x) < 20 * x.shape[1]:
        return []
    slopes = _regression(x, log_priors.T)
    left = log_priors.T - x @ slopes
    real = np.abs(slopes) * np.outer(x.std(axis=0), np.sqrt(len(x))) > _SIGNIFICANT * left.std(0)
    total, curvature = (slopes * real).sum(axis=1), np.zeros((size, size))
    curvature[first, second] = -total[size:]
    precisions, axes = np.linalg.eigh(curvature + curvature.T)
    precisions = np.clip(precisions, 0, _MOST_OF_THE_PRECISION)
    return [
        Statement(standard @ axis, Tilt(precision, total[:size] @ axis))
        for precision, axis in zip(precisions, axes.T)
    ]


def undone(known: Sequence[Statement]) -> list[Statement]:
    """The statements that take these normal ones out again."""
    tilts = [(s.draws, s.knowledge) for s in known if isinstance(s.knowledge, Tilt)]
    return [Statement(draws, Tilt(-tilt.precision, -tilt.pull)) for draws, tilt in tilts]


def _whitening(draws: Array) -> Array:
    variances, axes = np.linalg.eigh(np.cov(draws, rowvar=False))
    return axes / np.sqrt(np.maximum(variances, 1e-12 * variances.max()))
