"""The posterior of any estimand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, mean_and_interval
from causalimpute.display.estimates import plot_curves, plot_densities, plot_forest
from causalimpute.display.report import Report, Reported
from causalimpute.exceptions import check_number, check_probability, unknown

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_MOST_DENSITIES = 5
UNSTABLE_MEAN = "A median stands where a few extreme draws would decide the mean."


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Reported):
    """Draws of an estimand, with their summaries.

    Summaries of a single number are floats. An estimand with dimensions (``arm``, ``group``,
    ``q``) gives a pandas Series labelled by them.

    Examples
    --------
    >>> effect = ci.Model("re78 ~ treat", nsw).fit(random_seed=1).ate()
    >>> round(effect.mean, -2), round(effect.sd, -2), effect.prob_above(0) > 0.99
    (1800.0, 700.0, True)
    >>> effect.draws.dims
    ('chain', 'draw')
    """

    values: Array  # (chains * draws, *dimensions)
    chains: int
    name: str
    coords: Mapping[str, pd.Index] = field(default_factory=dict)
    axis_label: str = ""  # what the values measure
    null: float | None = 0.0  # the value that means no effect
    note: str = ""
    modelled: Array | None = None  # (*dimensions): where the design was too weak to decide

    @property
    def draws(self) -> xr.DataArray:
        """The draws, with dimensions (chain, draw, ...)."""
        return labelled_draws(self.values.copy(), self.chains, self.coords).rename(self.name)

    @property
    def mean(self) -> Any:
        """The posterior mean."""
        return self._shaped(self.values.mean(axis=0))

    @property
    def median(self) -> Any:
        """The posterior median."""
        return self._shaped(np.median(self.values, axis=0))

    @property
    def sd(self) -> Any:
        """The posterior standard deviation."""
        return self._shaped(self.values.std(axis=0, ddof=1))

    def interval(self, prob: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the equal-tailed interval that holds `prob`."""
        summary = mean_and_interval(self.columns, check_probability("prob", prob))
        return self._shaped(summary[:, 1]), self._shaped(summary[:, 2])

    def prob_above(self, x: float = 0) -> Any:
        """The posterior probability that the estimand exceeds `x`."""
        return self._shaped((self.values > check_number("x", x)).mean(axis=0))

    def sel(self, **labels: Any) -> Estimate:
        """One label of some dimensions, as ``sel(arm="small")`` or ``sel(q=0.5)``."""
        values, coords, modelled = self.values, dict(self.coords), self.modelled
        for dim, label in labels.items():
            if dim not in coords:
                raise unknown("dimension", dim, coords)
            if label not in (known := coords[dim].tolist()):
                raise unknown(dim, label, known)
            at, axis = known.index(label), list(coords).index(dim)
            values = values.take(at, axis=1 + axis)
            modelled = None if modelled is None else np.asarray(modelled.take(at, axis=axis))
            del coords[dim]
        name = f"{self.name} [{', '.join(map(str, labels.values()))}]"
        return replace(self, values=values, coords=coords, name=name, modelled=modelled)

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """One row for each element: ``mean``, ``sd``, ``lower`` and ``upper``.

        If the model had to answer for some subgroups, ``source`` is ``"model"`` for those and
        ``"design"`` for the others. If a few extreme draws sway a mean, there is a ``median`` too.
        """
        mean, lower, upper = mean_and_interval(self.columns, check_probability("prob", prob)).T
        sd = self.columns.std(axis=0, ddof=1)
        frame = pd.DataFrame({"mean": mean, "sd": sd, "lower": lower, "upper": upper}, self._index)
        if self._unstable.any():
            frame.insert(0, "median", np.median(self.columns, axis=0))
        if self.modelled is not None:
            frame["source"] = np.where(self.modelled.ravel(), "model", "design")
        return frame

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Densities of a few elements, intervals of many, or a curve along ``q`` or ``x``."""
        frame, title, label = self.to_frame(prob), self.name, self.axis_label
        if "median" in frame:
            frame["mean"], title = frame["median"], f"{title}: medians"
        along = [i for i, dim in enumerate(self.coords) if dim in ("q", "x")]
        if along and len(list(self.coords.values())[along[0]]) > 1:
            return plot_curves(frame, along[0], title, label, self.null, ax)
        if len(frame) > _MOST_DENSITIES or "median" in frame or self.modelled is not None:
            return plot_forest(frame, title, label, self.null, ax)
        return plot_densities(self.columns, frame, title, label, self.null, ax)

    @property
    def columns(self) -> Array:
        """The draws as (draws, elements)."""
        return self.values.reshape(len(self.values), -1)

    @cached_property
    def _unstable(self) -> Array:
        """Where the SD exceeds the whole 95% interval, so that the mean changes with the seed."""
        _, lower, upper = mean_and_interval(self.columns, 0.95).T
        with np.errstate(all="ignore"):
            return (upper > lower) & (self.columns.std(axis=0) > upper - lower)

    @property
    def _index(self) -> pd.Index:
        indexes = [index.rename(index.name or dim) for dim, index in self.coords.items()]
        if len(indexes) > 1:
            return pd.MultiIndex.from_product(indexes)
        return indexes[0] if indexes else pd.Index([self.name])

    def _shaped(self, summary: Array) -> Any:
        if self.coords:
            return pd.Series(summary.ravel(), self._index, name=self.name)
        return summary.item()

    def table(self) -> pd.DataFrame:
        """The frame as reports show it."""
        table = self.to_frame().rename(columns={"lower": "2.5%", "upper": "97.5%"})
        if "median" in table:
            table["median"] = table["median"].where(self._unstable)
            table.loc[self._unstable, ["mean", "sd"]] = np.nan
        if self.null is not None:
            table[f"P(>{self.null:g})"] = (self.columns > self.null).mean(axis=0)
        return table

    def _report(self) -> Report:
        title = f"{self.name}: {self.axis_label}" if self.axis_label else self.name
        table = self.table() if self.coords else self.table().set_axis([""])
        notes = [self.note, UNSTABLE_MEAN * bool(self._unstable.any())]
        return Report(title, tables={"": table}, notes=[note for note in notes if note])


def labelled_draws(values: Array, chains: int, coords: Mapping[str, pd.Index]) -> xr.DataArray:
    """An array whose first axis is the chains end to end, as (chain, draw, ...)."""
    import xarray as xr

    values = values.reshape(chains, -1, *values.shape[1:])
    labels = {dim: plain_labels(index) for dim, index in coords.items()}
    steps = {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}
    return xr.DataArray(values, steps | labels, ("chain", "draw", *coords))


def plain_labels(index: pd.Index) -> Any:
    """Labels as xarray takes them, without the user's names, which could clash with ours."""
    index = index.to_flat_index()
    if isinstance(index, pd.CategoricalIndex) or isinstance(index.dtype, pd.StringDtype):
        return np.asarray(index, object)
    return index.rename(None)
