"""Draws to ArviZ's DataTree and back, under the names of the PyMC model's variables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.estimate import labelled_draws, plain_labels
from causalimpute.inference.variables import kept_variables, readable, shape_of, vectors
from causalimpute.outcome_model import OutcomeModel, require
from causalimpute.posterior import Posterior
from causalimpute.spec import Spec
from causalimpute.spec.terms import Coords

if TYPE_CHECKING:
    import xarray as xr


EFFECT = "ate"  # what `Results.idata` adds to the variables of the PyMC model


def _variables(posterior: Posterior) -> dict[str, tuple[Array, Coords]]:
    """Every free and deterministic variable of the PyMC model, with its coordinates."""
    found = {}
    for regression in posterior.spec.regressions:
        values, prefix = posterior.values_of(regression), regression.part.prefix
        for name, vector in vectors(regression).items():
            found[vector.name] = values[name], vector.coords
            for block in vector.blocks:
                found.setdefault(block.name, (values[name][:, block.members], block.coords))
        for term in regression.group_terms:
            coords = readable(term.coords)
            found[prefix + term.effect] = values[term.effect], coords
            found[prefix + term.standardised] = term.standardise(values), coords
        for surface in regression.surfaces:
            found[prefix + surface.effect] = values[surface.effect], surface.coords
            if not surface.design_inputs.flexible:
                found[f"{prefix}{surface.name}_z"] = surface.standardise(values), surface.coords
    return found


def datatree(model: OutcomeModel) -> xr.DataTree:
    """A fresh tree of the draws, for ArviZ."""
    if model.supplied_idata is not None:
        return model.supplied_idata.copy(deep=True)
    return to_datatree(require(Posterior, model, "idata"))


def to_datatree(posterior: Posterior) -> xr.DataTree:
    import xarray as xr

    chains, run = posterior.chains, posterior.run
    variables = {
        n: labelled_draws(v.reshape(-1, *shape_of(c)).copy(), chains, c)
        for n, (v, c) in _variables(posterior).items()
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
        groups["observed_data"] = xr.Dataset({"y": ("unit", rows.recorded[seen])}, unit)
        groups["constant_data"] = xr.Dataset(
            {"assigned": ("unit", rows.arm[seen].astype(np.int32))}, unit
        )
    return xr.DataTree.from_dict(groups)


def values_from(spec: Spec, draws: Any) -> dict[str, Array]:
    """The parameters in a posterior group of the PyMC model, with the chains end to end."""
    arrays = {
        name: np.concatenate(draws[name].transpose("chain", "draw", *coords).values, dtype=float)
        for name, coords in kept_variables(spec).items()
    }
    return flattened(spec, arrays)


def flattened(spec: Spec, arrays: dict[str, Array]) -> dict[str, Array]:
    """Draws in the shapes of the PyMC model's variables, in the shapes of a `Run`."""
    names = [vector.name for r in spec.regressions for vector in vectors(r).values()]
    return arrays | {name: arrays[name].reshape(len(arrays[name]), -1) for name in names}
