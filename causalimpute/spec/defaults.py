"""The default priors, which scale with the data."""

from collections import defaultdict

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.identify import stacked
from causalimpute.design.r_factors import r_factor
from causalimpute.families import Part
from causalimpute.priors import Prior
from causalimpute.spec.resolution import DEFAULT, Coefficients, Scalars
from causalimpute.spec.terms import FixedEffects, GroupEffects

DEFAULT_WIDTH = 2.5  # prior SD of an arm's linear predictor, in the family's unit
# The prior SD of all the slopes' sum, by the scale of the coefficients. A spread of s between
# units multiplies their mean by exp(s^2 / 2) on a log link, so that one is narrow. On the logit
# it is the SD of the logistic noise: the covariates are expected to explain about half.
_SLOPES_WIDTH = {"log": 1.0, "log-odds": 1.8, "probit": 1.0}
# Through a link, the widest prior SD of one level's distance from the rest. A wider one would take
# a rare level with no events for one that can have none.
_LEVEL_WIDTH = 5.0
_LKJ_SHAPE = 2


def default_coefficients(
    design: Design, part: Part, factors: Array, centre: float, unit: float
) -> Coefficients:
    """In each arm, the prior is worth a fraction of one typical unit whose predictor is `centre`.

    It is a prior on predictions, so no choice of units, origins or reference levels changes it.
    """
    typical = factors[:, :-1, :-1] / factors[:, :1, :1]
    if part.scale in _SLOPES_WIDTH:
        # Through a link, the spread between units moves their mean. So the slopes share one
        # variance, however many they are. A factor's first row is its mean; the rest, its spread.
        slopes_per_arm = max(design.maps.shape[2] / len(factors) - 1, 1)
        typical[:, 1:] *= np.sqrt(slopes_per_arm) * DEFAULT_WIDTH / _SLOPES_WIDTH[part.scale]
    rows = np.column_stack([stacked(typical, design.maps), typical[:, :, 0].ravel()])
    factor = r_factor(rows)
    mean = solve_triangular(factor[:-1, :-1], factor[:-1, -1])
    if "intercept" in design.roles:  # the same answer, without rounding error
        mean = np.where(np.array(design.roles) == "intercept", mean, 0.0)
    root = factor[:-1, :-1] / (DEFAULT_WIDTH * unit)
    if part.scale in _SLOPES_WIDTH:
        root = _narrowed(root, _level_contrasts(design, factors), _LEVEL_WIDTH * unit)
    return Coefficients((DEFAULT,) * len(mean), centre * mean, root)


def _level_contrasts(design: Design, factors: Array) -> Array:
    """For each arm and each level of a factor, its units' mean predictor less the arm's."""
    scaled = factors[:, :-1, :-1] / factors[:, :1, :1]
    moments, ones = scaled.swapaxes(1, 2) @ scaled, np.eye(len(design.origin))[0]
    columns = np.eye(len(ones)) + np.outer(design.origin, ones)  # as they were before centring

    def are_indicators(rows: Array) -> Array:
        products = rows @ moments.mean(axis=0)
        return np.isclose(np.sum(products * rows, axis=1), products[:, 0], 1e-6, 0)

    by_factor = defaultdict(list)
    for j in np.flatnonzero(are_indicators(columns[: len(design.sources)])):
        by_factor[design.sources[j]].append(columns[j])
    by_factor.pop((), None)
    levels = [row for own in by_factor.values() for row in (*own, ones - sum(own))]
    indicators = np.reshape(levels, (-1, len(ones)))
    indicators, contrasts = indicators[are_indicators(indicators)], []
    for own, maps in zip(moments, design.maps):
        totals = indicators @ own
        totals = totals[totals[:, 0] > 1e-13]  # the levels that this arm has
        contrasts.append((totals / totals[:, :1] - own[0]) @ maps)
    return np.vstack(contrasts)


def _narrowed(root: Array, contrasts: Array, most: float) -> Array:
    """The root of a precision, with what brings each contrast's SD down to `most` by itself."""
    variances = np.sum(solve_triangular(root, contrasts.T, trans="T") ** 2, axis=0)
    if not (wide := variances > most**2).any():
        return root
    added = np.sqrt(1 / most**2 - 1 / variances[wide])
    return r_factor(np.vstack([root, added[:, None] * contrasts[wide]]))


def default_covariance(design: Design, term: GroupEffects, unit: float) -> dict[str, Scalars]:
    """Exponential SDs, and the Beta priors of the partial correlations that make up an LKJ."""
    sd, *correlated = term.variables
    sizes = _typical_size(design, term.grouping.maps)
    defaults = tuple(Prior("Exponential", scale=float(unit / size)) for size in sizes)
    defaults *= len(sd.labels) // len(sizes)
    scalars = {sd.name: Scalars(sd.labels, defaults, defaults)}
    for vine in correlated:
        columns = [column for row in range(len(sizes)) for column in range(row)]
        shapes = [_LKJ_SHAPE + (len(sizes) - 2 - column) / 2 for column in columns]
        defaults = tuple(Prior("Beta", alpha=shape, beta=shape) for shape in shapes)
        scalars[vine.name] = Scalars(vine.labels, defaults, defaults)
    return scalars


def default_scale_slopes(design: Design, term: FixedEffects) -> Scalars:
    """Independent normals, under which the log scale has an SD of 1 between one arm's units."""
    columns = np.count_nonzero(term.maps[0].any(axis=0))
    sds = 1 / (_typical_size(design, term.maps) * np.sqrt(columns))
    defaults = tuple(Prior("Normal", mu=0.0, sigma=float(sd)) for sd in sds)
    return Scalars(term.variable.labels, defaults, defaults, lower=-np.inf)


def _typical_size(design: Design, maps: Array) -> Array:
    """Each column's root mean square, under the arm that makes it largest."""
    return np.linalg.norm(design.whole @ maps, axis=1).max(axis=0) / design.whole[0, 0]
