"""Mean expected outcomes of many units under a learnt shape, at the cost of a few.

Units whose linear predictors are alike in the posterior mean are, in any one draw, as good as a
normal population, and a family knows its mean over one of those. The error is measured on exact
draws, and its mean removed.
"""

import numpy as np

from causalimpute.arrays import Array, blocks
from causalimpute.design import Units
from causalimpute.design.r_factors import members_of, r_factor
from causalimpute.effects.expansion import draws_to_check, is_accurate
from causalimpute.posterior import Posterior

_LEAST_UNITS, _LEAST_DRAWS = 2000, 200  # below which exact means are as quick
_WIDTH = 0.25  # of a bin, in SDs of the score
_CHECKS, _ROWS_AT_ONCE = 12, 20_000


def binned_means(
    model: Posterior, units: Units, code: Array, share: Array, domains: int, added: Array
) -> Array | None:
    """As `expanded_means`, for a linear predictor that is linear in the basis."""
    if len(units) < _LEAST_UNITS * domains or model.size < _LEAST_DRAWS:
        return None
    unit_vectors = Units(np.eye(units.basis.shape[1]))
    arms = [model.parameters(unit_vectors, k) for k in range(len(added))]
    moves = np.hstack([p["eta"] - p["eta"].mean(axis=0) for p in arms])
    chosen, weights = draws_to_check(np.sum(np.linalg.qr(moves)[0] ** 2, axis=1), _CHECKS)
    means = np.zeros((model.size, domains, len(arms)))
    for s, members in enumerate(members_of(code, domains)):
        exact = np.zeros((len(chosen), len(arms)))
        for k, p in enumerate(arms if len(members) else ()):
            coefficients, basis, mass = p["eta"], units.basis[members], share[members]
            bins = np.floor(basis @ coefficients.mean(axis=0) / _WIDTH)
            bins = np.unique(bins, return_inverse=True)[1]
            # A factor's first row is a bin's mean, and the others are its spread.
            factors = [
                r_factor(basis[own] * np.sqrt(mass[own, None] / mass[own].sum()))
                for own in members_of(bins, int(bins.max()) + 1)
            ]
            scores = [coefficients @ factor.T for factor in factors]
            binned = {
                "eta": np.column_stack([z[:, 0] for z in scores]) + added[k],
                "eta_var": np.column_stack([np.sum(z[:, 1:] ** 2, axis=1) for z in scores]),
            }
            means[:, s, k] = model.family.mean({**p, **binned}) @ np.bincount(bins, mass)
            few = {name: draws[chosen] for name, draws in p.items()}
            for rows in blocks(len(members), _ROWS_AT_ONCE):
                eta = few["eta"] @ basis[rows].T + added[k]
                exact[:, k] += model.family.mean(few | {"eta": eta}) @ mass[rows]
        # The error is much the same in every draw, and on large data it outgrows their spread.
        means[:, s] -= np.average(means[chosen, s] - exact, axis=0, weights=weights)
        if not is_accurate(means[:, s], means[chosen, s] - exact, weights):
            return None
    return means
