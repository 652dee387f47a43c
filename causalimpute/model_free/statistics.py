"""Test statistics under every assignment, for any hypothesised constant effect."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.exceptions import CausalImputeError
from causalimpute.model_free.assignments import Scheme
from causalimpute.model_free.covariates import centre_within, find_covariates, independent_columns

type Function = Callable[[Array, Array], float]

NAMES = {
    "difference": "difference in means",
    "studentized": "studentized difference in means",
    "rank": "difference in mean ranks",
}


@dataclass(frozen=True)
class Null:
    """A statistic under the assignment made, and under those compared with it."""

    observed: float
    values: Array
    tolerance: float  # values closer than this differ by rounding alone
    exact: bool

    def tails(self) -> tuple[float, float]:
        """The p-values against a smaller effect, and against a greater one."""
        # Counting the observed assignment among the draws is what makes a sampled p-value valid.
        own = int(not self.exact)
        below = np.count_nonzero(self.values <= self.observed + self.tolerance)
        above = np.count_nonzero(self.values >= self.observed - self.tolerance)
        total = len(self.values) + own
        return float((below + own) / total), float((above + own) / total)


class Statistic:
    """Under an effect `tau`, control outcomes are `y - tau * z` whatever the assignment.

    So they can be stripped of block means and covariates once, without the treatment in the
    regression, and the test stays exact (Rosenbaum 2002). Residuals are linear in `tau`.
    """

    def __init__(
        self, kind: str | Function | None, design: Design, scheme: Scheme, bar: bool
    ) -> None:
        self.scheme, self.rows = scheme, design.rows
        self.label = "Re-randomizing" if bar else None
        block = scheme.block[scheme.cluster]
        covariates = independent_columns(find_covariates(design), block)[0]
        pair = np.column_stack([centre_within(v, block) for v in (self.rows.y, self.rows.arm)])
        self.adjusted = covariates.shape[1] > 0
        if self.adjusted:
            orthonormal = np.linalg.qr(covariates)[0]
            pair -= orthonormal @ (orthonormal.T @ pair)
        # Weighting by the inverse chance of its arm weights each block by its size. A block with
        # one arm compares nothing.
        chance = np.array([1 - scheme.chance, scheme.chance])
        self.weights = np.divide(1, chance, np.zeros_like(chance), where=chance.all(axis=0))
        self.counts = [np.count_nonzero(self.weights[k][scheme.treated == k]) for k in (0, 1)]
        has_variance = min(self.counts) >= 2
        self.kind = kind or ("studentized" if has_variance else "difference")
        if kind == "studentized" and not has_variance:
            raise CausalImputeError(
                "A studentized statistic needs two units or clusters in each arm, for a variance. "
                'Use statistic="difference".'
            )
        own = (self.weights * [~scheme.treated, scheme.treated])[:, scheme.cluster]
        gap_y, gap_z = (own[1] / own[1].sum() - own[0] / own[0].sum()) @ pair
        if abs(gap_z) < 1e-9:
            raise CausalImputeError(
                "The covariates determine the treatment, so adjusting for them leaves nothing to "
                "test. Remove any column that repeats the treatment, or use fewer covariates."
            )
        self.estimate = float(gap_y / gap_z)
        self.y, self.z = pair[:, 0] - self.estimate * pair[:, 1], pair[:, 1]

    def null(self, effect: float) -> Null:
        shift, y = effect - self.estimate, self.rows.y
        residuals = self.y - shift * self.z
        # Rounding in the outcomes themselves, and in our sums over them.
        noise = 4 * np.spacing(np.abs(y).max()) + 1e-12 * (np.ptp(y) + abs(effect))
        if callable(self.kind):
            outcomes = residuals if self.adjusted else y - effect * self.rows.arm
            values = self._call(self.kind, outcomes)
            finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
            tolerance = 4 * np.ptp(finite) * noise / max(np.ptp(outcomes), noise)
            tolerance += 4 * np.spacing(np.median(np.abs(finite)))
        elif self.kind == "rank":
            sums = self._sums(self._totals(_midranks(residuals, noise)), 1)
            means = sums[..., 1] / sums[..., 0]
            values, tolerance = means[1] - means[0], 1e-13 * len(y)
        else:
            sums = self._moments
            means = (sums[..., 1] - shift * sums[..., 2]) / sums[..., 0]
            values = means[1] - means[0]
            tolerance = noise * np.sqrt(1 / self.counts[0] + 1 / self.counts[1])
            if self.kind == "studentized":
                spread = max(residuals.std(), noise)
                values /= self._standard_errors(means, shift, spread)
                tolerance = (noise / spread + 1e-10) * (1 + abs(values[0]))
        exact = self.scheme.possible is not None
        return Null(float(values[0]), values[1:], float(tolerance), exact)

    def _totals(self, *columns: Array) -> Array:
        """Each cluster's size, then its total of each column."""
        return np.column_stack([np.bincount(self.scheme.cluster, c) for c in (None, *columns)])

    def _sums(self, columns: Array, power: Array | int) -> Array:
        """Weighted sums over the clusters of each arm, as (arm, assignment, column)."""
        control, treated = (columns * weights[:, None] ** power for weights in self.weights)
        both = np.asfortranarray(np.hstack([control, treated]))
        sums = self.scheme.evaluate(lambda made: made.astype(float) @ both, self.label, True)
        width = columns.shape[1]
        return np.stack([control.sum(axis=0) - sums[:, :width], sums[:, width:]])

    @cached_property
    def _moments(self) -> Array:
        """All that the statistic needs, from one pass, so that trying another effect draws nothing.

        The sums of size, outcome and treatment come first, and then those of their products.
        """
        totals = self._totals(self.y, self.z)
        if self.kind != "studentized":
            return self._sums(totals, 1)
        first, second = np.triu_indices(3)
        columns = np.hstack([totals, totals[:, first] * totals[:, second]])
        return self._sums(columns, np.repeat([1, 2], [3, 6]))

    def _standard_errors(self, means: Array, shift: float, spread: float) -> Array:
        """Cluster-robust errors of the difference. With no clusters or blocks they are Welch's."""
        n, _, _, nn, ny, nz, yy, yz, zz = np.moveaxis(self._moments, -1, 0)
        squares = yy - 2 * shift * yz + shift**2 * zz - 2 * means * (ny - shift * nz)
        counts = np.array(self.counts)[:, None]
        variances = (squares + means**2 * nn) / n**2 * counts / (counts - 1)
        # Both arms can be constant. The floor keeps such assignments tied, and the most extreme.
        return np.sqrt(np.maximum(variances.sum(axis=0), 1e-12 * spread**2 / counts.min()))

    def _call(self, function: Function, outcomes: Array) -> Array:
        def one(made: Array) -> float:
            value = function(outcomes.copy(), made[self.scheme.cluster])
            if not isinstance(value, numbers.Real) or value != value:
                raise CausalImputeError(
                    "statistic(y, treated) must return one number, not NaN, under every "
                    f"assignment; it returned {value!r:.80}."
                )
            return float(value)

        # The user's function may not be safe to call from several threads.
        return self.scheme.evaluate(lambda m: np.array([one(row) for row in m]), self.label, False)


def _midranks(values: Array, noise: float) -> Array:
    """Ranks about their mean, shared between values that differ by rounding alone."""
    order = np.argsort(values)
    run = np.cumsum(np.diff(values[order], prepend=values[order[0]]) > noise)
    sizes = np.bincount(run)
    ranks = np.empty(len(values))
    ranks[order] = (np.cumsum(sizes) - (sizes + len(values)) / 2)[run]
    return ranks
