"""Each unit's effect as predicted by a fit that never saw its outcome, and a fair score for it."""

from dataclasses import dataclass, replace

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.design import Design, Units
from causalimpute.effects.design_based.assignment import Assignment, is_constant_within
from causalimpute.effects.design_based.estimator import Estimator
from causalimpute.effects.expected import arm_mean
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.sampling import sample
from causalimpute.parallel import progress, serial_blas
from causalimpute.posterior import Posterior

_DRAWS, _CHAINS = 100, 2
_PREDICTED_VALUES, _FEWEST_DRAWS = 4_000_000, 20  # in each fold
_RIVALS, _RIVAL_UNITS = 40, 1_000
_LARGE_SITE = 10  # units; in a smaller one, a unit's outcome says too much of another's residual
_LEAST_IN_AN_ARM = 2  # for each fold
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Fold:
    """Rows with units that were held out, in rising order of their predicted effect."""

    row: Array
    count: Array  # of the row's units that are in this fold
    predicted: Array
    score: Array  # doubly robust: among any units that covariates pick, its mean is their effect
    rivals: Array  # (draws, some units): predictions that other data might as well have given


@serial_blas()
def cross_fit(
    posterior: Posterior, arm: int, base: int, folds: int, progressbar: bool
) -> list[Fold]:
    design, rows = posterior.design, posterior.design.rows
    rng, together = generator(posterior.seed, Stream.CHECKS, 0, 0, 1), _kept_together(design)
    held = _split(design, together, folds, rng)
    # A group that is held out whole is new to the fit.
    new = together is not None
    known = [None if new and _nested(codes, together) else codes for codes in rows.units.groups]
    units = replace(rows.units, groups=tuple(known))
    weight = Estimator(design, None, rate=False).weights() * design.size
    weight *= (1.0 * (rows.arm == arm) - (rows.arm == base)) * ~np.isnan(rows.y)
    weight /= rows.survey_weights
    bounds, found = (np.nanmin(rows.y), np.nanmax(rows.y)), []
    with progress(folds, "Cross-fitting" if progressbar else None) as bar:
        for i, count in enumerate(held.T):
            row, fit = np.flatnonzero(count), _refit(posterior, count, i)
            means = _means(fit, units.take(row), (base, arm), _PREDICTED_VALUES // len(row))
            predicted = _effects(means.mean(axis=1))
            # A log link can extrapolate without bound, and any baseline leaves the score fair.
            zero, one = np.clip(means, *bounds).mean(axis=1)
            residual = np.nan_to_num(rows.y[row]) - np.where(rows.arm[row] == arm, one, zero)
            score = one - zero + weight[row] * residual
            some = rng.choice(row, _RIVAL_UNITS, p=count[row] / count.sum())
            rivals = _effects(_means(fit, units.take(some), (base, arm), _RIVALS))
            order = np.argsort(predicted, kind="stable")
            found.append(
                Fold(row[order], count[row[order]], predicted[order], score[order], rivals)
            )
            bar.update()
    return found


def _nested(codes: Array | None, outer: Array | None) -> bool:
    return codes is not None and outer is not None and is_constant_within(codes, outer)


def _kept_together(design: Design) -> Array | None:
    """The codes of groups that no fold may divide: clusters, or small sites."""
    assignment = Assignment.of(design)
    small = [g for g in assignment.blocks if design.size < _LARGE_SITE * g.count]
    groups = [assignment.clusters, *small] if assignment.clusters else small
    return min(groups, key=lambda g: g.count).codes if groups else None


def _split(design: Design, together: Array | None, folds: int, rng: np.random.Generator) -> Array:
    """How many of each row's units go to each fold: (rows, folds). Arms are spread evenly."""
    rows = design.rows
    code = np.arange(len(rows.y)) if together is None else together
    kind = np.zeros(code.max() + 1, np.intp)
    kind[code] = rows.stratum(len(design.arms))
    shuffled = rng.permutation(len(kind))
    turn = np.argsort(shuffled[np.argsort(kind[shuffled], kind="stable")]) % folds
    held = (turn[code, None] == np.arange(folds)) * rows.sizes[:, None]
    if together is None and rows.count is not None:
        # At random, since folds that were exactly alike would each repeat what the others taught.
        many = rows.count > 1
        held[many] = rng.multinomial(rows.count[many], np.full(folds, 1 / folds))
    for k, label in enumerate(design.arms):
        own = (rows.arm == k) & ~np.isnan(rows.y)
        size = rows.sizes @ own if together is None else len(np.unique(together[own]))
        if size < _LEAST_IN_AN_ARM * folds:
            raise CausalImputeError(
                f"The arm {design.treatment}={label!r} has {size} "
                f"{'outcomes' if together is None else 'groups'}, too few to hold out in {folds} "
                "folds. Pass fewer folds=, or report ate() alone."
            )
    return held


def _refit(posterior: Posterior, held: Array, fold: int) -> Posterior:
    """The same model, with the outcomes of `held` units of each row unseen."""
    rows, settings = posterior.design.rows, posterior.run.settings
    left = rows.sizes - held
    count = None if rows.count is None else np.where(left > 0, left, rows.count)
    rows = replace(rows, y=np.where(left > 0, rows.y, np.nan), count=count)
    spec = posterior.spec.on(posterior.design.with_rows(rows))
    settings = replace(settings, draws=_DRAWS, chains=_CHAINS, sampler="auto")
    settings = replace(settings, seed=settings.seed + fold + 1)
    return Posterior(spec, sample(spec, settings, progressbar=False))


@np.errstate(over="ignore", invalid="ignore")
def _means(fit: Posterior, units: Units, arms: tuple[int, int], draws: int) -> Array:
    """Expected outcomes in about so many draws: (arms, draws, units)."""
    chosen, (first, cell) = fit.spaced(max(draws, _FEWEST_DRAWS) // _CHAINS), units.distinct()
    means = np.stack([arm_mean(fit, units.take(first), k, chosen) for k in arms])
    return np.clip(np.nan_to_num(means), -1e100, 1e100)[..., cell]


def _effects(means: Array) -> Array:
    """The second arm's less the first's. Rounding error must not rank units that are tied."""
    step = _ROUNDING * (np.median(np.abs(means)) or 1)
    effects = means[1] - means[0]
    origin = effects[..., :1]
    return origin + np.round((effects - origin) / step) * step
