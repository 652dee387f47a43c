"""Quantiles of each row of a large table, without sorting it."""

from collections.abc import Sequence

import numpy as np

from causalimpute.arrays import Array, sorted_quantiles

_SORT_BELOW = 20_000
_MOST_LEVELS = 8
_MARGIN = 2.5  # either side of a rank, in units of the square root of the row's length


def row_quantiles(table: Array, q: Array, constant: Sequence[slice]) -> Array:
    """Linearly interpolated quantiles of (arms, draws, units) over units. Rows may be reordered.

    A quantile moves little from draw to draw. So one sorted row gives each a narrow bracket, and
    in the other rows only the values inside it need sorting. Each arm's `constant` units are the
    same in every draw, and are looked at once.
    """
    size = table.shape[-1]
    if size < _SORT_BELOW or len(q) > _MOST_LEVELS:
        table.sort()
        return sorted_quantiles(table, q)
    quantiles = np.empty((*table.shape[:-1], len(q)))
    ranks, margin = (q * (size - 1)).tolist(), _MARGIN / np.sqrt(size)
    for rows, found, same in zip(table, quantiles, constant):
        brackets: list[_Bracket] = []
        for row, out in zip(rows, found):
            varying = [piece for piece in (row[: same.start], row[same.stop :]) if len(piece)]
            values = [bracket.quantile(varying, rank) for bracket, rank in zip(brackets, ranks)]
            if values and None not in values:
                out[:] = values
                continue
            ordered = np.sort(row)
            out[:] = sorted_quantiles(ordered, q)
            ends = sorted_quantiles(ordered, np.clip(q[:, None] + [-margin, margin], 0, 1))
            brackets = [_Bracket(low, high, row[same]) for low, high in ends.tolist()]
    return quantiles


class _Bracket:
    def __init__(self, low: float, high: float, constant: Array) -> None:
        self.low, self.high = low, high
        self.constant = self._split(constant)

    def _split(self, values: Array) -> tuple[int, Array]:
        """How many values lie below the bracket, and those that lie in it."""
        mask = values < self.low
        below = int(np.count_nonzero(mask))
        mask ^= values <= self.high
        return below, values.compress(mask)

    def quantile(self, varying: list[Array], rank: float) -> float | None:
        """The value at a fractional rank of the whole row, if it lies in the bracket."""
        below, pieces = zip(self.constant, *map(self._split, varying))
        inside, rank = np.concatenate(pieces), rank - sum(below)
        if not 0 <= rank <= len(inside) - 1:
            return None
        inside.partition(above := min(int(rank) + 1, len(inside) - 1))
        low, high = inside[: int(rank) + 1].max(), inside[above]
        return low + (rank - int(rank)) * (high - low)
