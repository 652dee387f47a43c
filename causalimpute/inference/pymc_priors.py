"""Priors as PyMC random variables. Importing this imports PyMC."""

import functools
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.variables import Block, Vector, shape_of
from causalimpute.priors import Prior
from causalimpute.spec import Coefficients, Regression

_POOL = 100_000


class Whitening(transforms.Transform):
    """A sampler sees `x`, where the variable is `root @ x`, or `root * x` if `elementwise`.

    Samplers start with steps and jitter of size 1. That suits `x`, whatever the data's units.
    """

    name = "whitened"

    def __init__(self, root: Array, elementwise: bool) -> None:
        self.root, self.ndim_supp = root, int(not elementwise)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.dot(_inverse(self.root), value) if self.ndim_supp else value / self.root

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.dot(self.root, value) if self.ndim_supp else value * self.root

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        if self.ndim_supp:
            return pt.as_tensor(np.log(np.diag(self.root)).sum())
        return pt.zeros_like(value) + np.log(self.root)


def add_vector(vector: Vector, regression: Regression, name: str) -> Any:
    """Add a variable to the open model: one random variable for each of its blocks."""
    if scalars := regression.scalars.get(name):
        default_sds = np.array([_spread(prior) for prior in scalars.defaults])
    else:
        default_sds = regression.coefficients.default_sds
    blocks, whole = vector.blocks, pt.zeros(len(vector.priors))
    # The default is conditional on the other coefficients, so it comes last.
    for block in sorted(blocks, key=lambda block: block.priors[0].name == "Default"):
        if block.priors[0].name == "Default":
            variable = _default(block, regression.coefficients, whole)
        else:
            variable = _independent(block, vector.lower, default_sds[block.members])
        whole = whole[block.members].set(variable.flatten())
    if len(blocks) == 1:
        return variable
    whole = whole.reshape(shape_of(vector.coords))
    return pm.Deterministic(vector.name, whole, dims=tuple(vector.coords))


def _default(block: Block, coefficients: Coefficients, others: Any) -> Any:
    """A multivariate normal. `pm.MvNormal` forms its covariance, which collinear columns ruin."""
    rows, given = coefficients.default_rows, coefficients.given
    root, mean = rows[:, block.members], coefficients.mean[block.members]
    chol = _inverse(root)
    if len(given):
        mean = mean - (chol @ rows[:, given]) @ (others[given] - coefficients.mean[given])
    log_volume = np.log(np.diag(chol)).sum()
    return pm.CustomDist(
        block.name,
        mean,
        dist=lambda mean, size: mean + pt.dot(chol, pm.Normal.dist(shape=len(chol))),
        logp=lambda x, mean: pm.logp(pm.Normal.dist(), pt.dot(root, x - mean)).sum() - log_volume,
        support_point=lambda rv, size, mean: mean,
        signature="(n)->(n)",
        class_name="MvNormal",
        dims=tuple(block.coords),
        transform=Whitening(chol, elementwise=False),
    )


def _independent(block: Block, lower: float, default_sds: Array) -> Any:
    first, shape = block.priors[0], shape_of(block.coords)
    params = {k: np.reshape([p.params[k] for p in block.priors], shape) for k in first.params}
    options: dict[str, Any] = {"dims": tuple(block.coords) or None}
    if first.name == "LogFlat":
        return pm.CustomDist(
            block.name,
            logp=lambda x: -pt.log(x),
            support_point=lambda rv, size: pt.ones_like(rv),
            transform=transforms.log,
            **options,
        )
    if priors.support(first)[0] < lower:
        return _cut_off(block, params, lower, options)
    if first.name in priors.UNDECLARED_SUPPORT:
        options["default_transform"] = _interval(block, lower)
    elif np.isinf(priors.support(first)).all():
        root = np.minimum(default_sds, [_spread(prior) for prior in block.priors])
        options["default_transform"] = Whitening(root.reshape(shape), elementwise=True)
    return getattr(pm, first.name)(block.name, **params, **options)


def _cut_off(block: Block, params: dict[str, Array], lower: float, options: dict[str, Any]) -> Any:
    """A prior restricted to values above `lower`."""
    if not block.priors[0].proper:
        return pm.HalfFlat(block.name, **options)
    shape, whole = shape_of(block.coords), getattr(pm, block.priors[0].name).dist(**params)
    try:
        pm.logcdf(whole, lower)
    except NotImplementedError:
        pass
    else:
        return pm.Truncated(block.name, whole, lower, _ends(block, lower)[1], **options)

    # With no CDF, draws of the whole prior give its mass above `lower`, and the draws from there.
    pools = [_draws_above(prior, lower) for prior in block.priors]
    log_mass = np.log([len(pool) / _POOL for pool in pools]).reshape(shape)
    return pm.CustomDist(
        block.name,
        logp=lambda x: pt.where(x > lower, pm.logp(whole, x) - log_mass, -np.inf),
        random=lambda rng, size: np.reshape([rng.choice(pool) for pool in pools], shape),
        support_point=lambda rv, size: pt.as_tensor(np.reshape([*map(np.median, pools)], shape)),
        transform=_interval(block, lower),
        **options,
    )


def _ends(block: Block, lower: float) -> tuple[Array, Array | None]:
    """Those of a block that is bounded below. None is no upper bound."""
    ends = np.transpose([priors.support(prior) for prior in block.priors])
    low, high = ends.reshape(2, *shape_of(block.coords))
    return np.maximum(low, lower), high if np.isfinite(high).all() else None


def _interval(block: Block, lower: float) -> Any:
    low, high = (None if end is None else pt.as_tensor(end) for end in _ends(block, lower))
    return transforms.Interval(bounds_fn=lambda *inputs: (low, high))


@functools.lru_cache(maxsize=16)
def _draws_above(prior: Prior, lower: float) -> Array:
    draws = priors.draw(prior, _POOL, np.random.default_rng(0))
    if np.mean(draws > lower) < 0.01:
        raise CausalImputeError(
            f"The prior {prior} is cut off below {lower:g}, which leaves under 1% of it, and PyMC "
            f"has no CDF to rescale it by. Move it above {lower:g}."
        )
    return draws[draws > lower]


def _spread(prior: Prior) -> float:
    """Half the width of its central 69%, which for a normal is about the SD."""
    points = priors.quantiles(prior)
    return float(points[54] - points[10]) / 2 if prior.proper else np.inf


def _inverse(lower_triangle: Array) -> Array:
    return solve_triangular(lower_triangle, np.eye(len(lower_triangle)), lower=True)
