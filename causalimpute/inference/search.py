"""What the searches for a posterior's modes have in common."""

from collections.abc import Callable

import numpy as np

from causalimpute.arrays import Array

type Heights = Callable[[Array], Array]  # the log density at each row of positions

_DEEP = 2.0  # a valley in the log density, which chains would seldom cross


def line_search(
    heights: Heights, position: Array, height: float, step: Array, rise: float, slack: float = 0.0
) -> tuple[Array, float]:
    """Halve the step until it gains a tenth of the `rise` that its slope promises (Armijo's rule).

    `slack` allows for rounding. If no step will do, the result is `position` itself.
    """
    for share in 0.5 ** np.arange(40):
        moved = position + share * step
        if (reached := heights(moved[None])[0]) >= height + 0.1 * share * rise - slack:
            return moved, reached
    return position, height


def are_separate(heights: Heights, one: Array, other: Array, depth: float = _DEEP) -> bool:
    """Whether the way between two positions dips by more than `depth` below the lower of them."""
    along = heights(np.linspace(one, other, 9))
    return not along[[0, -1]].min() - along.min() <= depth
