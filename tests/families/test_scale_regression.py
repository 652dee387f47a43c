"""`sigma=`: a scale that differs between units."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import causalimpute as ci
from causalimpute.families import FAMILIES
from causalimpute.inference.densities import pointwise_log_likelihood, total_log_likelihood
from causalimpute.inference.prior_draws import draw_prior
from tests import experiments
from tests.monte_carlo import assert_rate

SCALED = [name for name in FAMILIES if name not in ("bernoulli", "poisson")]


def test_unit_intervals_cover_where_the_sd_grows_with_x(tmp_path):
    rng = np.random.default_rng(0)
    x, treat = rng.standard_normal(1200), np.arange(1200) % 2
    y0, y1 = x + np.exp(x) * rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 1200).T
    data = pd.DataFrame({"y": 1e4 * np.where(treat, y1 + 1, y0), "treat": treat, "x": 1e3 * x})
    res = ci.Model("y ~ treat + x", data, sigma="x").fit(random_seed=1).thin(150)
    assert res.sampler == "pymc"
    assert res.outcome_model.linear.sigma is None
    slopes = 1e3 * res.idata.posterior["sigma_beta"].sel(sigma_coef="x")
    assert (abs(slopes.mean(("chain", "draw")) - 1) < 4 * slopes.std(("chain", "draw"))).all()

    def covered(fit):
        lower, upper = np.quantile(fit.impute(0.5).effects / 1e4, [0.025, 0.975], axis=(0, 1))
        return (lower < y1 + 1 - y0) & (y1 + 1 - y0 < upper)

    hits = covered(res)
    for units in (x > 1, x < -1, np.abs(x) < 1):
        assert_rate(hits[units], 0.95)
    assert covered(ci.Model("y ~ treat + x", data).fit(100, random_seed=1))[x > 1].mean() < 0.8
    imp = res.impute(0.5)
    np.testing.assert_allclose(imp.ate().draws, imp.effects.mean("unit"))
    res.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(ci.load(tmp_path / "fit.nc").impute(0.5).effects, imp.effects)


@pytest.mark.parametrize("name", SCALED)
def test_every_unit_has_its_own_scale(name):
    family, z = FAMILIES[name], np.linspace(-2, 3, 24).reshape(2, 12)
    p = {"eta": np.full(z.shape, 0.3), "sigma": np.geomspace(1.5, 0.2, 24).reshape(2, 12)}
    p |= {"nu": np.full((2, 1), 4.0), "hurdle_eta": np.full(z.shape, 0.4)}
    y = family.from_score(z, p)
    expected = experiments.quantile(name, special.ndtr(z), 0.3, p["sigma"], gate=0.4)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)
    first = {key: value[:1] for key, value in p.items()}
    back = family.to_score(y[0], first, np.full((1, 12), 0.5))
    np.testing.assert_allclose(family.from_score(back, first), y[:1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "variance"), [("hurdle_gamma", "separate"), ("lognormal", "pooled")]
)
def test_predictions_and_the_pymc_model_have_one_density(name, variance):
    data = experiments.experiment(name, n=90).assign(tier=list("abc") * 30)
    model = ci.Model("y ~ treat", data, family=name, variance=variance, sigma="x + tier")
    prior = draw_prior(model._spec, 4, seed=1)
    theirs = pm.stats.compute_log_likelihood(
        ci.Results(prior).idata,
        model=model.pymc_model,
        progressbar=False,
        compile_kwargs={"mode": "FAST_COMPILE"},
    ).log_likelihood["y"][0]
    ours = pointwise_log_likelihood(prior, np.arange(90)).T
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
    gap = total_log_likelihood(prior) - ours.sum(axis=1)
    assert np.ptp(gap) < 1e-6 * np.abs(ours).max()


def test_priors_and_refusals(nsw):
    one, two = ci.Prior("Normal", sigma=1), ci.Prior("Normal", sigma=2)
    priors = {"sigma_slopes": one, "sigma:age": two, "sigma[1]:age": ci.Prior("Laplace", mu=0, b=3)}
    model = ci.Model("re78 ~ treat", nsw, sigma="age + educ", priors=priors)
    shown = model._spec.prior_table().filter(like=":")
    assert list(shown) == [repr(two), repr(one), "Laplace(mu=0, b=3)", repr(one)]
    assert model.pymc_model["sigma_beta"].eval(mode="FAST_COMPILE").shape == (2, 2)
    with pytest.raises(ci.CausalImputeError, match="sigma has a regression"):
        model.fit(sampler="direct")
    with pytest.raises(ci.CausalImputeError, match="has no scale"):
        ci.Model("educ ~ treat", nsw, family="poisson", sigma="age")
    rare = nsw.assign(rare=(nsw.treat == 0) & (nsw.age > 47))
    with pytest.raises(ci.CausalImputeError, match="'rare.*treat=1"):
        ci.Model("re78 ~ treat", rare, sigma="rare")
