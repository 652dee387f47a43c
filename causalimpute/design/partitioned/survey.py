"""One pass over the partitions: faults are counted, and a few rows kept as a witness.

The witness shows every arm and level, each in every stratum that has it. So the in-memory code
settles from the witness what it would settle from all the rows.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.arms import MAX_ARMS, Arms
from causalimpute.design.build import Screened, States
from causalimpute.design.coding import NotFiniteError, refuse_infinite
from causalimpute.design.encoder import MAX_COLUMNS
from causalimpute.design.expression import Expression
from causalimpute.design.frames import Gaps
from causalimpute.design.labels import is_numeric
from causalimpute.design.partitioned.graph import stack
from causalimpute.design.partitioned.reduction import Reducer, Reduction, Screener, add_counts
from causalimpute.design.partitioned.transforms import Moments, Scaling
from causalimpute.design.triangle import members_of
from causalimpute.exceptions import CausalImputeError

MAX_LEVELS = MAX_COLUMNS + 1  # more can never fit, so no more are collected
_STRATA = 2 * (MAX_ARMS + 1)  # one more arm stands for all that are too many
_ORDINARY_ROWS = 200
_ROWS_PER_STRATUM = 50  # so that an arm is rare in the witness only if it is in the data


@dataclass(frozen=True)
class Findings:
    """What some partitions hold. Its size does not depend on their rows."""

    witness: pd.DataFrame  # usable rows
    variety: pd.DataFrame  # rows, usable or not, that tell which variables are two-valued
    gaps: Gaps = field(default_factory=Counter)
    dropped: int = 0
    blank: bool = False  # whether some rows were empty in all the columns that were read
    undefined: dict[str, int] = field(default_factory=dict)
    moments: dict[Scaling, Moments] = field(default_factory=dict)
    reduction: Reduction | None = None  # under the survey's guess, if that could read every row


@dataclass(frozen=True)
class Survey:
    """What is known before a pass. Factors that need more than this wait for the next one."""

    screener: Screener
    infers_treatment: bool
    pending: tuple[Scaling, ...]
    states: States
    arms: Arms | None = None
    guess: Reducer | None = None  # if it proves right, the rows need not be read again

    @property
    def complete(self) -> bool:
        return not self.pending and not any(map(self._lacks_arms, self.screener.formula.factors))

    def learn(self, arms: Arms, moments: dict[Scaling, Moments]) -> Survey:
        states = copy.deepcopy(self.states)
        for scaling, found in moments.items():
            states[scaling.factor][scaling.key] = found.state()
        pending = tuple(scaling for scaling in self.pending if scaling not in moments)
        return replace(self, pending=pending, states=states, arms=arms)

    def state(self, factor: Expression) -> dict[str, Any]:
        """A copy, as evaluating a factor writes to its state."""
        return copy.deepcopy(self.states[factor.text])

    def look(self, part: pd.DataFrame) -> Findings:
        data, frame = self.screener.clean(part)
        screened = self.screener.screen(data, frame)
        reduction = self._reduce(screened)
        sound = reduction is not None and not reduction.undefined
        return Findings(
            self._witness(screened),
            self._variety(data, frame),
            screened.gaps,
            screened.dropped,
            len(screened.data) + screened.dropped < len(data),
            self._undefined(screened, sound),
            self._measure(screened),
            reduction,
        )

    def merge(self, parts: Sequence[Findings]) -> Findings:
        reductions = [part.reduction for part in parts if part.reduction is not None]
        return Findings(
            self._witness(self.screener(stack([part.witness for part in parts]))),
            self._variety(*self.screener.clean(stack([part.variety for part in parts]))),
            sum((part.gaps for part in parts), Counter()),
            sum(part.dropped for part in parts),
            any(part.blank for part in parts),
            add_counts([part.undefined for part in parts]),
            {
                scaling: Moments.merge([p.moments[scaling] for p in parts if scaling in p.moments])
                for scaling in {scaling for part in parts for scaling in part.moments}
            },
            Reduction.merge(reductions) if len(reductions) == len(parts) else None,
        )

    def factors(self, screened: Screened) -> Iterator[tuple[Expression, Array, pd.DataFrame]]:
        """The outcome and the factors that can be evaluated, with the rows that each sees."""
        formula, frame = self.screener.formula, screened.frame
        if not len(frame):
            return
        if self.arms is not None:
            frame = self.arms.assign(frame, self.arms.codes(frame[self.arms.treatment]))
        if len(known := np.flatnonzero(screened.observed)):
            whole = len(known) == len(frame)
            yield (
                formula.outcome,
                known,
                frame if whole else frame.iloc[known].reset_index(drop=True),
            )
        everyone = np.arange(len(frame))
        for factor in formula.factors:
            if not self._lacks_arms(factor) and not self._is_arm(factor):
                yield factor, everyone, frame

    def labels(self, screened: Screened) -> Iterator[tuple[Expression, pd.Series]]:
        """The values of the factors that are categorical, and of an outcome that is text."""
        for factor, _, frame in self.factors(screened):
            values, categorical = self._evaluate(factor, frame)
            if categorical:
                yield factor, values[0]

    def _is_arm(self, factor: Expression) -> bool:
        return factor.columns == (self.screener.treatment,) and not factor.arithmetic

    def _lacks_arms(self, factor: Expression) -> bool:
        """A formula sees the arms recoded, as 0 and 1 for labels in arithmetic."""
        uses = self.screener.treatment in factor.columns and not self._is_arm(factor)
        return uses and self.arms is None

    def _evaluate(self, factor: Expression, frame: pd.DataFrame) -> tuple[list[pd.Series], bool]:
        """The factor's columns, and whether they are labels. None while it has yet to learn."""
        if any(scaling.factor == factor.text for scaling in self.pending):
            return [], False
        raw = factor.evaluate(frame, self.state(factor))
        plain = getattr(raw, "__wrapped__", raw)
        if isinstance(plain, dict) or np.ndim(plain) == 2:
            return [column for _, column in pd.DataFrame(plain).items()], False
        if np.shape(plain) != (len(frame),):
            raise CausalImputeError(f"{factor.text} must give one value for each row.")
        column, metadata = (
            pd.Series(plain, copy=False),
            getattr(raw, "__formulaic_metadata__", None),
        )
        declared = metadata is not None and metadata.kind.value == "categorical"
        return [column], declared or not is_numeric(column)

    def _undefined(self, screened: Screened, sound: bool) -> dict[str, int]:
        """Rows that are not finite, by column or factor, in the order that they are checked.

        `sound` says that the factors' values have been read already, and were all finite.
        """
        counts = {}
        for factor, _, frame in self.factors(screened):
            if factor is not self.screener.formula.outcome:
                for name in sorted(factor.arithmetic - factor.filled):
                    counts[name] = _count_undefined([frame[name]], False)
            counts[factor.text] = 0 if sound else _count_undefined(*self._evaluate(factor, frame))
        return counts

    def _witness(self, screened: Screened) -> pd.DataFrame:
        arm = pd.factorize(screened.frame[self.screener.treatment])[0]
        stratum = 2 * arm.clip(max=MAX_ARMS, out=arm).astype(np.int8) + screened.observed
        chosen = [np.arange(min(len(arm), _ORDINARY_ROWS)), *_first_members(stratum)]
        for factor, rows, frame in self.factors(screened):
            chosen += [rows[_firsts(frame[name].isna(), 2)] for name in factor.filled]
            columns, categorical = self._evaluate(factor, frame)
            if categorical:
                code = np.minimum(pd.factorize(columns[0])[0], MAX_LEVELS)
                chosen.append(rows[_firsts(code * _STRATA + stratum[rows], len(rows))])
            elif columns and (factor is self.screener.formula.outcome or columns[0].dtype == bool):
                chosen.append(rows[_firsts(columns[0], 3)])
        return self._take(screened.data, chosen)

    def _variety(self, data: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
        names = self.screener.formula.variables if self.infers_treatment else ()
        firsts = [_firsts(frame[name], MAX_ARMS + 2) for name in names]  # one may be NaN
        return self._take(data, [np.arange(min(len(data), _ORDINARY_ROWS)), *firsts])

    def _take(self, data: pd.DataFrame, positions: list[Array]) -> pd.DataFrame:
        rows = data.iloc[np.unique(np.concatenate(positions))][self.screener.formula.columns]
        return rows.reset_index(drop=True).copy()  # a view would keep the partition alive

    def _measure(self, screened: Screened) -> dict[Scaling, Moments]:
        moments = {}
        for factor, _, frame in self.factors(screened) if self.pending else ():
            own = [scaling for scaling in self.pending if scaling.factor == factor.text]
            for scaling in own:
                if scaling.depth == min(other.depth for other in own):
                    moments[scaling] = scaling.measure(factor, frame, self.state(factor))
        return moments

    def _reduce(self, screened: Screened) -> Reduction | None:
        if self.guess is not None:
            with suppress(CausalImputeError):  # a new level, or a fault that is met again later
                return self.guess.reduce(screened)
        return None


def _firsts(values: pd.Series | Array, most: int) -> Array:
    """Where each of the first `most` distinct values first appears."""
    column = pd.Series(values, copy=False)
    found = np.flatnonzero(~column.iloc[:1000].duplicated())
    return (found if len(found) >= most else np.flatnonzero(~column.duplicated()))[:most]


def _first_members(stratum: Array) -> list[Array]:
    """The first few rows of each stratum, which are usually all near the top."""
    wanted = np.minimum(np.bincount(stratum, minlength=_STRATA), _ROWS_PER_STRATUM)
    members = members_of(stratum[:10_000], _STRATA)
    if (wanted > [len(rows) for rows in members]).any():
        members = members_of(stratum, _STRATA)
    return [rows[:_ROWS_PER_STRATUM] for rows in members]


def _count_undefined(columns: Sequence[pd.Series], categorical: bool) -> int:
    if categorical:
        return int(columns[0].isna().sum())
    numbers = [column.to_numpy() for column in columns if column.dtype.kind == "f"]
    try:
        refuse_infinite("", numbers[0] if len(numbers) == 1 else np.array(numbers).T)
    except NotFiniteError as error:
        return int(error.args[1])
    return 0
