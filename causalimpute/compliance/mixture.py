"""The outcome's distribution over the principal strata: compliers, never- and always-takers.

A unit's stratum follows from two logistic regressions in turn (a continuation-ratio model): whether
it always takes the treatment and, if not, whether it never does. The rest comply.
"""

from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.families import FAMILIES, NUMPY, Family, Parameters, Part

STRATA = ("complier", "never", "always")
MEMBERSHIP = FAMILIES["bernoulli"]


def share_name(stratum: str) -> str:
    """The name of the regression for being in this stratum."""
    return f"share_{stratum}"


def takes(stratum: str, arm: Any) -> Any:
    """Whether a unit of this stratum takes the treatment under `arm`."""
    return arm if stratum == "complier" else int(stratum == "always")


def splits(strata: tuple[str, ...]) -> list[str]:
    """The strata that have a regression for their share, in the order in which they split off."""
    return [stratum for stratum in ("always", "never") if stratum in strata]


class Mixture(Family):
    """Its parameters are those of each regression, prefixed by the regression's name.

    "eta" is added to every stratum's predictor, so that a shift moves them all. Densities also
    need each unit's "assigned" and "received".
    """

    def __init__(self, outcome: Family, strata: tuple[str, ...]) -> None:
        self.outcome, self.strata = outcome, strata
        vars(self).update(name=outcome.name, binary=outcome.binary, jumps=outcome.jumps)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.outcome.parts

    def in_support(self, y: Array) -> Array:
        return self.outcome.in_support(y)

    def open_to(self, arm: int, took: int) -> list[str]:
        """The one or two strata that such a unit may be in, the compliers last."""
        return [s for s in (*splits(self.strata), "complier") if takes(s, arm) == took]

    def within(self, p: Parameters, stratum: str) -> Parameters:
        """The outcome family's parameters in one stratum."""
        own = _named(p, stratum)
        return own | {"eta": own["eta"] + p["eta"]} if "eta" in p else own

    def shares(self, p: Parameters) -> dict[str, Any]:
        """Each stratum's chance given the covariates, in the order of `strata`."""
        found: dict[str, Any] = {"complier": 1.0}
        for stratum in splits(self.strata):
            found[stratum] = found["complier"] * MEMBERSHIP.mean(_named(p, share_name(stratum)))
            found["complier"] = found["complier"] - found[stratum]
        return {stratum: found[stratum] for stratum in self.strata}

    def log_chances(self, p: Parameters, xp: Any) -> dict[str, Any]:
        """The log chance of being in each stratum and taking what the unit took."""
        found: dict[str, Any] = {"complier": 0.0}
        for stratum in splits(self.strata):
            odds = p[f"{share_name(stratum)}_eta"]
            found["complier"] = found["complier"] - xp.softplus(odds)
            found[stratum] = found["complier"] + odds
        # Far below any log density that matters, yet with a gradient, which -inf has not.
        gap = {s: abs(takes(s, p["assigned"]) - p["received"]) for s in self.strata}
        return {stratum: found[stratum] - 1e300 * gap[stratum] for stratum in self.strata}

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        """Its density is that of take-up and outcome together, with the stratum summed out."""
        import pymc as pm
        import pytensor.tensor as pt

        def logp(y: Any, *values: Any) -> Any:
            given = dict(zip(p, values))
            terms = []
            for stratum, chance in self.log_chances(given, pt).items():
                with pm.Model(model=None):
                    own = self.within(given, stratum)
                    outcome = self.outcome.distribution("y", own, default_transform=None)
                terms.append(chance + pm.logp(outcome, y))
            return pt.logsumexp(pt.stack(terms), axis=0)

        return pm.CustomDist(name, *p.values(), logp=logp, class_name="Strata", **kwargs)

    def log_density(self, y: Array, p: Parameters) -> Array:
        terms = [
            chance + self.outcome.log_density(y, self.within(p, stratum))
            for stratum, chance in self.log_chances(p, NUMPY).items()
        ]
        return np.logaddexp.reduce(terms)

    def mean(self, p: Parameters) -> Array:
        terms = (w * self.outcome.mean(self.within(p, s)) for s, w in self.shares(p).items())
        return sum(terms, next(terms))

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        levels = (
            share * special.ndtr(self.outcome.to_score(y, self.within(p, stratum), uniform))
            for stratum, share in self.shares(p).items()
        )
        return special.ndtri(np.clip(sum(levels), 1e-300, 1 - 1e-16))

    def from_score(self, z: Array, p: Parameters) -> Array:
        """The right distribution from normal `z`, though not the quantile function.

        The score's level picks a stratum, and its place within that stratum's share an outcome.
        """
        if self.binary:  # a mixture of coins is a coin
            return (special.ndtr(-z) < self.mean(p)).astype(float)
        level, y = special.ndtr(z), np.zeros(z.shape)
        for stratum, share in self.shares(p).items():
            within = np.clip(level / np.maximum(share, 1e-300), 1e-15, 1 - 1e-15)
            score = np.where(inside := level >= 0, special.ndtri(within), 0.0)
            y = np.where(inside, self.outcome.from_score(score, self.within(p, stratum)), y)
            level = level - share
        return y


def _named(p: Parameters, name: str) -> dict[str, Any]:
    prefix = f"{name}_"
    return {key.removeprefix(prefix): value for key, value in p.items() if key.startswith(prefix)}
