"""The estimator that corrects population effects, against textbook formulas and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import causalimpute as ci
from causalimpute.effects.design_based import estimate_means
from tests.calibration import designs

# The ridge that keeps Lin's regression identified moves it by a thousandth of a unit's weight.
RIDGE = 2e-4


def ours(formula, data, by=None, target=None, **options):
    design = ci.Model(formula, data, **options)._spec.design
    subgroups = None if by is None else design.source.subgroups(by)
    return estimate_means(design, subgroups, [target])[0]


def interval(found):
    reach = stats.t.ppf(0.975, found.effect_dof) * np.sqrt(found.effect_variance)
    return (found.effect - reach).item(), (found.effect + reach).item()


def assert_as_hc2(found, formula, data):
    fit = smf.ols(formula, data).fit(cov_type="HC2")
    assert found.effect.item() == pytest.approx(fit.params["treat"], abs=RIDGE * fit.bse["treat"])
    assert np.sqrt(found.variance.sum()) == pytest.approx(fit.bse["treat"], rel=RIDGE)


def centred(data, *columns, among=slice(None)):
    return data.assign(**{name: data[name] - data[name][among].mean() for name in columns})


@pytest.mark.parametrize("formula", ["re78 ~ treat * (age + educ)", "re78 ~ treat + age + educ"])
@pytest.mark.parametrize("target", [None, 0, 1])
def test_lins_regression_whatever_the_models_interactions(nsw, formula, target):
    among = slice(None) if target is None else nsw.treat == target
    data = centred(nsw, "age", "educ", among=among)
    assert_as_hc2(ours(formula, nsw, target=target), "re78 ~ treat * (age + educ)", data)


def test_without_covariates_it_is_welchs_interval(nsw):
    test = stats.ttest_ind(nsw.re78[nsw.treat == 1], nsw.re78[nsw.treat == 0], equal_var=False)
    np.testing.assert_allclose(interval(ours("re78 ~ treat", nsw)), test.confidence_interval())


def test_rows_beyond_one_block_and_the_covariates_own_uncertainty():
    data = ci.simulate(100_000, covariates=1, interaction=3, sigma=[1, 3], random_seed=1)
    found = ours("y ~ treat * x1", data)
    assert_as_hc2(found, "y ~ treat * x1", centred(data, "x1"))
    # Imbens and Wooldridge (2009): the variance of the expected effects, over n.
    assert found.effect_variance - found.variance.sum() == pytest.approx(9 / 100_000, rel=0.04)


def test_missing_outcomes_are_centred_over_too():
    data = designs.two_arms(designs.attrition)(np.random.default_rng(0))
    data = data.dropna().rename(columns={"t": "treat"}).sort_values("x")
    data.loc[data.index[1::3], "y"] = np.nan  # evenly, so that no weights are called for
    found = ours("y ~ treat + x", data, missing="impute")
    assert_as_hc2(found, "y ~ treat * x", centred(data, "x"))


@pytest.mark.parametrize("term", ["C(b)", "(1 | b)"])
def test_few_blocks_give_the_stratified_estimate(term):
    data = designs.blocks(3)(np.random.default_rng(0))
    cells, found = data.groupby(["t", "b"]).y, ours(f"y ~ t + {term}", data)
    np.testing.assert_allclose(found.mean[0], cells.mean().groupby("t").mean(), atol=RIDGE)
    assert found.variance.sum() == pytest.approx((cells.var() / cells.size()).sum() / 16, rel=1e-3)


def test_sites_give_the_t_test_of_their_effects():
    data = designs.sites()(np.random.default_rng(0))
    means = data.groupby(["t", "s"]).y.mean()
    expected = stats.ttest_rel(means[1], means[0]).confidence_interval()
    np.testing.assert_allclose(interval(ours("y ~ t + (1 | s)", data)), expected)


@pytest.mark.parametrize("term", ["C(s)", "(1 | s)"])
def test_pairs_give_the_paired_standard_error(term):
    data = designs.sites(12, 2)(np.random.default_rng(0))
    differences = data.y[data.t == 1].values - data.y[data.t == 0].values
    found = ours(f"y ~ t + {term}", data, variance="pooled")
    assert found.effect.item() == pytest.approx(differences.mean())
    assert np.sqrt(found.effect_variance.item()) == pytest.approx(stats.sem(differences), rel=0.01)


def test_equal_clusters_give_welchs_test_of_their_means():
    data = designs.clusters()(np.random.default_rng(0))
    means = data.groupby(["t", "g"]).y.mean()
    expected = stats.ttest_ind(means[1], means[0], equal_var=False).confidence_interval()
    np.testing.assert_allclose(interval(ours("y ~ t + (1 | g)", data)), expected)


def test_unequal_clusters_match_the_definition_of_cr2():
    data = designs.telling_sizes(np.random.default_rng(0))
    fit, variance = smf.ols("y ~ t", data).fit(), 0
    inverse = np.linalg.pinv(fit.model.exog)
    for rows in data.groupby("g").indices.values():
        left = np.eye(len(rows)) - fit.model.exog[rows] @ inverse[:, rows]
        values, vectors = np.linalg.eigh(left)
        inflated = (vectors / np.sqrt(values)) @ vectors.T @ fit.resid.values[rows]
        variance += (inverse[1, rows] @ inflated) ** 2
    found = ours("y ~ t + (1 | g)", data)
    assert found.effect.item() == pytest.approx(fit.params["t"])
    assert found.effect_variance.item() == pytest.approx(variance)


def test_subgroups_are_estimated_from_their_own_units(nsw):
    found, cells = ours("re78 ~ treat", nsw, by="married"), nsw.groupby(["married", "treat"]).re78
    np.testing.assert_allclose(found.mean.ravel(), cells.mean())
    np.testing.assert_allclose(found.variance.ravel(), cells.var() / cells.size())


def test_exposure_gives_the_ratio_of_totals_and_the_delta_method():
    data = designs.heavy_users(np.random.default_rng(0))
    found = ours("y ~ t", data, family="poisson", exposure="visits")
    for k, arm in data.groupby("t"):
        rate = arm.y.sum() / arm.visits.sum()
        error = stats.sem(arm.y - rate * arm.visits) / arm.visits.mean()
        assert found.mean[0, k] / data.visits.mean() == pytest.approx(rate)
        assert np.sqrt(found.variance[0, k]) / data.visits.mean() == pytest.approx(error, rel=0.005)


def test_crossed_groupings_are_both_balanced():
    """Unadjusted, the waves would add about 0.6. Two-way fixed effects are the benchmark."""
    data = designs.ramp_up(np.random.default_rng(0))
    found, fit = ours("y ~ t + (1 | w) + (1 | s)", data), smf.ols("y ~ t + C(w) + C(s)", data).fit()
    assert abs(found.effect.item() - fit.params["t"]) < 1.5 * fit.bse["t"]
    assert 0.6 < np.sqrt(found.effect_variance.item()) / fit.bse["t"] < 1.8


@pytest.mark.parametrize("term", ["C(b)", "(1 | b)"])
def test_fixed_shares_are_balanced_though_they_differ_less_than_by_chance(term):
    rng, b = np.random.default_rng(0), np.arange(600).repeat(np.resize([2, 8], 600))
    t = designs.within(b, np.where(b % 2, 1 / 8, 1 / 2), rng)
    data = designs.frame(t, t * (b % 2) + rng.normal(size=len(b)), b=b)
    means = data.groupby(["t", "b"]).y.mean()
    stratified = np.average(means[1] - means[0], weights=np.bincount(b))
    found = ours(f"y ~ t + {term}", data, variance="pooled")
    assert found.effect.item() == pytest.approx(stratified, abs=0.05)


def test_own_slopes_are_not_bought_when_they_are_costly_and_needless():
    def own_slopes(interaction):
        options = {"n_treated": 14, "covariates": 9, "interaction": interaction}
        data = (ci.simulate(100, **options, random_seed=seed) for seed in range(20))
        formula = "y ~ treat + . - y0 - y1"
        return np.mean([ours(formula, one, treatment="treat").lin for one in data])

    assert own_slopes(0) < 0.3
    assert own_slopes(2) == 1


@given(st.integers(0, 2**32), st.floats(1e-6, 1e6), st.floats(-1e4, 1e4))
def test_units_and_row_order_do_not_matter(seed, scale, shift):
    rng = np.random.default_rng(seed)
    data = designs.uneven_sites(rng)
    other = data.assign(y=(data.y + shift) * scale, x=data.x / scale).sample(
        frac=1, random_state=rng
    )
    first, second = (ours("y ~ t + x + (1 | s)", frame) for frame in (data, other))
    np.testing.assert_allclose(second.mean / scale - shift, first.mean, atol=1e-7)
    np.testing.assert_allclose(second.effect_variance, first.effect_variance * scale**2, rtol=1e-6)


def test_check_shows_it_beside_the_model():
    data = designs.blocks()(np.random.default_rng(0))
    check = ci.Model("y ~ t + (1 | b)", data).fit(random_seed=1).check()
    effects = check.effects().set_index("method").estimate
    stratified = data.groupby(["t", "b"]).y.mean().groupby("t").mean().diff()[1]
    assert effects[["Model, population ATE", "Lin's regression, HC2"]].tolist() == pytest.approx(
        [stratified] * 2, abs=1e-3
    )
    assert effects["Model, conditional ATE"] < stratified - 0.15
    assert "t * C(b)" in " ".join(str(check).split())


def test_one_treated_cluster_has_no_design_based_row():
    data = pd.DataFrame({"g": np.arange(60) // 10, "y": np.random.default_rng(0).normal(size=60)})
    res = ci.Model("y ~ t + (1 | g)", data.assign(t=(data.g == 0) * 1)).fit(random_seed=1)
    assert list(res.check().effects().method) == ["Model, population ATE", "Model, conditional ATE"]
    assert "leans on the model" in " ".join(str(res.summary()).split())
