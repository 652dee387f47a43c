"""Priors as plain data, and their densities, supports and draws as numbers.

The few distributions that the defaults use are computed here, so that a Gaussian fit never
imports PyMC. Every other one is evaluated by PyMC itself.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.display.report import format_number
from causalimpute.exceptions import CausalImputeError, check_number, unknown
from causalimpute.parallel import pytensor_lock

_OWN_NAMES = ("Default", "LogFlat")
_NATIVE_PARAMETERS = {
    "Normal": {"mu", "sigma"},
    "HalfNormal": {"sigma"},
    "Exponential": {"scale"},
    "Flat": set(),
    "LogFlat": set(),
    "Default": {"width"},
}
# Every other distribution's support is read from the transform that PyMC gives it.
UNDECLARED_SUPPORT: dict[str, Callable[[dict[str, float]], tuple[float, float]]] = {
    "LogitNormal": lambda params: (0.0, 1.0),
    "VonMises": lambda params: (-math.pi, math.pi),
    "Wald": lambda params: (params.get("alpha", 0.0), math.inf),
}


class Prior:
    """A continuous PyMC distribution, by its name and PyMC's own parameter names.

    Two more names are understood. ``"Default"`` is the default prior, with its scale multiplied
    by ``width``. ``"LogFlat"`` is the improper 1/sigma prior of a scale.

    Examples
    --------
    >>> ci.Prior("StudentT", nu=3, mu=0, sigma=500)
    StudentT(nu=3, mu=0, sigma=500)
    """

    def __init__(self, name: str, /, **params: float) -> None:
        self.name = name
        self.params = params

    def __repr__(self) -> str:
        shown = {
            key: format_number(value).replace(",", "") if isinstance(value, float) else value
            for key, value in self.params.items()
        }
        return f"{self.name}({', '.join(f'{key}={value}' for key, value in shown.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and (self.name, self.params) == (other.name, other.params)

    def __hash__(self) -> int:
        return hash((self.name, frozenset(self.params.items())))

    @property
    def form(self) -> tuple[str, tuple[str, ...]]:
        """All of the prior but its numbers: priors of one form share compiled code."""
        return self.name, tuple(sorted(self.params))

    @property
    def proper(self) -> bool:
        return self.name not in ("Flat", "HalfFlat", "LogFlat")


def checked(prior: object, what: str) -> Prior:
    """A validated copy of the prior given for `what`, with floats for parameters."""
    if not isinstance(prior, Prior):
        raise CausalImputeError(
            f'The prior for {what} must be a Prior, as ci.Prior("Normal", mu=0, sigma=1); '
            f"got {prior!r}."
        )
    params = {k: check_number(f"{k} of the prior for {what}", v) for k, v in prior.params.items()}
    by_precision = params.get("tau", 0) > 0 and "sigma" not in params
    if prior.name in ("Normal", "HalfNormal") and by_precision:
        params["sigma"] = params.pop("tau") ** -0.5
    if prior.name == "Exponential" and set(params) == {"lam"} and params["lam"] > 0:
        params = {"scale": 1 / params["lam"]}
    prior = Prior(prior.name, **params)
    if _is_native(prior):
        valid = all(math.isfinite(v) and (v > 0 or key == "mu") for key, v in params.items())
    else:
        _check_names(prior)
        try:
            valid = not prior.proper or any(np.isfinite(log_density(prior, quantiles(prior))))
        except (TypeError, ValueError, OverflowError, RuntimeError) as error:
            raise CausalImputeError(f"The prior {prior} for {what} is not valid: {error}") from None
    if not valid:
        raise CausalImputeError(
            f"The prior {prior} for {what} has a parameter out of range. Scales must be positive."
        )
    return prior


def _is_native(prior: Prior) -> bool:
    if prior.name == "Gamma":
        return set(prior.params) == {"alpha", "beta"}
    known = _NATIVE_PARAMETERS.get(prior.name) if isinstance(prior.name, str) else None
    return known is not None and set(prior.params) <= known


def _check_names(prior: Prior) -> None:
    import pymc as pm

    if prior.name in _OWN_NAMES:
        valid = list(_NATIVE_PARAMETERS[prior.name])
    elif prior.name in (names := pm.distributions.continuous.__all__):
        signature = inspect.signature(getattr(pm, prior.name).dist).parameters.values()
        valid = [p.name for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    else:
        raise unknown("continuous distribution", prior.name, [*names, *_OWN_NAMES])
    for key in prior.params:
        if key not in valid:
            raise unknown(f"parameter of {prior.name}:", key, valid)


def log_density(prior: Prior, x: Array) -> Array:
    """The log density; an improper prior's is defined up to a constant."""
    if not _is_native(prior):
        return _evaluate(prior, x)[0]
    if prior.name in ("Normal", "HalfNormal"):
        mu, sigma = normal_parameters(prior)
        constant = math.log(sigma * math.sqrt(2 * math.pi) / (1 + (prior.name != "Normal")))
        density = -0.5 * ((x - mu) / sigma) ** 2 - constant
    elif prior.name == "Exponential":
        scale = prior.params.get("scale", 1.0)
        density = -x / scale - math.log(scale)
    elif prior.name == "Gamma":
        shape, rate = prior.params["alpha"], prior.params["beta"]
        density = special.xlogy(shape - 1, x) - rate * x
        density += shape * math.log(rate) - math.lgamma(shape)
    else:
        density = -np.log(x) if prior.name == "LogFlat" else np.zeros(np.shape(x))
    return np.where(x < support(prior)[0], -np.inf, density)


def normal_parameters(prior: Prior) -> tuple[float, float]:
    return prior.params.get("mu", 0.0), prior.params.get("sigma", 1.0)


@functools.lru_cache(maxsize=1024)
def support(prior: Prior) -> tuple[float, float]:
    if _is_native(prior):
        return -math.inf if prior.name in ("Normal", "Flat", "Default") else 0.0, math.inf
    if prior.name in UNDECLARED_SUPPORT:
        return UNDECLARED_SUPPORT[prior.name](prior.params)
    lower, upper = sorted(_evaluate(prior, np.zeros(1))[1])
    return float(lower), float(upper)


def draw(prior: Prior, size: int, rng: np.random.Generator) -> Array:
    if not prior.proper:
        raise CausalImputeError(f"{prior} is improper, so nothing can be drawn from it.")
    if not _is_native(prior):
        import pymc as pm

        with pytensor_lock:
            variable = getattr(pm, prior.name).dist(**_tensors(prior.params), shape=size)
            return pm.draw(variable, random_seed=rng, mode="FAST_COMPILE")
    if prior.name == "Exponential":
        return rng.exponential(prior.params.get("scale", 1.0), size)
    if prior.name == "Gamma":
        return rng.gamma(prior.params["alpha"], 1 / prior.params["beta"], size)
    draws = rng.normal(*normal_parameters(prior), size)
    return draws if prior.name == "Normal" else np.abs(draws)


@functools.lru_cache(maxsize=1024)
def quantiles(prior: Prior) -> Array:
    """65 points that show where the prior's mass is, for placing grids; none if it is improper."""
    if not prior.proper:
        return np.empty(0)
    with np.errstate(all="ignore"):  # a very vague prior's draws overflow
        return np.sort(draw(prior, 513, np.random.default_rng(0)))[::8].clip(-1e300, 1e300)


def median(prior: Prior) -> float:
    """Roughly, as a place to start a search from."""
    return float(np.median(quantiles(prior)))


def log_density_graph(name: str, params: dict[str, Any], x: Any) -> Any:
    """The log density as a PyTensor graph."""
    import pymc as pm

    if name == "LogFlat":
        return -pm.math.log(x)
    return pm.logp(getattr(pm, name).dist(**params), x)


def _tensors(params: dict[str, float]) -> dict[str, Any]:
    # PyTensor would store a Python float in single precision where that is exact.
    return {key: np.array(value, float) for key, value in params.items()}


def _evaluate(prior: Prior, x: Array) -> tuple[Array, Array]:
    with pytensor_lock, np.errstate(all="ignore"):
        values = (prior.params[key] for key in prior.form[1])
        density, ends = _interpreted(prior.form)(np.ravel(x).astype(float), *values)
    return np.where(np.isnan(density), -np.inf, density).reshape(np.shape(x)), ends


@functools.cache
def _interpreted(form: tuple[str, tuple[str, ...]]) -> Callable[..., Any]:
    """(x, *parameters) -> log density and the ends of the support, with nothing to compile."""
    import pymc as pm
    import pytensor.tensor as pt

    x, params = pt.dvector(), {key: pt.dscalar() for key in form[1]}
    with pm.Model(model=None) as model:
        variable = getattr(pm, form[0])("x", **params)
    ends = pt.as_tensor([-np.inf, np.inf])
    if (transform := model.rvs_to_transforms[variable]) is not None:
        ends = transform.backward(pt.as_tensor(np.array([-np.inf, np.inf])), *variable.owner.inputs)
    outputs = [log_density_graph(form[0], params, x), ends]
    return pm.compile([x, *params.values()], outputs, mode="FAST_COMPILE", on_unused_input="ignore")
