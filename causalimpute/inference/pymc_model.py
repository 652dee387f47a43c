"""The model as an ordinary `pm.Model`, which defines the posterior that both samplers draw from."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.design import own_rows
from causalimpute.effects.contrasts import arm_index
from causalimpute.estimate import plain_labels
from causalimpute.inference.variables import Block, Vector, vectors
from causalimpute.spec import Coefficients, Regression, Spec
from causalimpute.spec.resolution import group_cholesky


def build_pymc_model(spec: Spec) -> Any:
    import pymc as pm

    rows = spec.design.rows
    seen = np.flatnonzero(~np.isnan(rows.y))
    units, arm = rows.units.take(seen), rows.arm[seen]
    coords = {
        "unit": plain_labels(rows.data.index[seen]),
        "arm": plain_labels(arm_index(spec.design)),
        "coef": list(spec.design.coefs),
    }
    with pm.Model(coords=coords, model=None) as model:
        x = pm.Data("X", own_rows(units.basis, arm, spec.design.maps), dims=("unit", "coef"))
        assigned = pm.Data("assigned", arm, dims="unit")
        offset = 0 if units.offset is None else pm.Data("log_exposure", units.offset, dims="unit")
        p = {}
        for regression in spec.regressions:
            prefix = regression.part.prefix
            plan = vectors(spec, regression)
            values = {name: _vector(model, v, regression.coefficients) for name, v in plan.items()}
            p[f"{prefix}eta"] = x @ values["beta"] + offset
            for i, (grouping, codes) in enumerate(zip(regression.groupings, units.groups), 1):
                effects = _group_effects(model, regression, i, values)[codes]
                p[f"{prefix}eta"] += (effects * own_rows(units.basis, arm, grouping.maps)).sum(
                    axis=1
                )
            for name in regression.family_parameters:
                p[prefix + name] = values[name][assigned] if plan[name].dim else values[name]
        spec.family.distribution("y", p, observed=rows.y[seen], dims="unit")
    return model


def _vector(model: Any, vector: Vector, coefficients: Coefficients) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    blocks = vector.blocks
    if vector.dim is not None:
        model.add_coord(vector.dim, plain_labels(vector.labels))
    whole = pt.zeros(len(vector.priors))
    # The default is conditional on the other coefficients, so it comes last.
    for block in sorted(blocks, key=lambda block: block.priors[0].name == "Default"):
        if len(blocks) > 1:
            model.add_coord(block.dim, plain_labels(vector.labels[block.members]))
        if block.priors[0].name == "Default":
            variable = _default(block, coefficients, whole)
        else:
            variable = _independent(block, vector.lower)
        whole = whole[block.members].set(variable)
    return variable if len(blocks) == 1 else pm.Deterministic(vector.name, whole, dims=vector.dim)


def _default(block: Block, coefficients: Coefficients, others: Any) -> Any:
    import pymc as pm

    rows, given = coefficients.default_rows, coefficients.given
    chol = solve_triangular(rows[:, block.members], np.eye(len(rows)), lower=True)
    mean = coefficients.mean[block.members]
    if len(given):
        mean = mean - (chol @ rows[:, given]) @ (others[given] - coefficients.mean[given])
    return pm.MvNormal(block.name, mu=mean, chol=chol, dims=block.dim)


def _independent(block: Block, lower: float) -> Any:
    import pymc as pm

    first, dims = block.priors[0], block.dim or None
    params = {key: np.array([p.params[key] for p in block.priors]) for key in first.params}
    params = params if dims else {key: value[0] for key, value in params.items()}
    if not first.proper and lower == 0:
        variable = pm.HalfFlat(block.name, dims=dims)
        if first.name == "LogFlat":
            pm.Potential(
                f"{block.name}_prior", priors.log_density_graph("LogFlat", {}, variable).sum()
            )
        return variable
    distribution = getattr(pm, first.name)
    if priors.support(first)[0] < lower:
        return pm.Truncated(block.name, distribution.dist(**params), lower=lower, dims=dims)
    return distribution(block.name, **params, dims=dims)


def _group_effects(model: Any, regression: Regression, i: int, values: dict[str, Any]) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    grouping, name = regression.groupings[i - 1], f"{regression.part.prefix}group{i}"
    dims = f"group{i}", f"group{i}_term"
    model.add_coord(dims[0], plain_labels(grouping.levels))
    z = pm.Normal(f"{name}_z", dims=dims)
    root = group_cholesky(
        values[f"group{i}_sd"], values.get(f"group{i}_vine"), len(grouping.terms), pt
    )
    effects = [sum(weight * z[:, t] for t, weight in enumerate(row)) for row in root]
    return pm.Deterministic(f"{name}_effect", pt.stack(effects, axis=1), dims=dims)
