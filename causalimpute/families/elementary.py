"""Functions without branches or tables, so that a compiled loop does eight values at a time.

All but `exp64` are in single precision, like the imputations' noise, and right to six digits.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import float32 as f32
from numpy.polynomial import chebyshev
from scipy import special

from causalimpute.arrays import Array

# Fused multiply-adds are allowed, but no other liberty: NaN marks what a loop could not do.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
inlined = numba.njit(forceinline=True, **_OPTIONS)

ONE, NAN = f32(1), f32(np.nan)
_LEAST_TAIL = f32(1e-9)  # of `scores`: 6 SDs


def loop(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = numba.njit(function, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so each process compiles it
        compiled.enable_caching()
    return compiled


def _fit(function: Callable[[Array], Array], low: float, high: float, degree: int) -> tuple:
    """The polynomial through Chebyshev's points, from its constant up."""
    x = low + (high - low) * (chebyshev.chebpts1(degree + 1) + 1) / 2
    return tuple(np.polyfit(x, function(x), degree)[::-1].astype(f32))


def _mills(t: Array) -> Array:
    return special.erfcx((4 / (t + 0.625) - 4) / np.sqrt(2)) / 2 / (t + 0.625)


def _score_over_gap(s: Array) -> Array:
    product = np.exp(4 - (s + 3.5) ** 2)
    gap = np.sqrt(1 - product)
    return -special.ndtri(product / (2 + 2 * gap)) / gap


_EXP = _fit(np.exp, -0.35, 0.35, 7)
_EXP64 = tuple(1 / math.factorial(k) for k in range(12))
_LOG = _fit(lambda x: np.log1p(x) / x, -0.3, 0.42, 7)
_MILLS = _fit(_mills, -0.3, 0.375, 7)
_SCORE = _fit(_score_over_gap, -1.5, 1.35, 15)


# Polynomials are written out, since a loop within a loop would not be vectorised.
@inlined
def _cubic(c: tuple, x: Any) -> Any:
    return c[0] + x * (c[1] + x * (c[2] + x * c[3]))


@inlined
def _septic(c: tuple, x: Any) -> Any:
    return _cubic(c[:4], x) + x**4 * _cubic(c[4:], x)


@inlined
def exp(x: Any) -> Any:
    """NaN beyond 80 either way."""
    # Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the last bits.
    shifted = x * f32(1 / math.log(2)) + f32(1.5 * 2**23)
    power = shifted - f32(1.5 * 2**23)
    rest = x - power * f32(0.693359375) - power * f32(math.log(2) - 0.693359375)
    scale = np.int32((f32(shifted).view(np.int32) + 127) << 23).view(f32)
    return _septic(_EXP, rest) * scale if abs(x) < f32(80) else NAN


@inlined
def exp64(x: Any) -> Any:
    """The same in double precision, and NaN beyond 700."""
    shifted = x * (1 / math.log(2)) + 1.5 * 2**52
    rest = x - (shifted - 1.5 * 2**52) * math.log(2)
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    series = _septic(_EXP64[:8], rest) + rest**8 * _cubic(_EXP64[8:], rest)
    return series * scale if abs(x) < 700 else np.nan


@inlined
def log(x: Any) -> Any:
    """Of a positive, finite number, split as a power of two times a factor near 1."""
    bits = f32(x).view(np.int32)
    power = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # those are the bits of sqrt(1/2)
    rest = np.int32(bits - (power << 23)).view(f32) - ONE
    return rest * _septic(_LOG, rest) + f32(power) * f32(math.log(2))


@loop
def chances(eta: Array) -> tuple[Array, Array]:
    """Against and for events with these log odds."""
    against, chance = np.empty_like(eta), np.empty_like(eta)
    for u in range(len(eta)):
        odds = exp(eta[u])
        against[u] = q = ONE / (ONE + odds)
        chance[u] = odds * q
    return against, chance


@loop
def tails(z: Array) -> tuple[Array, Array]:
    """The normal probabilities below and above each score. NaN beyond 8 SDs."""
    below, above = np.empty_like(z), np.empty_like(z)
    for u in range(len(z)):
        below[u] = exp(f32(-0.5) * z[u] * z[u])
    for u in range(len(z)):
        x = z[u]
        t = f32(4) / (f32(4) + abs(x))
        tail = below[u] * t * _septic(_MILLS, t - f32(0.625)) if abs(x) < f32(8) else NAN
        below[u], above[u] = (tail if x < 0 else ONE - tail), (ONE - tail if x < 0 else tail)
    return below, above


@loop
def scores(below: Array, above: Array) -> Array:
    """The inverse of `tails`. Given both, it is as accurate in one tail as in the other."""
    z = np.empty_like(below)
    for u in range(len(z)):
        product = below[u] * above[u]
        z[u] = log(f32(4) * product) if product > _LEAST_TAIL else NAN
    for u in range(len(z)):
        s = np.sqrt(f32(4) - z[u]) - f32(3.5)
        z[u] = (below[u] - above[u]) * (_septic(_SCORE[:8], s) + s**8 * _septic(_SCORE[8:], s))
    return z
