"""Compiled loops in place of SciPy's functions, where an experiment is large enough to repay them.

They are several times as quick, and their probabilities are right to about 1e-5.
"""

from collections.abc import Callable

import numpy as np

from causalimpute.arrays import Array

_LEAST_UNITS = 500  # a smaller experiment would lose more by importing numba than it gained
# Stands for the score of a hurdle's amount where there is none: ordinary, yet never a real one.
NO_AMOUNT = 2.0**-100


def is_small(shape: tuple[int, ...]) -> bool:
    return len(shape) != 2 or shape[1] < _LEAST_UNITS


def quickly(loop: str, exact: Callable[..., Array], *arguments: Array | float) -> Array:
    """`exact(*arguments)`, which broadcast to (draws, units), by that loop of `kernels`."""
    if is_small(np.broadcast_shapes(*map(np.shape, arguments))):
        return exact(*arguments)
    return compiled(loop, exact, *arguments)


def compiled(loop: str, exact: Callable[..., Array], *arguments: Array | float) -> Array:
    """The same at any size. `exact` gets, in one dimension, what the loop could not do."""
    from causalimpute.families import kernels

    values = np.empty(np.broadcast_shapes(*map(np.shape, arguments)))
    tiles = (np.ascontiguousarray(np.atleast_2d(a), float) for a in arguments)
    getattr(kernels, loop)(np.atleast_2d(values), *tiles)
    return completed(values, exact, *arguments)


def completed(values: Array, exact: Callable[..., Array], *arguments: Array | float) -> Array:
    """`values`, with each NaN replaced by `exact` of the arguments at that place."""
    if len(rest := np.flatnonzero(np.isnan(values))):
        at = np.unravel_index(rest, values.shape)
        values[at] = exact(*(np.broadcast_to(a, values.shape)[at] for a in arguments))
    return values
