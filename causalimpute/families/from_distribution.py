"""All that imputation needs of a family, from any PyMC distribution that has a log CDF."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.distribution import DiracDeltaRV, support_point
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.moments import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import ancestors
from pytensor.tensor.random.basic import NormalRV
from scipy import special

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError
from causalimpute.families.base import Parameters
from causalimpute.families.graphs import NumpyFunction, is_random
from causalimpute.families.inversion import FAR, Batch, Curve, summed_log_cdf
from causalimpute.parallel import by_cloudpickle, pytensor_lock


class Distribution:
    """A PyMC distribution whose methods are those of a `Family`. Threads may share it.

    Parameters
    ----------
    rv
        A vector of independent random variables, of any length.
    inputs
        The variables that it is built from, by their names in `Parameters`. Their first axis is
        that of `rv`.
    """

    def __init__(self, rv: Any, inputs: Mapping[str, Any]) -> None:
        self._rv, self._inputs = rv, dict(inputs)
        self.name = type(rv.owner.op).__name__.strip("_").removesuffix("RV")
        self.discrete = not rv.dtype.startswith("float")
        atoms = [] if self.discrete else _atoms(rv)
        self.jumps = self.discrete or bool(atoms)
        self._atoms = [self._function(atom) for atom in atoms]

    def __reduce__(self) -> tuple[Any, ...]:
        return by_cloudpickle(Distribution, self._rv, self._inputs)

    @classmethod
    def of(cls, make: Callable[[Parameters], Any], names: Iterable[str]) -> Distribution:
        """From a function such as ``lambda p: pm.Beta.dist(mu=p["mu"], nu=p["nu"])``."""
        inputs = {name: pt.vector(name, dtype="float64") for name in names}
        return cls(make(inputs), inputs)

    def log_density(self, y: Array, p: Parameters) -> Array:
        shape, (y,), parameters = self._flatten(p, y)
        return self._log_density(y, *parameters).reshape(shape)

    @np.errstate(all="ignore")
    def mean(self, p: Parameters) -> Array:
        shape, _, parameters = self._flatten(p)
        if self._mean is not None:
            values = self._mean(*parameters)
        else:
            ones = np.ones(np.prod(shape, dtype=int))
            values = self._batch(parameters).mean(lambda z: self._quantile(z * ones, parameters))
        if not np.isfinite(values).all():
            raise _no_mean()
        return values.reshape(shape)

    @np.errstate(all="ignore")
    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        shape, (y, share), parameters = self._flatten(p, y, 1.0 if uniform is None else uniform)
        jumping = self.jumps and uniform is not None
        return self._batch(parameters).score(y, share if jumping else None).reshape(shape)

    @np.errstate(all="ignore")
    def from_score(self, z: Array, p: Parameters) -> Array:
        shape, (z,), parameters = self._flatten(p, z)
        return self._quantile(z, parameters).reshape(shape)

    def require_cdf(self) -> None:
        """Refuse now what `to_score` and `from_score` would refuse later."""
        _ = self._log_cdf

    def _quantile(self, z: Array, parameters: list[Array]) -> Array:
        batch = self._batch(parameters)
        if self._icdf is None:
            return batch.quantile(z, self._start(*parameters))
        y = self._icdf(special.ndtr(np.clip(z, -FAR, FAR)), *parameters)
        if len(rest := np.flatnonzero((np.abs(z) > FAR) | ~np.isfinite(y))):
            y[rest] = batch.take(rest).quantile(z[rest], np.nan_to_num(y[rest], posinf=0, neginf=0))
        return y

    def _batch(self, parameters: list[Array]) -> Batch:
        atoms = [atom(*parameters) for atom in self._atoms]
        return Batch(self._log_density, self._log_cdf, parameters, atoms, self.discrete)

    def _flatten(
        self, p: Parameters, *values: Array | float
    ) -> tuple[tuple[int, ...], list[Array], list[Array]]:
        """The common shape, and the values and parameters with it laid along one axis."""
        arrays = [(np.asarray(v, float), 0) for v in values]
        arrays += [(np.asarray(p[name]), v.ndim - 1) for name, v in self._inputs.items()]
        shape = np.broadcast_shapes(*(a.shape[: a.ndim - core] for a, core in arrays))
        cores = [a.shape[a.ndim - core :] for a, core in arrays]
        flat = [np.broadcast_to(a, shape + c).reshape(-1, *c) for (a, _), c in zip(arrays, cores)]
        return shape, flat[: len(values)], flat[len(values) :]

    def _function(self, output: Any, *values: Any) -> Curve:
        function = NumpyFunction([*values, *self._inputs.values()], [output])
        return lambda *a: np.array(np.broadcast_to(function(*a)[0], len(a[0])), float)

    def _curve(self, graph: Callable[[Any, Any], Any], dtype: str) -> Curve:
        value = pt.vector("value", dtype=dtype)
        with pytensor_lock:
            return self._function(graph(self._rv, value), value)

    @cached_property
    def _log_density(self) -> Curve:
        return self._curve(pm.logp, "int64" if self.discrete else "float64")

    @cached_property
    def _log_cdf(self) -> Curve:
        if isinstance(self._rv.owner.op, pm.BetaBinomial | pm.HyperGeometric):
            return partial(summed_log_cdf, self._log_density)  # PyMC's takes one value at a time
        try:
            return self._curve(pm.logcdf, "int64" if self.discrete else "float64")
        except NotImplementedError:
            raise CausalImputeError(
                f"PyMC has no log CDF for this distribution ({self.name}), and imputation needs "
                "one to place each outcome within its distribution. Choose a distribution that has "
                "one, or supply it with pm.CustomDist(..., logcdf=...)."
            ) from None

    @cached_property
    def _icdf(self) -> Curve | None:
        try:
            return None if self._atoms else self._curve(pm.icdf, "float64")
        except NotImplementedError:
            return None

    @cached_property
    def _start(self) -> Curve:
        """Where the search for a quantile begins."""
        try:
            return self._function(support_point(self._rv))
        except NotImplementedError, TypeError:  # the latter from a pm.CustomDist without one
            return self._function(pt.constant(0.5))

    @cached_property
    def _mean(self) -> Curve | None:
        try:
            return self._function(mean_graph(self._rv))
        except NotImplementedError:
            return None
        except UndefinedMomentException:
            raise _no_mean() from None


def mean_graph(rv: Any) -> Any:
    """PyMC's closed form, or one for the common cases that it lacks, as quadrature is slow."""
    if not is_random(rv):
        raise NotImplementedError
    op, inputs = rv.owner.op, rv.owner.inputs
    if isinstance(op, MixtureRV):
        if len(inputs) > 3:
            return sum(inputs[1][..., i] * mean_graph(part) for i, part in enumerate(inputs[2:]))
    elif isinstance(op, MixtureRV.__base__):  # a hurdle
        _, weights, _, positive = inputs
        if not rv.dtype.startswith("float"):  # its counts are truncated at one
            counts = positive.owner.op.base_rv_op.make_node(*positive.owner.inputs[:-2]).outputs[1]
            return weights[..., 1] * mean(counts) / -pt.expm1(pm.logp(counts, 0))
        return weights[..., 1] * mean_graph(positive)
    elif isinstance(op, pm.Categorical):  # its codes serve as scores
        return inputs[-1] @ pt.arange(inputs[-1].shape[-1])
    elif isinstance(op, TruncatedNormalRV):
        mu, sigma, lower, upper = op.dist_params(rv.owner)
        heights = [pt.exp(pm.logp(rv, pt.clip(end, -1e100, 1e100))) for end in (lower, upper)]
        return mu + sigma**2 * (heights[0] - heights[1])
    elif isinstance(op, CensoredRV) and isinstance(inputs[0].owner.op, NormalRV):
        (mu, sigma), lower, upper = inputs[0].owner.inputs[2:], inputs[1], inputs[2]
        return mu + sigma * (_excess((lower - mu) / sigma) - _excess((mu - upper) / sigma))
    return mean(rv)


def _excess(z: Any) -> Any:
    """The mean of `max(z - e, 0)` over standard normal `e`."""
    z = pt.maximum(z, -40.0)
    return z * pt.erfc(-z / np.sqrt(2)) / 2 + pt.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _atoms(rv: Any) -> list[Any]:
    """The places of the point masses that a hurdle or censoring gives a continuous variable."""
    places = []
    for variable in filter(is_random, ancestors([rv])):
        if isinstance(variable.owner.op, DiracDeltaRV | CensoredRV):
            places += variable.owner.inputs[1:]
    return [v for v in places if not (isinstance(v, pt.TensorConstant) and np.isinf(v.data).all())]


def _no_mean() -> CausalImputeError:
    return CausalImputeError(
        "The outcome's distribution has no finite mean, for some unit in some draw, so it has no "
        "average effect. Use quantile effects, impute(rho).qte(), or lighter tails."
    )
