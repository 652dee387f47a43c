"""The semiparametric family: its distribution, its sampler, and what it imputes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import causalimpute as ci
from causalimpute.effects.binning import binned_means
from causalimpute.effects.expected import arm_mean
from causalimpute.families.ranks import MOST_PIECES, Ranks
from causalimpute.inference.probit.density import log_posterior
from tests.monte_carlo import assert_rate, assert_same_posterior
from tests.shapes import LEVELS, SHAPES, shaped, survival_times


def fit(data, formula="y ~ treat * x", draws=250, **options):
    model = ci.Model(formula, data, **{"family": "semiparametric"} | options)
    return model.fit(draws, random_seed=1)


def heaped(n=120):
    """Censored times, some of them rounded, in rows that stand for one unit or two."""
    data = survival_times("crossing", n)
    time = np.where(data.time > 4, np.ceil(data.time), data.time)
    return data.assign(time=time, w=1 + np.arange(n) % 2)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(-40, 400) | st.just(0), min_size=6, max_size=300), st.booleans())
def test_each_value_owns_the_cell_of_its_share(values, weighted):
    y = np.array([*values, -41, 401, 402], float)
    count = 1 + np.arange(len(y)) % 7 * 1000 * weighted
    ranks = Ranks.of(y, np.arange(len(y)) % 2, count, censored=False, every_level=False)
    code = ranks.code(y)
    np.testing.assert_array_equal(ranks.value_at(ranks.centres[code]), y)
    mass = special.ndtr(ranks.upper[code]) - special.ndtr(ranks.lower[code])
    np.testing.assert_allclose(mass, np.bincount(code, count)[code] / count.sum(), rtol=1e-6)
    assert (ranks.knots[0], ranks.knots[-1]) == (0, len(ranks.edges) - 1)
    assert len(ranks.knots) <= MOST_PIECES + 1


@pytest.mark.parametrize("name", SHAPES)
def test_scores_means_and_outcomes_are_of_one_distribution(name):
    data = shaped(name)
    posterior = fit(data).thin(2).outcome_model
    family, units = posterior.family, posterior.design.rows.units
    p, y = posterior.parameters(units, 1), data.y.to_numpy()
    z = family.to_score(y, p, np.random.default_rng(0).uniform(0.01, 0.99, p["eta"].shape))
    np.testing.assert_array_equal(family.from_score(z, p), np.broadcast_to(y, z.shape))

    grid = special.ndtri((np.arange(40_000) + 0.5) / 40_000)[None]
    for variance in (0.0, 0.8):
        means = family.mean(p | {"eta_var": np.full((1, 1), variance)})[:, 7]
        outcomes = family.from_score(grid * np.sqrt(1 + variance), p | {"eta": p["eta"][:, [7]]})
        np.testing.assert_allclose(means, outcomes.mean(axis=1), atol=3e-3 * y.std())


def test_the_pymc_model_numpy_and_the_sampler_have_one_density():
    model = ci.Model("Surv(time, status) ~ treat * x", heaped(), weights="w", horizon=7)
    res = model.fit(250, random_seed=1).thin(4)
    posterior, pymc_model = res.outcome_model, model.pymc_model
    ours = res.compute_log_likelihood()["log_likelihood"]["y"].values.reshape(16, -1)

    theirs = pm.stats.compute_log_likelihood(
        res.idata.copy(),
        model=pymc_model,
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    by_unit = theirs["y"].values.reshape(16, -1).repeat(heaped().w, axis=1)
    np.testing.assert_allclose(ours, by_unit, atol=1e-8)

    priors = res.compute_log_prior()["log_prior"]
    prior = sum(draws.values.reshape(16, -1).sum(axis=1) for draws in priors.data_vars.values())
    density = log_posterior(posterior.spec.regressions[0], posterior.family.ranks)
    points = np.hstack([posterior.run.values["beta"], posterior.run.values["steepness"]])
    assert np.ptp(density.evaluate(points)[0] - ours.sum(axis=1) - prior) < 1e-7


def test_the_probit_sampler_agrees_with_nuts_where_a_level_is_lacking():
    data = shaped("normal", 80).assign(y=lambda d: d.y.round().clip(7, 14))
    data.loc[(data.treat == 0) & (data.y == 12), "y"] = 11
    model = ci.Model("y ~ treat * x", data, family="ordinal")
    quick, general = (model.fit(sampler=name, random_seed=1) for name in ("probit", "pymc"))
    for name in ("beta", "steepness"):
        assert_same_posterior(quick.idata.posterior[name], general.idata.posterior[name])


def test_on_large_data_pooled_thresholds_are_statsmodels_ordered_probit():
    data = shaped("normal", 6000).assign(y=lambda d: np.digitize(d.y, [8, 9.5, 10, 12, 16.5]))
    res = fit(data, "y ~ treat + x", 1000, family="ordinal", variance="pooled")
    theirs = OrderedModel(data.y, data[["treat", "x"]]).fit(method="bfgs", disp=False)
    for name in ("treat", "x"):
        assert res.params[name] == pytest.approx(theirs.params[name], abs=0.12 * theirs.bse[name])
        assert res.bse[name] == pytest.approx(theirs.bse[name], rel=0.06)


def test_bins_still_serve_where_the_posterior_is_narrow():
    rng, n = np.random.default_rng(3), 200_000
    data = pd.DataFrame({"treat": np.arange(n) % 2, "x": rng.normal(size=n)})
    death, last_seen = rng.exponential(np.exp(data.x / 2)), rng.uniform(0, 5, n)
    data = data.assign(time=np.minimum(death, last_seen), died=death <= last_seen)
    posterior = fit(data, "Surv(time, died) ~ treat * x", draws=1000).outcome_model
    units, everyone = posterior.design.rows.units, (np.zeros(n, int), np.full(n, 1 / n))
    found = binned_means(posterior, units, *everyone, 1, np.zeros(2))[:, 0, 0]
    exact = arm_mean(posterior, units, 0, slice(5)).mean(axis=1)
    assert np.abs(found[:5] - exact).max() < 0.01 * found.std()


def test_binned_means_are_the_exact_ones():
    posterior = fit(shaped("skewed", 2500)).thin(100).outcome_model
    units, everyone = posterior.design.rows.units, (np.zeros(2500, int), np.full(2500, 1 / 2500))
    exact = [arm_mean(posterior, units, k).mean(axis=1) for k in (0, 1)]
    found = binned_means(posterior, units, *everyone, 1, np.zeros(2))[:, 0].T
    assert np.abs(found - exact).max() < 0.03 * np.std(exact, axis=1).min()


@pytest.mark.parametrize("name", SHAPES)
def test_imputations_have_the_true_missing_outcomes_distribution(name):
    data = shaped(name, 1500, rho=0.7, seed=3)
    imp = fit(data).thin(100).impute(0.7)
    draws = np.where(data.treat, imp.y0, imp.y1).reshape(-1, len(data))
    truth = np.where(data.treat, data.y0, data.y1)
    assert np.isin(draws, data.y).all()  # so bounds and gaps are kept
    tied = (draws == truth).sum(axis=0)
    rank = (draws < truth).sum(axis=0) + np.random.default_rng(0).random(len(data)) * (tied + 1)
    for level in (0.95, 0.5):
        assert_rate(np.abs(rank / (len(draws) + 1) - 0.5) < level / 2, level)
    qte = imp.qte(LEVELS)
    true_qte = np.quantile(data.y1, LEVELS) - np.quantile(data.y0, LEVELS)
    assert (np.abs(qte.mean - true_qte) <= 4 * qte.sd + 1e-9).all()


def test_on_normal_data_little_precision_is_lost():
    data = shaped("normal", 600)
    ours, gaussian = (
        fit(data, family=family).impute(0.5).qte(LEVELS).sd.mean()
        for family in ("semiparametric", "gaussian")
    )
    assert 1 < ours / gaussian < 1.2


def test_nsw_has_no_negative_earnings_and_no_misfit():
    nsw = ci.load_dataset("nsw")
    res = fit(nsw, "re78 ~ treat * (age + educ + re75)")
    imp = res.impute(0.5)
    assert imp.potential_outcomes.min() == 0
    assert (imp.y0 == 0).mean() == pytest.approx((nsw.re78[nsw.treat == 0] == 0).mean(), abs=0.02)
    assert not res.check().to_frame()["misfit"].any()
    assert "contradict" not in str(res.summary(rho=0.5))


def test_each_arm_keeps_its_own_price_points():
    rng = np.random.default_rng(0)
    treat, plan = np.arange(2000) % 2, rng.choice(3, 2000, p=[0.8, 0.15, 0.05])
    data = pd.DataFrame({"treat": treat, "y": np.array([[0, 10, 50], [0, 12, 45]])[treat, plan]})
    imp = fit(data, "y ~ treat").impute(0.5)
    assert np.isin(imp.y0, [0, 10, 50]).mean() > 0.998
    assert np.isin(imp.y1, [0, 12, 45]).mean() > 0.998


@pytest.mark.parametrize(("shift", "scale"), [(0, 1e-9), (0, 1e9), (-1e4, 3)])
def test_units_do_not_matter(shift, scale):
    data = shaped("90% zeros")
    plain, moved = (
        fit(frame).impute(0.5).qte(0.95).values
        for frame in (data, data.assign(y=shift + scale * data.y))
    )
    np.testing.assert_allclose(moved / scale, plain, atol=1e-8)


def test_an_outlier_and_a_close_fit_do_no_harm():
    data = shaped("normal", 300, explained=0.995)
    data.loc[data.y.idxmax(), "y"] = 1e12
    qte = fit(data).impute(0.5).qte(0.5)
    assert abs(qte.mean - (data.y1.median() - data.y0.median())) < 4 * qte.sd < 0.4


def test_counted_rows_are_their_units():
    data = shaped("three values", 600).assign(x=lambda d: np.sign(d.x))[["treat", "x", "y"]]
    counted = data.value_counts().rename("n").reset_index()
    fits = fit(data, draws=500), fit(counted, draws=500, weights="n")
    for estimand in (
        lambda res: res.ate("conditional"),
        lambda res: res.impute(0.5).shares(),
        lambda res: res.prob_superior(),
        lambda res: res.distribution(),
    ):
        assert_same_posterior(*(estimand(res).draws for res in fits))


def test_missing_outcomes_are_imputed_from_the_covariates():
    data = shaped("skewed", 2000)
    data.loc[(data.treat == 1) & (data.x > 0) & (data.index % 3 > 0), "y"] = np.nan
    res = fit(data, missing="impute")
    qte = res.impute(0.5).qte(0.5)
    assert abs(qte.mean - (data.y1.median() - data.y0.median())) < 3.5 * qte.sd
    assert res.ate(shift={1: -1.0}).mean < res.ate().mean - res.ate().sd


def test_priors_sensitivity_and_comparison():
    data = shaped("skewed")
    res = fit(data)
    effects = res.prior_sensitivity(estimands=lambda r: r.ate("conditional")).to_frame()
    means = effects.set_index("scenario")["mean"]
    assert means["sceptical"] < means["default"] == pytest.approx(means["flat"], rel=0.05)
    assert set(res.power_sensitivity().to_frame()["diagnosis"]) == {"ok"}
    ranking = ci.compare({"x": res, "plain": fit(data, "y ~ treat")}).to_frame()
    # Normal scores with R-squared 0.36 gain -log(0.64) / 2 for each unit.
    assert ranking["elpd_diff"].min() == pytest.approx(-89, abs=3 * ranking["dse"].max())
    model = ci.Model("y ~ treat * x", data, family="semiparametric")
    prior = model.prior_predictive(400, random_seed=1)
    assert stats.binomtest(int((prior.ate.values > 0).sum()), 400).pvalue > 0.001
    assert np.isin(prior.outcome.values, data.y).all()


def test_a_misfit_recommends_it():
    with pytest.warns(ci.MisfitWarning, match='family="semiparametric"'):
        ci.Model("y ~ treat", shaped("90% zeros", 3000)).fit(250, random_seed=1).impute(0).qte(0.75)


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        ("I(y > 10)", {}, 'family="bernoulli"'),
        ("y", {"family": "ordinal"}, 'family="semiparametric"'),
        ("y", {"sigma": "x"}, "no scale"),
        ("I(np.where(x > 1, 99, y))", {"priors": "flat"}, "separation"),
    ],
)
def test_refusals(outcome, options, message):
    data = shaped("normal").assign(z=lambda d: d.x > 1)
    with pytest.raises(ci.CausalImputeError, match=message):
        fit(data, f"{outcome} ~ treat + z", **options)
