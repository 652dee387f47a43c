"""Draws of every parameter from the priors alone."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array, Stream, generator
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.families import NUMPY
from causalimpute.inference.sampling import check_size
from causalimpute.posterior import Posterior, Run, Settings
from causalimpute.priors import Prior
from causalimpute.spec import Coefficients, Spec
from causalimpute.spec.resolution import group_cholesky

_LEAST_MASS = 1e-3  # above a parameter's lower bound, for drawing by rejection


def draw_prior(spec: Spec, draws: int, seed: int) -> Posterior:
    """One chain of independent draws, in the form that all predictions work from."""
    _refuse_improper(spec)
    settings = Settings(draws, 1, seed)
    values: dict[str, Array] = {}
    for i, regression in enumerate(spec.regressions):
        check_size(regression, settings)
        rng = generator(seed, Stream.SAMPLER, i)
        own = {"beta": _coefficients(regression.coefficients, draws, rng)}
        for name, scalars in regression.scalars.items():
            columns = [_draw_above(prior, scalars.lower, draws, rng) for prior in scalars.priors]
            own[name] = np.column_stack(columns)
        for g, grouping in enumerate(regression.groupings, 1):
            z = rng.standard_normal((len(grouping.terms), len(grouping.levels), draws))
            root = group_cholesky(own[f"group{g}_sd"], own.get(f"group{g}_vine"), len(z), NUMPY)
            effects = [sum(weight * z[t] for t, weight in enumerate(row)) for row in root]
            own[f"group{g}_effect"] = np.array(effects).T
        values |= {regression.part.prefix + name: array for name, array in own.items()}
    return Posterior(spec, Run(values, {}, "prior", settings))


def _refuse_improper(spec: Spec) -> None:
    improper = []
    for regression in spec.regressions:
        named = list(zip(spec.coef_labels(regression), regression.coefficients.priors))
        for scalars in regression.scalars.values():
            named += zip(spec.labelled(regression, scalars.labels), scalars.priors)
        improper += [label for label, prior in named if not prior.proper]
    if improper:
        raise CausalImputeError(
            f"The priors of {listing(improper, 4)} are improper, so they predict nothing. Use the "
            "default priors, or proper ones of your own."
        )


def _coefficients(coefficients: Coefficients, draws: int, rng: np.random.Generator) -> Array:
    """The user's priors first, and then the default given those."""
    beta = np.tile(coefficients.mean, (draws, 1))
    for j in coefficients.given:
        beta[:, j] = priors.draw(coefficients.priors[j], draws, rng)
    if len(defaulted := coefficients.defaulted):
        rows = coefficients.default_rows
        target = rng.standard_normal((len(rows), draws)) - rows @ (beta - coefficients.mean).T
        beta[:, defaulted] += solve_triangular(rows[:, defaulted], target, lower=True).T
    return beta


def _draw_above(prior: Prior, lower: float, draws: int, rng: np.random.Generator) -> Array:
    if priors.support(prior)[0] >= lower:
        return priors.draw(prior, draws, rng)
    kept, batch = np.empty(0), max(2 * draws, 50_000)
    while len(kept) < draws:
        drawn = priors.draw(prior, batch, rng)
        if np.mean(drawn > lower) < _LEAST_MASS:
            raise CausalImputeError(
                f"The prior {prior} is cut off below {lower:g}, which leaves under "
                f"{_LEAST_MASS:.1%} of it: too little to draw from. Move it above {lower:g}."
            )
        kept = np.concatenate([kept, drawn[drawn > lower]])
    return kept[:draws]
