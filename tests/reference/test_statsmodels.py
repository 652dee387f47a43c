"""Flat and weak priors give the classical answers, Moore's two regressions among them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import causalimpute as ci
from tests.experiments import experiment
from tests.monte_carlo import SIGMAS, assert_moments


@pytest.mark.parametrize("rows", [14, 445])
def test_pooled_regression_gives_the_t_intervals(nsw, rows):
    data = nsw.sample(rows, random_state=0)
    formula = "re78 ~ treat + age + educ"
    ols = smf.ols(formula, data).fit()
    model = ci.Model(formula, data, variance="pooled", priors="flat", center=False)
    res = model.fit(25_000, random_seed=1)
    t = stats.t(ols.df_resid)
    error = np.sqrt(0.025 * 0.975 / 100_000) / t.pdf(t.ppf(0.025)) * ols.bse
    assert (res.conf_int().sub(ols.conf_int()).abs().max(axis=1) < SIGMAS * error).all()
    assert ((res.params - ols.params).abs() < SIGMAS * res.bse / np.sqrt(100_000)).all()
    np.testing.assert_allclose(res.cov_params().values.diagonal(), ols.bse**2 * t.var(), rtol=0.04)
    np.testing.assert_allclose(res.fittedvalues, ols.fittedvalues, atol=0.02 * ols.bse.max())
    pd.testing.assert_series_equal(res.resid, data.re78 - res.fittedvalues, check_names=False)
    assert res.nobs == ols.nobs


def test_separate_regressions_give_the_two_regression_estimate(nsw):
    fits = [smf.ols("re78 ~ age + educ", nsw[nsw.treat == arm]).fit() for arm in (0, 1)]
    y0, y1 = (nsw.re78.where(nsw.treat == arm, fit.predict(nsw)) for arm, fit in enumerate(fits))
    variance = 0
    for arm, fit in enumerate(fits):
        weights = (
            np.array([1, *nsw[nsw.treat != arm][["age", "educ"]].mean()])
            * (nsw.treat != arm).mean()
        )
        variance += weights @ fit.cov_params() @ weights * stats.t(fit.df_resid).var()
    res = ci.Model("re78 ~ treat * (age + educ)", nsw, priors="flat").fit(10_000, random_seed=1)
    assert_moments(res.impute(0, noise=False).ate().draws, (y1 - y0).mean(), np.sqrt(variance))


@pytest.mark.parametrize(
    ("family", "theirs"),
    [("bernoulli", sm.families.Binomial()), ("poisson", sm.families.Poisson())],
)
def test_generalised_linear_models(family, theirs):
    data = experiment(family, n=3000)
    glm = smf.glm("y ~ treat * x", data, family=theirs).fit()
    res = ci.Model("y ~ treat * x", data, family=family, center=False).fit(random_seed=1)
    # A posterior mean and a maximum differ by about SE / sqrt(n), beside Monte Carlo error.
    assert ((res.params - glm.params).abs() < 0.15 * glm.bse).all()
    np.testing.assert_allclose(res.bse, glm.bse, rtol=0.08)
    means = [glm.predict(data.assign(treat=arm)).mean() for arm in (0, 1)]
    effect, ratio = res.ate("conditional"), res.ratio("conditional")
    assert abs(effect.mean - (means[1] - means[0])) < 0.15 * effect.sd
    assert abs(ratio.mean - means[1] / means[0]) < 0.15 * ratio.sd
    np.testing.assert_allclose(res.lift("conditional").draws, ratio.draws - 1)
    assert ((res.fittedvalues - glm.fittedvalues).abs() < 0.15 * glm.get_prediction().se).all()


def test_exposure():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": np.arange(2000) % 2, "days": rng.uniform(10, 400, 2000)})
    data["y"] = rng.poisson(data.days * np.exp(-4 + 0.3 * data.treat))
    glm = smf.glm("y ~ treat", data, family=sm.families.Poisson(), exposure=data.days).fit()
    res = ci.Model("y ~ treat", data, family="poisson", exposure="days").fit(random_seed=1)
    assert ((res.params - glm.params).abs() < 0.15 * glm.bse).all()
    rates = np.exp(glm.params.cumsum())
    effect = res.ate("conditional")
    assert abs(effect.mean - data.days.mean() * rates.diff().iloc[1]) < 0.15 * effect.sd
    new = res.predict(pd.DataFrame({"days": [1.0, 10.0]}))
    assert new.y1.iloc[1] == pytest.approx(10 * new.y1.iloc[0])


def test_negative_binomial():
    data = experiment("negative_binomial", n=3000)
    res = ci.Model("y ~ treat * x", data, family="negative_binomial", center=False).fit(
        random_seed=1
    )
    for arm in (0, 1):
        fit = smf.negativebinomial("y ~ x", data[data.treat == arm]).fit(disp=0)
        sigma = res.sigma.sel(arm=arm)
        assert abs(sigma.mean - np.sqrt(fit.params["alpha"])) < 0.3 * sigma.sd
        assert (
            abs(res.params["x"] + arm * res.params["treat:x"] - fit.params["x"])
            < 0.15 * fit.bse["x"]
        )
