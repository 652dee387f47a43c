"""A Student t likelihood can give a posterior with several modes, which must not go unnoticed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalimpute as ci
from causalimpute.inference.glm.modes import separate_modes
from tests.inference.test_glm import assert_quadrature, draws


def clustered(low, high, gap=30.0, columns=0, seed=0):
    """The treated outcomes lie in two clusters, and the controls show that the scale is small."""
    rng, size = np.random.default_rng(seed), 10 * (low + high)
    treat = np.arange(size) < low + high
    y = rng.standard_t(2, size)
    y[treat] = np.r_[np.linspace(-1, 1, low), gap + np.linspace(-1, 1, high)]
    x = pd.DataFrame(rng.standard_normal((size, columns))).add_prefix("x")
    return x.assign(treat=treat * 1, y=y + x.sum(axis=1))


def model_of(data, formula="y ~ treat", **options):
    return ci.Model(formula, data, family="student_t", variance="pooled", **options)


def modes_of(model):
    return separate_modes(model._spec.regressions[0])


@pytest.mark.parametrize(("size", "columns"), [(2, 0), (10, 0), (10, 3)])
def test_two_clusters_in_an_arm_are_two_modes(size, columns):
    model = model_of(clustered(size, size, columns=columns), "y ~ .", treatment="treat")
    at = model._spec.design.coefs.index("treat")
    assert sorted(mode.point[at] for mode in modes_of(model)) == pytest.approx([0, 30], abs=2)
    with pytest.raises(ci.CausalImputeError, match="several modes"):
        model.fit(sampler="glm")


def test_a_rare_level_of_two_unlike_units_has_two_modes():
    data = clustered(200, 0, columns=2).assign(site=np.arange(2000) >= 1998)
    data.loc[1999, "y"] += 25
    assert len(modes_of(model_of(data, "y ~ treat + x0 + x1 + site"))) == 2


def test_a_fit_with_two_modes_has_chains_in_both_and_warns():
    with pytest.warns(ci.ConvergenceWarning) as caught:
        res = model_of(clustered(10, 10)).fit(200, random_seed=1)
    assert any("several modes" in str(warning.message) for warning in caught)
    by_chain = res.idata.posterior["beta"].sel(coef="treat").mean("draw").values
    assert [by_chain.min(), by_chain.max()] == pytest.approx([0, 30], abs=2)


@pytest.mark.parametrize("seed", range(3))
def test_the_larger_cluster_wins_wherever_the_search_first_lands(seed):
    """The smaller one is nearer to where it begins."""
    data = clustered(60, 40, seed=seed)
    data["y"] -= np.where((data.treat == 1) & (data.index < 60), 90, 30 * data.treat)
    res = model_of(data).fit(random_seed=1)
    assert res.sampler == "glm"
    assert res.params["treat"] == pytest.approx(-90, abs=1)


@pytest.mark.parametrize("gap", [3.0, 4.5])
def test_modes_with_a_shallow_valley_are_sampled_together(gap):
    data = pd.DataFrame({"treat": [0] * 4 + [1] * 4, "y": [-1, 0, 0.5, 1, 0, 0.2, gap, gap + 0.2]})
    priors = {"treat": ci.Prior("Normal", mu=0, sigma=10)}
    priors["sigma"], priors["nu"] = (ci.Prior("Uniform", lower=a, upper=a + 0.001) for a in (1, 2))

    def log_density(effect):
        likelihood = stats.t.logpdf(data.y.values[4:], 2, effect[:, None]).sum(axis=1)
        return likelihood + stats.norm.logpdf(effect, 0, 10)

    found = draws(model_of(data, "y ~ 0 + treat", priors=priors))
    assert_quadrature(found, [np.linspace(-15, 20, 700)], log_density)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_heavy_tails_have_one_mode(seed):
    data = clustered(10, 10, gap=0, columns=3, seed=seed)
    assert len(modes_of(model_of(data, "y ~ treat * (x0 + x1 + x2)"))) == 1
