"""Finite-sample estimands across rho, from one fit and one set of random numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.display.report import Report, Reported
from causalimpute.display.sweeps import draw_panels
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.imputation import Imputation
from causalimpute.parallel import progress
from causalimpute.sensitivity.estimands import Estimands, check_rhos
from causalimpute.sensitivity.grids import evenly
from causalimpute.sensitivity.tipping import Conclusion, TippingPoint, find_crossings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class RhoSensitivity(Reported):
    """Finite-sample estimands across rho. Made by `Results.rho_sensitivity`.

    Attributes
    ----------
    rhos
        The grid, in rising order.

    Examples
    --------
    >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    >>> curve = res.rho_sensitivity([0, 0.5, 1])
    >>> curve.to_frame()["sd"].round(-2).tolist()
    [500.0, 600.0, 700.0]
    """

    def __init__(
        self, impute: Callable[[float], Imputation], rhos: Any, estimands: Any, progressbar: bool
    ) -> None:
        self.rhos = np.arange(11) / 10 if rhos is None else check_rhos("rhos", rhos)
        self._impute = impute
        impute(self.rhos[-1])  # refuses a rho out of range before any work
        self._estimands = Estimands(estimands, impute(self.rhos[0]))
        self._estimands.check_room(len(self.rhos))
        self._draws = np.empty((len(self.rhos), *self._estimands.first.shape))
        self._draws[0] = self._estimands.first
        with progress(len(self.rhos) - 1, "Varying rho" if progressbar else None) as bar:
            for i, rho in enumerate(self.rhos[1:], 1):
                self._draws[i] = self._estimands.draws(impute(rho))
                bar.update()

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``rho`` and ``estimand``.

        The summaries are ``mean``, ``sd``, ``lower``, ``upper`` and ``prob_above``, the
        probability of exceeding the value that means no effect. If a few extreme draws sway a
        mean, there is a ``median`` too.
        """
        return self._estimands.frame(pd.DataFrame({"rho": self.rhos}), self._draws, prob)

    def tipping_point(
        self,
        estimand: str | None = None,
        *,
        excludes: float | None = None,
        above: float | None = None,
        below: float | None = None,
        prob: float = 0.95,
    ) -> TippingPoint:
        """The rho at which a conclusion changes, found to 0.001 between the grid's ends.

        By default the conclusion is that the 95% interval excludes the value of no effect.

        Parameters
        ----------
        estimand
            A label from the ``estimand`` column of `to_frame`, if there are several.
        excludes
            The conclusion is that the interval holding `prob` excludes this value.
        above, below
            The conclusion is that the estimand is beyond this value with probability `prob`.

        Examples
        --------
        >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
        >>> 0.1 < res.rho_sensitivity().tipping_point(above=850).rho < 0.9
        True
        """
        found, elements = self._estimands.find(estimand), self._estimands.elements
        if len(found) > 1:
            raise CausalImputeError(
                f"Say which estimand, as tipping_point({elements[found[0]].label!r}). There are "
                f"{listing(elements[i].label for i in found)}."
            )
        element, draws = elements[found[0]], self._draws[:, found[0]]
        if np.isnan(draws).any():
            raise CausalImputeError(
                f"{element.label} is NaN in some draws, so nothing can be concluded from it. "
                "Define the estimand for every completed table."
            )
        conclusion = Conclusion.stated(
            element.example.null, prob, excludes=excludes, above=above, below=below
        )
        states = [conclusion.state(row) for row in draws]
        crossings = find_crossings(
            self.rhos, states, lambda rho: conclusion.state(element.draws(self._impute(rho)))
        )
        span = float(self.rhos[0]), float(self.rhos[-1])
        words = conclusion.describe(element.label)
        return TippingPoint(words, bool(states[0]), tuple(crossings), span)

    def plot(
        self, ax: Axes | None = None, *, estimand: str | None = None, prob: float = 0.95
    ) -> Axes | Figure:
        """Means and intervals against rho: the axes of one estimand, or a figure of several."""
        rhos, found = pd.Index(self.rhos, name="rho"), self._estimands.find(estimand)

        def draw(i: int, panel: Axes) -> None:
            element, draws = self._estimands.elements[found[i]], self._draws[:, found[i]]
            curve = element.across(rhos, draws, curve=True)
            replace(curve, name=f"{curve.name}, finite sample").plot(panel, prob=prob)

        return draw_panels(len(found), draw, ax)

    def _report(self) -> Report:
        count = len(self.rhos)
        shown = evenly(count)
        rows = pd.Index([f"rho = {rho:.3g}" for rho in self.rhos[shown]])
        tables, hidden = self._estimands.tables(rows, self._draws[shown])
        notes = [self._verdict(i) for i in range(len(tables))]
        if len(shown) < count:
            notes.append(f"{len(shown)} of the {count:,} values are shown; to_frame() has all.")
        facts = {
            "Estimands": "finite-sample",
            "Grid": f"{count:,} values from {self.rhos[0]:.3g} to {self.rhos[-1]:.3g}",
        }
        return Report("Sensitivity to rho", facts, tables, [n for n in notes + hidden if n])

    def _verdict(self, i: int) -> str:
        element = self._estimands.elements[i]
        if (null := element.example.null) is None or np.isnan(self._draws[:, i]).any():
            return ""
        conclusion = Conclusion("excludes", null, 0.95)
        states = [conclusion.state(row) for row in self._draws[:, i]]
        start = f"The 95% interval of {element.label}"
        if len(changes := np.flatnonzero(np.diff(states))):
            low, high = self.rhos[changes[0] : changes[0] + 2]
            return (
                f"{start} {'stops' if states[0] else 'starts'} excluding {null:g} between "
                f"rho = {low:.3g} and {high:.3g}. Ask for tipping_point()."
            )
        return f"{start} {'excludes' if states[0] else 'includes'} {null:g} at every rho."
