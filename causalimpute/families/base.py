"""What a family must supply, and what it gets for nothing."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError, check_choice
from causalimpute.families.links import LINKS
from causalimpute.priors import Prior, checked, median, support

if TYPE_CHECKING:
    from causalimpute.design import Design
    from causalimpute.families.from_distribution import Distribution
    from causalimpute.families.ranks import Ranks

# Under one arm: "eta", the linear predictor (draws, units); the family's own parameters
# (draws, 1), or (draws, units) if they have a regression; and "eta_var" for units of new groups.
# A part's names carry its prefix.
type Parameters = Mapping[str, Any]

# Functions with an `xp` argument run on NumPy arrays with this, and on graphs with pytensor.tensor.
NUMPY = SimpleNamespace(
    exp=np.exp,
    log=np.log,
    log1p=np.log1p,
    sqrt=np.sqrt,
    concatenate=np.concatenate,
    stack=np.stack,
    sigmoid=special.expit,
    softplus=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    gammaln=special.gammaln,
)


@dataclass(frozen=True)
class Parameter:
    """A parameter of the outcome's distribution, besides the linear predictor."""

    name: str
    default: Prior
    per_arm: bool = True
    lower: float = 0.0
    log_flat_is_proper: bool = True  # whether priors="flat" may replace the default
    pieces: int | None = None  # if it is a vector, whose draws are then (draws, 1, pieces)


@dataclass(frozen=True)
class Part:
    """One of the independent regressions that make up a family."""

    prefix: str  # of its variables' names
    likelihood: Likelihood
    scale: str  # what its coefficients are measured in
    among: str = ""  # which rows it uses, for messages

    @property
    def takes_exposure(self) -> bool:
        """Whether its mean is multiplied by the exposure, as with any log link."""
        return "log" in (self.scale, self.likelihood.link)


class Family(ABC):
    """An outcome's distribution under one arm."""

    name: ClassVar[str]
    support: ClassVar[str] = "finite"
    binary: ClassVar[bool] = False
    linear: ClassVar[bool] = False  # the outcome is eta + sigma * score, so sums have closed forms
    additive: ClassVar[bool] = False  # the mean is eta
    jumps: ClassVar[bool] = False  # whether to_score needs its uniform numbers
    ranks: Ranks | None = None  # the outcomes' order, if the family learns their shape from that

    @property
    @abstractmethod
    def parts(self) -> tuple[Part, ...]: ...

    @property
    def ends(self) -> tuple[float, float] | None:
        """The lowest and highest score, if the outcome is on a scale of levels."""
        return None

    @property
    def takes_exposure(self) -> bool:
        return any(part.takes_exposure for part in self.parts)

    def learn(self, design: Design) -> Family:
        """The family as it applies to these outcomes."""
        return self

    def response(self, part: Part, y: Array) -> Array:
        """What `part` is fitted to, with NaN for the rows that it does not use."""
        return y

    def in_support(self, y: Array) -> Array:
        return np.ones(y.shape, bool)

    def rounded_zeros(self, y: Array) -> Array:
        """Which outcomes look like zeros stored as tiny numbers, where that would ruin the fit."""
        return np.zeros(y.shape, bool)

    @abstractmethod
    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        """The PyMC random variable."""

    @abstractmethod
    def log_density(self, y: Array, p: Parameters) -> Array: ...

    @abstractmethod
    def mean(self, p: Parameters) -> Array: ...

    @abstractmethod
    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        """`Phi^-1(F(y))`. Where F jumps at `y`, `uniform` says how far up; None is the top."""

    @abstractmethod
    def from_score(self, z: Array, p: Parameters) -> Array:
        """`F^-1(Phi(z))`."""

    def mean_given(self, centre: Array, spread: Array, p: Parameters) -> Array | None:
        """The mean of `from_score(centre + spread * e)` over normal `e`, if in closed form."""
        return None


class Likelihood(Family):
    """A family of one regression. Subclass it, and pass an instance as ``family=``.

    A subclass needs only `link` and `dist`. Densities, means and imputations then come from the
    PyMC distribution, which must have a log CDF.

    Attributes
    ----------
    link
        ``"identity"``, ``"log"`` or ``"logit"``: the formula models this function of ``mu``.
    name
        For summaries and saved files. By default the class's name.

    Examples
    --------
    >>> import pymc as pm
    >>> class Beta(ci.Likelihood):
    ...     link = "logit"
    ...
    ...     def dist(self, mu, sigma):
    ...         return pm.Beta.dist(mu=mu, nu=sigma**-2)
    >>> model = ci.Model("I(educ / 20) ~ treat", nsw, family=Beta())
    """

    link: ClassVar[str] = "identity"
    scale: ClassVar[str] = ""  # what the coefficients are measured in, if the link does not say
    support = "within its distribution's range"
    concave: ClassVar[bool] = True  # the log density, in eta. If not, other modes are sought
    conjugate: ClassVar[bool] = False  # normal in eta: rows reduce to a factor, and eta integrates

    def __init_subclass__(cls) -> None:
        check_choice("link", cls.link, list(LINKS))
        cls.name = vars(cls).get("name", cls.__name__)

    def dist(self, mu: Any, *parameters: Any) -> Any:
        """The outcome's distribution, as ``pm.Gamma.dist(...)``.

        The first argument is the inverse link of the linear predictor. Each other is a parameter
        that every arm has. ``sigma`` is the scale, with the usual prior and `variance` and `sigma`
        options. Any other names its prior as its default: ``nu=ci.Prior("Gamma", ...)``.
        """
        raise CausalImputeError(
            f"The family {self.name} needs a method dist(self, mu, ...) that returns a PyMC "
            "distribution, as pm.Beta.dist(mu=mu, nu=sigma**-2)."
        )

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part("", self, self.scale or LINKS[self.link].scale),)

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        """Those besides the linear predictor, with their default priors."""
        if not self._defines("dist"):
            return ()
        _, *others = inspect.signature(self.dist).parameters.values()
        return tuple(_parameter(self.name, other.name, other.default, unit) for other in others)

    def calibrate(
        self, mean: Array, variance: Array, size: Array, exposure: Array
    ) -> tuple[float, float]:
        """A typical value of eta and its unit, for default priors, from each arm's statistics."""
        return LINKS[self.link].calibrate(mean, variance, size, exposure)

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        import pymc as pm

        others = {parameter.name: p[parameter.name] for parameter in self.parameters(1.0)}
        with pm.Model(model=None) as scratch:
            outcome = self.dist(LINKS[self.link].inverse(p["eta"], pm.math), **others)
        if scratch.named_vars or getattr(outcome, "owner", None) is None:
            raise CausalImputeError(
                f"{self.name}.dist must return an unnamed PyMC distribution, as "
                "pm.Beta.dist(mu=mu, nu=sigma**-2)."
            )
        return pm.modelcontext(None).register_rv(outcome, name, **kwargs)

    # What follows comes from the PyMC distribution, unless a subclass has a quicker way.

    @cached_property
    def _numeric(self) -> Distribution:
        import pymc as pm

        from causalimpute.families.from_distribution import Distribution

        with pm.Model(model=None):
            names = ["eta", *(parameter.name for parameter in self.parameters(1.0))]
            numeric = Distribution.of(lambda p: self.distribution("y", p), names)
        numeric.require_cdf()
        return numeric

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_numeric"}

    @property
    def jumps(self) -> bool:  # type: ignore[override]
        return not self._defines("to_score") and self._numeric.jumps

    def in_support(self, y: Array) -> Array:
        if self.has_kernel:
            return super().in_support(y)
        typical = {q.name: median(q.default) for q in self.parameters(1.0)}
        with np.errstate(all="ignore"):
            inside = np.isfinite(self.log_density(y, typical | {"eta": 0.1}))
        return inside & (y == np.floor(y)) if self._numeric.discrete else inside

    def log_density(self, y: Array, p: Parameters) -> Array:
        if not self.has_kernel:
            return self._numeric.log_density(y, p)
        return self.log_kernel(y, p, NUMPY) + self.log_normaliser(p, NUMPY) + self.log_base(y)

    def mean(self, p: Parameters) -> Array:
        if "eta_var" not in p:
            return self._numeric.mean(p)
        sd = np.sqrt(p["eta_var"])
        means = (w * self._numeric.mean({**p, "eta": p["eta"] + sd * x}) for x, w in hermite(sd))
        return sum(means, next(means))

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        return self._numeric.to_score(y, p, uniform)

    def from_score(self, z: Array, p: Parameters) -> Array:
        return self._numeric.from_score(z, p)

    # The quick samplers' optional view of the log density: three terms, of which only the first
    # is evaluated for every row. Tests hold their sum to the PyMC distribution.

    @property
    def has_kernel(self) -> bool:
        return self._defines("log_kernel") and self._defines("working")

    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        """The terms of the log density that join parameters to rows."""
        raise NotImplementedError

    def log_normaliser(self, p: Parameters, xp: Any) -> Any:
        """The terms in the family's own parameters alone."""
        return 0.0

    def log_base(self, y: Array) -> Array | float:
        """The terms in `y` alone."""
        return 0.0

    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        """The derivative of the log density in eta, and a positive weight like its curvature."""
        raise NotImplementedError

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Likelihood, method)


def _parameter(family: str, name: str, default: object, unit: float) -> Parameter:
    """An argument of `Likelihood.dist`. Nothing is known of whether a flat prior is safe for it."""
    if name in ("beta", "eta", "y", "arm", "coef", "unit", "assigned", "slopes"):
        raise CausalImputeError(f"The model uses the name {name!r}. Rename it in {family}.dist.")
    if isinstance(default, Prior) and default.proper:
        prior = checked(default, name)
        lower = 0.0 if name == "sigma" or support(prior)[0] >= 0 else -np.inf
        return Parameter(name, prior, lower=lower, log_flat_is_proper=False)
    if name != "sigma":
        raise CausalImputeError(
            f"The parameter {name!r} of {family}.dist needs a proper prior as its default, as "
            f'{name}=ci.Prior("Gamma", alpha=2, beta=0.1). Only the scale, sigma, has one already.'
        )
    return scale_parameter(unit, log_flat_is_proper=False)


def hermite(sd: Array) -> Iterator[tuple[float, float]]:
    """Nodes and weights for averaging over a new group's effect, more of them for a larger SD."""
    nodes, weights = special.roots_hermitenorm(int(min(7 + 5 * sd.max() ** 2, 100)))
    return zip(nodes, weights / weights.sum())


def log_link_mean(p: Parameters) -> Array:
    return np.exp(p["eta"] + p.get("eta_var", 0.0) / 2)


def scale_parameter(unit: float, log_flat_is_proper: bool = True) -> Parameter:
    return Parameter("sigma", Prior("Exponential", scale=unit), True, 0.0, log_flat_is_proper)
