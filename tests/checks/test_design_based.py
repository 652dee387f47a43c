import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import causalimpute as ci
from causalimpute.checks.design_based import design_based
from tests.experiments import experiment


def ours(formula, data, **options):
    return design_based(ci.Model(formula, data, **options)._spec.design)


def assert_as_statsmodels(found, formula, data, names=("treat",)):
    fit, names = smf.ols(formula, data).fit(cov_type="HC2", use_t=True), list(names)
    expected = np.column_stack([fit.params[names], fit.bse[names], fit.conf_int(0.1).loc[names]])
    np.testing.assert_allclose(found.to_frame(0.9), expected, rtol=1e-8)


def centred(data, *columns):
    return data.assign(**{name: data[name] - data[name].mean() for name in columns})


@pytest.mark.parametrize("formula", ["re78 ~ treat * (age + educ)", "re78 ~ treat + age + educ"])
def test_lins_regression_whatever_the_models_interactions(nsw, formula):
    found = ours(formula, nsw)
    assert found.method == "Lin's regression, HC2"
    assert_as_statsmodels(found, "re78 ~ treat * (age + educ)", centred(nsw, "age", "educ"))


def test_without_covariates_it_is_neymans_estimate(nsw):
    found, arms = ours("re78 ~ treat", nsw), nsw.groupby("treat").re78
    assert found.method == "Difference in means, HC2"
    assert found.se == pytest.approx(np.sqrt((arms.var() / arms.size()).sum()))


def test_rows_beyond_one_block():
    data = ci.simulate(100_000, covariates=1, interaction=0.5, sigma=[1, 3], random_seed=1)
    assert_as_statsmodels(ours("y ~ treat * x1", data), "y ~ treat * x1", centred(data, "x1"))


def test_several_arms_within_blocks_centred_over_missing_outcomes_too(trial):
    found = design_based(trial.model._spec.design)
    formula = "y ~ C(arm, Treatment('control')) * x + C(school)"
    names = [f"C(arm, Treatment('control'))[T.{arm}]" for arm in "ab"]
    assert_as_statsmodels(found, formula, centred(trial.data, "x"), names)
    assert "within each school" in found.notes[0]
    assert "missing at random" in found.notes[1]


def test_exposure_is_a_covariate():
    data = experiment("poisson").assign(days=np.arange(400) % 7 + 1.0)
    found = ours("y ~ treat * x", data, family="poisson", exposure="days")
    assert_as_statsmodels(found, "y ~ treat * (x + days)", centred(data, "x", "days"))


def test_pairs_fall_back_to_the_paired_t_test():
    data = pd.DataFrame({"pair": np.arange(24) // 2, "treat": np.arange(24) % 2})
    data["y"] = data.pair + np.random.default_rng(0).standard_normal(24)
    interval = stats.ttest_rel(data.y[1::2], data.y[::2]).confidence_interval()
    for formula, method in [("C(pair)", "Regression, common"), ("(1 | pair)", "Difference")]:
        found = ours(f"y ~ treat + {formula}", data, variance="pooled")
        assert found.method.startswith(method)
        np.testing.assert_allclose(found.to_frame(0.95).loc[0, ["lower", "upper"]], interval)


def test_a_level_with_one_treated_unit_has_no_lin_error(nsw):
    data = nsw.assign(rare=0)
    data.loc[[*nsw.index[nsw.treat == 1][:1], *nsw.index[nsw.treat == 0][:9]], "rare"] = 1
    found = ours("re78 ~ treat + rare", data, treatment="treat")
    assert "not shown" in found.notes[-1]
    assert_as_statsmodels(found, "re78 ~ treat + rare", data)


def clustered(sizes, treated):
    rng, school = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame({"school": school, "treat": np.isin(school, treated) * 1})
    data["x"], data["district"] = rng.standard_normal(len(data)), school // 4
    data["y"] = data.x + rng.standard_normal(len(sizes))[school] + rng.standard_normal(len(data))
    return data


def test_equal_clusters_give_the_t_test_of_their_means():
    data = clustered([20] * 10, range(5))
    means = data.groupby("school").y.mean()
    found = ours("y ~ treat + (1 | school)", data)
    assert found.method == "Difference in means, CR2"
    interval = stats.ttest_ind(means[:5], means[5:]).confidence_interval()
    np.testing.assert_allclose(found.to_frame(0.95).loc[0, ["lower", "upper"]], interval)


@pytest.mark.parametrize("blocked", [False, True])
def test_unequal_clusters_match_the_definition_of_cr2(blocked):
    data = clustered(np.arange(12) * 2 + 1, [0, 2, 5, 6, 7, 11])
    found = ours("y ~ treat * x + (1 | school)" + " + (1 | district)" * blocked, data)
    fit = smf.ols("y ~ treat * x" + " + C(district)" * blocked, centred(data, "x")).fit()
    inverse = np.linalg.pinv(fit.model.exog)
    weights = inverse[fit.model.exog_names.index("treat")]
    annihilator, columns = np.eye(len(data)) - fit.model.exog @ inverse, []
    for rows in data.groupby("school").indices.values():
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        columns.append(
            annihilator[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ weights[rows]
        )
    spectrum = np.linalg.eigvalsh(np.array(columns) @ np.array(columns).T)
    assert found.estimate == pytest.approx(fit.params["treat"])
    assert found.se == pytest.approx(np.linalg.norm(np.array(columns) @ data.y))
    assert found.dof == pytest.approx(spectrum.sum() ** 2 / (spectrum**2).sum())


def test_one_treated_cluster_has_no_standard_error():
    found = ours("y ~ treat + (1 | school)", clustered([10] * 6, [0]))
    assert np.isfinite(found.estimate).all()
    assert found.to_frame(0.95)[["se", "lower", "upper"]].isna().all(axis=None)
    assert "Too few" in found.notes[-1]
