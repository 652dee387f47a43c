"""Clusters, matched pairs and crossed groupings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.inference.approximation import Approximation
from causalimpute.inference.profile import Profile
from causalimpute.inference.two_level import TwoLevel
from tests.monte_carlo import assert_moments

Prior = ci.Prior
FLAT = {"Intercept": Prior("Flat"), "t": Prior("Flat")}


def clusters(sizes, sds=(0.3, 1.0), seed=0):
    """A quarter of the clusters are treated."""
    rng, treated = np.random.default_rng(seed), (np.arange(len(sizes)) % 4 == 0).astype(int)
    g, effects = np.repeat(np.arange(len(sizes)), sizes), rng.normal(0, np.array(sds)[treated])
    x, noise = rng.standard_normal((2, len(g)))
    return pd.DataFrame({"g": g, "t": treated[g], "x": x, "y": treated[g] + effects[g] + noise})


def pairs(count, spread, seed=0):
    rng, pair, t = np.random.default_rng(seed), np.arange(2 * count) // 2, np.arange(2 * count) % 2
    y = t + rng.normal(0, spread, count)[pair] + rng.standard_normal(2 * count)
    return pd.DataFrame({"pair": pair, "t": t, "y": y})


def moments(mass, values):
    mean = np.sum(mass * values)
    return mean, np.sqrt(np.sum(mass * (values - mean) ** 2))


def test_each_arms_cluster_sd_matches_quadrature():
    """With flat means, each arm is a one-way model of its own."""
    data = clusters([4, 4, 4, 9, 6] * 8)
    priors = FLAT | {"sigma": Prior("HalfNormal", sigma=2), "sd(1 | g)": Prior("HalfNormal")}
    res = ci.Model("y ~ t + (1 | g)", data, priors=priors).fit(2000, random_seed=1)
    assert res.sampler == "direct"
    sigma, sd = np.meshgrid(np.linspace(0.5, 2, 150), np.linspace(0.005, 4.005, 401))
    for arm, rows in data.groupby("t"):
        sizes, means = rows.groupby("g").size().values, rows.groupby("g").y.mean().values
        within = np.sum((rows.y - rows.groupby("g").y.transform("mean")) ** 2)
        weight = 1 / (sd[..., None] ** 2 + sigma[..., None] ** 2 / sizes)
        centre = weight @ means / weight.sum(-1)
        between = np.log(weight) - weight * (means - centre[..., None]) ** 2
        height = between.sum(-1) - np.log(weight.sum(-1)) - within / sigma**2 - sigma**2 / 4 - sd**2
        mass = special.softmax(height / 2 - (len(rows) - len(sizes)) * np.log(sigma))
        found = res.idata.posterior["group1_sd"].sel(arm=arm, group1_term="Intercept")
        assert_moments(found, *moments(mass, sd))


def test_a_cluster_keeps_its_standardised_effect_under_the_other_arm():
    res = ci.Model("y ~ t + x + (1 | g)", clusters([5, 8] * 10)).fit(random_seed=1).thin(100)
    model, draws = res.outcome_model, res.idata.posterior
    rows, z = model.design.rows, draws["group1_z"].values.reshape(400, -1)
    code = np.zeros(len(rows.y), int)
    for arm in (0, 1):
        sd = model.parameter_draws[[f"sd(1 | g)[{arm}]"]].to_numpy()
        fixed = model.coefficient_draws.to_numpy() @ (rows.units.basis @ model.design.maps[arm]).T
        eta = model.parameters(rows.units, arm)["eta"]
        np.testing.assert_allclose(eta, fixed + sd * z[:, rows.data.g], atol=1e-9)
        linear = model.linear.means(
            np.linalg.qr(np.column_stack([rows.units.basis, rows.y]), "r")[None], code
        )
        np.testing.assert_allclose(linear[:, 0, arm], eta.mean(axis=1))
        new = replace(rows.units, groups=(None,))
        np.testing.assert_allclose(model.parameters(new, arm)["eta_var"], sd**2)


def test_only_whole_groups_get_sds_by_arm_and_every_key_sets_them():
    def shown(data, **options):
        table = ci.Model("y ~ t + (1 | g)", data, **options)._spec.prior_table()
        return table.filter(like="sd(").to_dict()

    data, one, two = clusters([5] * 8), Prior("HalfNormal", sigma=1), Prior("HalfNormal", sigma=2)
    assert list(shown(data, variance="pooled")) == ["sd(1 | g)"]
    assert list(shown(data.assign(t=np.arange(40) % 2))) == ["sd(1 | g)"]
    assert list(shown(data.head(20))) == ["sd(1 | g)"]  # one treated cluster tells no SD
    for key in ("group_sd", "sd(1 | g)", "sd(1|g)"):
        found = shown(data, priors={"sd(1 | g)[1]": two, key: one})
        assert found == {"sd(1 | g)[0]": repr(one), "sd(1 | g)[1]": repr(two)}


@pytest.mark.parametrize(("count", "spread"), [(40, 1.0), (1000, 10.0)])
def test_pairs_match_quadrature_along_their_ridge(count, spread):
    data = pairs(count, spread)
    priors = FLAT | {
        "sigma": Prior("HalfNormal", sigma=2),
        "group_sd": Prior("HalfNormal", sigma=9),
    }
    model = ci.Model("y ~ t + (1 | pair)", data, priors=priors)
    res = model.fit(random_seed=1)
    assert res.sampler == "direct"
    assert TwoLevel(model._spec.regressions[0]).values_per_draw == 36  # whatever the count

    (a, b), (_, c) = np.cov(data.y.values.reshape(-1, 2).T) * (count - 1)
    grid, reach = np.linspace(0.005, 2.405, 241), 6 * spread / np.sqrt(count) + 0.01
    sd = np.linspace(max(spread - reach, 0.005), spread + reach, 60)
    s0, s1, sd = np.meshgrid(grid, grid, sd, sparse=True)
    v0, v1 = s0**2 + sd**2, s1**2 + sd**2
    determinant = v0 * v1 - sd**4
    height = -(count - 1) * np.log(determinant) - (a * v1 + c * v0 - 2 * b * sd**2) / determinant
    mass = special.softmax((height - (s0**2 + s1**2) / 4 - sd**2 / 81) / 2)
    draws = res.outcome_model.parameter_draws
    for label, values in {"sigma[0]": s0, "sigma[1]": s1, "sd(1 | pair)": sd}.items():
        assert_moments(draws[label].to_numpy().reshape(4, -1), *moments(mass, values))


def test_flat_priors_on_pairs_give_the_paired_answer():
    data = pairs(30, 3.0)
    differences = np.diff(data.y.values.reshape(-1, 2))[:, 0]
    paired = stats.t(29, differences.mean(), stats.sem(differences))
    fixed = ci.Model("y ~ t + C(pair)", data, priors="flat").fit(random_seed=1)
    assert_moments(fixed.ate("conditional").draws, paired.mean(), paired.std())
    varying = ci.Model("y ~ t + (1 | pair)", data, priors="flat").fit(random_seed=1)
    assert varying.ate("conditional").interval() == pytest.approx(paired.interval(0.95), abs=0.05)
    with pytest.raises(ci.CausalImputeError, match="needs a proper prior"):
        ci.Model("y ~ t + (1 | pair)", data, priors={"sigma": Prior("LogFlat")})


def test_a_grid_over_a_noisy_density_stays_small():
    noise = np.random.default_rng(0)
    profile = Profile(lambda x: noise.normal(0, 5, len(x)), 0, 0.1, np.array([-9, 9]), np.empty(0))
    assert len(profile.x) < 5000


def test_crossed_groupings_are_solved_as_least_squares_would():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, [2, 40, 40], (600, 3)), columns=["t", "a", "b"])
    data["y"] = rng.normal(size=40)[data.a] + rng.normal(size=40)[data.b] + rng.normal(size=600)
    model = ci.Model("y ~ t + (1 | a) + (1 | b)", data, priors=FLAT, variance="pooled")
    fit = Approximation(model._spec.regressions[0])
    rows = np.column_stack([np.ones(600), data.t, np.eye(40)[data.a], np.eye(40)[data.b]])
    penalty = np.diag([0, 0, *(fit.scalars["sigma"] / fit.effect_sd) ** 2])
    exact = np.linalg.solve(rows.T @ rows + penalty, rows.T @ data.y)
    np.testing.assert_allclose([*fit.beta, *fit.effects], exact, atol=1e-6)
