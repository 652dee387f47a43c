"""The mixture as a PyMC model, which defines its posterior."""

from typing import Any

import numpy as np

from causalimpute.compliance.spec import StrataSpec
from causalimpute.inference.pymc_model import build_pymc_model
from causalimpute.spec.terms import Graph


def build_strata_model(spec: StrataSpec) -> Any:
    """Its "y" has the density of take-up and outcome together, with the stratum summed out.

    Units without an outcome still tell of the strata's shares, through a potential.
    """
    import pymc as pm
    import pytensor.tensor as pt

    model, rows = build_pymc_model(spec), spec.design.rows
    lost = np.flatnonzero(np.isnan(rows.y))
    if not len(lost) or len(spec.components) == 1:
        return model
    units = rows.units.take(lost)
    graph = Graph(pt.as_tensor(units.basis), pt.as_tensor(rows.arm[lost]), None, units.groups)
    p = {"assigned": graph.arm, "received": units.received}
    for regression in spec.regressions:
        if (prefix := regression.part.prefix).startswith("share"):
            values = {name: model[prefix + name].flatten() for name in regression.variables}
            values |= {
                t.standardised: model[prefix + t.standardised] for t in regression.group_terms
            }
            p[f"{prefix}eta"] = sum(t.build(values, graph) for t in regression.predictors[0].terms)
    chances = pt.stack(list(spec.family.log_chances(p, pt).values()))
    with model:
        pm.Potential("take_up_without_outcome", rows.sizes[lost] @ pt.logsumexp(chances, axis=0))
    return model
