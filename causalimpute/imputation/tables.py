"""The completed table of every draw, made a tile at a time and never held whole.

A tile is a block of draws by a chunk of one stratum's units, with a random stream of its own. So
any estimand sees the same numbers, whether it walks by draw or by unit, on however many threads.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from causalimpute.arrays import Array, Stream, blocks, generator
from causalimpute.design import Rows
from causalimpute.design.r_factors import members_of
from causalimpute.imputation.tiles import Assumptions, Tiler
from causalimpute.imputation.totals import Filler, Statistic, Totals
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import map_threads

_CHUNK = 2048
_LONG_RUN = 16


@dataclass(frozen=True)
class Chunk:
    number: int
    stratum: int
    group: int  # the units that share a total
    within: int  # its number among the group's chunks
    span: slice  # of the units sorted by stratum
    members: Array


class Tables:
    """Of every unit. Those of a row that stands for several are numbered in a run."""

    def __init__(
        self,
        model: OutcomeModel,
        assumptions: Assumptions,
        rows: Rows,
        totals: Totals | None,
        partition: int = 0,
    ) -> None:
        """The tables add up to `totals`, and `partition` keys their streams."""
        self.model, self.assumptions, self.rows = model, assumptions, rows
        self.totals, self.partition, self.arms = totals, partition, len(model.design.arms)
        self.row = np.arange(len(rows.y)) if rows.count is None else rows.row_of_units()
        self._recorded = rows.recorded
        self.size, strata = len(self.row), rows.stratum(self.arms)
        self.groups = members_of(strata, 2 * self.arms) if totals is None else totals.cells
        if totals is not None and totals.by_row:
            self.groups = list(np.concatenate(self.groups)[:, None])
        if rows.count is not None:
            self.groups = [self.units_of(members) for members in self.groups]
        self.chunks: list[Chunk] = []
        start = 0
        for group, members in enumerate(self.groups):
            for within, piece in enumerate(blocks(len(members), _CHUNK)):
                span = slice(start + piece.start, start + piece.stop)
                number, stratum = len(self.chunks), int(strata[self.row[members[0]]])
                self.chunks.append(Chunk(number, stratum, group, within, span, members[piece]))
            start += len(members)
        draws = max(2**17 // min(max(self.size, 1), 2 * _CHUNK), 1)
        self.blocks = blocks(model.size, min(draws, max(2**22 // max(self.size, 1), 2)))

    def units_of(self, rows: Array) -> Array:
        first = np.searchsorted(self.row, rows)
        sizes = np.searchsorted(self.row, rows, "right") - first
        return np.repeat(first - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())

    @cached_property
    def order(self) -> Array:
        """The units, sorted by stratum."""
        return np.concatenate([chunk.members for chunk in self.chunks])

    @property
    def observed(self) -> list[slice]:
        """For each arm, where in `order` its outcomes were observed, and so are in every draw."""
        if self.rows.follow_up is not None:  # the censored lie among them
            return [slice(0, 0)] * self.arms
        spans = [
            [chunk.span for chunk in self.chunks if chunk.stratum == k] for k in range(self.arms)
        ]
        return [slice(own[0].start, own[-1].stop) for own in spans]

    @cached_property
    def position(self) -> Array:
        """Where each unit is in `order`."""
        position = np.empty(self.size, np.intp)
        position[self.order] = np.arange(self.size)
        return position

    @cached_property
    def _shares(self) -> Sequence[Sequence[Array] | Array]:
        """For each group, its chunks' shares of what was drawn for the whole."""
        if (totals := self.totals) is None:
            return []
        whole: Iterable[Array] = map(totals.total, range(len(self.groups)))
        if totals.by_row:
            whole = (share for _, share in totals.shares_by_row())
        key, shares = (self.assumptions.seed, Stream.SHARES, self.partition), []
        for g, (members, total) in enumerate(zip(self.groups, whole)):
            sizes = np.array([piece.stop - piece.start for piece in blocks(len(members), _CHUNK)])
            shares.append(totals.split(total, sizes, generator(*key, g)))
        return shares

    def by_draws(self, work: Callable[[Array], Array], label: str | None) -> Array:
        """Join the work on each block's table (arms, draws, units), whose units are in `order`."""
        tilers = [self._tiler(chunk) for chunk in self.chunks]
        own = threading.local()  # a fresh table for each block would spend its time on page faults

        def task(draws: slice) -> Array:
            if not hasattr(own, "table"):
                own.table = np.empty((self.arms, self.blocks[0].stop, self.size))
            table = own.table[:, : draws.stop - draws.start]
            for chunk, tiler in zip(self.chunks, tilers):
                tiler.fill(table[:, :, chunk.span], draws)
            return np.array(work(table))

        return np.concatenate(map_threads(task, self.blocks, label))

    def sums(self, code: Array, count: int, statistic: Statistic | None = None) -> Array:
        """Over the rows with each code: (count, arms or statistics, draws)."""
        code = code[self.row[self.order]]
        # Long runs of one code, as of the strata, are summed where they lie, with no copy.
        runs = np.flatnonzero(np.diff(code, prepend=-1))
        if long := _LONG_RUN * len(runs) <= self.size:
            code = code[runs]
        ones = np.ones(len(code)), (code, np.arange(len(code)))
        member = sparse.csr_array(ones, (count, len(code)))

        def work(table: Array) -> Array:
            table = table if statistic is None else statistic(table)
            if long:
                table = np.add.reduceat(table, runs, axis=2, dtype=float)
            return np.stack([member @ outcomes.T for outcomes in table], axis=1).T

        return self.by_draws(work, "Imputing").T

    def by_units(
        self, work: Callable[[Array, Array], None], units: Array | None, draws: Array | None = None
    ) -> None:
        """Call `work(where, table)` for pieces of the table (arms, draws, units).

        `where` gives the piece's places among `units`, which are positions, or all by default.
        """
        position = self.position if units is None else self.position[units]
        starts = np.array([chunk.span.start for chunk in self.chunks])
        wanted = members_of(np.searchsorted(starts, position, "right") - 1, len(starts))
        kept = np.arange(self.model.size) if draws is None else draws
        cuts = np.searchsorted(kept, [block.start for block in self.blocks] + [self.model.size])

        def task(chunk: Chunk) -> None:
            where, tiler = wanted[chunk.number], self._tiler(chunk)
            columns = slice(None) if units is None else position[where] - chunk.span.start
            table = np.empty((self.arms, len(kept), len(where)))
            for block, first, last in zip(self.blocks, cuts, cuts[1:]):
                if last > first:
                    tile = np.empty((self.arms, block.stop - block.start, len(chunk.members)))
                    tiler.fill(tile, block)
                    rows = slice(None) if draws is None else kept[first:last] - block.start
                    table[:, first:last] = tile[:, :, columns][:, rows]
            work(where, table)

        map_threads(task, [c for c in self.chunks if len(wanted[c.number])], "Imputing")

    def _tiler(self, chunk: Chunk) -> Filler:
        rows, stream = self.row[chunk.members], (self.partition, chunk.number)
        if self.totals is not None:
            return self.totals.tiler(rows, self._shares[chunk.group][chunk.within], stream)
        units, y = self.rows.units.take(rows), self._recorded[rows]
        return Tiler(self.model, self.assumptions, units, y, chunk.stratum, None, stream)
