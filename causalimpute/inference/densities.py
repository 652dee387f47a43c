"""The log likelihood and the log prior at each draw, computed without the PyMC model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.estimate import labelled_draws
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import NUMPY
from causalimpute.inference.datatree import to_datatree
from causalimpute.inference.variables import vectors
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior
from causalimpute.priors import Prior
from causalimpute.spec import Coefficients, Regression

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTWISE_VALUES = 250_000_000


def pointwise_log_likelihood(posterior: OutcomeModel, positions: Array) -> Array:
    """The log density of these units' observed outcomes: (units, draws)."""
    rows = posterior.design.rows
    density, arm = np.empty((len(positions), posterior.size)), rows.arm[positions]
    for k in np.unique(arm):
        members = positions[arm == k]
        p = posterior.parameters(rows.units.take(members), k)
        density[arm == k] = posterior.family.log_density(rows.y[members], p).T
    return density


def log_likelihood_group(posterior: OutcomeModel) -> xr.Dataset:
    """ArviZ's group, for the units with an observed outcome."""
    rows = posterior.design.rows
    seen = np.flatnonzero(~np.isnan(rows.y))
    if len(seen) * posterior.size > MAX_POINTWISE_VALUES:
        raise CausalImputeError(
            f"The log likelihood of {len(seen):,} units at {posterior.size:,} draws is past the "
            f"limit of {MAX_POINTWISE_VALUES:,} values. Keep fewer draws with thin(), or use "
            "ci.compare() and power_sensitivity(), which never hold it whole."
        )
    density = posterior.over_units(
        len(seen), lambda block: pointwise_log_likelihood(posterior, seen[block]), "Log likelihood"
    )
    coords = {"unit": rows.data.index[seen]}
    return labelled_draws(density.T, posterior.chains, coords).to_dataset(name="y")


def total_log_likelihood(posterior: Posterior) -> Array:
    """The sum over units, up to a constant. For a Gaussian model it costs nothing per row."""
    return np.sum([_part_total(posterior, r) for r in posterior.spec.regressions], axis=0)


def _part_total(posterior: Posterior, regression: Regression) -> Array:
    # A cell may be a row of a factor and not a unit, which `Posterior.parameters` cannot take.
    cells, likelihood, prefix = regression.cells, regression.part.likelihood, regression.part.prefix
    values, arms = posterior.run.values, np.arange(len(regression.counts))
    matrix, varying = regression.matrix(), [regression.matrix(g) for g in regression.groupings]

    def work(block: slice) -> Array:
        eta = values[f"{prefix}beta"][block] @ matrix.T
        if cells.units.offset is not None:
            eta += cells.units.offset
        for i, (columns, codes) in enumerate(zip(varying, cells.units.groups), 1):
            eta += np.einsum(
                "dut,ut->du", values[f"{prefix}group{i}_effect"][block, codes], columns
            )
        own = {name: values[prefix + name][block] for name in regression.family_parameters}
        by_arm = {name: v[:, arms % v.shape[1]] for name, v in own.items()}
        by_cell = {"eta": eta} | {name: v[:, cells.arm] for name, v in by_arm.items()}
        total = likelihood.log_kernel(cells.y, by_cell, NUMPY) @ cells.weight
        if by_arm:
            total += likelihood.log_normaliser(by_arm, NUMPY) @ regression.counts
        return total

    return posterior.over_draws(len(cells.y), work, "Log likelihood")


def prior_terms(posterior: Posterior, normalised: bool) -> dict[str, Array]:
    """The log prior of each free variable of the PyMC model, other than the groups' effects.

    Each is (draws, elements), or (draws,) for the default prior, which is joint. Unless
    `normalised`, a prior that is cut off keeps the height that it had before.
    """
    terms = {}
    for regression in posterior.spec.regressions:
        for vector in vectors(posterior.spec, regression).values():
            draws = posterior.run.values[vector.name]
            for block in vector.blocks:
                if block.priors[0].name == "Default":
                    terms[block.name] = _default_log_density(regression.coefficients, draws)
                    continue
                columns = [
                    priors.log_density(prior, draws[:, j])
                    - (_log_mass_above(prior, vector.lower) if normalised else 0.0)
                    for j, prior in zip(block.members, block.priors)
                ]
                terms[block.name] = np.column_stack(columns)
    return terms


def total_log_prior(posterior: Posterior) -> Array:
    """Up to a constant. The groups' effects are left out: their spread is learnt, not assumed."""
    return np.column_stack(list(prior_terms(posterior, normalised=False).values())).sum(axis=1)


def log_prior_group(posterior: Posterior) -> xr.Dataset:
    """ArviZ's group, with a variable for each free one of the PyMC model."""
    import xarray as xr

    draws, group = to_datatree(posterior)["posterior"].to_dataset(), {}
    for name, term in prior_terms(posterior, normalised=True).items():
        if term.ndim == 1:
            group[name] = labelled_draws(term, posterior.chains, {})
        else:
            group[name] = draws[name].copy(data=term.reshape(draws[name].shape))
    for regression in posterior.spec.regressions:
        for i in range(1, len(regression.groupings) + 1):
            z = draws[name := f"{regression.part.prefix}group{i}_z"]
            group[name] = z.copy(data=priors.log_density(Prior("Normal"), z.values))
    return xr.Dataset(group)


def _default_log_density(coefficients: Coefficients, beta: Array) -> Array:
    rows = coefficients.default_rows
    standard = priors.log_density(Prior("Normal"), (beta - coefficients.mean) @ rows.T)
    return standard.sum(axis=1) + np.log(np.diag(rows[:, coefficients.defaulted])).sum()


def _log_mass_above(prior: Prior, lower: float) -> float:
    if not prior.proper or priors.support(prior)[0] >= lower:
        return 0.0
    import pymc as pm

    params = {key: np.array(value, float) for key, value in prior.params.items()}
    try:
        below = pm.logcdf(getattr(pm, prior.name).dist(**params), np.array(lower, float))
    except NotImplementedError:
        raise CausalImputeError(
            f"The prior {prior} is cut off at {lower:g}, and PyMC has no CDF to rescale it by. "
            "Choose a prior with no mass below that, or use power_sensitivity(), which needs none."
        ) from None
    return float(np.log(-np.expm1(below.eval(mode="FAST_COMPILE"))))
