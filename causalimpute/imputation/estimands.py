"""Finite-sample estimands: functions of the completed table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.triangle import members_of
from causalimpute.display.report import Report, Reported
from causalimpute.effects.contrasts import Contrasts, Sets, attrition_shift, effect_label
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, check_flag, check_number
from causalimpute.imputation.completed import CompletedTable
from causalimpute.imputation.copula import build_copula
from causalimpute.imputation.partitioned import partitioned_sums
from causalimpute.imputation.quantiles import row_quantiles
from causalimpute.imputation.tiles import Rules
from causalimpute.imputation.totals import Totals
from causalimpute.inference.datatree import to_datatree

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes


def impute(totals: Totals, rho: Any, noise: bool, shift: Any) -> Imputation:
    """`totals` holds the posterior and the seed, and is shared by imputations at every rho."""
    posterior, design = totals.posterior, totals.posterior.design
    copula = build_copula(rho, design.arms, posterior.size, totals.seed)
    rules = Rules(copula, check_flag("noise", noise), attrition_shift(design, shift), totals.seed)
    return Imputation(posterior, rules, totals if posterior.family.linear else None)


class Imputation(CompletedTable, Reported):
    """The potential outcomes of these units, completed under one rho.

    Made by `Results.impute`. Nothing is drawn until it is asked for, and every estimand comes
    from the same completed tables.

    Estimands compare each arm with control, or with the arm `versus`. `by` is a column of the
    data, or one label for each unit, and adds a ``group`` dimension.

    Examples
    --------
    >>> imp = ci.Model("re78 ~ treat", nsw).fit(random_seed=1).impute(rho=0)
    >>> round(imp.ate().mean, -2), round(imp.ate().sd, -2)
    (1800.0, 500.0)
    >>> imp.qte([0.25, 0.5, 0.75]).draws.dims
    ('chain', 'draw', 'q')
    """

    @property
    def assumption(self) -> str:
        """The rho in force, in words, and whether the noise was left out."""
        return self._rules.copula.label + ("" if self._rules.noise else ", no imputation noise")

    @property
    def _contrasts(self) -> Contrasts:
        return Contrasts(self._posterior, "Finite-sample", self._means, f" ({self.assumption})")

    def ate(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean of ``Y(1) - Y(0)`` over these units."""
        return self._contrasts.difference("ATE", by, versus)

    def att(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean effect over the units that were treated, each arm over its own."""
        return self._contrasts.difference("ATT", by, versus)

    def atc(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean effect over the control units."""
        return self._contrasts.difference("ATC", by, versus)

    def ratio(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The mean of ``Y(1)`` over the mean of ``Y(0)``: for a binary outcome, the risk ratio."""
        return self._contrasts.ratio(by, versus, lift=False)

    def lift(self, *, by: Any = None, versus: Any = None) -> Estimate:
        """The relative lift, ``ratio - 1``."""
        return self._contrasts.ratio(by, versus, lift=True)

    def arm_means(self, *, by: Any = None) -> Estimate:
        """The mean outcome of these units under each arm."""
        return self._contrasts.arm_means(by)

    def contrast(self, arm: Any, versus: Any, *, by: Any = None) -> Estimate:
        """The average effect of `arm` against any other."""
        return self._contrasts.contrast(arm, versus, by)

    def prob_best(self, *, higher_is_better: bool = True) -> pd.Series:
        """The probability that each arm gives these units the best mean outcome."""
        return self._contrasts.prob_best(higher_is_better)

    def qte(self, q: Any = (0.25, 0.5, 0.75), *, by: Any = None, versus: Any = None) -> Estimate:
        """Quantile effects: quantiles of ``Y(1)`` less those of ``Y(0)``, at one level or many."""
        levels = np.array([check_number("q", level) for level in np.ravel(np.array(q, object))])
        if not len(levels) or not ((levels >= 0) & (levels <= 1)).all():
            raise CausalImputeError(f"q holds levels between 0 and 1, as [0.25, 0.5]; got {q!r}.")

        constant = self._tables.observed if by is None else [slice(0, 0)] * len(self._design.arms)

        def differences(table: Array, base: int, others: list[int]) -> Array:
            quantiles = row_quantiles(table, levels, constant)
            return quantiles[others] - quantiles[base]

        estimate = self._walk(
            differences, "QTE", {"q": pd.Index(levels, name="quantile")}, by, versus
        )
        return estimate if np.ndim(q) else estimate.sel(q=levels[0])

    def share_above(self, threshold: float = 0, *, by: Any = None, versus: Any = None) -> Estimate:
        """The share of units whose effect exceeds `threshold`."""
        threshold = check_number("threshold", threshold)

        def share(table: Array, base: int, others: list[int]) -> Array:
            return np.stack([(table[k] - table[base] > threshold).mean(axis=-1) for k in others])

        estimate = self._walk(share, f"share with an effect above {threshold:g}", {}, by, versus)
        return replace(estimate, axis_label="share of units", null=None)

    def shares(self, *, event_is_good: bool = True, by: Any = None, versus: Any = None) -> Estimate:
        """For a binary outcome, the shares of units ``helped``, ``harmed`` and ``unaffected``.

        Helped means having the event only under treatment; for an event such as death, pass
        ``event_is_good=False``.
        """
        if not self._posterior.family.binary or not self._rules.noise:
            raise CausalImputeError(
                "shares() needs a binary outcome, imputed with noise. Use share_above()."
            )
        signs = (1, -1, 0) if event_is_good else (-1, 1, 0)

        def count(table: Array, base: int, others: list[int]) -> Array:
            effects = table[others] - table[base]
            return np.stack([(effects == sign).mean(axis=-1) for sign in signs], axis=-1)

        coords = {"share": pd.Index(["helped", "harmed", "unaffected"])}
        estimate = self._walk(count, "shares", coords, by, versus)
        return replace(estimate, axis_label="share of units", null=None)

    def estimand(self, f: Callable[[Array, Array], Any], *, versus: Any = None) -> Estimate:
        """Any function of the completed table.

        ``f(y0, y1)`` gets blocks of draws, with the units on the last axis in the data's order,
        and returns one value, or one array, for each draw. It is called from several threads.

        Examples
        --------
        >>> imp = ci.Model("re78 ~ treat", nsw).fit(random_seed=1).impute(rho=0.5)
        >>> spread = imp.estimand(lambda y0, y1: (y1 - y0).std(axis=-1))
        >>> round(spread.mean, -3)
        7000.0
        """
        position = self._tables.position

        def apply(table: Array, base: int, others: list[int]) -> Array:
            table = table.take(position, axis=-1)
            if table.shape[1] == table.shape[2]:  # a square block would hide a wrong axis
                return np.concatenate(
                    [checked(table[:, :1], base, others), checked(table[:, 1:], base, others)],
                    axis=1,
                )
            return checked(table, base, others)

        def checked(table: Array, base: int, others: list[int]) -> Array:
            values = np.array([f(table[base].copy(), table[k]) for k in others], float)
            if values.shape[1:2] != table.shape[1:2]:
                raise CausalImputeError(
                    f"f(y0, y1) got {table.shape[1]} draws of {table.shape[2]} units and returned "
                    f"shape {values.shape[1:]}. Reduce over units only, as (y1 - y0).mean(axis=-1)."
                )
            return values

        name = getattr(f, "__name__", "<lambda>").replace("<lambda>", "estimand")
        return replace(self._walk(apply, name, None, None, versus), axis_label="")

    def plot_qte(self, q: Any = None, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Plot the quantile effects as a curve, by default from 0.05 to 0.95."""
        return self.qte(np.arange(1, 20) / 20 if q is None else q).plot(ax, prob=prob)

    @property
    def idata(self) -> xr.DataTree:
        """The fit's DataTree, with ``y0``, ``y1`` and ``effects`` as its posterior predictive."""
        import xarray as xr

        predictive = xr.merge([self.y0, self.y1, self.effects])
        if "arm" in predictive.dims:  # the posterior's arms include control
            predictive = predictive.rename(arm="treated_arm")
        tree = to_datatree(self._posterior)
        tree["posterior_predictive"] = predictive
        return tree

    def _walk(
        self,
        statistic: Callable[[Array, int, list[int]], Array],
        name: str,
        coords: dict[str, pd.Index] | None,
        by: Any,
        versus: Any,
    ) -> Estimate:
        """`statistic` maps (arms, draws, units) to (compared arms, draws, ...)."""
        base, others = self._contrasts.pair(versus)
        tables, labels = self._tables, {}
        if by is not None:
            code, labels["group"] = self._design.rows.subgroups(by)
            members = members_of(code[tables.order], len(labels["group"]))

        def work(table: Array) -> Array:
            if by is None:
                return statistic(table, base, others).swapaxes(0, 1)
            pieces = [statistic(table.take(units, axis=-1), base, others) for units in members]
            return np.stack(pieces, axis=2).swapaxes(0, 1)

        values = tables.by_draws(work, "Imputing")
        if coords is None:
            coords = {f"dim_{i}": pd.RangeIndex(size) for i, size in enumerate(values.shape[2:])}
        return self._contrasts.by_arm(
            values, labels | coords, name, others, effect_label(self._design)
        )

    @cached_property
    def _stratum_sums(self) -> Array:
        """(strata, arms, draws)."""
        if self._totals is not None and self._rules.shift is None:
            return self._totals.sums(self._rules.copula, self._rules.noise)
        return self._sums(None)

    def _sums(self, sets: Sets | None) -> Array:
        """Over sets, or else strata, from the tables themselves."""
        if self._design.partitions is not None and self._totals is not None:
            return partitioned_sums(self._totals, self._rules, sets)
        if sets is not None:
            return self._tables.sums(sets.codes(), sets.count)
        arms = len(self._design.arms)
        return self._tables.sums(self._design.rows.stratum(arms), 2 * arms)

    def _means(self, sets: Sets) -> Array:
        if sets.by is None:
            sums = self._stratum_sums
            sums = sums.reshape(-1, sets.count, *sums.shape[1:]).sum(axis=0)
        else:
            sums = self._sums(sets)
        return (sums / np.maximum(sets.sizes(), 1)[:, None, None]).transpose(2, 0, 1)

    def _report(self) -> Report:
        design, rules = self._design, self._rules
        facts = {
            "Outcome": design.outcome,
            "Assumed": rules.copula.label,
            "Units": f"{design.size:,}",
            "Draws": f"{self._posterior.size:,}"
            + ("" if rules.noise else ", of conditional means"),
        }
        if rules.shift is not None:
            facts["Shift"] = ", ".join(f"{a}: {s:g}" for a, s in zip(design.arms, rules.shift))
        return Report("Imputation", facts, notes=["Ask for ate(), qte(q), to_frame() or effects."])
