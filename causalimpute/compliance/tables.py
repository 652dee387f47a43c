"""The completed table under noncompliance: each unit's stratum, and then its missing outcomes.

A unit has four layers: its two outcomes, its effect if it complies and else zero, and whether it
complies. The same random numbers make all four, and a table shows the first two or the last two.
"""

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.compliance.designs import received
from causalimpute.compliance.mixture import STRATA
from causalimpute.compliance.posterior import StrataPosterior
from causalimpute.imputation.binary import PatternCounts, all_patterns, unit_patterns
from causalimpute.imputation.tables import Chunk, Tables
from causalimpute.imputation.tiles import Assumptions, Tiler
from causalimpute.imputation.totals import Filler, Totals

OUTCOMES, COMPLIERS = slice(0, 2), slice(2, 4)


class StrataTables(Tables):
    model: StrataPosterior

    def __init__(
        self, model: StrataPosterior, assumptions: Assumptions, totals: Totals | None, layers: slice
    ) -> None:
        super().__init__(model, assumptions, model.design.rows, totals)
        self._layers = layers

    def _tiler(self, chunk: Chunk) -> Filler:
        if self.totals is not None:
            return super()._tiler(chunk)
        return _StrataTiler(self.model, self.assumptions, self.row, chunk, self._layers)


def strata_counts(
    model: StrataPosterior, assumptions: Assumptions, layers: slice
) -> PatternCounts | None:
    """Totals for a binary outcome's identical units, where those of an ordinary model would be."""
    if PatternCounts.of(model, assumptions) is None:
        return None
    return _StrataCounts(model, assumptions, layers)


class _StrataTiler:
    """Within a stratum, outcomes are imputed as in an ordinary model."""

    def __init__(
        self,
        model: StrataPosterior,
        assumptions: Assumptions,
        row: Array,
        chunk: Chunk,
        layers: slice,
    ) -> None:
        self.model, self.assumptions, self.layers = model, assumptions, layers
        self.arm, self.seen, self.number = chunk.stratum % 2, chunk.stratum < 2, chunk.number
        rows, members = model.design.rows, row[chunk.members]
        self.pieces = []
        for took in (0, 1):
            if len(columns := np.flatnonzero(received(model.design)[members] == took)):
                units, y = rows.units.take(members[columns]), rows.y[members[columns]]
                tilers = {
                    stratum: Tiler(
                        model.components[stratum],
                        assumptions,
                        units,
                        y,
                        chunk.stratum,
                        None,
                        (1 + 2 * STRATA.index(stratum) + took, chunk.number),
                    )
                    for stratum in model.family.open_to(self.arm, took)
                }
                self.pieces.append((columns, units, y, tilers))

    def fill(self, tile: Array, draws: slice) -> None:
        rng = generator(self.assumptions.seed, Stream.TILES, 0, self.number, draws.start)
        for columns, units, y, tilers in self.pieces:
            shape = tile.shape[1], len(y)
            complies = self.model.memberships(units, self.arm, y, draws).get("complier", 0.0)
            if self.assumptions.noise and len(tilers) > 1:
                complies = rng.random(shape) < complies
            if self.layers == COMPLIERS:
                tile[1][:, columns] = tile[0][:, columns] = complies
                if "complier" in tilers:
                    y0, y1 = self._outcomes("complier", tilers["complier"], y, shape, draws)
                    tile[0][:, columns] = complies * (y1 - y0)
                continue
            # Where there are two strata, the compliers come last.
            table, *others = (self._outcomes(*own, y, shape, draws) for own in tilers.items())
            for compliers in others:
                table = complies * compliers + (1 - complies) * table
                table[self.arm] = y if self.seen else table[self.arm]
            tile[:, :, columns] = table

    def _outcomes(
        self, stratum: str, tiler: Tiler, y: Array, shape: tuple[int, int], draws: slice
    ) -> Array:
        """(arms, draws, units), were the units all of this stratum."""
        unaffected = self.model.spec.exclusion and stratum != "complier"
        if unaffected and self.seen:
            return np.broadcast_to(y, (2, *shape))
        tiler.fill(table := np.empty((2, *shape)), draws)
        return np.broadcast_to(table[self.arm], table.shape) if unaffected else table


class _StrataCounts(PatternCounts):
    """A pattern is a stratum and an event or none under each arm."""

    model: StrataPosterior

    def __init__(self, model: StrataPosterior, assumptions: Assumptions, layers: slice) -> None:
        super().__init__(model, assumptions, model.design.rows)
        self._layers = layers

    def _strata(self, row: int) -> list[str]:
        return self.model.family.open_to(self.rows.arm[row], received(self.model.design)[row])

    def _possible(self, row: int) -> tuple[Array, Array]:
        agree, layers = super()._possible(row)[0], []
        for stratum in self._strata(row):
            events, complies = all_patterns(2)[:, agree].astype(float), stratum == "complier"
            if self.model.spec.exclusion and not complies:
                events[:] = events[self.rows.arm[row]]
            effect = complies * (events[1] - events[0])
            layers.append(np.vstack([events, effect, np.full(len(effect), complies)]))
        return np.tile(agree, len(layers)), np.hstack(layers)[self._layers]

    def _chances(self, row: int, rho: Array) -> Array:
        unit, components = self.rows.units.take(np.array([row])), self.model.components
        shares = self.model.shares(unit, slice(None))
        strata = self._strata(row)
        return np.hstack([shares[s] * unit_patterns(components[s], unit, rho) for s in strata])
