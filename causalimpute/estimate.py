"""The posterior of any estimand."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partialmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arithmetic import combined, sentences, with_number
from causalimpute.arrays import Array, mean_and_interval
from causalimpute.display.estimates import plot_estimate
from causalimpute.display.report import Report, Reported, interval_names
from causalimpute.exceptions import (
    CausalImputeError,
    check_coverage,
    check_flag,
    check_number,
    unknown,
)

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

UNSTABLE_MEAN = "A median stands where a few extreme draws would decide the mean."


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Reported):
    """Draws of an estimand, with their summaries.

    Summaries of a single number are floats. An estimand with dimensions (``arm``, ``group``,
    ``q``) gives a pandas Series labelled by them.

    ``+``, ``-``, ``*`` and ``/`` work draw by draw, with numbers and with estimates of the same
    fit, and give an `Estimate`.

    Examples
    --------
    >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    >>> effect = res.ate()
    >>> round(effect.mean, -2), round(effect.sd, -2), effect.prob_above(0) > 0.99
    (1800.0, 700.0, True)
    >>> by = res.ate(by="married")
    >>> (by.sel(married=1) - by.sel(married=0)).draws.dims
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
    fit: Hashable = field(default_factory=uuid.uuid4)  # the `OutcomeModel.identity` behind it
    joint: Hashable = None  # shared by draws that were made together; None for the model's own
    relative: bool = False  # whether it is a lift, which plots show as a percentage
    long_tailed: bool = False  # whether it is known to have no mean, whatever these draws show
    sizes: Array | None = None  # (*dimensions): the units in each subgroup
    overall: Estimate | None = None  # the same over all subgroups together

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
        summary = mean_and_interval(self.columns, check_coverage(prob))
        return self._shaped(summary[:, 1]), self._shaped(summary[:, 2])

    def prob_above(self, x: float = 0) -> Any:
        """The posterior probability that the estimand exceeds `x`."""
        return self._shaped((self.values > check_number("x", x)).mean(axis=0))

    def prob_below(self, x: float = 0) -> Any:
        """The posterior probability that the estimand is less than `x`."""
        return self._shaped((self.values < check_number("x", x)).mean(axis=0))

    def prob_between(self, a: float, b: float) -> Any:
        """The posterior probability that the estimand lies from `a` to `b`, both included."""
        if check_number("a", a) > check_number("b", b):
            raise CausalImputeError(f"Give the lower end first, as prob_between({b}, {a}).")
        return self._shaped(((self.values >= a) & (self.values <= b)).mean(axis=0))

    def expected_loss(self, *, higher_is_better: bool = True) -> Any:
        """What choosing the treatment is expected to lose: the mean of ``max(-effect, 0)``.

        For a ratio it is the shortfall from 1. ``higher_is_better=False`` gives the loss for a
        bad outcome, which for a good one is the loss from keeping control.
        """
        if self.null is None:
            raise CausalImputeError(
                f"An expected loss needs a comparison, and {self.name} is none. Use ate() or "
                "lift(), or subtract what it must beat."
            )
        sign = 1 if check_flag("higher_is_better", higher_is_better) else -1
        return self._shaped(np.maximum(sign * (self.null - self.values), 0).mean(axis=0))

    def sel(self, **labels: Any) -> Estimate:
        """One label of some dimensions, as ``sel(arm="small")`` or ``sel(q=0.5)``.

        A subgroup is chosen by ``group``, or by the name of a column of ``by``.
        """
        chosen = self
        for key, label in labels.items():
            chosen = chosen._select(key, label)
        return replace(chosen, name=f"{self.name} [{', '.join(map(str, labels.values()))}]")

    def _select(self, key: str, label: Any) -> Estimate:
        dims = {name: dim for dim, index in self.coords.items() for name in index.names if name}
        if (dim := key if key in self.coords else dims.get(key)) is None:
            raise unknown("dimension", key, dict.fromkeys([*self.coords, *dims]))
        coords, axis = dict(self.coords), list(self.coords).index(dim)
        one_of_several = coords[dim].nlevels > 1 and key != dim
        known = (coords[dim].get_level_values(key) if one_of_several else coords[dim]).tolist()
        if label not in known:
            raise unknown(key, label, dict.fromkeys(known))
        at: Any = known.index(label)
        if one_of_several:
            at = [i for i, other in enumerate(known) if other == label]
            coords[dim] = coords[dim][at].droplevel(key)
        else:
            del coords[dim]
        modelled, sizes = (
            None if marks is None else np.asarray(marks.take(at, axis))
            for marks in (self.modelled, self.sizes)
        )
        overall = self.overall.sel(**{key: label}) if self.overall and dim != "group" else None
        values = self.values.take(at, 1 + axis)
        return replace(
            self, values=values, coords=coords, modelled=modelled, sizes=sizes, overall=overall
        )

    __add__, __radd__ = partialmethod(combined, "+"), partialmethod(with_number, "+", True)
    __sub__, __rsub__ = partialmethod(combined, "-"), partialmethod(with_number, "-", True)
    __mul__, __rmul__ = partialmethod(combined, "*"), partialmethod(with_number, "*", True)
    __truediv__ = partialmethod(combined, "/")
    __rtruediv__ = partialmethod(with_number, "/", True)
    __array_ufunc__, __pandas_priority__ = None, 5000  # so that NumPy and pandas defer to these

    def __neg__(self) -> Estimate:
        return replace(self * -1, name=f"-({self.name})", relative=self.relative)

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """One row for each element: ``mean``, ``sd``, ``lower``, ``upper`` and ``prob_above``.

        The last is the probability of exceeding no effect, which for a ratio is 1. If the model
        had to answer for some subgroups, ``source`` is ``"model"`` for those and ``"design"`` for
        the others. If a few extreme draws sway a mean, there is a ``median`` too. Any caveat is
        in ``note``.
        """
        mean, lower, upper = mean_and_interval(self.columns, check_coverage(prob)).T
        sd = self.columns.std(axis=0, ddof=1)
        frame = pd.DataFrame({"mean": mean, "sd": sd, "lower": lower, "upper": upper}, self._index)
        if self._unstable.any():
            frame.insert(0, "median", np.median(self.columns, axis=0))
        if self.null is not None:
            frame["prob_above"] = (self.columns > self.null).mean(axis=0)
        if self.modelled is not None:
            frame["source"] = np.where(self.modelled.ravel(), "model", "design")
        if self.notes:
            frame["note"] = [
                sentences([self.note, UNSTABLE_MEAN * bool(u)]) for u in self._unstable
            ]
        return frame

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """A forest of subgroups or of many elements, densities of a few, or a curve."""
        frame, overall = self.to_frame(prob), self.overall and self.overall.to_frame(prob)
        if self.sizes is not None and "group" in self.coords:
            frame["units"] = self.sizes.ravel()
        dims = [dim for dim, index in self.coords.items() for _ in range(index.nlevels)]
        axis = self.axis_label, self.null, self.scale
        return plot_estimate(self.columns, frame, overall, dims, self.name, *axis, prob, ax)

    @property
    def scale(self) -> str:
        """That of its plots: ``"log"`` for a ratio, ``"percent"`` for a lift, or ``"linear"``."""
        if self.null == 1 and (self.values > 0).all():
            return "log"
        return "percent" if self.relative else "linear"

    @property
    def columns(self) -> Array:
        """The draws as (draws, elements)."""
        return self.values.reshape(len(self.values), -1)

    @property
    def notes(self) -> list[str]:
        """The caveats that belong under any table of this estimate."""
        return [note for note in (self.note, UNSTABLE_MEAN * bool(self._unstable.any())) if note]

    @cached_property
    def _unstable(self) -> Array:
        """Where the SD exceeds the whole 95% interval, so that the mean changes with the seed."""
        _, lower, upper = mean_and_interval(self.columns, 0.95).T
        with np.errstate(all="ignore"):
            return (upper > lower) & (self.long_tailed | (self.columns.std(axis=0) > upper - lower))

    @property
    def _index(self) -> pd.Index:
        indexes = [
            index if index.nlevels > 1 else index.rename(index.name or dim)
            for dim, index in self.coords.items()
        ]
        if len(indexes) < 2:
            return indexes[0] if indexes else pd.Index([self.name])
        positions = np.indices(self.values.shape[1:]).reshape(len(indexes), -1)
        return pd.MultiIndex.from_arrays(
            [
                index.get_level_values(level)[at]
                for index, at in zip(indexes, positions)
                for level in range(index.nlevels)
            ]
        )

    def _shaped(self, summary: Array) -> Any:
        if self.coords:
            return pd.Series(summary.ravel(), self._index, name=self.name)
        return summary.item()

    def table(self, prob: float = 0.95) -> pd.DataFrame:
        """The frame as reports show it."""
        names = interval_names(prob) | {"prob_above": f"P(>{self.null or 0:g})"}
        table = self.to_frame(prob).drop(columns="note", errors="ignore").rename(columns=names)
        if "median" in table:
            table["median"] = table["median"].where(self._unstable)
            table.loc[self._unstable, ["mean", "sd"]] = np.nan
        return table

    def _report(self) -> Report:
        title = f"{self.name}: {self.axis_label}" if self.axis_label else self.name
        table = self.table() if self.coords else self.table().set_axis([""])
        return Report(title, tables={"": table}, notes=self.notes)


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
