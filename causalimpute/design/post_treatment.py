"""Covariates that the treatment has made or changed. Adjusting for one biases the effect.

Two kinds leave a mark that chance does not: a product with the treatment that was computed
beforehand, and a column that varies but is constant in one arm, as take-up is under control.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammaln

from causalimpute.arrays import Array
from causalimpute.design.encoder import Encoder
from causalimpute.design.names import quoted
from causalimpute.design.rows import Rows
from causalimpute.exceptions import CausalImputeError, CausalImputeWarning, warn

_FALSE_ALARMS = 1e-4  # the chance of one in a randomized experiment, over all its covariates
_ROUNDING = 1e-10  # a smaller share of a sum of squares is nothing


@dataclass(frozen=True)
class _Covariates:
    """The basis columns that each come from a single factor, by arm."""

    names: list[str]  # the factor of each column
    values: list[Array]  # in the rows at hand: all of them, or a Dask frame's examples
    arm: Array  # of those rows
    count: Array  # of those rows' units
    cluster: Array | None  # of those rows, if whole groups were assigned
    sizes: Array  # (arms,), over all the rows, as are the next two
    means: Array  # (arms, columns)
    products: Array  # (arms, columns, columns), about those means

    @property
    def squares(self) -> Array:
        return np.diagonal(self.products, axis1=1, axis2=2)

    @property
    def between(self) -> Array:
        """The sums of squares between the arms. The basis has mean zero."""
        return self.sizes @ self.means**2

    @property
    def constant(self) -> Array:
        return self.squares <= _ROUNDING**2 * (self.squares.sum(axis=0) + self.between)

    def assigned(self, rows: Array) -> int:
        """How many units, or clusters, these rows belong to."""
        if self.cluster is None:
            return int(self.count @ rows)
        return len(pd.unique(self.cluster[rows]))


def refuse_post_treatment(
    encoder: Encoder, factors: Array, counts: Array, examples: Rows, randomized: bool
) -> None:
    """`randomized` is False where it is known that units were not assigned one by one at random."""
    covariates = _gather(encoder, factors, counts, examples)
    treatment = quoted(encoder.arms.treatment)
    for j, i in _products(covariates):
        if _is_no_coincidence(covariates, j, i, randomized):
            made, source = _written(encoder, covariates.names[j]), covariates.names[i]
            raise CausalImputeError(
                f"{made} is {source} times a number that depends on the arm, but as a column it "
                f"cannot change with the treatment, so the effect would be wrong. Remove {made}, "
                f"and write {treatment} * {_written(encoder, source)}."
            )
    suspects = _constant_in_an_arm(covariates) if randomized else {}
    for name, arm in suspects.items():
        cause = (
            f"{name} varies, but is constant in the arm {treatment}={encoder.arms.labels[arm]!r}, "
            "which chance cannot explain. If it is a result of treatment, as take-up is, adjusting "
            "for it biases the effect: remove it. If whole groups were assigned, add (1 | group). "
            f"If it was fixed before treatment, write I({_written(encoder, name)}) to keep it."
        )
        if not _looks_observational(covariates, set(suspects)):
            raise CausalImputeError(cause)
        warn(cause, CausalImputeWarning)


def _written(encoder: Encoder, name: str) -> str:
    return name if encoder.codings[name].factor.code else quoted(name)


def _gather(encoder: Encoder, factors: Array, counts: Array, examples: Rows) -> _Covariates:
    names, columns = [], []
    for product, column in encoder.products.items():
        if len(product) == 1:
            factor = encoder.codings[product[0][0]].factor
            vouched = [f"I({quoted(name)})" for name in factor.columns]
            if encoder.arms.treatment not in factor.columns and factor.text not in vouched:
                names.append(factor.text)
                columns.append(column)
    arms = counts.shape[1]
    factors = factors[:, :, columns].reshape(2, arms, factors.shape[1], len(columns))
    sizes, roots = counts.sum(axis=0), np.sqrt(counts)[:, :, None]
    means = np.sum(roots * factors[:, :, 0], axis=0) / sizes[:, None]
    factors[:, :, 0] -= roots * means
    products = np.array([sum(part.T @ part for part in factors[:, k]) for k in range(arms)])
    values = [examples.units.basis[:, column] for column in columns]
    at_hand = values, examples.arm, examples.sizes, examples.clusters
    return _Covariates(names, *at_hand, sizes, means, products)


def _products(covariates: _Covariates) -> list[tuple[int, int]]:
    """Pairs in which the first column is a line in the second in each arm, with unequal slopes."""
    squares, constant = covariates.squares, covariates.constant
    sources = np.flatnonzero(~constant.any(axis=0))
    linear = np.ones((len(covariates.names), len(sources)), bool)
    lowest, highest = np.full(linear.shape, np.inf), np.full(linear.shape, -np.inf)
    for k, products in enumerate(covariates.products):
        slopes = products[:, sources] / squares[k, sources]
        explained = slopes * products[:, sources] >= (1 - _ROUNDING) * squares[k, :, None]
        linear &= explained | constant[k, :, None]
        lowest, highest = np.minimum(lowest, slopes), np.maximum(highest, slopes)
    unequal = highest - lowest > 1e-4 * np.maximum(highest, -lowest)
    made, source = np.nonzero(linear & unequal & ~constant.all(axis=0)[:, None])
    # Where either could be the product, it is usually the one written later.
    return list(zip(made[::-1].tolist(), sources[source[::-1]].tolist()))


def _is_no_coincidence(covariates: _Covariates, j: int, i: int, randomized: bool) -> bool:
    """Two rare or two-valued columns can fall on a line by chance, or by a study's design."""
    if covariates.names.count(covariates.names[j]) > 1:  # one level of several, such as a site
        return False
    for k in np.flatnonzero(~covariates.constant[:, j]):
        own, values = covariates.arm == k, covariates.values[i]
        levels, level = np.unique(values[own], return_inverse=True)
        counts = np.bincount(level, covariates.count[own])
        unusual = covariates.assigned(own & (values != levels[counts.argmax()]))
        if len(levels) >= 4 or (randomized and unusual >= 10):
            return True
    return False


def _constant_in_an_arm(covariates: _Covariates) -> dict[str, int]:
    """The factors that are constant beyond chance in control, or in every other arm, and where."""
    by_factor = defaultdict(list)
    for j, name in enumerate(covariates.names):
        by_factor[name].append(j)
    found, constant = {}, covariates.constant
    for name, columns in by_factor.items():
        flat = constant[:, columns].all(axis=1)
        # Constant in every arm, it repeats the treatment, which is refused as not identified.
        if (flat[0] or flat[1:].all()) and not flat.all():
            arm = int(flat.argmax())
            if 2 * len(by_factor) * _chance(covariates, columns, arm) < _FALSE_ALARMS:
                found[name] = arm
    return found


def _chance(covariates: _Covariates, columns: list[int], arm: int) -> float:
    """The hypergeometric chance that random assignment keeps every unusual unit out of `arm`."""
    own = covariates.arm == arm
    values = (covariates.values[j] for j in columns)
    unusual = covariates.assigned(np.logical_or.reduce([x != x[own.argmax()] for x in values]))
    if covariates.cluster is None:
        total, others = covariates.sizes.sum(), covariates.sizes.sum() - covariates.sizes[arm]
        # Examples may miss some, but their number is at least this, by Cauchy-Schwarz.
        gaps = covariates.means[:, columns] - covariates.means[arm, columns]
        squares = covariates.sizes @ gaps**2 + covariates.squares[:, columns].sum(axis=0)
        unusual = max(unusual, int(np.max((covariates.sizes @ gaps) ** 2 / squares.clip(1e-300))))
    else:
        total, others = covariates.assigned(np.ones_like(own)), covariates.assigned(~own)
    ways = [gammaln(n + 1) - gammaln(n - unusual + 1) for n in (others, total)]
    return float(np.exp(ways[0] - ways[1]))


def _looks_observational(covariates: _Covariates, suspects: set[str]) -> bool:
    """Whether other covariates too are out of balance, so that chance is not the yardstick."""
    total = covariates.between + covariates.squares.sum(axis=0)
    others = np.array([name not in suspects for name in covariates.names]) & (total > 0)
    if covariates.cluster is not None or not others.any():
        return False
    statistics = covariates.sizes.sum() * covariates.between[others] / total[others]
    return bool(others.sum() * chdtrc(len(covariates.sizes) - 1, statistics.max()) < 0.001)
