import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import causalimpute as ci
from causalimpute.effects.domains import Domains
from causalimpute.effects.expected import expected_means
from tests.monte_carlo import assert_rate, assert_same_posterior


def schools(groups, size, intercept_sd, effect_sd=0.0, clustered=False, seed=0):
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(groups), size)
    treat = school % 2 if clustered else np.arange(len(school)) % 2
    x, noise = rng.standard_normal((2, len(school)))
    level, effect = rng.normal([[0], [1]], [[intercept_sd], [effect_sd]], (2, groups))
    mean = level[school] + effect[school] * treat + 0.5 * x
    return pd.DataFrame(
        {
            "y": mean + noise,
            "treat": treat,
            "x": x,
            "school": school,
            "effect": effect[school],
            "mean": mean,
        }
    )


def in_new_groups(res):
    """The model's own population effect, before the design corrects it."""
    return np.diff(
        expected_means(res.outcome_model, Domains(res.outcome_model.design, False), True)
    )


@pytest.mark.parametrize("clustered", [False, True])
def test_random_intercepts_agree_with_mixedlm(clustered):
    data = schools(80, 20, 0.7, clustered=clustered)
    mixed = smf.mixedlm("y ~ treat + x", data, groups="school").fit()
    res = ci.Model("y ~ treat + x + (1 | school)", data, variance="pooled").fit(random_seed=1)
    assert res.sampler == "direct"
    assert abs(in_new_groups(res).mean() - mixed.params["treat"]) < 0.1 * mixed.bse["treat"]
    assert in_new_groups(res).std() == pytest.approx(mixed.bse["treat"], rel=0.07)
    robust = smf.ols("y ~ treat + x", data).fit(
        cov_type="cluster", cov_kwds={"groups": data.school}
    )
    assert res.ate().sd == pytest.approx(robust.bse["treat"], rel=0.07)
    np.testing.assert_allclose(res.fittedvalues, mixed.fittedvalues, atol=0.03)
    theirs = [effect.iloc[0] for effect in mixed.random_effects.values()]
    np.testing.assert_allclose(res.random_effects().mean, theirs, atol=0.03)


@pytest.mark.parametrize(("groups", "size", "sd"), [(8, 50, 1.0), (12, 10, 0.0), (60, 3, 0.5)])
def test_both_samplers_agree_without_divergences(groups, size, sd):
    model = ci.Model("y ~ treat + x + (1 | school)", schools(groups, size, sd, clustered=True))
    direct, nuts = (model.fit(2000, sampler=s, random_seed=1).idata for s in ("direct", "nuts"))
    assert not nuts.sample_stats["diverging"].any()
    for name in ("beta", "sigma", "group1_sd"):
        assert_same_posterior(direct.posterior[name], nuts.posterior[name])
    assert_same_posterior(*(tree.posterior["group1_effect"][:, :, :4] for tree in (direct, nuts)))


def test_both_samplers_agree_on_a_varying_slope_within_blocks():
    model = ci.Model("y ~ treat + (0 + x | school)", schools(10, 7, 0.0))
    direct, nuts = (model.fit(2000, sampler=s, random_seed=1).idata for s in ("direct", "nuts"))
    for name in ("beta", "sigma", "group1_sd", "group1_effect"):
        assert_same_posterior(direct.posterior[name], nuts.posterior[name])


@pytest.mark.parametrize("variance", ["separate", "pooled"])
def test_pairs_give_the_paired_t_interval(variance):
    """With separate scales, pairs tell little but the sum of the two variances: a narrow ridge."""
    data = schools(100, 2, 3.0)
    differences = np.diff(data.y.values.reshape(-1, 2))[:, 0]
    res = ci.Model("y ~ treat + (1 | school)", data, variance=variance).fit(random_seed=1)
    effect, error = res.ate(), differences.std(ddof=1) / 10
    assert res.sampler == "direct"
    assert abs(effect.mean - differences.mean()) < 0.1 * error
    assert effect.sd == pytest.approx(error, rel=0.06)


def test_cluster_randomized_intervals_cover():
    hits, naive = [], []
    for seed in range(150):
        data = schools(20, 25, 0.5, clustered=True, seed=seed)
        res = ci.Model("y ~ treat + (1 | school)", data).fit(500, 2, random_seed=seed)
        intervals = res.ate().interval(), res.impute(1).ate().interval()
        hits.append([lower < 1 < upper for lower, upper in intervals])
        naive.append(
            abs(np.diff(data.groupby("treat").y.mean())[0] - 1) < 2 * 2 * data.y.std() / 500**0.5
        )
    assert_rate(np.array(hits)[:, 0], 0.95)
    assert_rate(np.array(hits)[:, 1], 0.95)
    assert np.mean(naive) < 0.8


def test_varying_effects():
    data = schools(30, 60, 1.0, effect_sd=0.8)
    res = ci.Model("y ~ treat + x + (1 + treat | school)", data).fit(random_seed=1)
    mixed = smf.mixedlm("y ~ treat + x", data, groups="school", re_formula="~treat").fit()
    population, conditional = res.ate(), res.ate("conditional")
    assert abs(population.mean - mixed.params["treat"]) < 0.1 * population.sd
    assert population.sd == pytest.approx(mixed.bse["treat"], rel=0.1)
    assert conditional.sd < 0.4 * population.sd
    assert abs(conditional.mean - data.effect.mean()) < 3.5 * conditional.sd

    by_school, truth = res.ate(by="school"), data.groupby("school").effect.first()
    assert (np.abs(by_school.mean - truth) < 4 * by_school.sd).all()
    np.testing.assert_allclose(
        by_school.draws, res.ate("conditional", by="school").draws, atol=1e-5
    )
    assert res.predict(data.head(1)).effect.iloc[0] == pytest.approx(by_school.mean[0])
    assert res.predict(data[["x"]].head(1)).effect.iloc[0] == pytest.approx(
        in_new_groups(res).mean()
    )
    imp = res.thin(50).impute(0.5)
    np.testing.assert_allclose(imp.ate().draws, imp.effects.mean("unit"))
    assert "cor(1, treat | school)" in str(res.summary(rho=0))


def test_two_groupings_of_a_binary_outcome():
    data, rng = schools(24, 50, 1.0), np.random.default_rng(1)
    data["room"] = np.arange(len(data)) // 10 % 5
    chance = special.expit(data["mean"] + rng.normal(0, 0.5, 120)[np.arange(len(data)) // 10])
    data["y"] = rng.random(len(data)) < chance
    res = ci.Model("y ~ treat + x + (1 | school/room)", data).fit(random_seed=1).thin(250)
    posterior = res.idata.posterior
    assert not res.idata.sample_stats["diverging"].any()
    assert abs(res.params["treat"] - 1) < 3.5 * res.bse["treat"]
    assert posterior["group2_effect"].shape[2] == 120
    # New groups, by simulation: the mean of each draw's marginal effect.
    a, t, b = posterior["beta"].values.reshape(-1, 3).T[..., None]
    sd = np.hypot(posterior["group1_sd"].values, posterior["group2_sd"].values).reshape(-1, 1)
    eta = a + b * (data.x - data.x.mean()).values + sd * rng.standard_normal((1000, len(data)))
    assert in_new_groups(res).mean() == pytest.approx(
        (special.expit(eta + t) - special.expit(eta)).mean(), abs=5e-4
    )
