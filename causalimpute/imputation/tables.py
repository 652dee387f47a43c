"""The completed table of every draw, made a tile at a time and never held whole.

A tile is a block of draws by a chunk of one stratum's units, with a random stream of its own. So
any estimand sees the same numbers, whether it walks by draw or by unit, on however many threads.
Saved results rely on the tiles' sizes and streams.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from causalimpute.arrays import Array, Stream, blocks, generator
from causalimpute.design import Rows
from causalimpute.design.triangle import members_of
from causalimpute.imputation.binary import BinaryCounts, BinaryTiler
from causalimpute.imputation.sums import split_total
from causalimpute.imputation.tiles import Assumptions, Tiler
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import map_threads

_CHUNK = 2048


@dataclass(frozen=True)
class Chunk:
    number: int
    stratum: int
    group: int  # the units that share a total: the stratum, or a cell within it
    within: int  # its number among the group's chunks
    span: slice  # of the units sorted by stratum
    members: Array


class Tables:
    def __init__(
        self,
        model: OutcomeModel,
        assumptions: Assumptions,
        rows: Rows,
        noise_totals: Sequence[Array] | None,
        partition: int = 0,
        binary: BinaryCounts | None = None,
    ) -> None:
        """`noise_totals` fixes each stratum's summed noise, and `binary` each cell's events.

        `partition` keys the streams.
        """
        self.model, self.assumptions, self.rows = model, assumptions, rows
        self.noise_totals, self.partition, self.binary = noise_totals, partition, binary
        self.arms, self.size = len(model.design.arms), len(rows.y)
        self.chunks: list[Chunk] = []
        strata, start = rows.stratum(self.arms), 0
        if binary is None:
            self.groups = members_of(strata, 2 * self.arms)
        else:
            self.groups = members_of(binary.cells.code, len(binary.cells.sizes))
        for group, members in enumerate(self.groups):
            for within, piece in enumerate(blocks(len(members), _CHUNK)):
                span = slice(start + piece.start, start + piece.stop)
                number, stratum = len(self.chunks), int(strata[members[0]])
                self.chunks.append(Chunk(number, stratum, group, within, span, members[piece]))
            start += len(members)
        draws = max(2**17 // min(max(self.size, 1), 2 * _CHUNK), 1)
        self.blocks = blocks(model.size, min(draws, max(2**22 // max(self.size, 1), 2)))

    @cached_property
    def order(self) -> Array:
        """The units, sorted by stratum."""
        return np.concatenate([chunk.members for chunk in self.chunks])

    @property
    def observed(self) -> list[slice]:
        """For each arm, where in `order` its outcomes were observed, and so are in every draw."""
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
        sizes: list[list[int]] = [[] for _ in self.groups]
        for chunk in self.chunks:
            sizes[chunk.group].append(len(chunk.members))
        if self.binary is not None:
            return [self.binary.shared(cell, pieces) for cell, pieces in enumerate(sizes)]
        key = self.assumptions.seed, Stream.SHARES, self.partition
        return [
            split_total(total, np.array(sizes[s]), generator(*key, s))
            for s, total in enumerate(self.noise_totals or ())
        ]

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

    def sums(self, code: Array, count: int) -> Array:
        """The table's sums over the units with each code: (count, arms, draws)."""
        ones = np.ones(self.size), (code[self.order], np.arange(self.size))
        member = sparse.csr_array(ones, (count, self.size))

        def work(table: Array) -> Array:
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

    def _tiler(self, chunk: Chunk) -> Tiler | BinaryTiler:
        y, stream = self.rows.y[chunk.members], (self.partition, chunk.number)
        if self.binary is not None:
            events = self._shares[chunk.group][chunk.within]
            return BinaryTiler(self.assumptions, chunk.stratum, y[0], events, stream)
        units = self.rows.units.take(chunk.members)
        share = None if self.noise_totals is None else self._shares[chunk.group][chunk.within]
        return Tiler(self.model, self.assumptions, units, y, chunk.stratum, share, stream)
