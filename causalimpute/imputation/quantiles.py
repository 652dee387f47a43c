"""Quantiles of each row of a large table, without sorting it."""

from __future__ import annotations

import numpy as np

from causalimpute.arrays import Array, sorted_quantiles

_SORT_BELOW = 20_000
_MOST_LEVELS = 8
_MARGIN = 2.5  # either side of a rank, in units of the square root of the row's length


def row_quantiles(table: Array, q: Array) -> Array:
    """Linearly interpolated quantiles of (arms, draws, units) over units. Rows may be reordered.

    A quantile moves little from draw to draw. So one sorted row gives each a narrow bracket, and
    in the other rows only the values inside it need sorting.
    """
    size = table.shape[-1]
    if size < _SORT_BELOW or len(q) > _MOST_LEVELS:
        table.sort()
        return sorted_quantiles(table, q)
    quantiles = np.empty((*table.shape[:-1], len(q)))
    margin = _MARGIN / np.sqrt(size)
    for rows, found in zip(table, quantiles):
        brackets = None
        for row, out in zip(rows, found):
            if brackets is None or not _within(row, q * (size - 1), brackets, out):
                row.sort()
                out[:] = sorted_quantiles(row, q)
                brackets = sorted_quantiles(row, np.clip(q[:, None] + [-margin, margin], 0, 1))
    return quantiles


def _within(row: Array, positions: Array, brackets: Array, out: Array) -> bool:
    """Fill in the quantiles at these fractional ranks, if each lies in its bracket."""
    for i, (position, (low, high)) in enumerate(zip(positions.tolist(), brackets.tolist())):
        below = row < low
        position -= np.count_nonzero(below)
        below ^= row <= high
        inside = row.compress(below)
        if not 0 <= position <= len(inside) - 1:
            return False
        inside.sort()
        rank = int(position)
        out[i] = inside[rank] + (position - rank) * (
            inside[min(rank + 1, len(inside) - 1)] - inside[rank]
        )
    return True
