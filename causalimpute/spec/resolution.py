"""The prior of every parameter, from the defaults and the user's keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.r_factors import r_factor
from causalimpute.exceptions import CausalImputeError, unknown
from causalimpute.priors import Prior
from causalimpute.spec.terms import Variable

DEFAULT = Prior("Default")
_BLANKET = ("slopes", "group_sd", "sigma_slopes", "baseline_sd", "effect_sd")


@dataclass(frozen=True)
class Coefficients:
    """The priors of a regression's coefficients.

    The default is one normal distribution for them all, with `root @ (beta - mean)` standard
    normal. A user's prior replaces a coefficient's marginal, and the others keep their default
    distribution given that one.
    """

    priors: tuple[Prior, ...]
    mean: Array
    root: Array

    @cached_property
    def defaulted(self) -> Array:
        return np.array([j for j, p in enumerate(self.priors) if p.name == "Default"], np.intp)

    @cached_property
    def scaled_root(self) -> Array:
        return self.root / [
            p.params.get("width", 1.0) if p.name == "Default" else 1 for p in self.priors
        ]

    @cached_property
    def default_sds(self) -> Array:
        """The marginal SDs under the default."""
        return np.linalg.norm(solve_triangular(self.scaled_root, np.eye(len(self.root))), axis=1)

    @cached_property
    def default_rows(self) -> Array:
        """With `rows @ (beta - mean)` standard normal; lower triangular in `defaulted`."""
        order = np.concatenate([self.defaulted[::-1], self.given])
        rows = np.empty((len(self.defaulted), len(order)))
        rows[:, order] = r_factor(self.scaled_root[:, order])[: len(self.defaulted)]
        return rows[::-1]

    @cached_property
    def given(self) -> Array:
        return np.setdiff1d(np.arange(len(self.priors)), self.defaulted)

    @cached_property
    def other_than_normal(self) -> list[int]:
        """The coefficients that cannot be integrated out."""
        return [j for j in self.given if self.priors[j].name not in ("Normal", "Flat")]

    @cached_property
    def normal_rows(self) -> Array:
        """All normal priors as observations `[row, target]` with unit error."""
        rows = [np.column_stack([self.default_rows, self.default_rows @ self.mean])]
        for j, prior in enumerate(self.priors):
            if prior.name == "Normal":
                mu, sigma = priors.normal_parameters(prior)
                rows.append(np.zeros((1, len(self.priors) + 1)))
                rows[-1][0, [j, -1]] = 1 / sigma, mu / sigma
        return np.vstack(rows)


@dataclass(frozen=True)
class Scalars:
    """A vector of parameters with independent priors, each cut off below `lower`."""

    labels: tuple[str, ...]
    priors: tuple[Prior, ...]
    defaults: tuple[Prior, ...]
    lower: float = 0.0
    flat_is_proper: bool = False  # whether priors="flat" applies

    def bounds(self, i: int) -> tuple[float, float]:
        lower, upper = priors.support(self.priors[i])
        return max(lower, self.lower), upper

    @property
    def centre(self) -> Array:
        """The middle of the default priors, which suits the data, as a place to start from."""
        return np.array([priors.median(prior) for prior in self.defaults])

    def inside(self, values: Array) -> Array:
        """A start: `values`, with the middle of its prior for any that is out of bounds."""
        start = values.copy()
        for i, prior in enumerate(self.priors):
            lower, upper = self.bounds(i)
            if not lower < start[i] < upper:
                points = priors.quantiles(prior)
                start[i] = np.median(np.append(points[points > lower], min(lower + 1, upper)))
        return start


type Resolved = tuple[Coefficients, dict[str, Scalars]]


def lay_over(
    design: Design,
    variables: Iterable[Variable],
    current: Resolved,
    given: Any,
    nested: tuple[str, ...],
) -> Resolved:
    """`current` with the user's priors laid over it. The keys in `nested` are other parts'."""
    coefficients, scalars = current
    chosen = {"beta": list(coefficients.priors)} | {n: list(s.priors) for n, s in scalars.items()}
    if isinstance(given, str) and given in ("flat", "default"):
        chosen["beta"] = [Prior("Flat") if given == "flat" else DEFAULT] * len(design.coefs)
        for name, s in scalars.items():
            flat = given == "flat" and s.flat_is_proper
            chosen[name] = [Prior("LogFlat")] * len(s.priors) if flat else list(s.defaults)
    elif isinstance(given, Mapping):
        keys = _Keys(design, [v for v in variables if v.name in scalars], nested)
        found = [(keys.find(key), key, priors.checked(given[key], repr(key))) for key in given]
        # The more particular key wins, whatever the order in the mapping.
        for places, key, prior in sorted(found, key=lambda e: (-len(e[0]), e[1] not in _BLANKET)):
            for name, i in places:
                chosen[name][i] = _fitted(prior, key, scalars.get(name), i)
    else:
        raise CausalImputeError(
            f'priors is "flat", or a dict such as {{"{design.treatment}": ci.Prior("Normal", '
            f"mu=0, sigma=1)}}; got {given!r}."
        )
    return replace(coefficients, priors=tuple(chosen["beta"])), {
        name: replace(s, priors=tuple(chosen[name])) for name, s in scalars.items()
    }


def _fitted(prior: Prior, key: str, scalars: Scalars | None, i: int) -> Prior:
    """The prior as it applies to one parameter; `scalars` is None for a coefficient."""
    if scalars is None:
        if prior.name == "LogFlat":
            raise CausalImputeError(f'LogFlat is a prior for scales. For {key!r}, use "Flat".')
        return prior
    if prior.name == "Default":
        return _widened(scalars.defaults[i], prior.params.get("width", 1.0))
    if not prior.proper and not scalars.flat_is_proper:
        raise CausalImputeError(f"{key!r} needs a proper prior: {prior} can leave no posterior.")
    if priors.support(prior)[1] <= scalars.lower:
        raise CausalImputeError(f"{prior} has no mass above {scalars.lower:g}, where {key!r} lies.")
    return prior


def _widened(default: Prior, width: float) -> Prior:
    params = {k: v * width if k in ("scale", "sigma") else v for k, v in default.params.items()}
    if default.name == "Gamma" and "beta" in params:  # a rate
        params["beta"] /= width
    return Prior(default.name, **params)


type _Places = list[tuple[str, int]]


class _Keys:
    """Every key of `priors`, and the parameters that it sets."""

    def __init__(self, design: Design, variables: Iterable[Variable], nested: tuple[str, ...]):
        self.nested = nested
        self.named: dict[str, _Places] = {}
        for j, (term, role) in enumerate(zip(design.terms, design.roles)):
            for name in {term, design.treatment if role == "treatment" else term}:
                self.named.setdefault(name, []).append(("beta", j))
        self.named |= {name: [("beta", j)] for j, name in enumerate(design.coefs)}
        slopes = [("beta", j) for j, role in enumerate(design.roles) if role == "slope"]
        self.reserved: dict[str, _Places] = {"slopes": slopes} | {key: [] for key in nested}
        for variable in variables:
            if variable.fixed_prior is None:
                singles = {label: [i] for i, label in enumerate(variable.labels)}
                for key, elements in (variable.keys | singles).items():
                    self.reserved.setdefault(key, []).extend((variable.name, i) for i in elements)

    def find(self, key: Any) -> _Places:
        text = str(key)
        if text in self.named and text in self.reserved:
            raise CausalImputeError(
                f"The prior key {text!r} is both a column and one of the model's own names. "
                f"Write '`{text}`' for the column's coefficient and '<{text}>' for the other."
            )
        own = text.removeprefix("<").removesuffix(">")
        if own in self.reserved:
            return self.reserved[own]
        spelled = {_spelling(name): places for name, places in (self.reserved | self.named).items()}
        if text in self.named or _spelling(text) in spelled:
            return self.named.get(text) or spelled[_spelling(text)]
        part, _, inner = text.removesuffix("]").partition("[")
        if inner and part in self.nested:
            raise CausalImputeError(
                f"Write the prior key {key!r} as {{{part!r}: {{{inner!r}: ...}}}}."
            )
        raise unknown("prior key", key, [*self.named, *self.reserved, "ate", "lift", "ratio"])


def _spelling(name: str) -> tuple[str, ...]:
    """What stays of a name without backticks, spaces and the order of an interaction's factors."""
    return tuple(sorted(name.replace("`", "").replace(" ", "").split(":")))
