"""Right-censored times: `Surv(time, status)`, its horizon, and the Kaplan-Meier estimate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design.triangle import members_of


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

    def pseudo_values(self, f: Callable[[Array], Array]) -> Array:
        """The estimate of the mean of `f(T)`, plus each unit's influence on it.

        These are the infinitesimal jackknife's. Their mean is the estimate, their spread gives
        Greenwood's variance, and without censoring they are `f(T)` itself.
        """
        values = np.asarray(f(np.r_[self.times, np.inf]), float)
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
        """The follow-up of the time restricted to the horizon."""
        return FollowUp(np.minimum(self.time, self.horizon), ~self.censored, self.horizon)

    @cached_property
    def recorded(self) -> Array:
        """The restricted time, or minus the time of censoring."""
        return np.where(self.censored, -np.maximum(self.time, 1e-300), self.restricted.time)

    def curves(self, cell: Array, mass: Array | None) -> Iterator[tuple[Array, KaplanMeier]]:
        """For each cell with an outcome, its units and their estimate."""
        mass, cells = np.ones(len(cell)) if mass is None else mass, cell.max() + 1
        for own in members_of(np.where(np.isnan(self.time), cells, cell), cells):
            if len(own):
                yield own, KaplanMeier(self.time[own], self.event[own], mass[own])

    def restricted_means(self, cell: Array, mass: Array | None) -> Array:
        """Pseudo-values of the restricted time: their mean in a cell is its curve's area."""
        pseudo = np.full(len(cell), np.nan)
        for own, curve in self.restricted.curves(cell, mass):
            pseudo[own] = curve.pseudo_values(lambda t: np.minimum(t, self.horizon))
        return pseudo
