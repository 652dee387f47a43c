"""Users' own PyMC models, against known potential outcomes and against `fit`."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import causalimpute as ci
from tests.monte_carlo import assert_rate

N, RHO = 300, 0.6
OUTCOMES = ["share", "visits", "score"]


@pytest.fixture(scope="module")
def trial():
    """Three outcomes with separate parameters, in one model so that it is compiled once."""
    rng = np.random.default_rng(0)
    x, arm, k = rng.normal(size=(N, 20)), rng.permutation(N) % 2, np.arange(2)[:, None]
    z = rng.multivariate_normal([0, 0], [[1, RHO], [RHO, 1]], (3, N)).transpose(0, 2, 1)
    u, mean = special.ndtr(z), special.expit(-1 + 0.8 * k + 0.5 * x[:, 0])
    beyond_zeros = np.maximum(1 - (1 - u[1]) / (0.5 + 0.2 * k), 1e-300)
    truth = {
        "share": stats.beta.ppf(u[0], 6 * mean, 6 * (1 - mean)),
        "visits": stats.poisson.ppf(beyond_zeros, np.exp(1 + 0.3 * k + 0.4 * x[:, 0])),
        "score": 2 * x[:, 1] + k * (1 + 1.5 * x[:, 2]) + (1 + 0.5 * k) * z[2],
    }
    data = pd.DataFrame({name: y[arm, np.arange(N)] for name, y in truth.items()})
    data = data.assign(arm=arm, high=x[:, 2] > 0).set_axis([f"u{i}" for i in range(N)])
    with pm.Model(coords={"level": ["control", "treated"]}) as model:
        t = pm.Data("arm", arm)
        eta = pm.Normal("a", 0, 2, dims="level")[t] + pm.Normal("b") * x[:, 0]
        pm.Beta("share", mu=pm.math.sigmoid(eta), nu=pm.Gamma("nu", 2, 0.2), observed=data.share)
        rate = pm.math.exp(pm.Normal("c", 0, 2, dims="level")[t] + pm.Normal("d") * x[:, 0])
        psi = pm.Beta("psi", 1, 1, dims="level")
        pm.ZeroInflatedPoisson("visits", psi[t], rate, observed=data.visits)
        scales = pm.HalfCauchy("tau", 0.1) * pm.HalfCauchy("local", 1, shape=(2, 20))
        beta = pm.Deterministic("beta", scales * pm.Normal("z", shape=(2, 20)))
        mu = pm.Normal("e", 0, 5, dims="level")[t] + x @ beta[0] + t * (x @ beta[1])
        pm.Normal("score", mu, pm.HalfNormal("sigma", 3, dims="level")[t], observed=data.score)
        idata = pm.sample(250, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
    with pytest.warns(ci.ConvergenceWarning):  # few draws, and the horseshoe's funnels
        fits = {y: ci.from_pymc(model, idata, treatment="arm", outcome=y, data=data) for y in truth}
    return SimpleNamespace(model=model, idata=idata, data=data, x=x, truth=truth, fits=fits)


def assert_covers(estimate, truth):
    assert (np.abs(estimate.mean - truth) <= 3.5 * estimate.sd + 1e-9).all()


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_recovers_known_potential_outcomes(trial, outcome):
    res, (y0, y1), high = (
        trial.fits[outcome].thin(150),
        trial.truth[outcome],
        trial.data.high.to_numpy(),
    )
    imp, effect, levels = res.impute(RHO), y1 - y0, [0.6, 0.8]
    assert_covers(res.ate(), np.array(effect.mean()))
    assert_covers(imp.ate(by="high"), np.array([effect[~high].mean(), effect[high].mean()]))
    assert_covers(imp.qte(levels), np.quantile(y1, levels) - np.quantile(y0, levels))
    assert_covers(imp.share_above(), np.array((effect > 0).mean()))
    assert imp.ate().sd < 0.2 * effect.mean()

    # Given the truth's place among a unit's draws, with ties broken at random, it is uniform.
    draws = imp.effects.to_numpy().reshape(-1, N)
    ties = np.random.default_rng(1).random(N) * (draws == effect).mean(axis=0)
    place = (draws < effect).mean(axis=0) + ties
    assert_rate(np.abs(place - 0.5) < 0.475, 0.95)
    assert_rate(np.abs(place - 0.5) < 0.25, 0.5)
    wrong = res.thin(50).impute(0.99).to_frame()
    assert wrong.index.equals(trial.data.index)
    assert ((wrong.effect_lower <= effect) & (effect <= wrong.effect_upper)).mean() < 0.85


def test_conditional_effects_are_the_models_own(trial):
    p = trial.idata.posterior.to_dataset().stack(s=["chain", "draw"]).transpose("s", ...)
    rate = np.exp(p.c.values[:, :, None] + p.d.values[:, None, None] * trial.x[:, 0])
    means = p.psi.values * rate.mean(axis=2)
    res = trial.fits["visits"]
    np.testing.assert_allclose(res.arm_means("conditional").draws.values.reshape(-1, 2), means)
    np.testing.assert_allclose(res.predict().y1, (p.psi.values[:, 1:] * rate[:, 1]).mean(axis=0))
    assert res.params["psi[treated]"] == pytest.approx(p.psi.values[:, 1].mean())
    terms = res.outcome_model.log_prior_terms()
    assert terms.shape == (len(trial.model.free_RVs) + 2, 500)
    np.testing.assert_allclose(terms[1], stats.norm.logpdf(p.b))


def test_reports_and_plots(trial):
    res = trial.fits["share"].thin(60)
    assert "Beta" in str(res)
    supports = [
        fit.outcome_model.family.in_support(np.array([-1, 2])) for fit in trial.fits.values()
    ]
    np.testing.assert_array_equal(supports, [[False, False], [False, True], [True, True]])
    assert "a[treated]" in str(res.summary(rho=0.5))
    assert not res.check().to_frame().query("statistic in ['mean', 'sd']").misfit.any()
    curve = res.rho_sensitivity([0, 0.9], "share_above")
    assert curve.to_frame()["mean"].diff().iloc[1] > 0.1
    imp = res.impute(0.5)
    assert imp.idata.posterior_predictive["effects"].shape == (2, 60, N)
    assert "posterior_predictive" not in res.idata.children
    assert all([curve.plot(), imp.plot_units(), imp.plot_missing(), res.ate(by="high").plot()])


def test_the_users_model_and_draws_are_neither_changed_nor_followed(trial):
    res, before = trial.fits["share"], trial.idata.copy(deep=True)
    density = res.compute_log_likelihood()["log_likelihood"]["y"]
    p = trial.idata.posterior.isel(chain=1, draw=7)
    mean = special.expit(p["a"].values[trial.data.arm] + float(p["b"]) * trial.x[:, 0])
    exact = stats.beta.logpdf(trial.data.share, mean * float(p["nu"]), (1 - mean) * float(p["nu"]))
    np.testing.assert_allclose(density[1, 7], exact)
    xr.testing.assert_identical(trial.idata, before)
    np.testing.assert_array_equal(trial.model["arm"].get_value(), trial.data.arm)

    expected = res.thin(20).impute(0.5).ate().mean
    pm.set_data({"arm": 1 - trial.data.arm}, model=trial.model)
    try:
        assert pickle.loads(pickle.dumps(res)).thin(20).impute(0.5).ate().mean == expected
        with pytest.raises(ci.CausalImputeError, match="pm.set_data"):
            ci.from_pymc(trial.model, trial.idata, treatment="arm", outcome="share")
    finally:
        pm.set_data({"arm": trial.data.arm}, model=trial.model)


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_agrees_with_fit_on_our_own_model(fitted, family):
    ours = fitted(family).res
    theirs = ci.from_pymc(
        fitted(family).model.pymc_model, ours.idata, treatment="assigned", random_seed=1
    )
    np.testing.assert_allclose(theirs.ate("conditional").draws, ours.ate("conditional").draws)
    assert theirs.ate().mean == pytest.approx(ours.ate().mean, abs=0.3 * ours.ate().sd)
    one, other = (res.thin(100).impute(0.5).share_above() for res in (ours, theirs))
    assert other.mean == pytest.approx(one.mean, abs=4.5 * one.sd * np.sqrt(2 / 400))
    assert other.sd == pytest.approx(one.sd, rel=4.5 / np.sqrt(400))


def test_population_effects_keep_the_models_clusters_and_priors():
    rng, school = np.random.default_rng(0), np.arange(400) // 10
    data = pd.DataFrame({"t": school % 2, "school": school})
    data["y"] = data.t + rng.normal(size=40)[school] + rng.normal(size=400)
    prior = {"t": ci.Prior("Normal", mu=0, sigma=0.3)}
    for model in (ci.Model("y ~ t + (1 | school)", data), ci.Model("y ~ t", data, priors=prior)):
        ours = model.fit(random_seed=1)
        theirs = ci.from_pymc(model.pymc_model, ours.idata, treatment="assigned").ate()
        assert theirs.mean == pytest.approx(ours.ate().mean, abs=0.5 * ours.ate().sd)
        assert theirs.sd == pytest.approx(ours.ate().sd, rel=0.2)


def test_calls_that_need_a_formula_or_our_priors(trial, tmp_path):
    res = trial.fits["score"]
    for call in (
        res.prior_sensitivity,
        res.power_sensitivity,
        res.compute_log_prior,
        res.random_effects,
        lambda: res.sigma,
        lambda: res.predict(trial.data),
        lambda: res.effect_curve("high"),
        lambda: res.save(tmp_path / "fit.nc"),
    ):
        with pytest.raises(ci.CausalImputeError, match="came from ci.from_pymc"):
            call()


def test_bad_arguments(trial):
    good = {"model": trial.model, "idata": trial.idata, "treatment": "arm", "outcome": "share"}
    fewer = xr.DataTree.from_dict({"posterior": trial.idata.posterior.to_dataset()[["a"]]})
    for change, message in [
        ({"model": "y ~ arm"}, "must be a pm.Model"),
        ({"idata": None}, "DataTree with a posterior"),
        ({"idata": fewer}, "no draws of 'b'"),
        ({"idata": trial.idata.sel(chain=0)}, "chain and draw"),
        ({"treatment": "Arm"}, "Did you mean 'arm'"),
        ({"outcome": None}, "several observed"),
        ({"outcome": "nu"}, "Unknown observed variable"),
        ({"data": trial.data[1:]}, "299 rows"),
        ({"data": trial.data.sort_values("share")}, "another order"),
    ]:
        with pytest.raises(ci.CausalImputeError, match=message):
            ci.from_pymc(**good | change)


ARM, Y = np.arange(8) % 2, np.arange(1.0, 9)


@pytest.mark.parametrize(
    ("codes", "outcome", "message"),
    [
        (ARM, lambda a, t: pm.Normal("y", a * ARM, observed=Y, shape=t.shape), "does not depend"),
        (ARM, lambda a, t: pm.Normal("y", a * (t - t.mean()), observed=Y), "other units"),
        (ARM, lambda a, t: pm.SkewNormal("y", mu=a * t, observed=Y), "no log CDF"),
        (ARM, lambda a, t: pm.MvNormal("y", a * t, np.eye(8), observed=Y), "independent"),
        (ARM, lambda a, t: pm.Normal("y", a, 7.5 - t * Y[::-1], observed=Y), "sigma > 0"),
        (
            ARM,
            lambda a, t: pm.Normal("y", pm.Normal("took", a * t, observed=Y), observed=Y),
            "after treatment",
        ),
        (ARM + 1, lambda a, t: pm.Normal("y", a * t, observed=Y), "0 for control"),
        (ARM[:4], lambda a, t: pm.Normal("y", a * t.repeat(2), observed=Y), "for each unit"),
    ],
)
def test_models_that_have_no_potential_outcomes_to_impute(codes, outcome, message):
    with pm.Model() as model:
        outcome(pm.Normal("a"), pm.Data("t", codes))
    draws = xr.Dataset({"a": (("chain", "draw"), [[0.5, 1.0, 1.5]])})
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.from_pymc(model, xr.DataTree.from_dict({"posterior": draws}), treatment="t", outcome="y")
