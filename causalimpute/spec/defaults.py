"""The default priors, which scale with the data."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.identify import stacked
from causalimpute.design.triangle import triangle
from causalimpute.families import Part
from causalimpute.priors import Prior
from causalimpute.spec.resolution import DEFAULT, Coefficients, Scalars
from causalimpute.spec.terms import FixedEffects, GroupEffects

DEFAULT_WIDTH = 2.5  # prior SD of an arm's linear predictor, in the family's unit
# The prior SD of all the slopes' sum, by the scale of the coefficients. A spread of s between
# units multiplies their mean by exp(s^2 / 2) on a log link, so that one is narrow. On the logit
# it is the SD of the logistic noise: the covariates are expected to explain about half.
_SLOPES_WIDTH = {"log": 1.0, "log-odds": 1.8, "probit": 1.0}
_LKJ_SHAPE = 2


def default_coefficients(
    design: Design, part: Part, factors: Array, centre: float, unit: float
) -> Coefficients:
    """In each arm, the prior is worth a fraction of one typical unit whose predictor is `centre`.

    It is a prior on predictions, so no recoding of the columns or arms changes it.
    """
    typical = factors[:, :-1, :-1] / factors[:, :1, :1]
    if part.scale in _SLOPES_WIDTH:
        # Through a link, the spread between units moves their mean. So the slopes share one
        # variance, however many they are. A factor's first row is its mean; the rest, its spread.
        slopes_per_arm = max(design.maps.shape[2] / len(factors) - 1, 1)
        typical[:, 1:] *= np.sqrt(slopes_per_arm) * DEFAULT_WIDTH / _SLOPES_WIDTH[part.scale]
    rows = np.column_stack([stacked(typical, design.maps), typical[:, :, 0].ravel()])
    factor = triangle(rows)
    mean = solve_triangular(factor[:-1, :-1], factor[:-1, -1])
    if "intercept" in design.roles:  # the same answer, without rounding error
        mean = np.where(np.array(design.roles) == "intercept", mean, 0.0)
    root = factor[:-1, :-1] / (DEFAULT_WIDTH * unit)
    return Coefficients((DEFAULT,) * len(mean), centre * mean, root)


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
