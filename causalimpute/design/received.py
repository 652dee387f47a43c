"""Which units took the treatment, whatever they were assigned."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.labels import find_levels, fold
from causalimpute.exceptions import CausalImputeError, listing

_TOOK = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def read_received(column: pd.Series, treatment: str, labels: tuple[Any, ...]) -> Array:
    """1 for a unit that took the treatment and 0 for one that did not."""
    name = column.name
    if len(labels) > 2:
        raise CausalImputeError(
            f"received= needs two arms, and {treatment} has {len(labels)}: {listing(labels)}. "
            "Keep the rows of control and one other arm, and fit each pair in turn."
        )
    codes, values = find_levels(column)
    spelled = [fold(value) for value in values]
    # The arms' own labels come first, so that control=1 holds for both columns.
    for meaning in ({fold(label): k for k, label in enumerate(labels)}, _TOOK):
        if set(spelled) <= set(meaning):
            return np.array([meaning[value] for value in spelled], np.int8)[codes]
    raise CausalImputeError(
        f"received={name!r} has the values {listing(values)}. It says whether a unit took the "
        f"treatment: as 0 and 1, False and True, or the arms' labels {listing(labels)}. "
        f"For a dose, choose a threshold, as data[{name!r}] > 0."
    )


def no_received() -> CausalImputeError:
    return CausalImputeError(
        'This is for experiments with noncompliance. Pass Model(..., received="took"), naming the '
        "column that says whether each unit took the treatment."
    )


def refuse_received_in_formula(received: str | None, used: Iterable[str | None]) -> None:
    if received is not None and received in used:
        raise CausalImputeError(
            f"received={received!r} cannot also be in the formula or another argument: units "
            "choose what they take, so adjusting for it biases the effect. The formula's treatment "
            f'is what was assigned, as in Model("y ~ assigned", data, received={received!r}).'
        )
