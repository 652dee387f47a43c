"""The value of an assumption at which a conclusion changes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from causalimpute.arrays import Array, mean_and_interval
from causalimpute.display.report import Report, Reported, three_digits
from causalimpute.exceptions import CausalImputeError, check_number, check_probability

_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Conclusion:
    """That an interval `"excludes"` the value, or that the estimand is `"above"` or `"below"`."""

    kind: str
    value: float
    prob: float

    @classmethod
    def stated(cls, null: float | None, prob: float, **values: Any) -> Conclusion:
        given = {kind: value for kind, value in values.items() if value is not None}
        if len(given) > 1 or (not given and null is None):
            raise CausalImputeError(
                "State one conclusion: excludes=x for an interval, or above=x or below=x for a "
                "probability."
            )
        kind, value = given.popitem() if given else ("excludes", null)
        return cls(kind, check_number(kind, value), check_probability("prob", prob))

    def state(self, draws: Array) -> int:
        """0 where it fails. An interval's side is kept, as it may cross between two grid points."""
        if self.kind == "excludes":
            _, lower, upper = mean_and_interval(draws[:, None], self.prob)[0]
            return int(lower > self.value) - int(upper < self.value)
        beyond = draws > self.value if self.kind == "above" else draws < self.value
        return int(beyond.mean() >= self.prob)

    def describe(self, label: str) -> str:
        if self.kind == "excludes":
            return f"the {100 * self.prob:g}% interval of {label} excludes {self.value:g}"
        sign = ">" if self.kind == "above" else "<"
        return f"P({label} {sign} {self.value:g}) is at least {self.prob:g}"


@dataclass(frozen=True, repr=False)
class TippingPoint(Reported):
    """Where a conclusion changes with an assumption. Made by a curve's ``tipping_point``.

    Attributes
    ----------
    conclusion
        The conclusion, in words.
    holds
        Whether it holds where the search starts.
    crossings
        Every value at which it changes, in the order met.
    span
        The first and last values that were searched.
    parameter
        What was varied.

    Examples
    --------
    >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    >>> point = res.rho_sensitivity().tipping_point()
    >>> point.rho, point.holds
    (None, True)
    """

    conclusion: str
    holds: bool
    crossings: tuple[float, ...]
    span: tuple[float, float]
    parameter: str = "rho"

    @property
    def value(self) -> float | None:
        """The first value at which the conclusion changes, or None if it never does."""
        return self.crossings[0] if self.crossings else None

    rho = value

    def _report(self) -> Report:
        verbs = ("holds", "fails") if self.holds else ("fails", "holds")
        ends = [three_digits(x) for x in (self.span[0], *self.crossings, self.span[1])]
        stretches = [
            f"{verbs[i % 2]} from {start} to {stop}"
            for i, (start, stop) in enumerate(pairwise(ends))
        ]
        name = self.parameter
        title = "No tipping point" if self.value is None else f"Tipping point: {name} = {ends[1]}"
        facts = {"Conclusion": self.conclusion, f"Across {name}": "it " + ", then ".join(stretches)}
        return Report(title, facts)


def find_crossings(
    grid: Array, states: list[int], state_at: Callable[[float], int], tolerance: float = _TOLERANCE
) -> list[float]:
    """Bisect each step of the grid whose ends differ. Common random numbers make that sound."""
    crossings = []
    for step in np.flatnonzero(np.diff(states)):
        start, before = float(grid[step]), states[step]
        while before != states[step + 1]:
            low, high, after = start, float(grid[step + 1]), states[step + 1]
            while abs(high - low) > tolerance:
                middle = (low + high) / 2
                if (state := state_at(middle)) == before:
                    low = middle
                else:
                    high, after = middle, state
            # An interval that passes right over the value fails and holds again on the way.
            crossings += [(low + high) / 2] * abs(after - before)
            start, before = high, after
    return crossings
