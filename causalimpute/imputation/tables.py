"""The completed table of every draw, made a tile at a time and never held whole.

A tile is a block of draws by a chunk of one stratum's units, with a random stream of its own. So
any estimand sees the same numbers, whether it walks by draw or by unit, on however many threads.
Saved results rely on the tiles' sizes and streams.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from causalimpute.arrays import Array, Stream, blocks, generator
from causalimpute.design import Rows, Units
from causalimpute.design.triangle import members_of
from causalimpute.families import Parameters
from causalimpute.imputation.copula import Copula, Given
from causalimpute.imputation.totals import split_total
from causalimpute.parallel import map_threads
from causalimpute.posterior import Posterior

_CHUNK = 2048
_NODES, _STRIDE = 34, 21  # a Fibonacci lattice, for conditional means with no closed form


@dataclass(frozen=True)
class Rules:
    """All the choices of one imputation."""

    copula: Copula
    noise: bool
    shift: Array | None
    seed: int


@dataclass(frozen=True)
class Chunk:
    number: int
    stratum: int
    within: int  # its number among the stratum's chunks
    span: slice  # of the units sorted by stratum
    members: Array


class Tables:
    def __init__(
        self,
        posterior: Posterior,
        rules: Rules,
        rows: Rows,
        noise_totals: Sequence[Array] | None,
        partition: int = 0,
    ) -> None:
        """`noise_totals` fixes each stratum's summed noise; `partition` keys the streams."""
        self.posterior, self.rules, self.rows = posterior, rules, rows
        self.noise_totals, self.partition = noise_totals, partition
        self.arms, self.size = len(posterior.design.arms), len(rows.y)
        self.chunks: list[Chunk] = []
        start = 0
        for stratum, members in enumerate(members_of(rows.stratum(self.arms), 2 * self.arms)):
            for within, piece in enumerate(blocks(len(members), _CHUNK)):
                span = slice(start + piece.start, start + piece.stop)
                self.chunks.append(Chunk(len(self.chunks), stratum, within, span, members[piece]))
            start += len(members)
        draws = max(2**17 // min(max(self.size, 1), 2 * _CHUNK), 1)
        self.blocks = blocks(posterior.size, min(draws, max(2**21 // max(self.size, 1), 2)))

    @cached_property
    def order(self) -> Array:
        """The units, sorted by stratum."""
        return np.concatenate([chunk.members for chunk in self.chunks])

    @cached_property
    def position(self) -> Array:
        """Where each unit is in `order`."""
        position = np.empty(self.size, np.intp)
        position[self.order] = np.arange(self.size)
        return position

    @cached_property
    def _shares(self) -> list[Array]:
        assert self.noise_totals is not None
        return [
            split_total(
                total,
                np.array([len(chunk.members) for chunk in self.chunks if chunk.stratum == s]),
                generator(self.rules.seed, Stream.SHARES, self.partition, s),
            )
            for s, total in enumerate(self.noise_totals)
        ]

    def by_draws(self, work: Callable[[Array], Array], label: str | None) -> Array:
        """Join the work on each block's table (arms, draws, units), whose units are in `order`."""
        inputs = [self._inputs(chunk) for chunk in self.chunks]

        def task(draws: slice) -> Array:
            table = np.empty((self.arms, draws.stop - draws.start, self.size))
            for chunk, (units, y) in zip(self.chunks, inputs):
                self._fill(table[:, :, chunk.span], chunk, units, y, draws)
            return work(table)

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
        kept = np.arange(self.posterior.size) if draws is None else draws
        cuts = np.searchsorted(kept, [block.start for block in self.blocks] + [self.posterior.size])

        def task(chunk: Chunk) -> None:
            where, inputs = wanted[chunk.number], self._inputs(chunk)
            columns = slice(None) if units is None else position[where] - chunk.span.start
            table = np.empty((self.arms, len(kept), len(where)))
            for block, first, last in zip(self.blocks, cuts, cuts[1:]):
                if last > first:
                    tile = np.empty((self.arms, block.stop - block.start, len(chunk.members)))
                    self._fill(tile, chunk, *inputs, block)
                    rows = slice(None) if draws is None else kept[first:last] - block.start
                    table[:, first:last] = tile[:, :, columns][:, rows]
            work(where, table)

        map_threads(task, [c for c in self.chunks if len(wanted[c.number])], "Imputing")

    def _inputs(self, chunk: Chunk) -> tuple[Units, Array]:
        return self.rows.units.take(chunk.members), self.rows.y[chunk.members]

    def _fill(self, tile: Array, chunk: Chunk, units: Units, y: Array, draws: slice) -> None:
        rng = generator(self.rules.seed, Stream.TILES, self.partition, chunk.number, draws.start)
        family, given = self.posterior.spec.family, self.rules.copula.given(chunk.stratum).at(draws)
        shape, own = tile.shape[1:], None
        if chunk.stratum < self.arms:
            tile[chunk.stratum] = y
            if given.slope.any():
                own = self.posterior.parameters(units, chunk.stratum, draws)
        # Drawn whatever rho is, so that every rho has the same random numbers.
        uniform = rng.random(shape) if family.jumps else None
        others = [self.posterior.parameters(units, k, draws) for k in given.arms]
        lost = self._attrition(chunk.stratum, given.arms)
        if not self.rules.noise:
            for i, (k, p) in enumerate(zip(given.arms, others)):
                tile[k] = self._conditional_mean(y, own, p, given, i, rng)
                if lost[i]:
                    shifted = self._conditional_mean(
                        y, own, self._shifted(p, k, 1.0), given, i, rng
                    )
                    tile[k] += lost[i] * (shifted - tile[k])
            return

        noise = rng.standard_normal((len(given.arms), *shape))
        if self.noise_totals is not None:
            share = self._shares[chunk.stratum][chunk.within, draws].T
            noise += ((share - noise.sum(axis=2)) / len(y))[:, :, None]
        score = None if own is None else family.to_score(y, own, uniform)
        for i, (k, p) in enumerate(zip(given.arms, others)):
            z = given.root[:, i, 0, None] * noise[0]
            for j in range(1, len(noise)):
                z += given.root[:, i, j, None] * noise[j]
            if score is not None:
                z += given.slope[:, i, None] * score
            if self.rules.shift is not None:
                p = self._shifted(p, k, rng.random(shape) < lost[i])
            tile[k] = family.from_score(z, p)

    def _attrition(self, stratum: int, arms: list[int]) -> list[float]:
        """The chance that each arm's outcome is one that goes missing, and so is shifted."""
        if self.rules.shift is None:
            return [0.0] * len(arms)
        observed, missing = self.posterior.design.counts
        rate = missing / (observed + missing)
        return [1.0 if k + self.arms == stratum else rate[k] for k in arms]

    def _shifted(self, p: Parameters, arm: int, where: Array | float) -> Parameters:
        assert self.rules.shift is not None
        return {**p, "eta": p["eta"] + self.rules.shift[arm] * where}

    def _conditional_mean(
        self,
        y: Array,
        own: Parameters | None,
        p: Parameters,
        given: Given,
        i: int,
        rng: np.random.Generator,
    ) -> Array:
        """In closed form where there is one, and else by a randomly shifted lattice rule."""
        family = self.posterior.spec.family
        if own is None:
            return family.mean(p)
        slope = given.slope[:, i, None]
        spread, offsets = np.sqrt(np.maximum(1 - slope**2, 0)), rng.random((2, *p["eta"].shape))
        total, centre = np.zeros(p["eta"].shape), None
        for node in range(_NODES):
            uniform = (offsets[0] + node / _NODES) % 1
            if family.jumps or centre is None:
                centre = slope * family.to_score(y, own, uniform)
            mean = family.mean_given(centre, spread, p)
            if mean is None:
                noise = special.ndtri(np.maximum((offsets[1] + node * _STRIDE / _NODES) % 1, 1e-17))
                mean = family.from_score(centre + spread * noise, p)
            elif not family.jumps:
                return mean
            total += mean
        return total / _NODES
