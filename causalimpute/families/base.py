"""What a family must supply, and what it gets for nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.priors import Prior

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


@dataclass(frozen=True)
class Part:
    """One of the independent regressions that make up a family."""

    prefix: str  # of its variables' names
    likelihood: Likelihood
    scale: str  # what its coefficients are measured in
    among: str = ""  # which rows it uses, for messages


class Family(ABC):
    """An outcome's distribution under one arm."""

    name: ClassVar[str]
    support: ClassVar[str] = "finite"
    binary: ClassVar[bool] = False
    takes_exposure: ClassVar[bool] = False
    linear: ClassVar[bool] = False  # the outcome is eta + sigma * score, so sums have closed forms
    additive: ClassVar[bool] = False  # the mean is eta
    jumps: ClassVar[bool] = False  # whether to_score needs its uniform numbers

    @property
    @abstractmethod
    def parts(self) -> tuple[Part, ...]: ...

    def response(self, part: Part, y: Array) -> Array:
        """What `part` is fitted to, with NaN for the rows that it does not use."""
        return y

    def in_support(self, y: Array) -> Array:
        return np.ones(y.shape, bool)

    @abstractmethod
    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        """The PyMC random variable."""

    @abstractmethod
    def log_density(self, y: Array, p: Parameters) -> Array: ...

    @abstractmethod
    def mean(self, p: Parameters) -> Array: ...

    @abstractmethod
    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        """`Phi^-1(F(y))`. Where F jumps at `y`, `uniform` says how far up the jump to go."""

    @abstractmethod
    def from_score(self, z: Array, p: Parameters) -> Array:
        """`F^-1(Phi(z))`."""

    def nudge(self, mean: Array, error: Array) -> Array:
        """`mean + error` to first order, kept to the values that a mean can take."""
        return mean + error if self.additive else mean * np.exp(error / np.maximum(mean, 1e-300))

    def mean_given(self, centre: Array, spread: Array, p: Parameters) -> Array | None:
        """The mean of `from_score(centre + spread * e)` over normal `e`, if in closed form."""
        return None


class Likelihood(Family):
    """A family of one regression, which the samplers can fit.

    Its log density is in three terms, so that NUTS evaluates only the first for every row.
    """

    scale: ClassVar[str]
    conjugate: ClassVar[bool] = False  # normal in eta: rows reduce to a factor, and eta integrates

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part("", self, self.scale),)

    def parameters(self, unit: float) -> tuple[Parameter, ...]:
        return ()

    @abstractmethod
    def calibrate(
        self, mean: Array, variance: Array, size: Array, exposure: Array
    ) -> tuple[float, float]:
        """A typical value of eta and its unit, for default priors, from each arm's statistics."""

    @abstractmethod
    def log_kernel(self, y: Any, p: Parameters, xp: Any) -> Any:
        """The terms of the log density that join parameters to rows."""

    def log_normaliser(self, p: Parameters, xp: Any) -> Any:
        """The terms in the family's own parameters alone."""
        return 0.0

    def log_base(self, y: Array) -> Array | float:
        """The terms in `y` alone."""
        return 0.0

    @abstractmethod
    def working(self, y: Array, p: Parameters) -> tuple[Array, Array]:
        """The derivative of the log density in eta, and a positive weight like its curvature."""

    def log_density(self, y: Array, p: Parameters) -> Array:
        return self.log_kernel(y, p, NUMPY) + self.log_normaliser(p, NUMPY) + self.log_base(y)


def log_link_mean(p: Parameters) -> Array:
    return np.exp(p["eta"] + p.get("eta_var", 0.0) / 2)


def scale_parameter(unit: float, log_flat_is_proper: bool = True) -> Parameter:
    return Parameter("sigma", Prior("Exponential", scale=unit), True, 0.0, log_flat_is_proper)
