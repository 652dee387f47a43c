"""Whether the data contradict the mixture's CACE.

A mixture tells the strata apart by the outcome's shape. So under the wrong shape it can be precise
and far off, even where the design is too imprecise to show that by itself.
"""

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator, mean_and_interval
from causalimpute.compliance.designs import received
from causalimpute.compliance.posterior import StrataPosterior
from causalimpute.compliance.wald import Wald
from causalimpute.design.r_factors import members_of
from causalimpute.design.weights import proportional_sample
from causalimpute.effects.domains import Domains
from causalimpute.effects.misfit import FALSE_ALARM, NEGLIGIBLE_BIAS
from causalimpute.effects.remedies import other_families

_MISSHAPEN = 25.0  # Jarque and Bera's statistic: beyond chance at 0.2%, even with 100 units
_UNITS = 20_000


def contradiction(
    model: StrataPosterior, domains: Domains, effects: Array, found: Wald
) -> str | None:
    """The warning, if one is due, for the model's `effects` (draws, subgroups)."""
    # By medians and intervals, since a ratio's draws may have no stable mean or SD.
    theirs, ours = np.median(found.effect, axis=0), np.median(effects, axis=0)
    design, modelled = _variance(found.effect), _variance(effects)
    excess = (ours - theirs) ** 2 - NEGLIGIBLE_BIAS**2 * np.maximum(design, modelled)
    # If the model is right it is efficient, and the variances subtract (Hausman).
    by_chance = special.ndtri(FALSE_ALARM / 2 / len(ours)) ** 2 * np.maximum(design - modelled, 0)
    off = found.informed & (excess > by_chance)
    if not off.any() and (suspect := found.informed & (excess > 0)).any() and _misshapen(model):
        off = suspect
    if not off.any():
        return None
    at = off.argmax()
    where = "" if domains.labels is None else f" in {domains.labels.tolist()[at]!r}"
    return (
        f"The data contradict the model's complier effect{where}: {ours[at]:z.4g}, where the "
        f"design gives {theirs[at]:z.4g}. A mixture can mistake an outcome's shape for strata. "
        f"{other_families(model)} The population cace() does not rest on the model."
    )


def _variance(draws: Array) -> Array:
    """That of the normal with the same 95% interval."""
    _, lower, upper = mean_and_interval(draws, 0.95).T
    return ((upper - lower) / (2 * special.ndtri(0.975))) ** 2


def _misshapen(model: StrataPosterior) -> bool:
    """At any one draw of a right model, the outcomes' normal scores given take-up are normal."""
    if model.family.binary or len(model.components) == 1:
        return False
    rows, draw, levels = model.design.rows, slice(0, 1), []
    seen, rng = np.flatnonzero(~np.isnan(rows.y)), generator(model.seed, Stream.CHECKS, 18)
    chosen = seen[proportional_sample(rows.sizes[seen], _UNITS)]
    kind = 2 * rows.arm[chosen] + received(model.design)[chosen]
    for own in (chosen[members] for members in members_of(kind, 4) if len(members)):
        units, arm, y = rows.units.take(own), rows.arm[own[0]], rows.y[own]
        uniform, level = rng.random((1, len(y))), 0.0
        for stratum, chance in model.memberships(units, arm, np.nan * y, draw).items():
            p = model.components[stratum].parameters(units, arm, draw)
            level = level + chance * special.ndtr(model.family.outcome.to_score(y, p, uniform))
        levels.append(level)
    scores = special.ndtri(np.clip(np.hstack(levels), 1e-15, 1 - 1e-15))
    scores = (scores - scores.mean()) / scores.std()
    skewness, kurtosis = np.mean(scores**3), np.mean(scores**4) - 3
    return bool(scores.size * (skewness**2 / 6 + kurtosis**2 / 24) > _MISSHAPEN)
