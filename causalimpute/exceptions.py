"""The package's one error, its warnings, and the checks that many arguments share."""

import difflib
import numbers
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


class CausalImputeError(ValueError):
    """Base of every refusal. The message names the cause and the way out."""


class CausalImputeWarning(UserWarning):
    """Base of every warning."""


class ConvergenceWarning(CausalImputeWarning):
    """The draws may not represent the posterior."""


class MisfitWarning(CausalImputeWarning):
    """An estimand rests on the model, and the data contradict the model on that point."""


class RedundantColumnWarning(CausalImputeWarning):
    """A column of the design adds nothing to the others and was left out."""


def warn(message: str, category: type[CausalImputeWarning]) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


def listing(values: Iterable[object], most: int = 8) -> str:
    """Values as typed, for a message, cut short when there are many."""
    values = list(values)
    shown = ", ".join(repr(getattr(v, "item", lambda v=v: v)()) for v in values[:most])
    return shown + (f" and {len(values) - most:,} more" if len(values) > most else "")


def unknown(kind: str, name: object, valid: Iterable[object]) -> CausalImputeError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    valid = list(valid)
    folded = {str(v).strip().casefold(): v for v in valid}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1, cutoff=0.6)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    return CausalImputeError(f"Unknown {kind} {name!r}.{hint} Valid: {listing(valid, 40)}.")


def require_finite(what: str, values: Any, units: Any = None) -> None:
    """The one check that every result passes. `units` label the first axis, if it is theirs."""
    if not (finite := np.abs(values) < 1e150).all():  # past which no SD can be computed
        lost = ~finite.reshape(len(finite), -1).all(axis=1)
        where = (
            f"in {lost.mean():.1%} of draws" if units is None else f"at {listing(units[lost], 4)}"
        )
        raise CausalImputeError(
            f"{what} is too large to compute {where}. Look for a covariate or an outcome far from "
            "the others, or use narrower priors or another family."
        )


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise CausalImputeError(f"{name} is True or False, not {value!r}.")
    return bool(value)


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise CausalImputeError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def check_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise CausalImputeError(f"{name} must be a number, not {value!r}.")
    return float(value)


def check_probability(name: str, value: object) -> float:
    number = check_number(name, value)
    if not 0 < number < 1:
        raise CausalImputeError(f"{name} must lie between 0 and 1, as 0.95 or 0.05; got {value!r}.")
    return number


def check_coverage(prob: object) -> float:
    """The probability that an interval holds. A small one is almost surely meant as its alpha."""
    number = check_probability("prob", prob)
    if number <= 0.2:
        warn(
            f"prob={number:g} asks for a {100 * number:g}% interval. For the usual "
            f"{100 - 100 * number:g}% interval, pass {1 - number:g}.",
            CausalImputeWarning,
        )
    return number
