"""Right-censored times: `Surv(time, status)`, its horizon, and the Kaplan-Meier estimate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design.r_factors import members_of

FEWEST_AT_RISK = 10


@dataclass(frozen=True)
class Surv:
    """In a formula, a time and whether it ended in the event. The names are those in R."""

    time: Any
    event: Any = None


class KaplanMeier:
    """Those still at risk after the last time are taken never to have the event."""

    def __init__(self, time: Array, event: Array, mass: Array) -> None:
        self.times, self._code = np.unique(time, return_inverse=True)
        self._event = event
        at_risk = np.maximum(np.cumsum(np.bincount(self._code, mass)[::-1])[::-1], 1e-300)
        self._hazard = np.minimum(np.bincount(self._code, mass * event) / at_risk, 1)
        self.survival = np.cumprod(1 - self._hazard)
        self._before = np.r_[1, self.survival[:-1]]
        self._inverse_uncensored = self._before * at_risk[0] / at_risk

    @property
    def weights(self) -> Array:
        """What each unit stands for, once the censored have passed their weight to later ones."""
        return (self._event | self.outlasts) * self._inverse_uncensored[self._code]

    @property
    def outlasts(self) -> Array:
        """The units censored at the last time, who have no one to pass their weight to."""
        return ~self._event & (self._code == len(self.times) - 1)

    def followed(self, time: float) -> float:
        """The chance of not being censored before that time, or the last if it is later."""
        return 1 / self._inverse_uncensored.take(np.searchsorted(self.times, time), mode="clip")

    def quantile(self, levels: Array) -> Array:
        return np.r_[self.times, np.inf][np.searchsorted(1 - self.survival, levels)]

    def pseudo_values(self, values: Array) -> Array:
        """The estimate of the mean of some `f(T)`, plus each unit's influence on it.

        `values` are those of `f` at `times` and then beyond them. This is the infinitesimal
        jackknife: the mean is the estimate, the spread gives Greenwood's variance, and without
        censoring a unit's pseudo-value is its own `f(T)`.
        """
        chances = np.r_[self._before * self._hazard, self.survival[-1]]
        totals = np.cumsum((chances * values)[::-1])[::-1]
        later = totals[1:] / np.maximum(self.survival, 1e-300)  # the mean among the survivors
        gain = self._inverse_uncensored * (values[:-1] - later)
        pseudo = totals[0] + self._event * gain[self._code]
        pseudo -= np.cumsum(gain * self._hazard)[self._code]
        # Rounding error must not hide that an outcome is a plain 0 or 1, or has no spread.
        plain = np.where(self._event, values[self._code], values[-1])
        return np.where(np.abs(pseudo - plain) < 1e-9 * np.abs(values).max(), plain, pseudo)


@dataclass(frozen=True)
class FollowUp:
    """How long each unit was watched, and whether that ended in the event."""

    time: Array  # NaN where the outcome is missing
    event: Array
    horizon: float

    def take(self, rows: Array) -> FollowUp:
        return replace(self, time=self.time[rows], event=self.event[rows])

    @cached_property
    def censored(self) -> Array:
        """Whether the restricted time is unknown: the unit was lost before the horizon."""
        return ~self.event & (self.time < self.horizon)

    @cached_property
    def restricted(self) -> FollowUp:
        """With all who outlive the horizon given one event, the instant after it."""
        outlive = np.where(self.event, self.time > self.horizon, self.time >= self.horizon)
        time = np.where(outlive, np.nextafter(self.horizon, np.inf), self.time)
        return FollowUp(time, ~self.censored, self.horizon)

    @cached_property
    def recorded(self) -> Array:
        """The restricted time, or minus the time of censoring."""
        known = np.minimum(self.time, self.horizon)
        return np.where(self.censored, -np.maximum(self.time, 1e-300), known)

    def well_followed(self, arm: Array, count: Array) -> float:
        """The horizon, or if censoring leaves an arm few units by then, the last time with enough.

        Greenwood's variance knows only the events that were seen, and among so few may be none.
        """
        times = [self.horizon]
        for own in members_of(np.where(np.isnan(self.time), arm.max() + 1, arm), arm.max() + 1):
            own = own[np.argsort(-self.time[own])]
            last = own[: np.searchsorted(np.cumsum(count[own]), FEWEST_AT_RISK) + 1]
            if self.censored[last].any():
                times.append(self.time[last[-1]])
        return float(min(times))

    def restricted_means(self, cell: Array, mass: Array | None) -> Array:
        """Pseudo-values of the restricted time: their mean in a cell is its curve's area."""
        return CellCurves(self, cell, mass).pseudo_values(lambda time, _: time)

    def censor_alike(self, times: Array, rng: np.random.Generator) -> FollowUp:
        """Other restricted times of one arm's units, censored as theirs were or might have been."""
        own = self.restricted
        watched = KaplanMeier(own.time, self.censored, np.ones(len(times)))
        level = watched.survival[np.searchsorted(watched.times, own.time)] * rng.random(len(times))
        limit = np.where(self.censored, own.time, watched.quantile(1 - level))
        return FollowUp(np.minimum(times, limit), times <= limit, self.horizon)

    def equivalent_sample(self) -> Array:
        """As many uncensored restricted times, with the Kaplan-Meier distribution of these."""
        own, size = self.restricted, len(self.time)
        curve = KaplanMeier(own.time, own.event, np.ones(size))
        return np.minimum(curve.quantile((np.arange(size) + 0.5) / size), self.horizon)


class CellCurves:
    """The Kaplan-Meier estimate of each cell of units, such as an arm or its part of a subgroup."""

    def __init__(self, follow_up: FollowUp, cell: Array, mass: Array | None) -> None:
        time, event, cells = follow_up.restricted.time, follow_up.restricted.event, cell.max() + 1
        mass, self._follow_up = np.ones(len(cell)) if mass is None else mass, follow_up
        self._members = members_of(np.where(np.isnan(time), cells, cell), cells)
        self.curves = {
            c: KaplanMeier(time[own], event[own], mass[own])
            for c, own in enumerate(self._members)
            if len(own)
        }

    def pseudo_values(self, f: Callable[[Array, Any], Array], restrict: bool = True) -> Array:
        """Those of `f(time, cell)`, with the time restricted to the horizon or as it is."""
        pseudo = np.full(len(self._follow_up.time), np.nan)
        for c, curve in self.curves.items():
            times = np.r_[curve.times, np.inf]
            times = np.minimum(times, self._follow_up.horizon) if restrict else times
            pseudo[self._members[c]] = curve.pseudo_values(np.asarray(f(times, c), float))
        return pseudo

    def redistributed(self) -> tuple[Array, Array]:
        """Restricted times, and weights under which they have each cell's estimated curve."""
        time, horizon = self._follow_up.time.copy(), self._follow_up.horizon
        weights = np.zeros(len(time))
        for c, curve in self.curves.items():
            weights[self._members[c]] = curve.weights
            time[self._members[c][curve.outlasts]] = horizon
        return np.minimum(time, horizon), weights
