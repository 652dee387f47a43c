"""A pass over the partitions that counts faults, and keeps a few rows as examples.

The examples show every arm and level, each in every stratum that has it. So the in-memory code
settles from them what it would settle from all the rows.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.arms import MAX_ARMS, Arms
from causalimpute.design.coding import Coding, NotFiniteError
from causalimpute.design.expression import Expression
from causalimpute.design.frames import Gaps
from causalimpute.design.labels import refuse_text_numbers
from causalimpute.design.new_units import refuse_pooling
from causalimpute.design.partitioned.graph import stack
from causalimpute.design.partitioned.reduction import Screener
from causalimpute.design.r_factors import members_of
from causalimpute.design.reader import States
from causalimpute.design.screening import Screened
from causalimpute.design.table import Table
from causalimpute.design.term_count import MAX_COLUMNS
from causalimpute.design.transforms import Moments, State
from causalimpute.exceptions import CausalImputeError

_STRATA = 2 * (MAX_ARMS + 1)  # one more arm stands for all that are too many
_ORDINARY_ROWS = 200
_FEW = 8
_ROWS_PER_STRATUM = 50  # so that an arm is rare among the examples only if it is in the data


@dataclass(frozen=True)
class Findings:
    """What some partitions hold. Its size does not depend on their rows."""

    examples: pd.DataFrame  # as the user gave them, so not all are usable
    gaps: Gaps
    dropped: int
    blank: bool  # whether some rows were empty in all the columns that were read
    undefined: Counter[tuple[int, str]]  # rows, by the factor's position and the cause's name
    moments: dict[tuple[str, int], Moments]  # by factor and call, for scalings yet to learn


@dataclass(frozen=True)
class Survey:
    """What is known before a pass. Factors that need more than this wait for the next one."""

    screener: Screener
    infers_treatment: bool
    states: States = field(default_factory=lambda: defaultdict(dict))  # of all the rows
    arms: Arms | None = None

    def is_last(self, found: Findings) -> bool:
        return not found.moments and not any(map(self._lacks_arms, self.screener.formula.factors))

    def learn(self, arms: Arms, found: Findings) -> Survey:
        states = copy.deepcopy(self.states)
        for (factor, call), moments in found.moments.items():
            states[factor][call] = {"moments": moments}
        return replace(self, states=states, arms=arms)

    def findings(self, table: Table, everyone: pd.DataFrame, screened: Screened) -> Findings:
        """Of one partition, under a plain index: as it was given, cleaned, and then screened."""
        arm = pd.factorize(screened.frame[self.screener.treatment])[0]
        stratum = 2 * arm.clip(max=MAX_ARMS, out=arm).astype(np.int8) + screened.observed
        chosen = [np.arange(min(len(arm), _ORDINARY_ROWS)), *_first_members(stratum)]
        undefined: Counter[tuple[int, str]] = Counter()
        moments = {}
        for position, factor, rows, frame in self._factors(screened):
            chosen += [rows[_firsts(frame[name].isna(), 2)] for name in factor.filled]
            state, values = self._state(factor), None
            try:
                values = Coding.classify(factor, frame, state)[1]
            except NotFiniteError as error:
                undefined[position, error.args[0]] = error.args[1]
            if (call := self._first_unlearnt(factor, state)) is not None:
                moments[factor.text, call] = state[call]["moments"]
                undefined.pop((position, factor.text), None)  # judged once it has learnt
            elif isinstance(values, pd.Series):
                code = _level_codes(factor, values)
                chosen.append(rows[_firsts(code * _STRATA + stratum[rows], len(rows))])
            elif values is not None and (position == 0 or factor.code):
                chosen.append(rows[_firsts(values[:, 0], 3)])  # is it constant, or two-valued?

        # Unusable rows too have a say in which variables are two-valued. One value may be NaN.
        names = self.screener.formula.variables if self.infers_treatment else ()
        kept = [_firsts(everyone[name], MAX_ARMS + 2) for name in names]
        kept += [
            screened.data.index[np.concatenate(chosen)].to_numpy(),
            np.arange(min(len(everyone), 1)),
        ]
        examples = table.frame.iloc[np.unique(np.concatenate(kept))][self.screener.formula.columns]
        blank = len(screened.data) + screened.dropped < len(everyone)
        # A view would keep the partition alive.
        return Findings(examples.copy(), screened.gaps, screened.dropped, blank, undefined, moments)

    def merge(self, parts: Sequence[Findings]) -> Findings:
        cleaned = self.screener.clean(stack([part.examples for part in parts]))
        return Findings(
            self.findings(*cleaned, self.screener.screen(*cleaned)).examples,
            sum((part.gaps for part in parts), Counter()),
            sum(part.dropped for part in parts),
            any(part.blank for part in parts),
            sum((part.undefined for part in parts), Counter()),
            {
                key: Moments.merge([part.moments[key] for part in parts if key in part.moments])
                for key in {key for part in parts for key in part.moments}
            },
        )

    def refuse_pooling(self, found: Findings) -> None:
        """Refuse a factor that changes when a telling row is evaluated alone."""
        waiting = {text for text, _ in found.moments}
        for _, factor, _, frame in self._factors(self.screener(found.examples)):
            if factor.code and factor.text not in waiting:
                with suppress(NotFiniteError):  # which is counted over all the rows
                    self._probe(factor, frame)

    def _probe(self, factor: Expression, frame: pd.DataFrame) -> None:
        def evaluate(rows: pd.DataFrame) -> Array:
            """Afresh, so that a spline that takes its knots from the data shows it."""
            values = Coding.classify(factor, rows, self._state(factor))[1]
            return levels.get_indexer(values) if isinstance(values, pd.Series) else values

        values = Coding.classify(factor, frame, self._state(factor))[1]
        levels = pd.Index(values.unique().tolist() if isinstance(values, pd.Series) else [])
        first = evaluate(frame).reshape(len(frame), -1)[:, 0]
        gaps = frame[list(factor.columns)].isna().to_numpy().argmax(axis=0)
        try:
            for row in {first.argmin(), first.argmax(), *gaps}:
                refuse_pooling(factor, evaluate, frame, frame.iloc[[row]].reset_index(drop=True))
        except CausalImputeError:  # also a value that is undefined when alone
            raise CausalImputeError(
                f"{factor.text} depends on other rows than a unit's own, which cannot be done "
                "exactly on a Dask frame. Use center() or scale() with their settings as numbers, "
                "poly(x, 2, raw=True), or bs(x, knots=[30, 50], lower_bound=0, upper_bound=100); "
                "or compute the column beforehand."
            ) from None

    def _factors(self, screened: Screened) -> Iterator[tuple[int, Expression, Array, pd.DataFrame]]:
        """The outcome and the factors that can be evaluated, with the rows that each sees."""
        formula, frame = self.screener.formula, screened.frame
        if self.arms is not None:
            frame = self.arms.assign(frame, self.arms.codes(frame[self.arms.treatment]))
        if len(known := np.flatnonzero(screened.observed)):
            whole = len(known) == len(frame)
            yield (
                0,
                formula.outcome,
                known,
                frame if whole else frame.iloc[known].reset_index(drop=True),
            )
        everyone = np.arange(len(frame))
        for position, factor in enumerate(formula.factors if len(frame) else (), 1):
            if not self._lacks_arms(factor) and not self._is_arm(factor):
                yield position, factor, everyone, frame

    def _is_arm(self, factor: Expression) -> bool:
        return factor.columns == (self.screener.treatment,) and not factor.arithmetic

    def _lacks_arms(self, factor: Expression) -> bool:
        """A formula sees the arms recoded, as 0 and 1 for labels in arithmetic."""
        uses = self.screener.treatment in factor.columns and not self._is_arm(factor)
        return uses and self.arms is None

    def _state(self, factor: Expression) -> State:
        """A copy, as evaluating a factor writes to its state."""
        return copy.deepcopy(self.states.get(factor.text, {}))

    def _first_unlearnt(self, factor: Expression, state: State) -> int | None:
        """The first scaling that has seen only this partition. Later ones may depend on it."""
        learnt = self.states.get(factor.text, {})
        return next((c for c, own in state.items() if "moments" in own and c not in learnt), None)


def _level_codes(factor: Expression, labels: pd.Series) -> Array:
    code, levels = pd.factorize(labels)
    if len(levels) > MAX_COLUMNS:
        if factor.code is None:
            refuse_text_numbers(factor.text, labels, may_be_labels=True)
        raise CausalImputeError(
            f"{factor.text} is read as labels ({labels.dtype}), and has more than "
            f"{MAX_COLUMNS:,} of them, past the limit on a formula's columns. Leave out an "
            "ID column, and convert a date or a quantity to a number."
        )
    return code


def _firsts(values: pd.Series | Array, most: int) -> Array:
    """Where each of the first `most` distinct values first appears."""
    column = pd.Series(values, copy=False)
    found = np.flatnonzero(~column.iloc[:1000].duplicated())
    if len(found) >= most:
        return found[:most]
    if len(found) <= _FEW and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        array = column.to_numpy()  # comparisons are far quicker than hashing
        if np.logical_or.reduce([array == array[i] for i in found], initial=False).all():
            return found
    return np.flatnonzero(~column.duplicated())[:most]


def _first_members(stratum: Array) -> list[Array]:
    """The first few rows of each stratum, which are usually all near the top."""
    wanted = np.minimum(np.bincount(stratum, minlength=_STRATA), _ROWS_PER_STRATUM)
    members = members_of(stratum[:10_000], _STRATA)
    if (wanted > [len(rows) for rows in members]).any():
        members = members_of(stratum, _STRATA)
    return [rows[:_ROWS_PER_STRATUM] for rows in members]
