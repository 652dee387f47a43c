"""The outcome model and the family that stand for a user's PyMC model."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from causalimpute.arrays import Array
from causalimpute.design import Design, Units
from causalimpute.families import Family, Parameters, Part
from causalimpute.families.from_distribution import Distribution
from causalimpute.inference.convergence import sampling_problems
from causalimpute.outcome_model import OutcomeModel
from causalimpute.user_model.graph import Draws, ParameterFunction, ParameterGraph


class ObservedFamily(Family):
    """The distribution of the user's observed variable. It is never fitted, so it has no parts."""

    def __init__(self, observed: Distribution, name: str, design: Design, p: Parameters) -> None:
        """`p` holds some draws of the units' parameters, which show the outcome's range."""
        self._observed, y = observed, design.rows.y
        vars(self).update(name=name, binary=bool(design.outcome_levels), jumps=observed.jumps)
        below, above = (observed.log_density(np.array(v), p).max() > -np.inf for v in (-1, 2))
        self._lowest = -np.inf if below or y.min() < 0 else 0.0
        self._highest = np.inf if above or y.max() > 1 else 1.0

    @property
    def parts(self) -> tuple[Part, ...]:
        return ()

    def in_support(self, y: Array) -> Array:
        """As far as is known: whether it is whole, never negative, or a proportion."""
        whole = (y == np.floor(y)) | (not self._observed.discrete)
        return whole & (y >= self._lowest) & (y <= self._highest)

    def distribution(self, name: str, p: Parameters, **kwargs: Any) -> Any:
        raise NotImplementedError("The user's model already has its variable.")

    def log_density(self, y: Array, p: Parameters) -> Array:
        return self._observed.log_density(y, p)

    def mean(self, p: Parameters) -> Array:
        return self._observed.mean(p)

    def to_score(self, y: Array, p: Parameters, uniform: Array | None) -> Array:
        return self._observed.to_score(y, p, uniform)

    def from_score(self, z: Array, p: Parameters) -> Array:
        return self._observed.from_score(z, p)


@dataclass(frozen=True, eq=False)
class UserModel(OutcomeModel):
    experiment: Design
    observed: ObservedFamily
    graph: ParameterGraph
    idata: xr.DataTree
    prior_terms: Array
    random_seed: int

    @property
    def design(self) -> Design:
        return self.experiment

    @property
    def family(self) -> Family:
        return self.observed

    @cached_property
    def chains(self) -> int:
        return self.idata["posterior"].sizes["chain"]

    @property
    def size(self) -> int:
        return self.prior_terms.shape[1]

    @property
    def seed(self) -> int:
        return self.random_seed

    @property
    def supplied_idata(self) -> xr.DataTree:
        return self.idata

    def log_prior_terms(self) -> Array:
        return self.prior_terms

    @cached_property
    def _draws(self) -> Draws:
        return {name: end_to_end(self.idata["posterior"].dataset[name]) for name in self.graph.free}

    @cached_property
    def _functions(self) -> list[ParameterFunction]:
        arms = range(len(self.design.arms))
        return [ParameterFunction(self.graph, np.full(self.design.size, k)) for k in arms]

    def parameters(self, units: Units, arm: int, draws: slice | Array = slice(None)) -> Parameters:
        p = self._functions[arm](self._draws, draws, np.asarray(units.row))
        # There is no linear predictor, but callers take the shape (draws, units) from it.
        return p | {"eta": np.broadcast_to(0.0, next(iter(p.values())).shape[:2])}

    def thin(self, draws: int) -> UserModel:
        kept = self.spaced(draws)
        within = kept[: len(kept) // self.chains]
        groups = {
            name: node.to_dataset().isel(draw=within, missing_dims="ignore")
            for name, node in self.idata.children.items()
            if node.sizes.get("draw") in (None, self.size // self.chains)
        }
        idata = xr.DataTree.from_dict(groups)
        thinned = replace(self, idata=idata, prior_terms=self.prior_terms[:, kept])
        vars(thinned)["_functions"] = self._functions
        return thinned

    @cached_property
    def parameter_draws(self) -> pd.DataFrame:
        """Every variable of the posterior, but for those with a value for each unit."""
        columns: dict[str, Array] = {}
        for name, variable in self.idata["posterior"].data_vars.items():
            dims = [dim for dim in variable.dims if dim not in ("chain", "draw")]
            values = end_to_end(variable).reshape(self.size, -1)
            if self.design.size not in (variable.sizes[dim] for dim in dims):
                places = itertools.product(*(map(str, variable[dim].values) for dim in dims))
                labels = [f"{name}[{', '.join(place)}]" if dims else f"{name}" for place in places]
                columns |= dict(zip(labels, values.T.astype(float)))
        return pd.DataFrame(columns, index=range(self.size))

    @cached_property
    def problems(self) -> list[str]:
        statistics = self.idata.children.get("sample_stats", xr.DataTree())
        divergent = int(statistics["diverging"].sum()) if "diverging" in statistics else 0
        draws = self.parameter_draws
        # A constant, such as a correlation matrix's diagonal, has nothing to converge to.
        varying = draws.max() - draws.min() > 1e-12 * draws.abs().max()
        return sampling_problems(draws.loc[:, varying], self.chains, divergent)


def end_to_end(variable: xr.DataArray) -> Array:
    values = variable.transpose("chain", "draw", ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])
