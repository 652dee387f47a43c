import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import causalimpute as ci
from tests.monte_carlo import assert_moments

ARMS = ["control", "high", "low"]
MATRIX = np.array([[1, 0.8, -0.2], [0.8, 1, 0.3], [-0.2, 0.3, 1]])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    arm, x = np.arange(150) % 3, rng.standard_normal(150)
    y = np.array([5, 7, 6])[arm] + x * (1 + arm) + (1 + arm) * rng.standard_normal(150)
    return pd.DataFrame({"y": y, "dose": np.array(ARMS)[arm], "x": x})


@pytest.fixture(scope="module")
def res(data):
    return ci.Model("y ~ dose * x", data, treatment="dose", priors="flat").fit(random_seed=1)


def test_each_arm_is_compared_with_control(data, res):
    ols = smf.ols("y ~ dose * x", data).fit()
    means = {arm: ols.predict(data.assign(dose=arm)) for arm in ARMS}
    assert res.sampler == "direct"
    assert list(res.sigma.mean.index) == ARMS
    assert res.ate().draws.dims == ("chain", "draw", "arm")
    for arm in ARMS[1:]:
        effect = means[arm] - means["control"]
        for name, units in [
            ("ate", slice(None)),
            ("att", data.dose == arm),
            ("atc", data.dose == "control"),
        ]:
            estimate = getattr(res, name)("conditional").sel(arm=arm)
            assert_moments(estimate.draws, effect[units].mean(), estimate.sd)
    draws = res.ate().draws
    np.testing.assert_allclose(res.contrast("high", "low").draws, draws[..., 0] - draws[..., 1])
    assert res.prob_best()["high"] == ((draws[..., 0] > 0) & (draws[..., 0] > draws[..., 1])).mean()
    assert res.prob_best(higher_is_better=False).idxmax() == "control"
    assert "effect[low]_upper" in res.predict(data.head())
    assert "Population ATE: high" in str(res.summary())


@pytest.mark.parametrize("rho", [MATRIX, -0.5, 0.4, 1])
def test_scores_have_the_stated_correlations(data, rho):
    data = data.assign(y=data.y.mask(data.index < 30))
    res = ci.Model("y ~ dose", data, treatment="dose", missing="impute").fit(random_seed=1)
    imp = res.impute(rho)
    z = ((imp.potential_outcomes - res.arm_means("conditional").draws) / res.sigma.draws).values
    matrix = rho if np.ndim(rho) else np.where(np.eye(3), 1, rho)
    unobserved = z[..., :30].swapaxes(2, 3).reshape(-1, 3)
    np.testing.assert_allclose(
        np.cov(unobserved.T), matrix, atol=4.5 * np.sqrt(2 / len(unobserved))
    )
    high = z[..., 31::3].swapaxes(2, 3).reshape(-1, 3)
    left = high - np.outer(high[:, 1], matrix[1])
    expected = matrix - np.outer(matrix[1], matrix[1])
    np.testing.assert_allclose(
        left.T @ left / len(left), expected, atol=4.5 * np.sqrt(2 / len(left))
    )
    np.testing.assert_allclose(imp.ate().draws, imp.effects.mean("unit"))


def test_imputation_has_an_arm_dimension(data, res):
    imp = res.thin(50).impute(pd.DataFrame(MATRIX, ARMS, ARMS).iloc[::-1, ::-1])
    table = imp.potential_outcomes
    assert table.equals(res.thin(50).impute(MATRIX).potential_outcomes)
    assert table.dims == imp.effects.dims == ("chain", "draw", "arm", "unit")
    expected = table.sel(arm="high").median("unit") - table.sel(arm="low").median("unit")
    np.testing.assert_allclose(imp.qte(0.5, versus="low").sel(arm="high").draws, expected)
    own = imp.effects.sel(arm="low", unit=data.index[data.dose == "low"]).mean("unit")
    np.testing.assert_allclose(imp.att().sel(arm="low").draws, own)
    np.testing.assert_allclose(
        imp.to_frame()["effect[low]_upper"],
        imp.effects.sel(arm="low").quantile(0.975, ("chain", "draw")),
    )
    assert imp.prob_best().sum() == pytest.approx(1)
    assert imp.idata.posterior_predictive["y1"].shape == (4, 50, 2, 150)
    assert len(imp.plot_qte().get_legend().get_texts()) == 2


@pytest.mark.parametrize(
    "rho", [-0.51, np.eye(2), [[1, 1, -1], [1, 1, 1], [-1, 1, 1]], ci.Prior("Uniform", lower=-1)]
)
def test_impossible_correlations_are_refused(res, rho):
    with pytest.raises(ci.CausalImputeError, match="3 "):
        res.impute(rho)


def test_another_family(data):
    events = data.assign(y=data.y > 6)
    res = ci.Model("y ~ dose", events, treatment="dose").fit(random_seed=1)
    np.testing.assert_allclose(res.arm_means().mean, events.groupby("dose").y.mean(), atol=0.02)
    assert res.thin(50).impute(0.5).shares().draws.dims == ("chain", "draw", "arm", "share")


@pytest.mark.parametrize("seed", range(3))
def test_the_sites_level_cancels_from_every_effect_when_one_arm_leans_on_the_model(seed):
    rng, site, arm = np.random.default_rng(seed), np.arange(360) // 60, np.arange(360) % 3
    effect = 1.0 * (arm == 1) + rng.normal(2, 1, 6)[site] * (arm == 2)
    y = rng.normal(0, 10, 6)[site] + effect + rng.standard_normal(360)
    data = pd.DataFrame({"y": y, "dose": np.array(ARMS)[arm], "site": site})
    res = ci.Model("y ~ dose + (1 | site)", data, treatment="dose").fit(250, random_seed=1)
    blocked = smf.ols("y ~ dose + C(site)", data).fit()
    steady, se = res.ate().sel(arm="high"), blocked.bse["dose[T.high]"]
    assert abs(steady.mean - blocked.params["dose[T.high]"]) < se / 4
    assert se / 2 < steady.sd < 2 * se  # the sites' mean level has 30 times that error


def test_a_surface_gives_conditional_effects_where_the_design_has_no_weights(data):
    model = ci.Model(
        "y ~ dose * flex(x)", data.assign(p=1 / 3), treatment="dose", known_propensity="p"
    )
    res = model.fit(random_seed=1)
    table = res.predict()[data.dose == "control"]
    np.testing.assert_allclose(
        res.atc("conditional").mean, table[["effect[high]", "effect[low]"]].mean()
    )
