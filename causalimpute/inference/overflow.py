"""The refusal of a fit whose log link takes some unit far beyond any observed outcome."""

import numpy as np

from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.posterior import Posterior

_ORDERS = 15  # of magnitude beyond the observed outcomes
_SHARE = 0.05  # of the draws


def refuse_overflow(posterior: Posterior) -> None:
    """Such a unit would swamp every average. The cause is a far-out value of some covariate."""
    design = posterior.design
    logged = [r for r in posterior.spec.regressions if r.part.scale == "log"]
    if not logged:
        return
    rows = design.require_source().stand_ins  # a Dask frame's have every column's extremes
    if not len(positive := rows.y[rows.y > 0]):
        return
    # Too small is harmless where the outcome can be zero.
    least = -np.inf if posterior.family.in_support(np.zeros(1))[0] else np.log10(positive.min())
    columns = rows.units.basis.T
    extreme = np.unique([(column.argmin(), column.argmax()) for column in columns])
    units, draws = rows.units.take(extreme), posterior.spaced(100)
    for regression in logged:
        for arm, label in enumerate(design.arms):
            orders = posterior.part_parameters(regression, units, arm, draws)["eta"] / np.log(10)
            beyond = np.maximum(orders - np.log10(positive.max()), least - orders)
            lost = np.mean(beyond > _ORDERS, axis=0) > _SHARE
            if lost.any():
                raise CausalImputeError(
                    f"Under {design.treatment}={label!r}, the log link puts the outcome of the "
                    f"unit labelled {listing(rows.data.index[extreme[lost]], 3)} over 1e{_ORDERS} "
                    "times beyond any that was observed. Look among its covariates for a value far "
                    "from the others; correct or drop the unit, or transform the covariate."
                )
