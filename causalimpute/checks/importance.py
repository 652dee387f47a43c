"""Which covariates move the baseline of a `flex()` surface, and which move the effect."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, generator, mean_and_interval
from causalimpute.display.canvas import caption
from causalimpute.display.forest import plot_forest
from causalimpute.display.report import Report, Reported, interval_names
from causalimpute.exceptions import CausalImputeError, check_coverage
from causalimpute.parallel import serial_blas
from causalimpute.posterior import Posterior
from causalimpute.spec import Regression
from causalimpute.surfaces.features import Features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNITS, _DRAWS = 2000, 400
_MOST_SHOWN = 10
_SCORE = "(propensity score)"
_ROLES = "baseline", "effect"


class Importance(Reported):
    """How far each covariate of ``flex()`` moves the surface. Made by `Results.importance`."""

    def __init__(self, posterior: Posterior, prob: float) -> None:
        self._prob, self._outcome = check_coverage(prob), posterior.design.outcome
        regressions = posterior.spec.regressions
        if not regressions[0].is_flexible:
            raise CausalImputeError(
                "importance() describes a flex() term. Fit one, as y ~ treat * flex(.); for the "
                "terms of this formula, see summary() and effect_curve()."
            )
        scales = dict.fromkeys(regression.part.scale for regression in regressions)
        self._scale = f"the {' and '.join(scales)} scale"
        tables = {
            posterior.spec.labelled(regression, (role,))[0]: table
            for regression in regressions
            for role, table in _tables(posterior, regression, self._prob).items()
        }
        self._frame = pd.concat(tables, names=["part", "covariate"])

    def to_frame(self) -> pd.DataFrame:
        """Every covariate, largest first, under ``"baseline"`` and under ``"effect"``."""
        return self._frame.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """The leading covariates' sizes, with intervals."""
        shown = self._frame.groupby(level=0, sort=False).head(_MOST_SHOWN // 2 + 1)
        surfaces, covariates = self._frame.index.unique(0), shown.index.unique(1)
        frame = self._frame.loc[pd.MultiIndex.from_product([surfaces, covariates])]
        label = f"SD that the covariate accounts for, on {self._scale}"
        title = f"What moves {self._outcome}"
        ax = plot_forest(frame.rename_axis([None, None]), title, label, 0.0, ax, by_colour=True)
        caption(ax, f"Posterior means and {100 * self._prob:g}% intervals.")
        return ax

    def _report(self) -> Report:
        names = interval_names(self._prob)
        tables = {
            str(surface).capitalize(): own.droplevel(0).head(_MOST_SHOWN).rename(columns=names)
            for surface, own in self._frame.groupby(level=0, sort=False)
        }
        notes = [
            f"Each size is the SD that a covariate accounts for, on {self._scale}, with its "
            "interactions. The baseline is the outcome under control.",
            "A size is never zero: for a covariate that does nothing, it shows what the data "
            "cannot rule out.",
            "Correlated covariates can stand in for each other, and none is shown to be a cause.",
        ]
        if len(self._frame) > sum(map(len, tables.values())):
            notes.append("The other covariates are in to_frame().")
        return Report(f"What moves {self._outcome}", tables=tables, notes=notes)


@serial_blas()
def _tables(posterior: Posterior, regression: Regression, prob: float) -> dict[str, pd.DataFrame]:
    """Total effects in Sobol's sense, from giving each unit another's value of the covariate."""
    term = next(term for term in regression.surfaces if term.design_inputs.flexible)
    rows, surface = posterior.design.rows, term.surface
    chosen = generator(0).choice(len(rows.y), _UNITS, p=rows.sizes / rows.sizes.sum())
    inputs = term.inputs(rows.units.basis[chosen])
    names = np.array([*term.design_inputs.covariates, *[_SCORE] * len(inputs)][: len(inputs)])
    values = posterior.values_of(regression)
    on_columns = term.on_columns(values)[:, posterior.spaced(_DRAWS // posterior.chains + 1)]
    by_role = on_columns[:1], on_columns[1:] - on_columns[0]

    functions = cast(Features, surface.functions)
    found: dict[str, dict[str, Array]] = {role: {} for role in _ROLES}
    for name in dict.fromkeys(names.tolist()):
        involved = np.isin(functions.inputs, np.flatnonzero(names == name)).any(axis=1)
        features = functions.take(involved)
        swapped = np.where((names == name)[:, None], np.roll(inputs, 1, axis=1), inputs)
        change = features.columns(swapped) - features.columns(inputs)
        form = change @ change.T / (2 * _UNITS)
        for role, draws in zip(_ROLES, by_role):
            own = draws[:, :, involved]
            size = np.sqrt(np.maximum(np.sum(own @ form * own, axis=2).mean(axis=0), 0))
            found[role][name] = mean_and_interval(size[:, None], prob)[0]
    columns = ["mean", "lower", "upper"]
    return {
        role: pd.DataFrame.from_dict(found[role], "index", columns=columns).sort_values(
            "mean", ascending=False
        )
        for role in _ROLES[: 1 + term.design_inputs.crossed]
    }
