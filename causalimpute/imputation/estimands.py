"""Finite-sample estimands: functions of the completed table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.r_factors import members_of
from causalimpute.design.received import no_received
from causalimpute.display.report import Report, Reported
from causalimpute.effects.contrasts import Contrasts
from causalimpute.effects.domains import Domains
from causalimpute.effects.misfit import Review
from causalimpute.effects.quantiles import check_levels
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, check_flag, check_number
from causalimpute.imputation.completed import CompletedTable
from causalimpute.imputation.quantiles import row_quantiles
from causalimpute.imputation.sums import GaussianSums
from causalimpute.imputation.tiles import Assumptions
from causalimpute.imputation.totals import Statistic

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHARE = "share of units"


class Imputation(CompletedTable, Reported):
    """The potential outcomes of these units, completed under one rho.

    Made by `Results.impute`. Nothing is drawn until it is asked for, and every estimand comes
    from the same completed tables.

    Estimands compare each arm with control, or with the arm `versus`. `by` is a column of the
    data, a list of columns, or one label for each unit, and adds a ``group`` dimension.

    Examples
    --------
    >>> imp = ci.Model("re78 ~ treat", nsw).fit(random_seed=1).impute(rho=0)
    >>> round(imp.ate().mean, -2), round(imp.ate().sd, -2)
    (1800.0, 500.0)
    >>> imp.qte([0.25, 0.5, 0.75]).draws.dims
    ('chain', 'draw', 'q')
    """

    def __init__(
        self, review: Review, assumptions: Assumptions, gaussian_sums: GaussianSums | None
    ) -> None:
        super().__init__(review.model, assumptions, gaussian_sums)
        self._review = review

    @property
    def assumption(self) -> str:
        """The rho in force, in words, and whether the noise was left out."""
        return self._assumptions.copula.label + (
            "" if self._assumptions.noise else ", no imputation noise"
        )

    @property
    def _contrasts(self) -> Contrasts:
        suffix, misfit = f" ({self.assumption})", self._review.finding
        return Contrasts(self._model, "Finite-sample", self._reviewed_means, suffix, misfit=misfit)

    def ate(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean of ``Y(1) - Y(0)`` over these units."""
        return self._contrasts.difference("ATE", by, versus)

    def att(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean effect over the units that were treated, each arm over its own."""
        return self._contrasts.difference("ATT", by, versus)

    def atc(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean effect over the control units."""
        return self._contrasts.difference("ATC", by, versus)

    def cace(self, *, by: Any = None) -> Estimate:
        """With ``received=``, the mean effect over the units that comply in each draw."""
        raise no_received()

    def ratio(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean of ``Y(1)`` over the mean of ``Y(0)``: for a binary outcome, the risk ratio."""
        return self._contrasts.ratio(by, versus, lift=False)

    def lift(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The relative lift, ``ratio - 1``."""
        return self._contrasts.ratio(by, versus, lift=True)

    def odds_ratio(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """For a binary outcome, the odds of the event under treatment over those under control."""
        return self._contrasts.odds_ratio(by, versus)

    def arm_means(self, *, by: Any = None) -> Estimate:
        """The mean outcome of these units under each arm."""
        return self._contrasts.arm_means(by)

    def contrast(self, arm: Any, versus: Any, *, by: Any = None) -> Estimate:
        """The average effect of `arm` against any other."""
        return self._contrasts.contrast(arm, versus, by)

    def prob_best(
        self, *, by: Any = None, higher_is_better: bool = True
    ) -> pd.Series | pd.DataFrame:
        """The probability that each arm gives these units the best mean outcome."""
        return self._contrasts.prob_best(higher_is_better, by)

    def qte(self, q: Any = (0.25, 0.5, 0.75), *, by: Any = None, versus: Any = None) -> Estimate:
        """Quantile effects: quantiles of ``Y(1)`` less those of ``Y(0)``, at one level or many."""
        levels, (base, others) = check_levels(q), self._contrasts.pair(versus)
        quantiles = self._quantiles(levels, domains := Domains.of(self._design, by, by_arm=False))
        effects = quantiles[:, others] - quantiles[:, [base]]
        estimate = self._contrasts.by_level(effects, domains, levels, others, np.ndim(q) == 0)
        if not self._is_reviewed:
            return estimate
        return replace(
            estimate, note=self._review.quantiles(domains, levels, effects, base, others)
        )

    def share_above(self, threshold: float = 0, *, by: Any = None, versus: Any = None) -> Estimate:
        """The share of units whose effect exceeds `threshold`."""
        threshold = check_number("threshold", threshold)
        base, others = self._contrasts.pair(versus)
        domains = Domains.of(self._design, by, by_arm=False)
        shares = self._average(lambda table: table[others] - table[base] > threshold, domains)
        name = f"share with an effect above {threshold:g}"
        estimate = self._contrasts.by_subgroup(shares, domains, name, others, _SHARE, None)
        if not self._is_reviewed:
            return estimate
        return replace(estimate, note=self._review.share(domains, threshold, shares, base, others))

    def shares(
        self,
        *,
        event_is_good: bool | None = None,
        higher_is_better: bool | None = None,
        by: Any = None,
        versus: Any = None,
    ) -> Estimate:
        """For a binary outcome, the shares of units whose event is ``caused`` by the treatment,
        ``prevented`` by it, or ``unchanged``.

        For counts, hurdles, and ordinal, semiparametric or censored outcomes, those whose outcome
        is ``higher``, ``lower`` or ``unchanged``. If you say whether the event is good, or a higher
        outcome better, they are ``helped``, ``harmed`` and ``unaffected``.
        """
        family = self._model.family
        if not (family.binary or family.jumps) or not self._assumptions.noise:
            raise CausalImputeError(
                "shares() needs an outcome that can be unchanged, such as a binary one, a count or "
                "an ordinal score, imputed with noise. Use share_above()."
            )
        signs = (1, -1, 0)
        labels = [*(("caused", "prevented") if family.binary else ("higher", "lower")), "unchanged"]
        if event_is_good is not None and (higher_is_better is not None or not family.binary):
            raise CausalImputeError(
                "event_is_good= is for a binary outcome. Pass higher_is_better= alone."
            )
        if (good := higher_is_better if event_is_good is None else event_is_good) is not None:
            name = "higher_is_better" if event_is_good is None else "event_is_good"
            signs = signs if check_flag(name, good) else (-1, 1, 0)
            labels = ["helped", "harmed", "unaffected"]
        base, others = self._contrasts.pair(versus)
        domains = Domains.of(self._design, by, by_arm=False)

        def kinds(table: Array) -> Array:
            return np.stack(
                [np.sign(table[k] - table[base]) == sign for k in others for sign in signs]
            )

        shares = self._average(kinds, domains).reshape(-1, len(others), len(signs), domains.count)
        return self._contrasts.by_subgroup(
            shares.swapaxes(2, 3), domains, "shares", others, _SHARE, None, share=pd.Index(labels)
        )

    def estimand(self, f: Callable[[Array, Array], Any], *, versus: Any = None) -> Estimate:
        """Any function of the completed table.

        ``f(y0, y1)`` gets blocks of draws, with the units on the last axis in the data's order,
        and returns one value, or one array, for each draw. It is called from several threads.
        A row that stands for several units gives that many, one after another.

        Examples
        --------
        >>> imp = ci.Model("re78 ~ treat", nsw).fit(random_seed=1).impute(rho=0.5)
        >>> spread = imp.estimand(lambda y0, y1: (y1 - y0).std(axis=-1))
        >>> round(spread.mean, -3)
        7000.0
        """
        position, (base, others) = self._tables.position, self._contrasts.pair(versus)

        def apply(table: Array) -> Array:
            table = table.take(position, axis=-1)
            if table.shape[1] == table.shape[2]:  # a square block would hide a wrong axis
                return np.concatenate([checked(table[:, :1]), checked(table[:, 1:])], axis=1)
            return checked(table)

        def checked(table: Array) -> Array:
            values = np.array([f(table[base].copy(), table[k]) for k in others], float)
            if values.shape[1:2] != table.shape[1:2]:
                raise CausalImputeError(
                    f"f(y0, y1) got {table.shape[1]} draws of {table.shape[2]} units and returned "
                    f"shape {values.shape[1:]}. Reduce over units only, as (y1 - y0).mean(axis=-1)."
                )
            return values

        name = getattr(f, "__name__", "<lambda>").replace("<lambda>", "estimand")
        values = self._walk(apply, Domains(self._design, False))[:, :, 0]
        coords = {f"dim_{i}": pd.RangeIndex(size) for i, size in enumerate(values.shape[2:])}
        return replace(self._contrasts, finite=False).by_arm(values, coords, name, others, "")

    def plot_qte(self, q: Any = None, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Plot the quantile effects, by default from 0.05 to 0.95 or past a majority of zeros."""
        if q is None:
            q = self._review.population.quantiles(Domains(self._design, False)).plotted_levels()
        return self.qte(q).plot(ax, prob=prob)

    def _quantiles(self, levels: Array, domains: Domains) -> Array:
        """(draws, arms, subgroups, levels)."""
        if self._model.family.binary and self._assumptions.noise:
            # In order, the outcomes are so many zeros and then ones, so their sums are enough.
            events, sizes = self._summed(domains.codes(), domains.count).T, domains.sizes()
            positions = np.outer(sizes - 1, levels)
            return np.clip(positions + 1 - (sizes - events)[..., None], 0, 1)
        whole = domains.labels is None
        constant = self._tables.observed if whole else [slice(0, 0)] * len(self._design.arms)
        return self._walk(lambda table: row_quantiles(table, levels, constant), domains)

    def _average(self, statistic: Statistic, domains: Domains) -> Array:
        """Over each subgroup's units: (draws, statistics, subgroups)."""
        return self._summed(domains.codes(), domains.count, statistic).T / domains.sizes()

    def _walk(self, statistic: Callable[[Array], Array], domains: Domains) -> Array:
        """(draws, arms, subgroups, ...) of a statistic of each subgroup's table.

        `statistic` maps (arms, draws, units) to (some arms, draws, ...).
        """
        tables = self._tables
        code = domains.codes()[tables.row[tables.order]]
        members = members_of(code, domains.count) if domains.count > 1 else []

        def work(table: Array) -> Array:
            pieces = [statistic(table.take(units, axis=-1)) for units in members]
            return np.stack(pieces or [statistic(table)], axis=2).swapaxes(0, 1)

        return tables.by_draws(work, "Imputing")

    @property
    def _is_reviewed(self) -> bool:
        """Tables without noise, or with a shift, are not meant to look like the data."""
        return self._assumptions.noise and self._assumptions.shift is None

    def _reviewed_means(self, domains: Domains) -> Array:
        means = self._means(domains)
        if self._assumptions.shift is None:
            self._review.averages(domains, means)
        return means

    def _report(self) -> Report:
        design, assumed = self._design, self._assumptions
        facts = {
            "Outcome": design.outcome,
            "Assumed": assumed.copula.label,
            "Units": f"{design.size:,}",
            "Draws": f"{self._model.size:,}" + ("" if assumed.noise else ", of conditional means"),
        }
        if assumed.shift is not None:
            facts["Shift"] = ", ".join(f"{a}: {s:g}" for a, s in zip(design.arms, assumed.shift))
        return Report("Imputation", facts, notes=["Ask for ate(), qte(q), to_frame() or effects."])
