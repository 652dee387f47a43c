"""Draws to ArviZ's DataTree and back, under the names of the PyMC model's variables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Grouping
from causalimpute.estimate import labelled_draws, plain_labels
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.variables import vectors
from causalimpute.posterior import Posterior, Run, Settings
from causalimpute.spec import Spec

if TYPE_CHECKING:
    import xarray as xr

_STATISTICS = ("diverging", "acceptance_rate", "energy", "step_size", "tree_depth", "n_steps")

type _Labelled = dict[str, tuple[Array, dict[str, pd.Index]]]


def _group_coords(i: int, grouping: Grouping) -> dict[str, pd.Index]:
    return {f"group{i}": grouping.levels, f"group{i}_term": pd.Index(grouping.terms)}


def _variables(posterior: Posterior) -> _Labelled:
    """Every free and deterministic variable of the PyMC model, with its coordinates."""
    spec, values = posterior.spec, posterior.run.values
    found: _Labelled = {}
    for regression in spec.regressions:
        for vector in vectors(spec, regression).values():
            draws = values[vector.name]
            found[vector.name] = (
                (draws, {vector.dim: vector.labels}) if vector.dim else (draws[:, 0], {})
            )
            for block in vector.blocks:
                labels = {block.dim: vector.labels[block.members]}
                found.setdefault(block.name, (draws[:, block.members], labels))
        for i, grouping in enumerate(regression.groupings, 1):
            name = f"{regression.part.prefix}group{i}"
            coords = _group_coords(i, grouping)
            effects = values[f"{name}_effect"]
            standard = np.linalg.solve(posterior.group_root(name), effects.swapaxes(1, 2))
            found |= {
                f"{name}_effect": (effects, coords),
                f"{name}_z": (standard.swapaxes(1, 2), coords),
            }
    return found


def to_datatree(posterior: Posterior) -> xr.DataTree:
    import xarray as xr

    chains, run = posterior.chains, posterior.run
    variables = {
        n: labelled_draws(v.copy(), chains, c) for n, (v, c) in _variables(posterior).items()
    }
    statistics = {name: labelled_draws(v.copy(), chains, {}) for name, v in run.statistics.items()}
    attrs = {"sampler": run.sampler, "sample_dims": ["chain", "draw"]}
    groups = {
        "posterior": xr.Dataset(variables, attrs=attrs),
        "sample_stats": xr.Dataset(statistics),
    }
    if (rows := posterior.design.in_memory) is not None:
        seen = ~np.isnan(rows.y)
        unit = {"unit": plain_labels(rows.data.index[seen])}
        groups["observed_data"] = xr.Dataset({"y": ("unit", rows.y[seen])}, unit)
        groups["constant_data"] = xr.Dataset({"assigned": ("unit", rows.arm[seen])}, unit)
    return xr.DataTree.from_dict(groups)


def run_from(spec: Spec, idata: Any, seed: int) -> Run:
    """The draws in a DataTree sampled from the spec's PyMC model."""
    if "posterior" not in getattr(idata, "children", ()):
        raise CausalImputeError(
            "results_from needs a DataTree with a posterior, as pm.sample gives."
        )
    draws = idata["posterior"]
    for regression in spec.regressions:
        wanted = {
            v.name: {v.dim: v.labels} if v.dim else {} for v in vectors(spec, regression).values()
        }
        for i, grouping in enumerate(regression.groupings, 1):
            wanted[f"{regression.part.prefix}group{i}_effect"] = _group_coords(i, grouping)
        for name, coords in wanted.items():
            dims = ("chain", "draw", *coords)
            matches = name in draws and set(draws[name].dims) == set(dims)
            if not matches or any(_text(draws[d].values) != _text(coords[d]) for d in coords):
                raise CausalImputeError(
                    f"The posterior has no variable {name!r} with this model's dimensions {dims} "
                    "and labels. Sample this Model's own pymc_model, keeping every variable."
                )
    values = values_from(spec, draws)
    if "observed_data" in idata.children and "y" in idata["observed_data"]:
        y = spec.design.rows.y
        if not np.array_equal(idata["observed_data"]["y"], y[~np.isnan(y)]):
            raise CausalImputeError("These draws were sampled from other data than this Model's.")
    stats = idata["sample_stats"] if "sample_stats" in idata.children else {}
    statistics = {name: np.array(stats[name]).ravel() for name in _STATISTICS if name in stats}
    statistics.setdefault("diverging", np.zeros(len(values["beta"]), bool))
    return Run(
        values, statistics, "user", Settings(draws.sizes["draw"], draws.sizes["chain"], seed)
    )


def values_from(spec: Spec, draws: Any) -> dict[str, Array]:
    """The parameters in a posterior group of the PyMC model, with the chains end to end."""
    values = {}
    for regression in spec.regressions:
        wanted = {v.name: [v.dim] if v.dim else [] for v in vectors(spec, regression).values()}
        for i, grouping in enumerate(regression.groupings, 1):
            wanted[f"{regression.part.prefix}group{i}_effect"] = list(_group_coords(i, grouping))
        for name, dims in wanted.items():
            array = np.array(draws[name].transpose("chain", "draw", *dims), float)
            values[name] = array.reshape(-1, *(array.shape[2:] or (1,)))
    return values


def _text(labels: Any) -> list[str]:
    return [str(label) for label in labels]
