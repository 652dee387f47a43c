"""Each unit's chance of each arm: modelled on the covariates, or known from the design.

The model never sees the outcome, so it is part of the design, and is fitted once at its mode.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalimpute.arrays import Array, blocks, generator
from causalimpute.design.encoder import Encoder
from causalimpute.design.logistic import Logistic, chances, select
from causalimpute.design.rows import Rows
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import serial_blas

MAX_COEFFICIENTS = 2_000
_SLOPE_SD = 2.5  # of the log odds, for an SD of a covariate or for a dummy: it stops separation
_KNOTS = np.arange(1, 6) / 6
_MOST_CURVES, _MOST_CROSSED = 40, 15  # covariates
_FARTHEST = 3.0  # SDs, at which a product's factors stop growing
_ROWS_TO_SELECT_ON = 10_000  # of each arm
_ROWS_AT_ONCE = 2**13


@dataclass(frozen=True)
class Features:
    """The logistic regression's columns: an intercept, covariates, hinges and products."""

    columns: Array  # of the basis
    scales: Array  # by which those are divided
    hinges: Array  # for each hinge, its position in `columns`
    knots: Array
    pairs: Array  # (products, 2): positions in `columns`

    def __call__(self, basis: Array) -> Array:
        z = basis[:, self.columns] / self.scales
        first, second = (np.clip(z[:, j], -_FARTHEST, _FARTHEST) for j in self.pairs.T)
        bends = np.maximum(z[:, self.hinges] - self.knots, 0)
        return np.hstack([basis[:, :1], z, bends, first * second])

    @property
    def groups(self) -> Array:
        """Which features share a prior variance. Group 0's are always in the model."""
        linear = np.zeros(1 + len(self.columns), np.intp)
        return np.r_[linear, 1 + self.hinges, len(linear) + np.arange(len(self.pairs))]

    def take(self, kept: Array) -> Features:
        """With only those hinges and products that are among the features `kept`."""
        chosen = np.isin(np.arange(len(self.groups)), kept)[1 + len(self.columns) :]
        bends, products = np.split(chosen, [len(self.hinges)])
        hinges, knots = self.hinges[bends], self.knots[bends]
        return replace(self, hinges=hinges, knots=knots, pairs=self.pairs[products])


@dataclass(frozen=True)
class Propensity:
    """A multinomial logistic regression of the arm on columns of the basis."""

    terms: bool | str  # as given to `propensity=`
    names: tuple[tuple[int, str, str], ...]  # if that was text: each basis column, name and term
    features: Features
    variance: Array  # of each feature's prior
    coefficients: Array  # (features, arms - 1)

    @property
    def argument(self) -> dict[str, Any]:
        return {"propensity": self.terms}

    def __str__(self) -> str:
        counts = len(set(self.features.hinges)), len(self.features.pairs)
        added = [f"{n} {what}{'s' * (n > 1)}" for n, what in zip(counts, ("curve", "product")) if n]
        terms = self.terms if isinstance(self.terms, str) else "the formula's covariates"
        return f"not random; logistic in {terms}" + f", with {' and '.join(added)}" * bool(added)

    def score(self, basis: Array) -> Array:
        """The log odds of each arm against control: (units, arms - 1)."""
        pieces = blocks(len(basis), _ROWS_AT_ONCE)
        return np.concatenate([self.features(basis[rows]) @ self.coefficients for rows in pieces])

    def chances(self, rows: Rows) -> Array:
        """(rows, arms)."""
        return chances(self.score(rows.units.basis))

    @serial_blas()
    def refitted(self, rows: Rows) -> Propensity:
        """With the same features and priors, on these rows."""
        basis = rows.units.basis
        regression = Logistic(lambda own: self.features(basis[own]), rows.arm, _weights(rows))
        coefficients, _ = regression.mode(self.variance, self.coefficients, tolerance=1e-2)
        return replace(self, coefficients=coefficients)


def check_propensity(propensity: Any, known: Any) -> bool | str:
    """`Model`'s two arguments, and the first of them with False for none."""
    if not (propensity is None or isinstance(propensity, bool | np.bool_ | str)):
        raise CausalImputeError(
            'propensity= is True, or terms as "age + educ". For scores of your own, add a column '
            'of their log odds and name it; for chances set by design, use known_propensity="p".'
        )
    if known is not None and propensity:
        raise CausalImputeError(
            "Pass known_propensity= if you set the chances, and propensity= if not; not both."
        )
    return propensity if isinstance(propensity, str) else bool(propensity)


@serial_blas()
def fit_propensity(encoder: Encoder, rows: Rows, terms: bool | str) -> Propensity:
    """On the `terms`; or on all the basis, and on what curves and products that needs."""
    names: tuple[tuple[int, str, str], ...] = ()
    columns, others = np.arange(1, rows.units.basis.shape[1]), int(rows.arm.max())
    if (own := encoder.confounder_columns) is not None:
        names = tuple((b, own.names[c], own.terms[c]) for k, b, c, _ in own.entries if b and not k)
        columns = np.array([column for column, _, _ in names], np.intp)
    if not len(columns):
        raise CausalImputeError(
            "propensity= has no covariate to model assignment on. Add the confounders to the "
            'formula, or name them, as propensity="age + educ".'
        )
    if len(columns) * others > MAX_COEFFICIENTS:
        raise CausalImputeError(
            f"The propensity model has {len(columns) * others:,} coefficients, past the limit of "
            f'{MAX_COEFFICIENTS:,}. Name fewer terms, as propensity="age + sex".'
        )
    # Sampling by arm moves only the intercepts, and keeps all of a small arm.
    sizes = np.bincount(rows.arm)[rows.arm]
    chosen = np.flatnonzero(generator(0).random(len(sizes)) * sizes < _ROWS_TO_SELECT_ON)
    basis, arm, weight = rows.units.basis[chosen], rows.arm[chosen], _weights(rows)
    features = _linear(rows.units.basis, columns, weight)
    if terms is True:
        balanced = weight[chosen] / np.bincount(arm, weight[chosen])[arm]
        features = _with_candidates(features, features(basis)[:, 1:], balanced, others)
    variance = np.where(features.groups > 0, 0.5, _SLOPE_SD**2)
    variance[0] = 100.0**2
    kept, variance, start = select(features(basis), arm, weight[chosen], variance, features.groups)
    thinning = np.log(np.bincount(rows.arm) / np.bincount(arm))
    start[0] += thinning[1:] - thinning[0]
    return Propensity(terms, names, features.take(kept), variance, start).refitted(rows)


def _weights(rows: Rows) -> Array:
    """What each row counts for. Together they count for as many as were assigned separately."""
    survey = 1.0 if rows.sampling_weight is None else rows.sampling_weight
    weight = rows.sizes * survey
    size = weight.sum() ** 2 / np.sum(weight * survey)
    if (clusters := rows.clusters) is not None:
        size = weight.sum() ** 2 / np.sum(np.bincount(clusters, weight) ** 2)
    return weight * size / weight.sum()


def _linear(basis: Array, columns: Array, weight: Array) -> Features:
    """Each column that varies, in SDs, or in steps if it has two values."""
    scales = []
    for column in (basis[:, j] for j in columns):
        low, high = column.min(), column.max()
        if ((column == low) | (column == high)).all():
            scales.append(high - low)
        else:
            scales.append(np.sqrt(np.average(column**2, weights=weight)))
    varies, none = np.flatnonzero(scales), np.zeros(0, np.intp)
    return Features(columns[varies], np.take(scales, varies), none, 1.0 * none, none.reshape(0, 2))


def _with_candidates(features: Features, z: Array, weight: Array, others: int) -> Features:
    """Hinges at quantiles in which the arms count alike, and if covariates are few, products."""
    bends = []
    for j, column in enumerate(z.T):
        knots = np.unique(np.quantile(column, _KNOTS, method="inverted_cdf", weights=weight))
        bends.append([(j, knot) for knot in knots if column.min() < knot < column.max()])
    curves = [own for own in bends if own][: max(_MOST_CURVES // others, 1)]
    hinges, knots = np.reshape([bend for own in curves for bend in own], (-1, 2)).T
    crossed = range(z.shape[1] if z.shape[1] * np.sqrt(others) <= _MOST_CROSSED else 0)
    pairs = np.array(list(itertools.combinations(crossed, 2)), np.intp).reshape(-1, 2)
    return replace(features, hinges=hinges.astype(np.intp), knots=knots, pairs=pairs)
