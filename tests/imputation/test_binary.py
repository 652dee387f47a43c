"""A binary outcome whose rows repeat, where counts are drawn before units."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.imputation import binary, tables
from tests.monte_carlo import assert_same_posterior


def conversions(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"treat": rng.integers(2, size=n), "tier": rng.choice(list("abc"), n)})
    chance = 0.15 + 0.1 * data.treat + 0.3 * (data.tier == "b")
    return data.assign(y=(rng.random(n) < chance).astype(int), other=rng.integers(2, size=n))


def fit(n, draws):
    return ci.Model("y ~ treat * tier", conversions(n)).fit(random_seed=1).thin(draws)


@pytest.mark.parametrize("rho", [-1, 0.6, 1, ci.Prior("Uniform", lower=0, upper=1)], ids=str)
def test_counts_have_the_distribution_of_units_imputed_one_by_one(rho, monkeypatch):
    def estimands():
        imp = fit(600, 500).impute(rho)
        found = [imp.ate(), imp.att(by="tier"), imp.ate(by="other"), imp.share_above()]
        return [estimate.draws for estimate in found]

    counted = estimands()
    monkeypatch.setattr(binary, "LEAST_UNITS", np.inf)
    for one, other in zip(counted, estimands()):
        assert not one.equals(other)
        assert_same_posterior(one, other)


@pytest.mark.parametrize("noise", [True, False])
def test_counts_are_those_of_the_tables(noise):
    res, data = fit(20_000, 10), conversions(20_000)  # some cells span several chunks
    imp = res.impute(0.5, noise=noise)
    effects = imp.effects.to_numpy()
    np.testing.assert_allclose(imp.ate().draws, effects.mean(axis=-1), atol=1e-12)
    for by, level in (("tier", "b"), ("other", 1)):
        within = effects[..., data[by] == level].mean(axis=-1)
        np.testing.assert_allclose(imp.ate(by=by).sel(group=level).draws, within, atol=1e-12)
    assert (np.where(data.treat, imp.y1, imp.y0) == data.y.to_numpy()).all()
    assert imp.plot_missing() is not None


def test_average_effects_make_no_table_and_are_smooth_in_rho(monkeypatch):
    res = fit(20_000, 100)
    monkeypatch.delattr(tables.Tables, "by_draws")
    one, other = (res.impute(rho).ate(by="tier").draws.values.ravel() for rho in (0.5, 0.51))
    assert 0 < np.abs(one - other).max() < 0.1 * one.std()


def test_closed_forms_agree_with_scipy():
    h, k = np.array([[0.0, -1.3, 2.0, 0.4, 0.0], [0.0, 0.7, -2.5, 0.4, -1.0]])
    for rho in (-0.8, 0.0, 0.95):
        exact = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(np.column_stack([h, k]))
        np.testing.assert_allclose(binary.bivariate_normal_cdf(h, k, rho), exact, atol=2e-5)
    z, chance = np.linspace(-4, 4, 2001)[:, None], np.array([0, 1e-9, 1e-5, 0.02, 0.5, 0.999, 1])
    for trials in (1, 40, 3000, 60_000, 10**7, 10**11):
        count, level = binary.binomial_quantile(z, np.array(trials), chance), special.ndtr(z)
        assert (stats.binom.cdf(count - 1, trials, chance) < level + 3e-5).all()
        assert (stats.binom.cdf(count, trials, chance) > level - 3e-5).all()
