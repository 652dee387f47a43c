"""The stretch of effects that a test does not reject."""

import math
from collections.abc import Callable

from causalimpute.exceptions import CausalImputeError

type Verdict = Callable[[float], int]  # 0 if an effect is not rejected, else which tail rejects it

_STRIDES = [4.0**power for power in range(13)]
_HALVINGS = 80


def invert(verdict: Verdict, start: float, step: float, precision: float) -> tuple[float, float]:
    """Search outwards from `start`, on a scale of `step`. An end never reached is infinite.

    `precision` is relative to an end's distance from the middle.
    """
    middle = _accepted(verdict, start, step)
    return _end(verdict, middle, -step, precision), _end(verdict, middle, step, precision)


def _accepted(verdict: Verdict, start: float, step: float) -> float:
    """An effect that is not rejected. Outliers can drag `start`, a mean, out of the interval."""
    tail = verdict(start)
    if not tail:
        return start
    for far in (start + sign * step * stride for stride in _STRIDES for sign in (-1, 1)):
        if verdict(far) == tail:
            continue
        near = start
        for _ in range(_HALVINGS):
            if not (found := verdict(middle := (near + far) / 2)):
                return middle
            near, far = (middle, far) if found == tail else (near, middle)
    raise CausalImputeError(
        "The test rejects every constant effect that was tried, so there is no interval. Raise "
        "prob, or use a statistic that rises with the treated units' outcomes."
    )


def _end(verdict: Verdict, middle: float, step: float, precision: float) -> float:
    inside = middle
    for stride in _STRIDES:
        if verdict(outside := middle + step * stride):
            break
        inside = outside
    else:
        return math.copysign(math.inf, step)
    for _ in range(_HALVINGS):
        between = (inside + outside) / 2
        close = abs(outside - inside) <= precision * abs(outside - middle)
        if close or between in (inside, outside):
            break
        inside, outside = (inside, between) if verdict(between) else (between, outside)
    # Keep only the digits that were settled, so that an end at 2 is not given as 1.99999998.
    digits = -math.ceil(math.log10(4 * abs(outside - inside) or math.ulp(inside)))
    return round(outside, digits) + 0.0
