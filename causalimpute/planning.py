"""The size of an experiment that is yet to be run."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from causalimpute import priors
from causalimpute.arrays import Array, generator, sorted_quantiles
from causalimpute.display.planning import plot_plan
from causalimpute.display.report import Report, Reported, format_number
from causalimpute.estimate import Estimate
from causalimpute.exceptions import (
    CausalImputeError,
    check_choice,
    check_coverage,
    check_number,
    check_probability,
)
from causalimpute.priors import Prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EFFECTS = 1000  # evenly spaced quantiles that stand for an uncertain effect
_PRIOR_DRAWS = 400_000
_MOST_ASSIGNED = 10**12
_MOST_IMPOSSIBLE = 0.05  # of an uncertain effect, which may take a rate out of range
_POWERS = (0.5, 0.8, 0.9, 0.95)
_SIDES = {"either": (1, -1), "above": (1,), "below": (-1,)}


def plan(
    effect: float | Estimate | Prior | None = None,
    *,
    lift: float | Estimate | Prior | None = None,
    baseline: float | None = None,
    sd: float | tuple[float, float] | None = None,
    share: float = 0.5,
    r2: float = 0.0,
    cluster_size: float = 1,
    icc: float | None = None,
    prob: float = 0.95,
    side: str = "either",
) -> Plan:
    """Plan an experiment of two arms, for a mean or a rate.

    Parameters
    ----------
    effect
        The difference of the arms' means or rates. An `Estimate` or a `Prior` gives assurance: the
        power averaged over what the effect may be.
    lift
        In place of `effect`, the relative change from `baseline`: 0.05 for 5%.
    baseline
        The mean under control. Without `sd`, it is the rate of a 0/1 outcome.
    sd
        The SD of a unit's outcome, or a pair: under control and under treatment.
    share
        The share of units that are treated.
    r2
        The share of the variance that covariates or blocks explain, between clusters and within.
    cluster_size, icc
        If whole clusters are assigned, the units in each and their intraclass correlation.
    prob
        What the interval holds.
    side
        ``"above"`` or ``"below"`` counts only an interval that lies on that side of zero.

    Examples
    --------
    >>> ci.plan(effect=0.5, sd=1).size()
    128
    >>> round(ci.plan(lift=0.1, baseline=0.05).power(40_000), 2)
    0.61
    """
    if not 0 <= check_number("r2", r2) < 1:
        raise CausalImputeError(f"r2 is a share of the variance, from 0 to below 1; got {r2!r}.")
    if not 1 <= check_number("cluster_size", cluster_size) < math.inf:
        raise CausalImputeError(f"cluster_size is 1 or more units; got {cluster_size!r}.")
    if (icc is None) != (cluster_size == 1):
        raise CausalImputeError(
            "Clusters need both their size and icc, as cluster_size=20, icc=0.05."
        )
    if icc is not None and not 0 <= check_number("icc", icc) <= 1:
        raise CausalImputeError(f"icc is a correlation from 0 to 1; got {icc!r}.")
    if baseline is not None and not math.isfinite(check_number("baseline", baseline)):
        raise CausalImputeError(f"baseline must be finite; got {baseline!r}.")
    if sd is None and (baseline is None or not 0 < baseline < 1):
        raise CausalImputeError(
            "For a mean, give the outcome's sd=. For a rate, give baseline= between 0 and 1, as "
            f"0.05 for 5%; got {baseline!r}."
        )
    inflation = (1 - r2) * (1 + (cluster_size - 1) * (icc or 0))
    noise = Noise(baseline, None if sd is None else _check_sds(sd), inflation, cluster_size)
    return Plan(noise, effect, lift, share, prob, side)


def _check_sds(sd: Any) -> tuple[float, float]:
    sds = [check_number("sd", value) for value in (sd if np.ndim(sd) else (sd, sd))]
    if len(sds) != 2 or not all(0 < value < math.inf for value in sds):
        raise CausalImputeError(
            f"sd is a positive number, or one for each of two arms; got {sd!r}."
        )
    return sds[0], sds[1]


@dataclass(frozen=True)
class Noise:
    """How precisely a given number of units measures an effect."""

    baseline: float | None
    sds: tuple[float, float] | None  # under control and treatment; None for a rate
    design_effect: float  # the variance, over that of a plain difference of independent units
    cluster_size: float

    def variances(self, effects: Array) -> Array:
        """Of one unit's outcome: (arms, effects)."""
        if self.sds is not None:
            return np.square(self.sds)[:, None] * np.ones(len(effects))
        rates = (self.baseline or 0) + np.outer([0, 1], effects)
        return rates * (1 - rates)


class Plan(Reported):
    """The chance that an experiment's interval will exclude zero. Made by `plan`."""

    def __init__(
        self, noise: Noise, effect: Any, lift: Any, share: float, prob: float, side: str
    ) -> None:
        check_choice("side", side, list(_SIDES))
        self._noise, self._side = noise, side
        self._share, self._prob = check_probability("share", share), check_coverage(prob)
        self._effects = _possible(_effects(effect, lift, noise.baseline), noise)
        # Two units or clusters in each arm are the fewest that give an interval.
        self._fewest = math.ceil(2 / min(share, 1 - share) - 1e-9)

    def power(self, n: Any) -> Any:
        """The chance of success with `n` units in both arms together. Several give a Series."""
        if np.ndim(n):
            return pd.Series(map(self.power, n), pd.Index(n, name="units"), name=self._kind)
        return self._power(self._assigned(n), self._effects)

    def size(self, power: float = 0.8) -> int:
        """The fewest units, in both arms together, that give this chance of success.

        With clusters, it is the units in a whole number of them.
        """
        if (units := self._size(check_probability("power", power))) is None:
            most = self._power(_MOST_ASSIGNED, self._effects)
            raise CausalImputeError(
                f"No size gives a {self._kind} of {power:g}: it never passes {most:.3f}, since the "
                "effect is zero, or too often on the wrong side of zero. Ask for less, or plan for "
                "the smallest effect that would matter."
            )
        return units

    def detectable(self, n: float, power: float = 0.8) -> float:
        """The smallest effect, of the planned one's sign, that `n` units find with this power."""
        assigned, power = self._assigned(n), check_probability("power", power)
        sign = {"above": 1, "below": -1}.get(self._side, -1 if self._effects.mean() < 0 else 1)
        if self._noise.sds is None:
            most = (sign > 0) - sign * (self._noise.baseline or 0)
        else:
            most = 1e3 * float(self._errors(assigned, np.zeros(1))[0][0])

        def excess(size: float) -> float:
            return self._power(assigned, np.array([sign * size])) - power

        if not excess(0) < 0 < excess(most):
            raise CausalImputeError(
                f"No effect has a power of {power:g} with {n:,} units. Ask for more units, or for "
                "a power such as 0.8."
            )
        return sign * optimize.brentq(excess, 0, most, xtol=1e-12 * most)

    def to_frame(self) -> pd.DataFrame:
        """For each usual power that can be reached, the ``units`` and their split between arms."""
        sizes = {power: size for power in _POWERS if (size := self._size(power)) is not None}
        frame = pd.DataFrame({"units": pd.Series(sizes, dtype=int)}).rename_axis(self._kind)
        each = self._noise.cluster_size
        assigned = (frame["units"] / each + 1e-9).astype(int)
        treated = (each * (self._share * assigned).round()).round().astype(int)
        frame = frame.assign(control=frame["units"] - treated, treated=treated)
        return frame.assign(clusters=assigned) if each > 1 else frame

    def plot(self, ax: Axes | None = None, *, power: float = 0.8) -> Axes:
        """The chance of success against the size, with the size for `power` marked."""
        size, fewest = self.size(power), self._fewest * self._noise.cluster_size
        curve = self.power(np.linspace(fewest, 2.5 * size, 80))
        return plot_plan(curve, size, power, f"Effect: {self._effect_text}", self._success, ax)

    def _size(self, power: float) -> int | None:
        candidates = range(self._fewest, _MOST_ASSIGNED)
        at = bisect.bisect_left(candidates, power, key=lambda n: self._power(n, self._effects))
        if at == len(candidates):
            return None
        return math.ceil(candidates[at] * self._noise.cluster_size - 1e-9)

    def _assigned(self, n: Any) -> float:
        """The units or clusters that are assigned one by one."""
        fewest = self._fewest * self._noise.cluster_size
        if not fewest - 1e-9 <= check_number("n", n) < math.inf:
            raise CausalImputeError(
                f"n counts the units in both arms, and this design needs {math.ceil(fewest):,} or "
                f"more; got {n!r}. For the size that gives a power, call size()."
            )
        return n / self._noise.cluster_size

    def _errors(self, assigned: float, effects: Array) -> tuple[Array, Array]:
        """The estimate's standard error at each effect, and Welch's degrees of freedom."""
        noise, by_arm = self._noise, assigned * np.array([[1 - self._share], [self._share]])
        parts = noise.design_effect * noise.variances(effects) / (by_arm * noise.cluster_size)
        variance = parts.sum(axis=0)
        return np.sqrt(variance), 1 / np.sum((parts / variance) ** 2 / (by_arm - 1), axis=0)

    def _power(self, assigned: float, effects: Array) -> float:
        from scipy.stats import nct

        se, dof = self._errors(assigned, effects)
        critical = special.stdtrit(dof, (1 + self._prob) / 2)
        # Far out the answer is 0 or 1, and SciPy's series is slow.
        shifts = np.clip(np.outer(_SIDES[self._side], effects / se), -9, 9 + 8 * critical)
        return float(nct.sf(critical, dof, shifts).sum(axis=0).mean())

    @property
    def _kind(self) -> str:
        return "power" if len(self._effects) == 1 else "assurance"

    @property
    def _success(self) -> str:
        where = "excludes" if self._side == "either" else f"lies {self._side}"
        return f"the {100 * self._prob:g}% interval {where} zero"

    @property
    def _effect_text(self) -> str:
        if len(self._effects) == 1:
            return format_number(self._effects.item())
        ends = sorted_quantiles(np.sort(self._effects), [0.5, 0.025, 0.975])
        shown = (format_number(value, ends[2] - ends[1]) for value in ends)
        return "about {} (95% interval {} to {})".format(*shown)

    def _report(self) -> Report:
        noise, notes = self._noise, []
        facts = {"Effect": self._effect_text}
        if noise.baseline is not None:
            facts["Baseline"] = format_number(noise.baseline)
        if noise.sds is not None:
            facts["SD"] = " and ".join(dict.fromkeys(map(format_number, noise.sds)))
        facts["Treated"] = f"{100 * self._share:.3g}% of units"
        if noise.cluster_size > 1:
            facts["Clusters"] = f"of {format_number(noise.cluster_size)} units"
        if noise.design_effect != 1:
            facts["Design effect"] = f"{noise.design_effect:.3g} times the plain variance"
        facts["Success"] = self._success
        if len(self._effects) > 1:
            above = np.mean(self._effects > 0)
            notes.append(
                "Assurance is the power averaged over the uncertain effect, which is above zero "
                f"with probability {above:.3f}."
            )
        if (sizes := self.to_frame()).empty:
            notes.append(f"No size gives a {self._kind} of {_POWERS[0]}.")
        return Report("Plan of an experiment", facts, {"": sizes} if len(sizes) else {}, notes)


def _effects(effect: Any, lift: Any, baseline: float | None) -> Array:
    """Equally likely values of the effect, in the outcome's units."""
    if (effect is None) == (lift is None):
        raise CausalImputeError("Give one of effect=, as a difference, and lift=, as 0.05 for 5%.")
    name, given = ("effect", effect) if lift is None else ("lift", lift)
    if lift is not None and (baseline is None or baseline <= 0):
        raise CausalImputeError("lift= needs a positive baseline=, the mean under control.")
    levels = (np.arange(_EFFECTS) + 0.5) / _EFFECTS
    if isinstance(given, Estimate):
        if given.coords or given.null != 0 or given.relative != (lift is not None):
            raise CausalImputeError(
                f"{name}= cannot take {given.name}. Pass one number's Estimate, chosen with sel() "
                "if there are several: that of ate() as effect=, or that of lift() as lift=."
            )
        values = sorted_quantiles(np.sort(given.values), levels)
    elif isinstance(given, Prior):
        draws = priors.draw(priors.checked(given, f"{name}="), _PRIOR_DRAWS, generator(0))
        values = sorted_quantiles(np.sort(draws), levels)
    else:
        values = np.array([check_number(name, given)])
    if not np.isfinite(values).all():
        raise CausalImputeError(f"{name} must be finite; got {given!r}.")
    return values if lift is None else values * baseline


def _possible(effects: Array, noise: Noise) -> Array:
    """Those that leave a rate between 0 and 1."""
    possible = noise.variances(effects)[1] >= 0
    if possible.mean() < 1 - _MOST_IMPOSSIBLE:
        raise CausalImputeError(
            f"This effect takes the rate of {noise.baseline:g} outside 0 to 1. An effect is a "
            "difference, as 0.01 for one percentage point; for a relative change, use lift=."
        )
    return effects[possible]
