"""Quantiles of each row of a large table, without sorting it."""

from __future__ import annotations

import numpy as np

from causalimpute.arrays import Array, sorted_quantiles

_SORT_BELOW = 4000


def row_quantiles(table: Array, q: Array) -> Array:
    """Linearly interpolated quantiles along the last axis. The table's rows are reordered."""
    size = table.shape[-1]
    if size < _SORT_BELOW or len(q) > 12:
        table.sort()
        return sorted_quantiles(table, q)
    position = q * (size - 1)
    low = np.floor(position).astype(int)
    ranks = np.unique(low)
    _select(table, 0, size, ranks)
    # After the selection, the next order statistic is the least value up to the next rank.
    ends = np.append(ranks[1:] + 1, size)
    following = [table[..., min(r + 1, size - 1) : end].min(axis=-1) for r, end in zip(ranks, ends)]
    above = np.stack(following, axis=-1)[..., np.searchsorted(ranks, low)]
    return table[..., low] + (position - low) * (above - table[..., low])


def _select(table: Array, start: int, stop: int, ranks: Array) -> None:
    """Put these ranks in place, one at a time: NumPy vectorises only a single partition."""
    if len(ranks):
        middle = len(ranks) // 2
        table[..., start:stop].partition(ranks[middle] - start)
        _select(table, start, ranks[middle], ranks[:middle])
        _select(table, ranks[middle] + 1, stop, ranks[middle + 1 :])
