"""The model as an ordinary `pm.Model`, which defines the posterior for every sampler."""

from typing import Any

import numpy as np

from causalimpute.estimate import plain_labels
from causalimpute.inference.effect_priors import add_potential
from causalimpute.inference.variables import readable, vectors
from causalimpute.spec import Regression, Spec
from causalimpute.spec.terms import Coords, Graph

OTHER_UNITS = "y_of_other_units"


def build_pymc_model(spec: Spec) -> Any:
    """The outcome depends on each unit's arm through the `pm.Data` "assigned" alone."""
    import pymc as pm

    rows = spec.design.rows
    seen = np.flatnonzero(~np.isnan(rows.y))
    units = rows.units.take(seen)
    with pm.Model(model=None) as model:
        add_coords(readable({"unit": rows.data.index[seen]}))
        model.add_coord("covariate", range(units.basis.shape[1]))
        graph = Graph(
            pm.Data("covariates", units.basis, dims=("unit", "covariate")),
            pm.Data("assigned", rows.arm[seen].astype(np.int32), dims="unit"),
            None if units.offset is None else pm.Data("log_exposure", units.offset, dims="unit"),
            units.groups,
        )
        values = [_add_priors(regression) for regression in spec.regressions]
        p = _parameters(spec, values, graph)
        if units.received is not None:
            received = pm.Data("received", units.received, dims="unit")
            p |= {"assigned": graph.arm, "received": received}
        y = spec.family.distribution("y", p, observed=rows.recorded[seen], dims=("unit",))
        if rows.count is not None:  # `y` is one unit of each row
            others = pm.Data("units_in_row", rows.count[seen], dims="unit") - 1
            pm.Potential(OTHER_UNITS, others * pm.logp(y, model.rvs_to_values[y]), dims="unit")
        if spec.indirect_priors:
            _add_effect_priors(spec, values)
    return model


def _parameters(spec: Spec, values: list[dict[str, Any]], graph: Graph) -> dict[str, Any]:
    p = {}
    for regression, own in zip(spec.regressions, values):
        for predictor in regression.predictors:
            first, *others = (term.build(own, graph) for term in predictor.terms)
            total, name = sum(others, first), regression.part.prefix + predictor.parameter
            p[name] = np.exp(total) if predictor.log_link else total
    return p


def _add_effect_priors(spec: Spec, values: list[dict[str, Any]]) -> None:
    """An effect averages over all units, with any whose outcome is missing, under every arm."""
    import pytensor.tensor as pt

    rows = spec.design.rows
    first, cell = rows.units.distinct()
    units = rows.units.take(first)

    def under(arm: int) -> dict[str, Any]:
        arms = pt.as_tensor(np.full(len(units), arm))
        graph = Graph(pt.as_tensor(units.basis), arms, units.offset, units.groups)
        return _parameters(spec, values, graph)

    add_potential(spec, values[0]["beta"], under, np.bincount(cell, rows.sizes) / spec.design.size)


def build_prior_model(spec: Spec) -> Any:
    """The parameters of the PyMC model without the outcome. It needs no rows."""
    import pymc as pm

    with pm.Model(model=None) as model:
        for regression in spec.regressions:
            _add_priors(regression)
    return model


def add_coords(coords: Coords) -> None:
    import pymc as pm

    model = pm.modelcontext(None)
    model.add_coords({dim: list(plain_labels(labels)) for dim, labels in coords.items()})


def _add_priors(regression: Regression) -> dict[str, Any]:
    """Add the part's random variables to the open model, and give them as terms read them."""
    from causalimpute.inference.pymc_priors import add_vector

    values = {}
    for name, vector in vectors(regression).items():
        for coords in (vector.coords, *(block.coords for block in vector.blocks)):
            add_coords(coords)
        values[name] = add_vector(vector, regression, name).flatten()
    for term in regression.group_terms:
        add_coords(readable(term.coords))
        values[term.standardised] = term.add_effects(values, regression.part.prefix)
    for surface in regression.surfaces:
        add_coords(surface.coords)
        values[surface.effect] = surface.add_effects(values, regression.part.prefix)
    return values
