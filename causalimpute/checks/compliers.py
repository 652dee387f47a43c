"""Who complies: the strata's covariate means beside everyone's."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, mean_and_interval
from causalimpute.compliance.effects import Compliance
from causalimpute.display.canvas import caption
from causalimpute.display.forest import plot_forest
from causalimpute.display.report import Report, Reported, interval_names
from causalimpute.exceptions import CausalImputeError, check_coverage
from causalimpute.model_free.covariates import find_covariates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLOTTED = 20
_MOST_VALUES, _LEAST_DRAWS = 40_000_000, 400


class Compliers(Reported):
    """The covariates' means in each stratum. Made by `Results.compliers`.

    Examples
    --------
    >>> data = nsw.assign(took=nsw.treat * (nsw.age + nsw.index % 15 > 28))
    >>> res = ci.Model("re78 ~ treat + age", data, received="took").fit(random_seed=1)
    >>> res.compliers().to_frame().set_index("stratum")["mean"].round().to_dict()
    {'everyone': 25.0, 'complier': 29.0, 'never': 20.0}
    """

    def __init__(self, compliance: Compliance) -> None:
        model, rows = compliance.model, compliance.design.rows
        if not (covariates := find_covariates(model.design)):
            raise CausalImputeError(
                "The formula has no covariates to describe the compliers by. Add some, or ask for "
                'the shares in each subgroup, as strata(by="sex").'
            )
        first, cell = replace(rows.units, received=None).distinct()
        weight, units = np.bincount(cell, rows.mass).astype(float), rows.units.take(first)
        values = np.column_stack([covariate.centred[first] for covariate in covariates])
        model = model.thin(max(_MOST_VALUES // len(first), _LEAST_DRAWS) // model.chains + 1)

        def work(draws: slice) -> Array:
            weights = np.stack(list(model.shares(units, draws).values()), axis=1) * weight
            return weights @ values / weights.sum(axis=2, keepdims=True)

        centre = np.average(values, axis=0, weights=weight)
        self._names, self._strata = [c.name for c in covariates], model.family.strata
        self._everyone = centre + [covariate.origin for covariate in covariates]
        self._sd = np.sqrt(np.average((values - centre) ** 2, axis=0, weights=weight))
        self._gaps = model.over_draws(len(first), work, "Averaging") - centre

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``covariate`` and ``stratum``, with ``"everyone"`` first.

        ``mean``, ``lower`` and ``upper`` describe the covariate's mean over such units.
        """
        gaps = np.pad(self._gaps, [(0, 0), (1, 0), (0, 0)])
        draws = (self._everyone + gaps).swapaxes(1, 2).reshape(len(gaps), -1)
        labels = [self._names, ["everyone", *self._strata]]
        index = pd.MultiIndex.from_product(labels, names=["covariate", "stratum"])
        summaries = mean_and_interval(draws, check_coverage(prob))
        return pd.DataFrame(summaries, index, ["mean", "lower", "upper"]).reset_index()

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Each stratum's distance from everyone, for the covariates where that is largest."""
        gaps = self._gaps / np.where(self._sd > 0, self._sd, 1)
        most = _MOST_PLOTTED * 2 // max(len(self._strata), 2)
        shown = np.argsort(-np.abs(gaps[:, 0].mean(axis=0)), kind="stable")[:most]
        labels = [self._strata, [self._names[j] for j in shown]]
        index = pd.MultiIndex.from_product(labels, names=["", "covariate"])
        summaries = mean_and_interval(gaps[..., shown].reshape(len(gaps), -1), check_coverage(prob))
        frame = pd.DataFrame(summaries, index, ["mean", "lower", "upper"])
        label = "Difference from everyone's mean, in SDs"
        ax = plot_forest(frame, "Who complies", label, 0.0, ax, by_colour=len(shown) > 1)
        caption(ax, f"Means and {100 * prob:g}% intervals.")
        return ax

    def _report(self) -> Report:
        frame = self.to_frame().set_index(["covariate", "stratum"])
        table = frame["mean"].unstack(sort=False).rename_axis(columns=None)
        ends = frame.xs("complier", level="stratum")[["lower", "upper"]]
        ends = ends.rename(columns=interval_names(0.95)).add_prefix("complier ")
        note = (
            "Each unit counts by the model's chance of the stratum given its covariates. The CACE "
            "is the effect for units like the compliers."
        )
        return Report("Who complies: covariate means", {}, {"": table.join(ends)}, [note])
