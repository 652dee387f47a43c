"""The loops of imputation, which `quick.py` calls. Each leaves NaN where it is not accurate.

Arguments have two dimensions and broadcast to `out`, which is (draws, units). A draw's row goes
through short loops in single precision alone, since only those are compiled to run eight abreast.
"""

import math
from typing import Any

import numpy as np
from numpy import float32 as f32

from causalimpute.arrays import Array
from causalimpute.families import elementary
from causalimpute.families.elementary import NAN, ONE, chances, inlined, loop, scores, tails
from causalimpute.families.quick import NO_AMOUNT

_MOST_STEPS = 400
_LAST_DIGITS = 1 - 1e-9  # a cumulative sum above this has lost its upper tail
_LAST_SINGLE_DIGITS = f32(1 - 1e-3)
_TINY = f32(1e-34)  # added to each term of a sum, since subnormal numbers are slow
_STRAGGLERS = 128  # once only one unit in so many is still summing, those go on alone


@inlined
def _at(values: Array, d: int, u: int) -> float:
    return values[d % values.shape[0], u % values.shape[1]]


@loop
def _row(values: Array, d: int, units: int) -> Array:
    row, single = values[d % len(values)], np.empty(units, f32)
    if len(row) < units:
        single[:] = row[0]
    else:
        _store(single, row)
    return single


@loop
def _store(out: Array, values: Array) -> None:
    for u in range(len(out)):
        out[u] = values[u]


@loop
def exp(out: Array, x: Array) -> None:
    for d in range(len(out)):
        for u in range(out.shape[1]):
            out[d, u] = elementary.exp64(x[d, u])


@loop
def arcsinh(out: Array, x: Array) -> None:
    for d in range(len(out)):
        row = _row(x, d, out.shape[1])
        for u in range(len(row)):
            size = abs(row[u])
            value = np.copysign(elementary.log(size + np.sqrt(ONE + size * size)), row[u])
            row[u] = value if size < f32(1e18) else NAN
        _store(out[d], row)


@loop
def sinh(out: Array, x: Array) -> None:
    for d in range(len(out)):
        row = _row(x, d, out.shape[1])
        for u in range(len(row)):
            grown = elementary.exp(row[u])
            row[u] = f32(0.5) * (grown - ONE / grown)
        _store(out[d], row)


# A hurdle, and a binary outcome as a hurdle with nothing beyond it.


@loop
def _gated_scores(y: Array, eta: Array, below: Array, above: Array) -> Array:
    """From the shares of the units on the same side of the gate that lie below and above."""
    against, chance = chances(eta)
    for u in range(len(y)):
        passed, q, p = y[u] > 0, against[u], chance[u]
        below[u] = q + p * below[u] if passed else q * below[u]
        above[u] = p * above[u] if passed else p + q * above[u]
    return scores(below, above)


@loop
def event_score(out: Array, y: Array, eta: Array, uniform: Array) -> None:
    n = out.shape[1]
    for d in range(len(out)):
        share = _row(uniform, d, n)
        _store(out[d], _gated_scores(_row(y, d, n), _row(eta, d, n), share, ONE - share))


@loop
def _beyond_gate(z: Array, eta: Array) -> tuple[Array, Array]:
    """The shares of those who pass the gate that lie below and above each score."""
    (below, above), (against, chance) = tails(z), chances(eta)
    for u in range(len(z)):
        lower, upper, q, p = below[u], above[u], against[u], chance[u]
        below[u], above[u] = (lower - q if q < p else p - upper) / p, upper / p
    return below, above


@loop
def event(out: Array, z: Array, eta: Array) -> None:
    n = out.shape[1]
    for d in range(len(out)):
        below = _beyond_gate(_row(z, d, n), _row(eta, d, n))[0]
        for u in range(n):
            out[d, u] = ONE if below[u] > 0 else f32(0) if below[u] <= 0 else NAN


@loop
def hurdle_score(out: Array, positive: Array, eta: Array, uniform: Array, amount: Array) -> None:
    n = out.shape[1]
    for d in range(len(out)):
        passed, share = _row(positive, d, n), _row(uniform, d, n)
        below, above = tails(_row(amount, d, n))
        for u in range(n):
            lower, upper, part = below[u], above[u], share[u]
            below[u] = lower if passed[u] > 0 else part
            above[u] = upper if passed[u] > 0 else ONE - part
        _store(out[d], _gated_scores(passed, _row(eta, d, n), below, above))


@loop
def amount_score(out: Array, z: Array, eta: Array) -> None:
    n = out.shape[1]
    for d in range(len(out)):
        below, above = _beyond_gate(_row(z, d, n), _row(eta, d, n))
        amount = scores(below, above)
        for u in range(n):
            found = amount[u]
            out[d, u] = f32(NO_AMOUNT) if below[u] <= 0 else found


# Counts with mean `mu` and variance `mu + dispersion * mu^2`, whose probabilities follow from
# `P(k + 1) = P(k) * (a + b k) / (k + 1)`. All units take each step together.


@loop
def _start(eta: Array, dispersion: Array) -> tuple[Array, Array, Array]:
    """`P(0)`, `a` and `b`. The last two are written over the arguments."""
    a, b, mass = eta, dispersion, np.empty(len(eta), f32)
    for u in range(len(a)):
        mass[u] = a[u] = elementary.exp(eta[u])
    if dispersion[0]:
        for u in range(len(a)):
            mean, odds = a[u], a[u] * dispersion[u]
            grown = ONE + odds
            mass[u] = mean * (elementary.log(grown) / (grown - ONE) if grown > ONE else ONE)
            a[u], b[u] = mean * (ONE / grown), odds * (ONE / grown)
    for u in range(len(a)):
        mass[u] = elementary.exp(-mass[u]) if mass[u] < f32(50) else NAN
    return mass, a, b


@inlined
def _start_alone(eta: float, dispersion: float) -> tuple[float, float, float]:
    """The same for one unit, in double precision."""
    mean = math.exp(eta)
    odds = mean * dispersion
    rate = math.log1p(odds) / dispersion if dispersion else mean
    return (math.exp(-rate) if rate < 600 else np.nan), mean / (1 + odds), odds / (1 + odds)


@loop
def count_score(out: Array, y: Array, eta: Array, dispersion: Array, uniform: Array) -> None:
    """The normal score of `F(y - 1) + uniform * P(y)`."""
    n = out.shape[1]
    for d in range(len(out)):
        seen, share, below = _row(y, d, n), _row(uniform, d, n), np.zeros(n, f32)
        mass, a, b = _start(_row(eta, d, n), _row(dispersion, d, n))
        k, live = f32(0), np.int32(n)
        while live * _STRAGGLERS > n and k < _MOST_STEPS:
            live = _add_term(below, mass, a, b, k, seen, share)
            k += ONE
        for u in range(n):
            total = below[u]
            below[u] = total if (seen[u] < k) & (total < _LAST_SINGLE_DIGITS) else NAN
        above = ONE - below
        for u in range(n):
            if np.isnan(below[u]) and seen[u] <= _MOST_STEPS:
                level = _cdf(seen[u], _at(eta, d, u), _at(dispersion, d, u), _at(uniform, d, u))
                below[u], above[u] = level, 1 - level
        _store(out[d], scores(below, above))


@loop
def _add_term(total: Array, mass: Array, a: Array, b: Array, k: Any, y: Array, share: Array) -> Any:
    """One step, and how many units need more."""
    live, over = np.int32(0), ONE / (k + ONE)
    for u in range(len(total)):
        term, left = mass[u], y[u] - k
        total[u] += term * max(min(left + share[u], ONE), f32(0))
        mass[u] = term * (a[u] + b[u] * k) * over + _TINY
        live = np.int32(live + ((left > 0) & (term > 0)))
    return live


@inlined
def _cdf(y: float, eta: float, dispersion: float, uniform: float) -> float:
    (mass, a, b), below = _start_alone(eta, dispersion), 0.0
    for k in range(int(y)):
        below += mass
        mass *= (a + b * k) / (k + 1)
    return below + uniform * mass


@loop
def count_quantile(out: Array, z: Array, eta: Array, dispersion: Array) -> None:
    """The least count whose CDF reaches `Phi(z)`."""
    n = out.shape[1]
    for d in range(len(out)):
        mass, a, b = _start(_row(eta, d, n), _row(dispersion, d, n))
        short, count = tails(_row(z, d, n))[0], np.zeros(n, f32)  # the level, less the sum so far
        for u in range(n):
            short[u] = short[u] if short[u] < _LAST_SINGLE_DIGITS else NAN
        k, live = f32(0), np.int32(n)
        while live * _STRAGGLERS > n and k < _MOST_STEPS:
            live = _take_term(short, count, mass, a, b, k)
            k += ONE
        _store(out[d], count)
        for u in range(n):
            if not short[u] <= 0:
                out[d, u] = _quantile(z[d, u], _at(eta, d, u), _at(dispersion, d, u))


@loop
def _take_term(short: Array, count: Array, mass: Array, a: Array, b: Array, k: Any) -> Any:
    live, over = np.int32(0), ONE / (k + ONE)
    for u in range(len(short)):
        term = mass[u]
        short[u] = left = short[u] - term
        count[u] += ONE if left > 0 else f32(0)
        mass[u] = term * (a[u] + b[u] * k) * over + _TINY
        live = np.int32(live + (left > 0))
    return live


@inlined
def _quantile(z: float, eta: float, dispersion: float) -> float:
    level, (mass, a, b) = math.erfc(-z / math.sqrt(2)) / 2, _start_alone(eta, dispersion)
    if level < _LAST_DIGITS and mass > 0 and a < _MOST_STEPS * (1 - b):
        total = mass
        for k in range(4 * _MOST_STEPS):
            if total >= level:
                return k
            mass *= (a + b * k) / (k + 1)
            total += mass
    return np.nan


# Increasing curves between normal scores and values, in cells of equal width in the score.
# `curves` is (draws, cells, 8): a quintic in the position within the cell, then the cell's lowest
# value and the inverse of its width in values.


@inlined
def _quintic(curve: Array, j: Any, t: float) -> float:
    low, middle = curve[j, 0] + t * curve[j, 1], curve[j, 2] + t * curve[j, 3]
    return low + t * t * (middle + t * t * (curve[j, 4] + t * curve[j, 5]))


@loop
def curve_value(out: Array, z: Array, curves: Array, reach: float) -> None:
    cells = curves.shape[1]
    for d in range(len(out)):
        curve = curves[d]
        for u in range(out.shape[1]):
            at = (z[d, u] + reach) * (cells / (2 * reach))
            inside = 0 <= at < cells
            out[d, u] = _quintic(curve, np.uint64(int(at)), at - int(at)) if inside else np.nan


@loop
def curve_score(out: Array, values: Array, curves: Array) -> None:
    n = out.shape[1]
    for d in range(len(out)):
        curve, single, cell = curves[d], _row(values, d, n), np.zeros(n, np.uint32)
        edges = curve[:, 6].astype(f32)
        edges[0] = NAN  # so that a cell's number is the count of edges below the value
        for j in range(0, len(edges), 4):
            e0, e1, e2, e3 = edges[j], edges[j + 1], edges[j + 2], edges[j + 3]
            for u in range(n):
                x = single[u]
                cell[u] += np.uint32((x >= e0) + (x >= e1) + (x >= e2) + (x >= e3))
        for u in range(n):
            t = (values[d, u] - curve[cell[u], 6]) * curve[cell[u], 7]
            out[d, u] = _quintic(curve, cell[u], t) if abs(t - 0.5) < 0.501 else np.nan
