import numpy as np
import pymc as pm
import pytest
import xarray as xr

import causalimpute as ci
from causalimpute.inference.densities import (
    pointwise_log_likelihood,
    total_log_likelihood,
    total_log_prior,
)
from causalimpute.inference.glm import quick_log_likelihood
from causalimpute.inference.prior_draws import draw_prior
from tests.experiments import FAMILIES, experiment


def assert_same_as_pymc(model, res):
    theirs = res.idata.copy()
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    pm.stats.compute_log_likelihood(theirs, model=model.pymc_model, **options)
    pm.stats.compute_log_prior(theirs, model=model.pymc_model, **options)
    assert res.compute_log_likelihood() is res.compute_log_prior() is res.idata
    for group in ("log_likelihood", "log_prior"):
        assert set(res.idata[group].data_vars) == set(theirs[group].data_vars)
        for name, values in theirs[group].data_vars.items():
            xr.testing.assert_allclose(res.idata[group][name], values, rtol=1e-6, atol=1e-6)
    summed = theirs["log_likelihood"]["y"].sum("unit").values.ravel()
    gap = total_log_likelihood(res.outcome_model) - summed
    assert np.ptp(gap) < 1e-6 * np.ptp(summed) + 1e-6
    # Power scaling leaves out the groups' standardised effects.
    priors = [v for name, v in theirs["log_prior"].data_vars.items() if not name.endswith("_z")]
    summed = sum(v.values.reshape(res.outcome_model.size, -1).sum(axis=1) for v in priors)
    assert np.ptp(total_log_prior(res.outcome_model) - summed) < 1e-6 * np.ptp(summed)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_agrees_with_pymc(fitted, family):
    assert_same_as_pymc(fitted(family).model, fitted(family).res.thin(5))


def test_several_arms_groups_and_missing_outcomes(trial):
    assert_same_as_pymc(trial.model, trial.res.thin(5))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("negative_binomial", {"exposure": "days", "variance": "pooled"}),
        ("hurdle_lognormal", {}),
    ],
)
def test_user_priors_exposure_and_varying_slopes(family, options):
    """The densities are defined at any draws, so those of the prior spare a sampler."""
    data = experiment(family, 60).assign(g=np.arange(60) % 5, days=np.arange(60) % 7 + 1.0)
    priors = {
        "treat": ci.Prior("StudentT", nu=5, mu=0.1, sigma=0.3),
        "x": ci.Prior("Normal", mu=0, sigma=0.2),
        "treat:x": ci.Prior("Default", width=0.1),
        "sigma": ci.Prior("Normal", mu=0.3, sigma=0.5),
    }
    model = ci.Model(
        "y ~ treat * x + (1 + treat | g)", data, family=family, priors=priors, **options
    )
    assert_same_as_pymc(model, ci.Results(draw_prior(model._spec, 6, seed=1)))


def test_the_log_prior_of_a_flat_model_is_one_over_sigma(nsw):
    tree = ci.Model("re78 ~ treat", nsw, priors="flat").fit(50, random_seed=1).compute_log_prior()
    assert not tree["log_prior"]["beta"].any()
    np.testing.assert_allclose(tree["log_prior"]["sigma"], -np.log(tree["posterior"]["sigma"]))


def test_a_log_likelihood_too_large_to_hold_is_refused():
    res = ci.Model("y ~ treat", ci.simulate(70_000, random_seed=1)).fit(random_seed=1)
    with pytest.raises(ci.CausalImputeError, match=r"past the limit.*thin\(\)"):
        res.compute_log_likelihood()


@pytest.mark.parametrize("family", ["poisson", "student_t"])
def test_polynomials_give_the_total_log_likelihood_of_many_rows(family):
    data = experiment(family, 6000)
    model = ci.Model("y ~ treat * x", data, family=family).fit(250, random_seed=1).outcome_model
    regression, model = model.spec.regressions[0], model.thin(50)
    assert quick_log_likelihood(regression, model.values_of(regression)) is not None
    summed = pointwise_log_likelihood(model, np.arange(len(data))).sum(axis=0)
    assert (total_log_likelihood(model) - summed).std() < 0.25 / np.sqrt(1000)
