import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import causalimpute as ci
from causalimpute.effects.domains import Domains
from causalimpute.effects.expected import expected_means
from tests.monte_carlo import assert_moments


@pytest.fixture(scope="module")
def data():
    frame = ci.simulate(300, n_treated=100, covariates=2, interaction=[3, 0], random_seed=0)
    return frame.assign(band=pd.cut(frame.x1, [-9, 0, 9], labels=["low", "high"]))


@pytest.fixture(scope="module")
def res(data):
    return ci.Model("y ~ treat * (x1 + x2)", data, priors="flat").fit(4000, random_seed=1)


def test_conditional_effects_average_the_right_units(data, res):
    ols = smf.ols("y ~ treat * (x1 + x2)", data).fit()
    effect = ols.predict(data.assign(treat=1)) - ols.predict(data.assign(treat=0))
    high = data.band == "high"
    for estimate, units in [
        (res.ate("conditional"), slice(None)),
        (res.att("conditional"), data.treat == 1),
        (res.atc("conditional"), data.treat == 0),
        (res.ate("conditional", by="band").sel(group="high"), high),
        (res.att("conditional", by="band").sel(group="high"), high & (data.treat == 1)),
    ]:
        assert_moments(estimate.draws, effect[units].mean(), estimate.sd)
    np.testing.assert_allclose(res.thin(1000).predict(data.head()).effect, effect.head(), atol=0.03)
    assert list(res.ate(by="band").mean.index) == ["low", "high"]


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_the_models_own_population_adds_the_bayesian_bootstrap(fitted, family, estimand):
    data, res = fitted(family).data, fitted(family).res
    x = (data.x - data.x.mean())[(data.treat == 1) | (estimand == "ate")].values
    a, t, b, c = res.idata.posterior["beta"].transpose("coef", ...).values[..., None]
    link = special.expit if family == "bernoulli" else lambda eta: eta
    effects = link(a + t + (b + c) * x) - link(a + b * x)
    average = getattr(res, estimand)
    np.testing.assert_allclose(average("conditional").draws, effects.mean(axis=-1))
    means = expected_means(
        res.outcome_model, Domains(res.outcome_model.design, estimand == "att"), True
    )
    population = np.diff(means[:, -1]).reshape(effects.shape[:2])
    added = (population - effects.mean(axis=-1)) / np.sqrt(effects.var(axis=-1) / (len(x) + 1))
    assert_moments(added, 0, 1)


def test_centring(nsw):
    centred, raw = (
        ci.Model("re78 ~ treat * (age + educ)", nsw, center=center).fit(random_seed=1)
        for center in (True, False)
    )
    assert raw.params["treat"] < -6000
    assert centred.params["treat"] == pytest.approx(centred.ate("conditional").mean)
    assert abs(raw.ate().mean - centred.ate().mean) < 4.5 * centred.ate().sd * np.sqrt(2 / 4000)
    assert "Centred" in str(centred.summary())
    assert "Not centred" in str(raw.summary())


def test_effect_curve_follows_a_spline():
    data = ci.simulate(3000, covariates=2, sigma=0.3, effect=0, interaction=[0, 1], random_seed=0)
    data["age"] = np.random.default_rng(1).uniform(20, 60, len(data))
    data["y"] += data.treat * ((data.age - 40) / 20) ** 2
    res = ci.Model("y ~ treat * (bs(age, df=4) + x2) + x1", data).fit(random_seed=1)
    curve = res.effect_curve("age")
    truth = ((curve.mean.index - 40) / 20) ** 2 + data.x2.mean()
    assert (np.abs(curve.mean - truth) < 4 * curve.sd).all()
    assert res.plot_effect("age").get_xlabel() == "age"
    with pytest.raises(ci.CausalImputeError, match="Did you mean 'age'"):
        res.effect_curve("agee")


def test_mistakes_are_explained(data, res):
    with pytest.raises(ci.CausalImputeError, match="population"):
        res.ate("popluation")
    with pytest.raises(ci.CausalImputeError, match="no unit in the arm"):
        res.att(by="treat")
    with pytest.raises(ci.CausalImputeError, match="band"):
        res.ate(by="bnad")


def test_population_probabilities_stay_below_one():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.standard_normal(30), "treat": np.arange(30) % 2})
    data["y"] = rng.random(30) < special.expit(4 + data.treat + 3 * data.x)
    means = ci.Model("y ~ treat * x", data).fit(random_seed=1).arm_means().values
    assert 0.99 < means.max() <= 1


@pytest.mark.parametrize("at", [[], "low", [0, np.nan]])
def test_effect_curve_needs_values(res, at):
    with pytest.raises(ci.CausalImputeError, match="at= holds one or more finite values of x1"):
        res.effect_curve("x1", at)
