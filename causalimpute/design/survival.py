"""Reading `Surv(time, status)`: the times, which status is the event, and the horizon."""

import ast
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.censoring import FollowUp, Surv
from causalimpute.design.formula import Formula
from causalimpute.design.labels import find_levels
from causalimpute.design.outcome import as_outcome, outcome_values, settle_event
from causalimpute.design.rows import Rows
from causalimpute.design.screening import Screened
from causalimpute.exceptions import CausalImputeError, check_number, listing

AS_PRINTED = 1e-6  # a horizon that is copied from a report may exceed the true one by this share
_MOST_STATUSES = 10  # a column with more is no list of causes


def is_survival(formula: Any) -> bool:
    return isinstance(formula, str) and bool(re.match(r"\s*Surv\s*\(", formula))


def check_surv(formula: Formula) -> None:
    """Refuse `Surv()` anywhere but as the outcome, and with R's other arguments."""
    for factor in (formula.outcome, *formula.factors):
        tree = ast.parse(factor.code or "0", mode="eval").body
        for node in ast.walk(tree):
            if not isinstance(node, ast.Call) or ast.unparse(node.func) != "Surv":
                continue
            if node is not tree or factor is not formula.outcome:
                raise CausalImputeError("Surv(time, status) must be the whole left side of the ~.")
            if len(node.args) > 2 or {k.arg for k in node.keywords} - {"time", "event"}:
                raise CausalImputeError(
                    "Only right-censored times are supported, counted from assignment. Write "
                    "Surv(time, status), with one row for each unit."
                )
            given = (*node.args, *(keyword.value for keyword in node.keywords))
            both = [c for other in formula.factors for c in other.columns if c in factor.columns]
            # In Surv(exit - entry, died), the entry may well be a covariate.
            if both and all(isinstance(argument, ast.Name) for argument in given):
                raise CausalImputeError(
                    f"{both[0]} is part of the outcome, {factor.text}, so it cannot also be a "
                    "covariate. Take it from the right of the ~."
                )


def restricted_name(outcome: str, follow_up: FollowUp | None) -> str:
    """The outcome of every estimand, which for a censored time is as `min(time, 365)`."""
    if follow_up is None:
        return outcome
    time = re.match(r"Surv\s*\(\s*(?:time\s*=\s*)?((?:`[^`]*`|\([^()]*\)|[^,()`=])+)[,)]", outcome)
    return f"min({time[1] if time else 'time'}, {follow_up.horizon:.7g})"


def followed_up(
    rows: Rows, found: Surv, screened: Screened, name: str, event: Any, horizon: Any
) -> Rows:
    """`rows`, whose outcomes are the times, with pseudo-values of the restricted time for them."""
    if (negative := rows.y < 0).any():
        raise CausalImputeError(
            f"{name} has {negative.sum():,} negative times, as for the units labelled "
            f"{listing(rows.data.index[negative], 3)}. Count time from assignment."
        )
    happened = np.zeros(len(rows.y), bool)
    happened[screened.observed] = True if found.event is None else _events(name, found.event, event)
    if not happened.any():
        raise CausalImputeError(
            f"{name} has no events: every time is censored, so there is no effect to learn. "
            "The status is 1 or True for an event, and 0 or False for a censored time."
        )
    follow_up = FollowUp(rows.y, happened, _horizon(name, rows, horizon))
    pseudo = follow_up.restricted_means(rows.arm, rows.mass)
    return replace(rows, y=pseudo, follow_up=follow_up)


def _events(name: str, status: Any, event: Any) -> Array:
    label = f"status in {name}"
    column = as_outcome(label, status)
    values = find_levels(column)[1].tolist()
    if len(values) > _MOST_STATUSES:
        raise CausalImputeError(
            f"The {label} has {len(values):,} values, and must have two: event and censored. The "
            "time comes first, as in Surv(time, status)."
        )
    if len(values) > 2:
        raise CausalImputeError(
            f"The {label} has the values {listing(values)}, and must have two: event and censored. "
            "Write which count as the event, as Surv(time, status > 0). Competing risks are not "
            "supported."
        )
    if len(values) == 2:
        try:
            levels = settle_event(label, column, event, binary=True)
        except CausalImputeError as error:
            message = str(error).replace(', or family="gaussian" to read it as a number', "")
            raise CausalImputeError(message.replace("The outcome status", "The status")) from None
        return outcome_values(label, column, levels) == 1
    if event is None and values[0] not in (0, 1):
        raise CausalImputeError(
            f"The {label} is always {values[0]!r}. If that is the event, pass event={values[0]!r}."
        )
    return np.asarray(pd.Series(column) == (1 if event is None else event))


def _horizon(name: str, rows: Rows, horizon: Any) -> float:
    end = float(pd.Series(rows.y).groupby(rows.arm).max().min())
    if end == 0:
        raise CausalImputeError(f"Every time in {name} is 0 in one arm, so it has no follow-up.")
    if horizon is None:
        return end
    if not 0 < (horizon := check_number("horizon", horizon)) <= end * (1 + AS_PRINTED):
        raise CausalImputeError(
            f"horizon must be above 0 and at most {end:.7g}, where one arm's follow-up ends; got "
            f"{horizon:.7g}. The data say nothing of {name} in that arm after then."
        )
    return min(horizon, end)
