"""The values of a bias that an analysis goes through, and those that its report shows."""

import math
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError, check_number

_MOST_BIASES, _MOST_SHOWN = 1_000, 11


def round_steps(end: float, steps: int, before: int = 0) -> Array:
    """From `before` steps short of zero to `end` or just past it, in at most `steps` round ones."""
    least = (abs(end) or 1.0) / steps
    sizes = 10.0 ** math.floor(math.log10(least)) * np.array([1, 2, 2.5, 5, 10])
    step = sizes[sizes >= least][0]
    multiples = np.arange(-before, math.ceil(steps * least / step) + 1)
    return math.copysign(step, end) * multiples + 0.0  # so that zero has no sign


def check_biases(name: str, values: Any) -> Array:
    """One number or several, in rising order."""
    if length_hint(values) > _MOST_BIASES:
        raise CausalImputeError(f"{name} holds at most {_MOST_BIASES:,} numbers.")
    listed = values if pd.api.types.is_list_like(values) else [values]
    grid = np.unique([check_number(f"Each of {name}", value) for value in listed])
    if not len(grid) or not (np.abs(grid) < 1e100).all():
        raise CausalImputeError(
            f"{name} holds finite numbers in the outcome's units, as [0, 0.5, 1]; got {values!r}."
        )
    return grid


def evenly(count: int) -> Array:
    """The positions of the rows that a report shows, with the first and the last."""
    return np.linspace(0, count - 1, min(count, _MOST_SHOWN)).round().astype(int)
