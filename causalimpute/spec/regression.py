"""One part of a model as the samplers see it: few rows, no data frame, and its priors."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array
from causalimpute.design import Design, Grouping, Units, own_rows
from causalimpute.design.identify import check_identified, stacked
from causalimpute.design.triangle import members_of, merge, reduce_strata, sizes, sums, triangle
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import Family, Part
from causalimpute.priors import Prior
from causalimpute.spec.resolution import DEFAULT, Coefficients, Scalars, vine_priors

DEFAULT_WIDTH = 2.5  # prior SD of an arm's linear predictor, in the family's unit
# The prior SD of all the slopes' sum, by the scale of the coefficients. A spread of s between
# units multiplies their mean by exp(s^2 / 2) on a log link, so that one is the narrower. On the logit
# it is the SD of the logistic noise: the covariates are expected to explain about half.
_SLOPES_WIDTH = {"log": 1.0, "log-odds": 1.8}


@dataclass(frozen=True)
class Cells:
    """Weighted rows with the same likelihood kernel as the data."""

    units: Units
    arm: Array
    y: Array
    weight: Array


@dataclass(frozen=True)
class Regression:
    part: Part
    maps: Array
    groupings: tuple[Grouping, ...]
    factors: Array  # (arms, width + 1, width + 1), of the basis and this part's response
    cells: Cells
    coefficients: Coefficients
    scalars: dict[str, Scalars]  # the family's parameters, then "group1_sd", "group1_vine", ...

    @property
    def family_parameters(self) -> list[str]:
        return [name for name in self.scalars if not name.startswith("group")]

    @property
    def size(self) -> int:
        """The number of parameters."""
        effects = sum(len(g.levels) * len(g.terms) for g in self.groupings)
        return self.maps.shape[2] + effects + sum(len(s.priors) for s in self.scalars.values())

    @cached_property
    def counts(self) -> Array:
        return sizes(self.factors)

    def matrix(self, grouping: Grouping | None = None) -> Array:
        """The cells' rows of the design matrix, or of a grouping's."""
        maps = self.maps if grouping is None else grouping.maps
        return own_rows(self.cells.units.basis, self.cells.arm, maps)


def build_regression(design: Design, family: Family, part: Part, pooled: bool) -> Regression:
    """The part under its default priors, once its data are known to identify it."""
    arms, rows = len(design.arms), design.in_memory
    factors, response, used = design.factors[:arms], None, None
    if rows is not None:
        response = family.response(part, rows.y)
        used = ~np.isnan(response)
        if response is not rows.y:
            factors = reduce_strata(
                rows.units.basis, response, np.where(used, rows.arm, arms), arms
            )
    check_identified(design, factors, used, part.among)
    cells = _cells(design, part, factors, response)

    size = sizes(factors)
    exposure = size.astype(float)
    if cells.units.offset is not None:
        exposure = np.bincount(cells.arm, cells.weight * np.exp(cells.units.offset))
    variance = np.sum(factors[:, 1:, -1] ** 2, axis=1) / size
    centre, unit = part.likelihood.calibrate(sums(factors)[:, -1] / size, variance, size, exposure)

    scalars = {}
    for parameter in part.likelihood.parameters(unit):
        labels: tuple[str, ...] = (parameter.name,)
        if parameter.per_arm and not pooled:
            labels = tuple(f"{parameter.name}[{label}]" for label in design.arms)
        defaults = (parameter.default,) * len(labels)
        scalars[parameter.name] = Scalars(
            labels, defaults, defaults, parameter.lower, parameter.log_flat_is_proper
        )
    if "sigma" in scalars:
        _check_residuals(design, part, factors, pooled)
    for i, grouping in enumerate(design.groupings, 1):
        scalars |= _group_scalars(design, grouping, f"group{i}", unit)
    coefficients = _default_coefficients(
        design, factors, centre, unit, _SLOPES_WIDTH.get(part.scale)
    )
    return Regression(part, design.maps, design.groupings, factors, cells, coefficients, scalars)


def restore_regression(
    design: Design,
    family: Family,
    part: Part,
    factors: Array,
    coefficients: Coefficients,
    scalars: dict[str, Scalars],
) -> Regression:
    """A saved part. No check or default is applied again, since either may have changed."""
    response = None if design.in_memory is None else family.response(part, design.rows.y)
    cells = _cells(design, part, factors, response)
    return Regression(part, design.maps, design.groupings, factors, cells, coefficients, scalars)


def _cells(design: Design, part: Part, factors: Array, response: Array | None) -> Cells:
    if part.likelihood.conjugate and not design.groupings:
        rows = factors.reshape(-1, factors.shape[2])
        arm = np.repeat(np.arange(len(factors)), factors.shape[1])
        return Cells(Units(rows[:, :-1]), arm, rows[:, -1], np.ones(len(rows)))
    assert response is not None
    used = np.flatnonzero(~np.isnan(response)) if np.isnan(response).any() else slice(None)
    units, arm, y = design.rows.units.take(used), design.rows.arm[used], response[used]
    if not part.likelihood.conjugate:
        first, cell = units.distinct(arm, y)
        return Cells(units.take(first), arm[first], y[first], np.bincount(cell).astype(float))
    # Rows of one arm and one set of groups share their coefficients, so they reduce to a factor.
    first, cell = Units(units.basis[:, :1], None, units.groups).distinct(arm)
    rows = np.column_stack([units.basis, y])
    members = members_of(cell, len(first))
    reduced = [triangle(rows[m]) if len(m) > rows.shape[1] else rows[m] for m in members]
    rows, source = np.vstack(reduced), np.repeat(first, [len(block) for block in reduced])
    groups = units.take(source).groups
    return Cells(Units(rows[:, :-1], None, groups), arm[source], rows[:, -1], np.ones(len(rows)))


def _default_coefficients(
    design: Design, factors: Array, centre: float, unit: float, slopes_width: float | None
) -> Coefficients:
    """In each arm, the prior is worth a fraction of one typical unit whose predictor is `centre`.

    It is a prior on predictions, so no recoding of the columns or arms changes it.
    """
    typical = factors[:, :-1, :-1] / factors[:, :1, :1]
    if slopes_width is not None:
        # Through a link, the spread between units moves their mean. So the slopes share one
        # variance, however many they are. A factor's first row is its mean; the rest, its spread.
        slopes_per_arm = design.maps.shape[2] / len(factors) - 1
        typical[:, 1:] *= np.sqrt(max(slopes_per_arm, 1)) * DEFAULT_WIDTH / slopes_width
    rows = np.column_stack([stacked(typical, design.maps), typical[:, :, 0].ravel()])
    factor = triangle(rows)
    mean = solve_triangular(factor[:-1, :-1], factor[:-1, -1])
    if "intercept" in design.roles:  # the same answer, without rounding error
        mean = np.where(np.array(design.roles) == "intercept", mean, 0.0)
    root = factor[:-1, :-1] / (DEFAULT_WIDTH * unit)
    return Coefficients((DEFAULT,) * len(mean), centre * mean, root)


def _group_scalars(
    design: Design, grouping: Grouping, name: str, unit: float
) -> dict[str, Scalars]:
    typical = np.linalg.norm(design.whole @ grouping.maps, axis=1).max(axis=0) / design.whole[0, 0]
    terms = ["1" if term == "Intercept" else term for term in grouping.terms]
    defaults = tuple(Prior("Exponential", scale=float(unit / size)) for size in typical)
    labels = tuple(f"sd({term} | {grouping.name})" for term in terms)
    scalars = {f"{name}_sd": Scalars(labels, defaults, defaults)}
    if len(terms) > 1:
        pairs = sorted(itertools.combinations(range(len(terms)), 2), key=lambda pair: pair[::-1])
        labels = tuple(f"cor({terms[a]}, {terms[b]} | {grouping.name})" for a, b in pairs)
        scalars[f"{name}_vine"] = Scalars(labels, vine_priors(len(terms)), vine_priors(len(terms)))
    return scalars


def _check_residuals(design: Design, part: Part, factors: Array, pooled: bool) -> None:
    """Refuse a scale that the data would drive to zero."""
    for arms in [np.arange(len(factors))] if pooled else np.arange(len(factors))[:, None]:
        factor = merge(factors[arms])
        noise = 1e-11 * np.linalg.norm(factor[1:, -1]) + 1e-14 * abs(factor[0, -1])
        if np.linalg.norm(factors[arms, -1, -1]) > noise:
            continue  # not even the whole basis fits it
        matrix, y = stacked(factors[arms], design.maps[arms]), factors[arms, :, -1].ravel()
        matrix /= np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
        if np.linalg.norm(y - matrix @ np.linalg.lstsq(matrix, y, rcond=1e-12)[0]) > 10 * noise:
            continue
        constant = np.linalg.norm(factor[1:, -1]) <= noise
        cause = "is constant" if constant else "is fitted exactly (no residual degrees of freedom)"
        where = "" if pooled else f" in the arm {design.treatment}={design.arms[arms[0]]!r}"
        pool = 'variance="pooled", ' if not pooled and factors[:, 1:, -1].any() else ""
        raise CausalImputeError(
            f"The outcome{part.among} {cause}{where} (n = {sizes(factor):,}), so its scale "
            f'cannot be learnt. Use {pool}fewer terms, or another family such as "bernoulli".'
        )
