"""The completed table in the user's rows, where a row stands for many units."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, blocks, mean_and_interval
from causalimpute.design import Rows
from causalimpute.effects.contrasts import arm_index, unit_frame
from causalimpute.imputation.tables import Tables
from causalimpute.imputation.totals import Totals
from causalimpute.outcome_model import OutcomeModel

_VALUES_AT_ONCE = 2**25


def rows_at_once(model: OutcomeModel) -> int:
    return _VALUES_AT_ONCE // (model.size * len(model.design.arms))


def row_outcomes(
    rows: Rows, totals: Totals | None, tables: Callable[[], Tables], positions: Array
) -> Array:
    """Of the user's rows at `positions`: (arms, draws, rows).

    An outcome is the mean over the row's units, or under trials= their total.
    """
    distinct, again = np.unique(positions, return_inverse=True)
    code = np.full(len(rows.index), -1)
    code[distinct] = np.arange(len(distinct))
    code = code if rows.source is None else code[rows.source]
    sums = None if totals is None else totals.sums(code, len(distinct))
    if sums is None:
        sums = _from_units(tables(), code, len(distinct))
    if rows.source is None:
        sums /= rows.sizes[distinct, None, None]
    # Adding up and dividing would leave rounding error in what was observed.
    y, arm = rows.per_row(rows.known)[distinct], rows.arm[rows.leading][distinct]
    seen = np.flatnonzero(~np.isnan(y))
    sums[seen, arm[seen]] = y[seen, None]
    return sums[again].transpose(1, 2, 0)


def _from_units(tables: Tables, code: Array, count: int) -> Array:
    units = tables.units_of(np.flatnonzero(code >= 0))
    owner, pieces = code[tables.row[units]], {}

    def add(where: Array, table: Array) -> None:
        starts = np.flatnonzero(np.diff(owner[where], prepend=-1))
        pieces[where[0]] = owner[where[starts]], np.add.reduceat(table, starts, axis=2)

    tables.by_units(add, units)
    sums = np.zeros((count, tables.arms, tables.model.size))
    for first in sorted(pieces):  # in an order that threads do not change
        found, values = pieces.pop(first)
        sums[found] += values.transpose(2, 0, 1)
    return sums


def summarise_rows(
    model: OutcomeModel, outcomes: Callable[[Array], Array], prob: float, positions: Array | None
) -> pd.DataFrame:
    design, rows = model.design, model.design.rows
    positions = np.arange(len(rows.index)) if positions is None else positions
    summaries = []
    for block in blocks(len(positions), rows_at_once(model)):
        table = outcomes(positions[block])
        columns = *table, *(outcome - table[0] for outcome in table[1:])
        summaries.append(np.stack([mean_and_interval(draws, prob) for draws in columns], axis=1))
    frame = unit_frame(design, np.concatenate(summaries), rows.index[positions])
    frame.insert(0, "arm", arm_index(design)[rows.arm[rows.leading][positions]].array)
    frame.insert(1, "observed", rows.per_row(rows.known)[positions])
    return frame
