"""Each unit's chance of each arm: modelled on the covariates.

The model never sees the outcome, so it is part of the design, and is fitted once at its mode.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalimpute.arrays import Array, blocks, generator
from causalimpute.design.encoder import Encoder
from causalimpute.design.logistic import Logistic, chances, select
from causalimpute.design.rows import Rows, Units
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import serial_blas

MAX_COEFFICIENTS = 2_000
_SLOPE_SD = 2.5  # of the log odds, for an SD of a covariate or for a dummy: it stops separation
_KNOTS = np.linspace(0.05, 0.95, 7)
_MOST_CURVES, _MOST_PRODUCTS, _MOST_SITES = 40, 30, 300
_MIDDLE = 3.29  # SDs that hold 90% of a normal distribution
_FARTHEST = 3.0  # SDs, at which a product's factors stop growing
_ROWS_TO_SELECT_ON = 10_000  # of each arm
_ROWS_AT_ONCE = 2**13


@dataclass(frozen=True)
class Features:
    """The logistic regression's columns: an intercept, covariates, hinges, products and sites."""

    columns: Array  # of the basis
    scales: Array  # by which those are divided
    hinges: Array  # for each hinge, its position in `columns`
    knots: Array
    pairs: Array  # (products, 2): positions in `columns`
    sites: Array  # (dummies, 2): the position of a multilevel term, and the code of a group

    def scaled(self, units: Units) -> Array:
        return units.basis[:, self.columns] / self.scales

    def __call__(self, units: Units) -> Array:
        """Units of no known site are at an average one."""
        z = self.scaled(units)
        first, second = (np.clip(z[:, j], -_FARTHEST, _FARTHEST) for j in self.pairs.T)
        bends = np.maximum(z[:, self.hinges] - self.knots, 0)
        dummies = np.zeros((len(z), len(self.sites)))
        if len(self.sites) and units.groups:
            dummies = np.asarray(units.groups).T[:, self.sites[:, 0]] == self.sites[:, 1]
        return np.hstack([units.basis[:, :1], z, bends, first * second, dummies])

    @property
    def groups(self) -> Array:
        """Which features share a prior variance. Group 0's are always in the model."""
        linear = np.zeros(1 + len(self.columns), np.intp)
        last = np.r_[np.arange(len(self.pairs)), len(self.pairs) + self.sites[:, 0]]
        return np.r_[linear, 1 + self.hinges, len(linear) + last]

    def take(self, kept: Array) -> Features:
        """With only those hinges, products and sites that are among the features `kept`."""
        chosen = np.isin(np.arange(len(self.groups)), kept)[1 + len(self.columns) :]
        bends, products, sites = np.split(chosen, np.cumsum([len(self.hinges), len(self.pairs)]))
        curves = self.hinges[bends], self.knots[bends]
        return Features(self.columns, self.scales, *curves, self.pairs[products], self.sites[sites])


@dataclass(frozen=True)
class Propensity:
    """A multinomial logistic regression of the arm on columns of the basis."""

    terms: bool | str  # as given to `propensity=`
    features: Features
    variance: Array  # of each feature's prior
    coefficients: Array  # (features, arms - 1)

    @property
    def argument(self) -> dict[str, Any]:
        return {"propensity": self.terms}

    @property
    def bends(self) -> bool:
        """Whether the score is more than a line in the basis."""
        return bool(len(self.features.hinges) or len(self.features.pairs))

    def __str__(self) -> str:
        own = self.features
        counts = {"curve": len(set(own.hinges)), "product": len(own.pairs), "site": len(own.sites)}
        added = [f"{n} {what}{'s' * (n > 1)}" for what, n in counts.items() if n]
        terms = self.terms if isinstance(self.terms, str) else "the formula's covariates"
        return f"not random; logistic in {terms}" + f", with {', '.join(added)}" * bool(added)

    def score(self, basis: Array) -> Array:
        """The log odds of each arm against control: (units, arms - 1)."""
        return self.log_odds(Units(basis))

    def bend(self, basis: Array) -> Array:
        """What the curves and products add to the score."""
        coefficients = self.coefficients * (self.features.groups > 0)[:, None]
        return replace(self, coefficients=coefficients).score(basis)

    def log_odds(self, units: Units) -> Array:
        """The score, with the effects of the units' sites."""
        pieces = (units.take(rows) for rows in blocks(len(units), _ROWS_AT_ONCE))
        return np.concatenate([self.features(own) @ self.coefficients for own in pieces])

    def chances(self, rows: Rows) -> Array:
        """(rows, arms)."""
        return chances(self.log_odds(rows.units))

    @serial_blas()
    def refitted(self, rows: Rows) -> Propensity:
        """With the same features and priors, on these rows."""
        units = rows.units
        regression = Logistic(lambda own: self.features(units.take(own)), rows.arm, _weights(rows))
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
    """On the `terms`; or on all the basis, and on what curves, products and sites it needs."""
    columns, others = np.arange(1, rows.units.basis.shape[1]), int(rows.arm.max())
    if (own := encoder.confounder_columns) is not None:
        columns = np.array([column for column, _, _ in own.in_basis], np.intp)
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
    units, arm, weight = rows.units.take(chosen), rows.arm[chosen], _weights(rows)
    features = _linear(rows.units.basis, columns, chosen, weight[chosen])
    if terms is True:
        balanced = weight[chosen] / np.bincount(arm, weight[chosen])[arm]
        features = _with_hinges(features, features.scaled(units), balanced, others)
        features = replace(features, sites=_sites(rows, _MOST_SITES // others))
    found = _selected(terms, features, units, arm, weight[chosen])
    if terms is True and len(pairs := _likely_pairs(found, units, arm, weight[chosen])):
        found = _selected(terms, replace(found.features, pairs=pairs), units, arm, weight[chosen])
    thinning = np.log(np.bincount(rows.arm) / np.bincount(arm))
    found.coefficients[0] += thinning[1:] - thinning[0]
    return found.refitted(rows)


def _selected(
    terms: bool | str, features: Features, units: Units, arm: Array, weight: Array
) -> Propensity:
    variance = np.where(features.groups > 0, 0.5, _SLOPE_SD**2)
    variance[0] = 100.0**2
    kept, variance, coefficients = select(features(units), arm, weight, variance, features.groups)
    return Propensity(terms, features.take(kept), variance, coefficients)


def _likely_pairs(fit: Propensity, units: Units, arm: Array, weight: Array) -> Array:
    """The products whose score tests beat the largest that so many would give by chance."""
    z = np.clip(fit.features.scaled(units), -_FARTHEST, _FARTHEST)
    pairs = np.column_stack(np.triu_indices(z.shape[1], 1))
    statistic = np.zeros((z.shape[1],) * 2)
    for k, chance in enumerate(chances(fit.log_odds(units)).T[1:], 1):
        score = (z.T * (weight * ((arm == k) - chance))) @ z
        variance = (z.T**2 * (weight * chance * (1 - chance))) @ z**2
        statistic = np.maximum(statistic, score**2 / (variance + 1))
    statistic = statistic[tuple(pairs.T)]
    best = np.argsort(-statistic, kind="stable")[:_MOST_PRODUCTS]
    return pairs[best[statistic[best] > 2 * np.log(len(pairs) + 1)]]


def _weights(rows: Rows) -> Array:
    """What each row counts for. Together they count for as many as were assigned separately."""
    survey = rows.survey_weights
    weight = rows.sizes * survey
    size = weight.sum() ** 2 / np.sum(weight * survey)
    if (clusters := rows.clusters) is not None:
        size = weight.sum() ** 2 / np.sum(np.bincount(clusters, weight) ** 2)
    return weight * size / weight.sum()


def _linear(basis: Array, columns: Array, chosen: Array, weight: Array) -> Features:
    """Each column that varies, in SDs that no outlier inflates, or if two-valued in steps."""
    scales = []
    for column in (basis[:, j] for j in columns):
        low, high = column.min(), column.max()
        middle = np.ptp(
            np.quantile(column[chosen], [0.05, 0.95], method="inverted_cdf", weights=weight)
        )
        two_valued = ((column == low) | (column == high)).all()
        scales.append(high - low if two_valued or not middle else middle / _MIDDLE)
    varies, none = np.flatnonzero(scales), np.zeros((0, 2), np.intp)
    return Features(columns[varies], np.take(scales, varies), none[:, 0], np.zeros(0), none, none)


def _sites(rows: Rows, most: int) -> Array:
    """The groups of each multilevel term that holds several arms, as far as there is room."""
    found: list[tuple[int, int]] = []
    for i, codes in enumerate(map(np.asarray, rows.units.groups)):
        if rows.arm_of_groups(codes) is None and len(found) + codes.max() < most:
            found += [(i, code) for code in range(codes.max() + 1)]
    return np.array(found, np.intp).reshape(-1, 2)


def _with_hinges(features: Features, z: Array, weight: Array, others: int) -> Features:
    """Hinges at quantiles in which the arms count alike."""
    bends = []
    for j, column in enumerate(z.T):
        knots = np.unique(np.quantile(column, _KNOTS, method="inverted_cdf", weights=weight))
        bends.append([(j, knot) for knot in knots if column.min() < knot < column.max()])
    curves = [own for own in bends if own][: max(_MOST_CURVES // others, 1)]
    hinges, knots = np.reshape([bend for own in curves for bend in own], (-1, 2)).T
    return replace(features, hinges=hinges.astype(np.intp), knots=knots)
