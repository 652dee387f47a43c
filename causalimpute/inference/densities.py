"""The log likelihood and the log prior at each draw."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.estimate import labelled_draws
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import NUMPY
from causalimpute.inference.datatree import to_datatree
from causalimpute.inference.effect_priors import log_factor
from causalimpute.inference.glm import quick_log_likelihood
from causalimpute.inference.pymc_model import build_prior_model
from causalimpute.inference.sampler import beyond_kernel
from causalimpute.inference.variables import vectors
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import pytensor_lock
from causalimpute.posterior import Posterior
from causalimpute.spec import Regression

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTWISE_VALUES = 250_000_000


def pointwise_log_likelihood(posterior: OutcomeModel, positions: Array) -> Array:
    """The log density of these units' observed outcomes: (units, draws)."""
    rows = posterior.design.rows
    density, arm = np.empty((len(positions), posterior.size)), rows.arm[positions]
    y = rows.recorded
    for k in np.unique(arm):
        members = positions[arm == k]
        p = posterior.parameters(rows.units.take(members), k)
        density[arm == k] = posterior.family.log_density(y[members], p).T
    return density


def log_likelihood_group(posterior: OutcomeModel) -> xr.Dataset:
    """ArviZ's group, for the units with an observed outcome."""
    rows = posterior.design.rows
    if (units := int(posterior.design.counts[0].sum())) * posterior.size > MAX_POINTWISE_VALUES:
        raise CausalImputeError(
            f"The log likelihood of {units:,} units at {posterior.size:,} draws is past the "
            f"limit of {MAX_POINTWISE_VALUES:,} values. Keep fewer draws with thin(), or use "
            "ci.compare() and power_sensitivity(), which never hold it whole."
        )
    seen = np.flatnonzero(~np.isnan(rows.y))
    density = posterior.over_units(
        len(seen), lambda block: pointwise_log_likelihood(posterior, seen[block]), "Log likelihood"
    )
    if rows.count is not None:  # so that ArviZ leaves out one unit at a time, not one row
        density, seen = (a.repeat(rows.count[seen], axis=0) for a in (density, seen))
    coords = {"unit": rows.data.index[seen]}
    return labelled_draws(density.T, posterior.chains, coords).to_dataset(name="y")


def total_log_likelihood(posterior: Posterior) -> Array:
    """The sum over units, up to a constant. For a Gaussian model it costs nothing per row."""
    return np.sum([_part_total(posterior, r) for r in posterior.spec.regressions], axis=0)


def _part_total(posterior: Posterior, regression: Regression) -> Array:
    cells, likelihood = regression.cells, regression.part.likelihood
    if cells.sampled_from is not None:
        raise CausalImputeError(
            "This needs the likelihood of every row in every draw, which this family cannot give "
            "on a Dask frame. Use prior_sensitivity(), which refits."
        )
    if (quick := quick_log_likelihood(regression, posterior.values_of(regression))) is not None:
        return quick
    by_arm = [np.flatnonzero(cells.arm == k) for k in range(len(regression.counts))]

    def work(block: slice) -> Array:
        total = np.zeros(block.stop - block.start)
        for arm, own in enumerate(by_arm):
            p = posterior.part_parameters(regression, cells.units.take(own), arm, block)
            if beyond_kernel(regression):
                total += likelihood.log_density(cells.y[own], p) @ cells.weight[own]
            else:  # a cell may be a row of an R factor, which has a kernel but is no unit
                total += likelihood.log_kernel(cells.y[own], p, NUMPY) @ cells.weight[own]
                total += regression.counts[arm] * np.ravel(likelihood.log_normaliser(p, NUMPY))
        return total

    return posterior.over_draws(len(cells.y), work, "Log likelihood")


def total_log_prior(posterior: Posterior) -> Array:
    """Up to a constant. The groups' effects are left out: their spread is learnt, not assumed.

    So are a learnt shape's default priors, which are so many that scaling them moves everything.
    """
    total = log_factor(posterior) if posterior.spec.indirect_priors else np.zeros(posterior.size)
    for regression in posterior.spec.regressions:
        values, beta = posterior.values_of(regression), regression.coefficients
        standard = (values[regression.fixed.variable.name] - beta.mean) @ beta.default_rows.T
        total -= np.sum(standard**2, axis=1) / 2
        for name, vector in vectors(regression).items():
            is_shape = list(vector.labels) == regression.piece_labels
            if is_shape and vector.priors == regression.scalars[name].defaults:
                continue
            for prior, draws in zip(vector.priors, values[name].T):
                total += 0.0 if prior.name == "Default" else priors.log_density(prior, draws)
    return total


def log_prior_group(posterior: Posterior) -> xr.Dataset:
    """ArviZ's group, with a variable for each free one of the PyMC model."""
    if posterior.spec.regressions[0].is_flexible:
        raise CausalImputeError(
            "The sampler of flex() integrates out the coefficients of unused features, so their "
            "log prior has no draws. Use power_sensitivity() or prior_sensitivity()."
        )
    import pymc as pm

    with pytensor_lock:
        return pm.stats.compute_log_prior(
            to_datatree(posterior),
            model=build_prior_model(posterior.spec),
            extend_inferencedata=False,
            progressbar=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
