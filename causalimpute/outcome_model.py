"""All that effects, imputation and checks know of a fitted model."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from causalimpute.arrays import Array, blocks
from causalimpute.design import Design, Units
from causalimpute.design.r_factors import column_means
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import Family, Parameters
from causalimpute.parallel import map_threads

if TYPE_CHECKING:
    import xarray as xr

VALUES_PER_TASK = 2**18


@dataclass(frozen=True)
class LinearMean:
    """An expected outcome that is linear in the basis, so that its averages have closed forms."""

    design: Design
    coefficients: Array  # (arms, draws, width)
    group_effects: tuple[Array, ...]  # for each grouping, (draws, groups, terms)
    sigma: Array | None  # (draws, arms), if the errors are normal with one SD in each arm

    def means(self, factors: Array, code: Array | None) -> Array:
        """The mean expected outcome of sets of units under each arm: (draws, sets, arms).

        It comes from each set's factor. Given `code`, each unit's set, it includes the units'
        group effects, and only then costs anything per row.
        """
        means = (self.coefficients @ column_means(factors)[:, :-1].T).transpose(1, 2, 0)
        if code is None:
            return means
        for i, grouping in enumerate(self.design.groupings):
            size = np.bincount(code, count := self.design.rows.sizes, len(factors))
            units, shape = self.design.rows.units, (len(size), len(grouping.levels))
            for arm, t in np.ndindex(means.shape[2], len(grouping.terms)):
                share = units.basis @ grouping.maps[arm, :, t] * count / size[code]
                weights = sparse.csr_array((share, (code, units.groups[i])), shape)
                means[:, :, arm] += self.group_effects[i][:, :, t] @ weights.T
        return means


class OutcomeModel(ABC):
    """A family, and draws of its parameters for any of the experiment's units under any arm."""

    @property
    @abstractmethod
    def design(self) -> Design: ...

    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    @abstractmethod
    def chains(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of draws, with the chains end to end."""

    @property
    @abstractmethod
    def seed(self) -> int:
        """The source of every random stream that is derived from these draws."""

    @abstractmethod
    def parameters(self, units: Units, arm: int, draws: slice | Array = slice(None)) -> Parameters:
        """The family's parameters for these units under one arm."""

    @abstractmethod
    def thin(self, draws: int) -> Self:
        """The same model with only the draws at `spaced(draws)`."""

    @cached_property
    def identity(self) -> uuid.UUID:
        """What tells this fit's estimates from another's, which may have the same seed."""
        return uuid.uuid4()

    @cached_property
    def parameter_draws(self) -> pd.DataFrame:
        """A column for each parameter, under the name that a summary shows."""
        return pd.DataFrame(index=range(self.size))

    @cached_property
    def problems(self) -> list[str]:
        """What is wrong with draws that the user supplied, in sentences."""
        return []

    @property
    def joint(self) -> OutcomeModel:
        """All the parameters, for whatever only names, stores or summarises them."""
        return self

    @property
    def linear(self) -> LinearMean | None:
        """Closed forms, from a model that has them. Nothing may depend on there being any."""
        return None

    @property
    def family_is_default(self) -> bool:
        """Whether we chose the family, and so answer for it."""
        return False

    @property
    def supplied_idata(self) -> xr.DataTree | None:
        """The draws under the user's own names, if the model is theirs."""
        return None

    def log_prior_terms(self) -> Array | None:
        """Each source of evidence besides the outcomes, as log densities: (terms, draws).

        There is a term for each free variable, potential and other observed variable of a model
        that the user wrote. Our own models, whose priors are known by name, give None.
        """
        return None

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached properties, which are quicker to remake than to send."""
        kind = type(self)
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }

    def spaced(self, draws: int) -> Array:
        """Positions of `draws` evenly spaced draws from each chain, or of all that there are."""
        available = self.size // self.chains
        within = np.arange(min(draws, available)) * available // min(draws, available)
        return (np.arange(self.chains)[:, None] * available + within).ravel()

    def affordable_draws(self, predictions: int) -> int:
        """How many draws so many predictions pay for, at one for each distinct unit in each."""
        return predictions // len(self.design.rows.units.distinct()[0])

    def over_units(self, count: int, work: Callable[[slice], Array], label: str) -> Array:
        """Join, along its first axis, the work on blocks of units small enough for all draws."""
        return np.concatenate(map_threads(work, blocks(count, VALUES_PER_TASK // self.size), label))

    def over_draws(self, units: int, work: Callable[[slice], Array], label: str) -> Array:
        """Join, along its first axis, the work on blocks of draws small enough for all units."""
        return np.concatenate(map_threads(work, blocks(self.size, VALUES_PER_TASK // units), label))


def require[M: OutcomeModel](kind: type[M], model: OutcomeModel, call: str, instead: str = "") -> M:
    """`model` as a `Posterior`, for a call that needs our formula or our priors."""
    if not isinstance(model, kind) and model.design.received is not None:
        raise CausalImputeError(
            f"{call} is not for a model with received=. Leave that out to study the effect of "
            "assignment."
        )
    if not isinstance(model, kind):
        raise CausalImputeError(
            f"{call} needs the formula and the priors of a ci.Model, and these results came from "
            f"ci.from_pymc. {instead}".rstrip()
        )
    return model
