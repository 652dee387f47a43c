"""What the data settle about a formula: the treatment, its arms, the event and the levels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.design.arms import choose_treatment, settle_arms
from causalimpute.design.coding import learn_from_units, refuse_infinite
from causalimpute.design.encoder import Encoder, Values
from causalimpute.design.formula import Formula
from causalimpute.design.frames import describe_gaps, refuse_lost_arms
from causalimpute.design.labels import is_numeric, not_numbers
from causalimpute.design.names import quoted
from causalimpute.design.options import Options
from causalimpute.design.outcome import as_outcome, ordered_scores, outcome_values, settle_event
from causalimpute.design.received import read_received
from causalimpute.design.rows import Rows, Units
from causalimpute.design.screening import Screened
from causalimpute.design.survival import is_survival
from causalimpute.design.transforms import State
from causalimpute.exceptions import CausalImputeError

type States = dict[str, State]  # by factor


@dataclass(frozen=True)
class Reader:
    """All that was settled from the data, with which any screened rows become arrays."""

    encoder: Encoder
    outcome_levels: tuple[Any, ...]
    outcome_state: State
    outcome_scores: dict[Any, float]

    def read(self, screened: Screened, values: Values | None = None) -> Rows:
        encoder, frame = self.encoder, screened.frame
        outcome = encoder.formula.outcome
        column = _known_outcomes(encoder.formula, screened, self.outcome_state)
        known = outcome_values(outcome.text, column, self.outcome_levels)
        refuse_infinite(outcome.text, known)
        y = np.full(len(frame), np.nan)
        y[screened.observed] = known
        arm = encoder.arms.codes(frame[encoder.arms.treatment])
        basis = encoder.basis(frame, arm, values)
        groups = encoder.group_codes(frame, [name for name, _ in encoder.group_columns])
        units = Units(basis, encoder.offset(frame), groups)
        if (received := encoder.formula.received) is not None:
            took = read_received(frame[received], encoder.arms.treatment, encoder.arms.labels)
            units = replace(units, received=took)
        count, survey = screened.count, encoder.formula.weighting.survey(frame, screened.count)
        return Rows(
            units,
            y,
            arm,
            screened.data,
            count=count,
            source=screened.source,
            sampling_weight=survey,
        )


def find_treatment(formula: Formula, frame: pd.DataFrame, options: Options) -> str:
    if frame.empty:
        raise CausalImputeError("The data have no rows.")
    treatment = choose_treatment(formula, frame, options.treatment, options.control, options.caller)
    if treatment in (*formula.outcome.columns, *formula.labels_and_exposure):
        raise CausalImputeError(
            f"The treatment {treatment!r} cannot also be the outcome, a grouping or the exposure."
        )
    for argument, name in formula.weighting.given.items():
        if name == treatment or name == formula.outcome.text:
            raise CausalImputeError(
                f"{name!r} cannot be both {argument}= and the treatment or the outcome."
            )
    if any(treatment in factor.columns for term in formula.scale for factor in term):
        raise CausalImputeError(
            f'Remove the treatment {treatment!r} from sigma=: under variance="separate", each arm '
            "has its own scale already."
        )
    if any(treatment in factor.columns for term in formula.confounders for factor in term):
        raise CausalImputeError(
            f"Remove the treatment {treatment!r} from propensity=, whose terms are to predict it."
        )
    return treatment


def _known_outcomes(formula: Formula, screened: Screened, state: State) -> pd.Series:
    seen, outcome = screened.observed, formula.outcome
    if screened.event is not None:
        return pd.Series(screened.event[seen])
    frame = screened.frame if seen.all() else screened.frame[seen]
    if screened.count is not None and not state:
        learn_from_units(outcome, frame, screened.count[seen], state)
    return as_outcome(outcome.text, outcome.evaluate(frame, state))


def settle(
    formula: Formula, screened: Screened, treatment: str, options: Options, states: States
) -> tuple[Reader, Values]:
    """Decide arms, event, levels and transforms from rows that show every level."""
    if not screened.observed.any():
        raise CausalImputeError(
            f"No row has all the values that the formula needs. "
            f"Missing: {describe_gaps(screened.gaps, treatment) or formula.outcome.text}."
        )
    frame, outcome = screened.frame, formula.outcome
    refuse_lost_arms(screened.gaps, frame[treatment])
    arms = settle_arms(formula, frame[treatment], options.control)
    column = _known_outcomes(formula, screened, states[outcome.text])
    if column.dtype.kind == "f":
        refuse_infinite(outcome.text, column.to_numpy())
    first = outcome.columns[0]
    if screened.count is not None and column.dtype.kind in "if" and not formula.vouches_for(first):
        y, count = column.to_numpy(float), screened.count[screened.observed]
        formula.weighting.refuse_averages(outcome.text, y, count, f"I({quoted(first)})")
    if screened.event is not None and (options.binary is False or options.event is not None):
        raise CausalImputeError(
            "With trials=, the outcome counts events and each unit has one or none. Leave out "
            "family= and event=. For a total over the units' visits or time, use exposure=."
        )
    levels: tuple[Any, ...] = ()
    if not is_survival(formula.text):
        levels = settle_event(outcome.text, column, options.event, options.binary)
    elif not is_numeric(column):
        raise not_numbers(f"The time in {outcome.text}", column)
    scores = {} if levels else ordered_scores(outcome.text, column)
    encoder = Encoder(formula, arms)
    values = encoder.fit(frame, arms.codes(frame[treatment]), states, screened.count)
    return Reader(encoder, levels, states[outcome.text], scores), values
