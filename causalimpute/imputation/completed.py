"""The completed table itself: as draws, as a frame, and as plots of single units."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, blocks, mean_and_interval
from causalimpute.display.canvas import caption
from causalimpute.display.forest import plot_forest
from causalimpute.display.missing_outcomes import plot_missing_outcomes
from causalimpute.effects.contrasts import arm_index, effect_label, unit_frame
from causalimpute.effects.domains import Domains
from causalimpute.estimate import labelled_draws
from causalimpute.exceptions import CausalImputeError, check_count, check_coverage, listing
from causalimpute.imputation.binary import PatternCounts
from causalimpute.imputation.counted import row_outcomes, rows_at_once, summarise_rows
from causalimpute.imputation.partitioned import lazy_frame, partitioned_sums
from causalimpute.imputation.sums import GaussianSums
from causalimpute.imputation.tables import Tables
from causalimpute.imputation.tiles import Assumptions
from causalimpute.imputation.totals import NoiseTotals, Statistic, Totals
from causalimpute.inference.datatree import datatree
from causalimpute.outcome_model import OutcomeModel

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

MAX_TABLE_VALUES = 250_000_000
_UNITS_RANKED = 2000


class CompletedTable:
    def __init__(
        self, model: OutcomeModel, assumptions: Assumptions, gaussian_sums: GaussianSums | None
    ) -> None:
        self._model, self._assumptions, self._gaussian_sums = model, assumptions, gaussian_sums
        self._design = model.design

    @cached_property
    def _tables(self) -> Tables:
        return Tables(self._model, self._assumptions, self._design.rows, self._totals)

    @cached_property
    def _totals(self) -> Totals | None:
        if (sums := self._gaussian_sums) is None:
            return PatternCounts.of(self._model, self._assumptions)
        return NoiseTotals(self._model, self._assumptions, self._design.rows, sums.noise)

    @property
    def averages_skip_units(self) -> bool:
        """Whether average effects come from totals, and so cost nothing for each unit."""
        if self._gaussian_sums is not None:
            return self._assumptions.shift is None
        return self._totals is not None

    @property
    def _is_counted(self) -> bool:
        return self._design.weighting.counted

    @property
    def _noun(self) -> str:
        return "row" if self._is_counted else "unit"

    @cached_property
    def _whole(self) -> xr.DataArray:
        whole = self.select()
        whole.values.flags.writeable = False  # y0 and y1 are views of it
        return whole

    @property
    def potential_outcomes(self) -> xr.DataArray:
        """Every unit's outcome under every arm, as (chain, draw, arm, unit)."""
        return self._whole

    @property
    def y0(self) -> xr.DataArray:
        """Outcomes under control, as (chain, draw, unit)."""
        return self._whole.isel(arm=0, drop=True).rename("y0")

    @property
    def y1(self) -> xr.DataArray:
        """Outcomes under treatment, as (chain, draw, unit), with ``arm`` if there are several."""
        treated = 1 if len(self._design.arms) == 2 else slice(1, None)
        return self._whole.isel(arm=treated, drop=True).rename("y1")

    @property
    def effects(self) -> xr.DataArray:
        """Unit effects, ``y1 - y0``."""
        return (self.y1 - self.y0).rename("effects")

    def select(self, units: Any = None, draws: int | None = None) -> xr.DataArray:
        """Part of `potential_outcomes`, when the whole is too large to hold.

        Parameters
        ----------
        units
            Labels of the data's index, or a boolean mask. All by default.
        draws
            How many evenly spaced draws to keep from each chain. All by default.
        """
        positions = None if units is None else self._positions(units)
        kept = None if draws is None else self._model.spaced(check_count("draws", draws))
        table = self._gather(positions, kept)
        index = self._design.rows.index
        coords = {
            "arm": arm_index(self._design),
            "unit": index if positions is None else index[positions],
        }
        chains = self._model.chains
        part = labelled_draws(table.transpose(1, 0, 2), chains, coords)
        if kept is not None:
            part = part.assign_coords(draw=kept[: len(kept) // chains])
        return part.rename("potential_outcomes")

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """The completed table, one row for each unit under the data's own index.

        The columns are ``arm``, ``observed``, and the posterior mean, ``_lower`` and ``_upper``
        end of ``y0``, ``y1`` and ``effect``. With more arms these are ``y[label]`` and
        ``effect[label]``. For a model of a Dask frame, the result is a lazy Dask frame.

        Under ``weights=`` a row's outcome is the mean over its units, and under ``trials=`` it is
        their number of events. A censored unit has no ``observed`` time, but a ``censored_at``.
        """
        summarise = partial(summarise_units, prob=(prob := check_coverage(prob)))
        if (source := self._design.partitions) is not None:
            return lazy_frame(
                source, self._model, self._gaussian_sums, self._assumptions, summarise
            )
        frame, follow_up = self._frame(prob), self._design.rows.follow_up
        if follow_up is not None:
            frame.insert(2, "censored_at", np.where(follow_up.censored, follow_up.time, np.nan))
        return frame

    def plot_units(self, units: Any = None, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Plot the intervals of unit effects, ranked if there are too many to name.

        By default it shows all units, or 2,000 of a larger experiment.
        """
        positions = None if units is None else self._positions(units)
        title = f"{self._noun.capitalize()} effects ({self._assumptions.copula.label})"
        if positions is None and len(self._design.rows.index) > _UNITS_RANKED:
            positions, title = self._some_units(_UNITS_RANKED), f"{title}, a sample"
        frame = self._frame(check_coverage(prob), positions)
        names = [name for name in frame if name.startswith("effect")][::3]
        ends = {"mean": "", "lower": "_lower", "upper": "_upper"}
        pieces = [pd.DataFrame({end: frame[n + ends[end]].values for end in ends}) for n in names]
        labels = frame.index.to_flat_index().rename(self._noun)
        if len(names) > 1:
            labels = pd.MultiIndex.from_product([arm_index(self._design)[1:].rename("arm"), labels])
        shown = pd.concat(pieces).set_axis(labels)
        counts_events = self._design.weighting.trials is not None
        label = f"effect on {self._design.outcome}" if counts_events else effect_label(self._design)
        ax = plot_forest(shown, title, label, 0.0, ax)
        caption(ax, f"Posterior means and {100 * prob:g}% intervals.")
        return ax

    def plot_missing(self, units: Any = None, ax: Axes | None = None) -> Axes:
        """Plot the predictive distributions of chosen units' missing outcomes; eight by default."""
        positions = self._some_units(8) if units is None else self._positions(units)
        if len(positions) > 40:
            raise CausalImputeError(f"Choose at most 40 units to plot, not {len(positions):,}.")
        rows, design = self._design.rows, self._design
        return plot_missing_outcomes(
            self._gather(positions, None),
            np.where(np.isnan(rows.known), -1, rows.arm)[rows.leading][positions],
            rows.index[positions].to_flat_index().rename(self._noun),
            [f"{design.treatment} = {arm}" for arm in design.arms],
            f"Missing outcomes ({self._assumptions.copula.label})",
            design.outcome,
            ax,
        )

    @property
    def idata(self) -> xr.DataTree:
        """The fit's DataTree, with ``y0``, ``y1`` and ``effects`` as its posterior predictive."""
        import xarray as xr

        predictive = xr.merge([self.y0, self.y1, self.effects])
        if "arm" in predictive.dims:  # the posterior's arms include control
            predictive = predictive.rename(arm="treated_arm")
        tree = datatree(self._model)
        tree["posterior_predictive"] = predictive
        return tree

    def _means(self, domains: Domains) -> Array:
        """The table's means: (draws, domains, arms)."""
        if domains.by is None:
            sums = self._stratum_sums
            sums = sums.reshape(-1, domains.count, *sums.shape[1:]).sum(axis=0)
        else:
            sums = self._sums(domains)
        return (sums / np.maximum(domains.sizes(), 1)[:, None, None]).transpose(2, 0, 1)

    @cached_property
    def _stratum_sums(self) -> Array:
        """(strata, arms, draws)."""
        if self._gaussian_sums is not None and self._assumptions.shift is None:
            return self._gaussian_sums.sums(self._assumptions.copula, self._assumptions.noise)
        return self._sums(None)

    def _sums(self, domains: Domains | None) -> Array:
        """Over domains, or else strata, from the tables themselves."""
        if (source := self._design.partitions) is not None:
            return partitioned_sums(
                source, self._model, self._gaussian_sums, self._assumptions, domains
            )
        rows, arms = self._design.rows, len(self._design.arms)
        if domains is None:
            return self._summed(rows.stratum(arms), 2 * arms)
        return self._summed(domains.codes(), domains.count)

    def _summed(self, code: Array, count: int, statistic: Statistic | None = None) -> Array:
        """Over the rows with each code: (count, arms or statistics, draws)."""
        sums = None if self._totals is None else self._totals.sums(code, count, statistic)
        return self._tables.sums(code, count, statistic) if sums is None else sums

    def _of_rows(self, positions: Array) -> Array:
        return row_outcomes(self._design.rows, self._totals, lambda: self._tables, positions)

    def _frame(self, prob: float, positions: Array | None = None) -> pd.DataFrame:
        if self._is_counted:
            return summarise_rows(self._model, self._of_rows, prob, positions)
        return summarise_units(self._tables, prob, positions)

    def _some_units(self, count: int) -> Array:
        """Units from the first chunk of every group, so that few tiles need be made."""
        if self._is_counted:
            last = len(self._design.rows.index) - 1
            return np.unique(np.linspace(0, last, count).round().astype(int))
        groups = [members for members in self._tables.groups if len(members)]
        if count < _UNITS_RANKED:
            shares = np.bincount(np.arange(count) * len(groups) // count).tolist()
        else:
            shares = [-(-count * len(members) // self._design.size) for members in groups]
        return np.sort(np.concatenate([members[:n] for members, n in zip(groups, shares)]))

    def _positions(self, units: Any) -> Array:
        index = self._design.rows.index
        if isinstance(units, pd.Series) and pd.api.types.infer_dtype(units.dropna()) == "boolean":
            units = _aligned_mask(units, index)
        several = pd.api.types.is_list_like(units) and not isinstance(units, tuple)
        labels = list(units) if several else [units]
        is_mask = all(isinstance(v, bool | np.bool_) for v in labels)
        if is_mask and len(labels) == len(index):
            positions = np.flatnonzero(labels)
        elif is_mask and labels and index.dtype != bool:
            raise CausalImputeError(
                f"The mask has {len(labels):,} values, and the model has {len(index):,} rows. Pass "
                "it as a Series, whose index allows for rows that were left out."
            )
        else:
            positions, absent = index.get_indexer_non_unique(labels)
            if len(absent):
                raise CausalImputeError(
                    f"No unit of the model has the index label "
                    f"{listing(labels[i] for i in absent)}."
                )
        if not len(positions):
            raise CausalImputeError("units= selects no unit.")
        return positions

    def _gather(self, positions: Array | None, draws: Array | None) -> Array:
        count = len(self._design.rows.index if positions is None else positions)
        shape = len(self._design.arms), self._model.size if draws is None else len(draws), count
        if np.prod(shape, dtype=float) > MAX_TABLE_VALUES:
            raise CausalImputeError(
                f"{shape[1]:,} draws of {count:,} units under {shape[0]} arms would take "
                f"{np.prod(shape, dtype=float) * 8e-9:,.1f} GB, past the limit of "
                f"{MAX_TABLE_VALUES * 8e-9:g} GB. Ask for chosen units, as "
                "imp.select(units=[...]), or fewer draws, as imp.select(draws=10). "
                "Estimands and to_frame() work at any size."
            )
        table = np.empty(shape)
        if self._is_counted:
            positions = np.arange(count) if positions is None else positions
            for block in blocks(count, rows_at_once(self._model)):
                found = self._of_rows(positions[block])
                table[:, :, block] = found if draws is None else found[:, draws]
            return table

        def store(where: Array, piece: Array) -> None:
            table[:, :, where] = piece

        self._tables.by_units(store, positions, draws)
        return table


def _aligned_mask(mask: pd.Series, index: pd.Index) -> pd.Series:
    """By label, with False for a unit whose entry is absent or missing."""
    if not mask.index.equals(index):
        if mask.index.has_duplicates:
            raise CausalImputeError(
                "units= is a mask whose index has repeated labels and differs from the model's, so "
                "it cannot be matched to the units. Fit data.reset_index(drop=True), and mask that."
            )
        mask = mask.reindex(index)
    return mask.astype("boolean").fillna(False)


def summarise_units(tables: Tables, prob: float, positions: Array | None = None) -> pd.DataFrame:
    design, rows = tables.model.design, tables.rows
    chosen = slice(None) if positions is None else positions
    y, arm = rows.known[chosen], rows.arm[chosen]
    summaries = np.empty((len(y), 2 * tables.arms - 1, 3))

    def summarise(where: Array, table: Array) -> None:
        own = -1 if np.isnan(y[where]).any() else arm[where[0]]
        for piece in blocks(len(where), 64):
            rows = where[piece]
            for k in range(tables.arms):
                known = k == own
                summaries[rows, k] = (
                    y[rows, None] if known else mean_and_interval(table[k, :, piece], prob)
                )
            for k in range(1, tables.arms):
                # Against an observed value, an effect is a shift of the imputed one.
                if own == 0:
                    effect = summaries[rows, k] - y[rows, None]
                elif own == k:
                    effect = y[rows, None] - summaries[rows, 0][:, [0, 2, 1]]
                else:
                    effect = mean_and_interval(table[k, :, piece] - table[0, :, piece], prob)
                summaries[rows, tables.arms + k - 1] = effect

    tables.by_units(summarise, positions)
    frame = unit_frame(design, summaries, rows.data.index[chosen])
    frame.insert(0, "arm", arm_index(design)[arm].array)
    frame.insert(1, "observed", y)
    return frame
