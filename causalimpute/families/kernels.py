"""The loops of imputation that NumPy cannot vectorise. Each gives NaN where it is not accurate."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

import numba
import numpy as np

from causalimpute.arrays import Array

_MOST_STEPS = 400
_LAST_DIGITS = 1 - 1e-9  # a cumulative sum above this has lost its upper tail


def _compiled(loop: Callable[..., Array]) -> Callable[..., Array]:
    compiled = numba.njit(loop, nogil=True, error_model="numpy")
    with contextlib.suppress(RuntimeError):  # no folder is writable, so each process compiles it
        compiled.enable_caching()
    return compiled


@_compiled
def interpolate(table: Array, position: Array, values: Array, reach: float, invert: bool) -> Array:
    """Map normal scores through increasing curves that are tabulated on [-reach, reach], or back.

    Row `d` of `values` uses the curve at the fractional row `position[d]` of `table`.
    """
    last = table.shape[1] - 1
    step = 2 * reach / last
    out = np.full(values.shape, np.nan)
    curve = np.empty(last + 1)
    for d in range(values.shape[0]):
        row = int(position[d])
        t = position[d] - row
        w0, w1 = -t * (t - 1) * (t - 2) / 6, (t + 1) * (t - 1) * (t - 2) / 2
        w2, w3 = -(t + 1) * t * (t - 2) / 2, (t + 1) * t * (t - 1) / 6
        for j in range(last + 1):
            curve[j] = w0 * table[row - 1, j] + w1 * table[row, j]
            curve[j] += w2 * table[row + 1, j] + w3 * table[row + 2, j]
        line = values[d]
        if not invert:
            for u, value in enumerate(line):
                if abs(value) < reach:
                    at = (value + reach) * (1 / step)
                    j = min(int(at), last - 1)
                    out[d, u] = curve[j] + (at - j) * (curve[j + 1] - curve[j])
            continue
        # Every unit takes each step of the bisection in turn, so that none waits on the last.
        cell, half = np.zeros(len(line), np.uint32), last // 2  # `last` is a power of two
        while half:
            for u in range(len(line)):
                cell[u] += np.uint32(half) * (curve[np.uint32(cell[u] + half)] <= line[u])
            half //= 2
        for u, value in enumerate(line):
            if curve[0] < value < curve[last]:
                j = cell[u]
                out[d, u] = (j + (value - curve[j]) / (curve[j + 1] - curve[j])) * step - reach
    return out


@_compiled
def _quintic(table: Array, j: np.uint64, t: float) -> Array:
    low, middle = table[j, 0] + t * table[j, 1], table[j, 2] + t * table[j, 3]
    return low + t * t * (middle + t * t * (table[j, 4] + t * table[j, 5]))


@_compiled
def in_equal_cells(table: Array, reach: float, x: Array) -> Array:
    """Evaluate the polynomials of equal cells that span [-reach, reach]."""
    out, density = np.empty(len(x)), len(table) / (2 * reach)
    for i in range(len(x)):
        at = (x[i] + reach) * density
        inside = 0 <= at < len(table)
        out[i] = _quintic(table, np.uint64(int(at)), at - int(at)) if inside else np.nan
    return out


@_compiled
def in_binary_cells(table: Array, p: Array) -> Array:
    """The same for a function that is odd about 1/2, with 32 cells to each octave from 2^-40.

    A float's exponent and first five bits give its cell, and the other 47 its place within.
    """
    out = np.empty(len(p))
    for i in range(len(p)):
        bits = np.float64(min(p[i], 1 - p[i])).view(np.int64)
        j, t = (bits >> 47) - (1023 - 40) * 32, (bits & (2**47 - 1)) * 2.0**-47
        inside = 0 <= j < len(table)
        out[i] = np.copysign(_quintic(table, np.uint64(j), t), p[i] - 0.5) if inside else np.nan
    return out


@_compiled
def count_cdf(y: Array, uniform: Array, log_first: Array, a: Array, b: Array) -> Array:
    """`F(y - 1) + uniform * P(y)`, where `P(k + 1) = P(k) * (a + b k) / (k + 1)`."""
    out = np.full(len(y), np.nan)
    for i in range(len(y)):
        if y[i] <= _MOST_STEPS and log_first[i] > -600:
            mass, below = math.exp(log_first[i]), 0.0
            for k in range(int(y[i])):
                below += mass
                mass *= (a[i] + b[i] * k) / (k + 1)
            if below + uniform[i] * mass < _LAST_DIGITS:
                out[i] = below + uniform[i] * mass
    return out


@_compiled
def count_quantile(level: Array, log_first: Array, a: Array, b: Array) -> Array:
    """The least count whose CDF reaches `level`, with the recursion of `count_cdf`."""
    out = np.full(len(level), np.nan)
    for i in range(len(level)):
        if level[i] < _LAST_DIGITS and log_first[i] > -600 and a[i] < _MOST_STEPS * (1 - b[i]):
            total = mass = math.exp(log_first[i])
            for k in range(4 * _MOST_STEPS):
                if total >= level[i]:
                    out[i] = k
                    break
                mass *= (a[i] + b[i] * k) / (k + 1)
                total += mass
    return out
