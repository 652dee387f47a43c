"""Estimands under several sets of priors, each refitted exactly."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.compliance.routes import Fit, problems_of
from causalimpute.display.canvas import set_scale
from causalimpute.display.report import Report, Reported
from causalimpute.display.sweeps import draw_panels, plot_heat_map
from causalimpute.exceptions import (
    CausalImputeError,
    CausalImputeWarning,
    ConvergenceWarning,
    check_choice,
    listing,
    unknown,
    warn,
)
from causalimpute.fitted import Fitted
from causalimpute.inference.convergence import diagnose
from causalimpute.parallel import progress
from causalimpute.sensitivity.estimands import SUMMARIES, Estimands, Source, check_rhos
from causalimpute.sensitivity.refits import own_priors, refits
from causalimpute.sensitivity.scenarios import PriorGrid, check_scenarios, standard_scenarios

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_MOST_NOTES = 5


class PriorSensitivity(Reported):
    """Estimands under several sets of priors. Made by `Results.prior_sensitivity`.

    ``[name]`` gives a scenario's own `Results`, and iterating gives the names of those that
    were fitted.

    Attributes
    ----------
    failures
        For each scenario that failed, the reason.

    Examples
    --------
    >>> res = ci.Model("re78 ~ treat * (age + educ)", nsw).fit(random_seed=1)
    >>> found = res.prior_sensitivity()
    >>> list(found)
    ['flat', 'default', 'tighter', 'sceptical']
    >>> found["sceptical"].ate().mean < found["flat"].ate().mean
    True
    """

    def __init__(
        self,
        results: Fitted,
        scenarios: Any,
        estimands: Any,
        rho: Any,
        executor: Executor | None,
        progressbar: bool,
    ) -> None:
        fitted = own_priors(results.outcome_model, "prior_sensitivity()")
        self._notes: list[str] = []
        if scenarios is None:
            scenarios, self._notes = standard_scenarios(fitted.spec)
        self._names = list(check_scenarios(scenarios))
        self._grid = scenarios.points if isinstance(scenarios, PriorGrid) else pd.DataFrame()
        self._rhos = None if rho is None else check_rhos("rho", rho)
        sources = list(self._sources(results))
        self._estimands = Estimands(estimands, sources[0])
        self._estimands.check_room(len(self._names) * len(sources))

        shape = len(self._names) * len(sources), len(self._estimands.elements)
        self._draws = np.full((*shape, fitted.size), np.nan)
        self._diagnostics = np.full((*shape, 2), np.nan)
        self._results: dict[Any, Fitted] = {}
        self._problems: dict[Any, list[str]] = {}
        self._misfits: dict[Any, list[str]] = {}
        errors: dict[Any, Exception] = {}
        with (
            closing(refits(fitted, scenarios, executor)) as outcomes,
            progress(len(self._names), "Refitting" if progressbar else None) as bar,
        ):
            for name, outcome in outcomes:
                try:
                    if isinstance(outcome, Exception):
                        raise outcome
                    self._record(name, type(results)(outcome), outcome)
                except Exception as error:
                    errors[name] = error
                bar.update()
        self.failures = {name: _reason(errors[name]) for name in self._names if name in errors}
        self._announce(errors)

    def _sources(self, results: Fitted) -> Iterator[Source]:
        return iter([results]) if self._rhos is None else map(results.impute, self._rhos)

    def _record(self, name: Any, results: Fitted, posterior: Fit) -> None:
        # The fit itself has warned of any misfit, so a scenario's goes in the report.
        sources = self._sources(results.noting(self._misfits.setdefault(name, [])))
        draws = np.stack([self._estimands.draws(source) for source in sources])
        table = diagnose(draws.reshape(-1, posterior.size).T, posterior.chains)
        self._problems[name], self._results[name] = problems_of(posterior), results
        at = self._names.index(name) * len(draws) + np.arange(len(draws))
        self._draws[at], self._diagnostics[at] = draws, table.to_numpy().reshape(len(draws), -1, 2)

    def _announce(self, errors: dict[Any, Exception]) -> None:
        if self.failures:
            first, reason = next(iter(self.failures.items()))
            if not self._results:
                message = f"No scenario could be fitted. {first!r}: {reason}"
                raise CausalImputeError(message) from errors[first]
            warn(
                f"{len(self.failures):,} of {len(self._names):,} scenarios failed; the reasons "
                f"are in .failures. {first!r}: {reason}",
                CausalImputeWarning,
            )
        if unreliable := [name for name in self if self._problems[name]]:
            warn(
                f"The draws are unreliable under {listing(unreliable, 4)}. "
                f"{self._problems[unreliable[0]][0]}",
                ConvergenceWarning,
            )

    def __getitem__(self, name: Any) -> Fitted:
        if name in self.failures:
            raise CausalImputeError(f"The scenario {name!r} failed: {self.failures[name]}")
        if name not in self._results:
            raise unknown("scenario", name, self._names)
        return self._results[name]

    def __iter__(self) -> Iterator[Any]:
        return (name for name in self._names if name in self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def _crossed(self) -> list[str]:
        return [] if self._rhos is None else ["rho"]

    @property
    def _settings(self) -> pd.DataFrame:
        settings = pd.DataFrame({"scenario": pd.Series(self._names)}).join(self._grid)
        if self._rhos is None:
            return settings
        return settings.merge(pd.DataFrame({"rho": self._rhos}), how="cross")

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``scenario`` and ``estimand``, and for each ``rho`` if one was given.

        After the summaries come the estimand's ``ess`` and ``r_hat``, whether the scenario's fit
        ``converged``, and the ``error`` of one that failed. A grid's hyperparameters are columns.
        """
        frame = self._estimands.frame(self._settings, self._draws, prob)
        frame[["ess", "r_hat"]] = self._diagnostics.reshape(-1, 2)
        return frame.assign(
            converged=[self._problems.get(name) == [] for name in frame["scenario"]],
            error=[self.failures.get(name, "") for name in frame["scenario"]],
        )

    def plot(
        self,
        ax: Axes | None = None,
        *,
        estimand: str | None = None,
        statistic: str = "mean",
        prob: float = 0.95,
    ) -> Axes | Figure:
        """Intervals by scenario; for a grid, a curve or a heat map.

        It returns the axes of a single panel, or a figure with a panel for each estimand.

        Parameters
        ----------
        estimand
            A label from the ``estimand`` column of `to_frame`. All by default.
        statistic
            What a heat map shows: ``"mean"``, ``"sd"``, ``"lower"``, ``"upper"`` or
            ``"prob_above"``.
        """
        check_choice("statistic", statistic, SUMMARIES)
        found, axes = self._estimands.find(estimand), list(self._grid.columns)
        if len(axes) == 2:
            return self._heat_maps(found, statistic, prob, ax)
        settings = self._settings.set_index(axes + self._crossed).index if axes else self._rows

        def draw(i: int, panel: Axes) -> None:
            element, draws = self._estimands.elements[found[i]], self._draws[:, found[i]]
            element.across(settings, draws, curve=bool(axes)).plot(panel, prob=prob)
            if axes and 0 < 30 * self._grid[axes[0]].min() <= self._grid[axes[0]].max():
                set_scale(panel, "log", vertical=False)

        listed = 1.9 + 0.25 * min(len(settings), 40)
        return draw_panels(len(found), draw, ax, 3.8 if axes else listed)

    @property
    def _rows(self) -> pd.Index:
        """Each setting by its scenario and rho, and by any trouble with it."""
        marks = {name: " (not converged)" for name in self if self._problems[name]}
        marks |= dict.fromkeys(self.failures, " (failed)")
        rhos = [""] if self._rhos is None else [f", rho = {rho:.3g}" for rho in self._rhos]
        names = [f"{name}{rho}{marks.get(name, '')}" for name in self._names for rho in rhos]
        return pd.Index(names, name="scenario")

    def _heat_maps(
        self, found: list[int], statistic: str, prob: float, ax: Axes | None
    ) -> Axes | Figure:
        frame, (down, across), panels = self.to_frame(prob), self._grid.columns, []
        for element in (self._estimands.elements[i] for i in found):
            rows = frame[frame["estimand"] == element.label]
            for rho, part in rows.groupby("rho") if self._crossed else [(None, rows)]:
                title = element.label + ("" if rho is None else f", rho = {rho:.3g}")
                panels.append((element.example, title, part))

        def draw(i: int, panel: Axes) -> None:
            example, title, rows = panels[i]
            unstable = "median" in rows and rows["median"].notna().any()
            shown = "median" if unstable and statistic == "mean" else statistic
            values = rows.pivot(index=down, columns=across, values=shown)
            plot_heat_map(values, title, shown, example.axis_label, example.null, panel)

        return draw_panels(len(panels), draw, ax)

    def _report(self) -> Report:
        settings = self._settings.set_index(["scenario", *self._crossed]).index
        tables, hidden = self._estimands.tables(settings, self._draws)
        for i, table in enumerate(tables.values()):
            table[["ess", "r_hat"]] = self._diagnostics[:, i]
        trouble = [f"{name} failed: {reason}" for name, reason in self.failures.items()]
        trouble += [f"{name}: {problem}" for name in self for problem in self._problems[name]]
        trouble += [f"{name}: {misfit}" for name in self for misfit in self._misfits[name]]
        if len(trouble) > _MOST_NOTES:
            trouble[_MOST_NOTES:] = ["There are more: see converged and error in to_frame()."]
        failed = f", {len(self.failures):,} failed" if self.failures else ""
        facts = {"Scenarios": f"{len(self):,} refitted{failed}"}
        if self._crossed:
            facts["Estimands"] = "finite-sample"
        return Report("Sensitivity to priors", facts, tables, [*self._notes, *trouble, *hidden])


def _reason(error: Exception) -> str:
    ours = isinstance(error, CausalImputeError)
    return str(error) if ours else f"{type(error).__name__}: {error}"
