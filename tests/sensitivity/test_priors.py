import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalimpute as ci
from causalimpute.posterior import Posterior
from causalimpute.sensitivity.scenarios import standard_scenarios
from tests.experiments import FAMILIES

FORMULA = "re78 ~ treat * (age + educ)"


def normal(mu, sigma):
    return ci.Prior("Normal", mu=mu, sigma=sigma)


SCENARIOS = {"narrow": {"treat": normal(0, 100)}, "wide": {"treat": normal(0, 5000)}}


@pytest.fixture(scope="module")
def res():
    return ci.Model(FORMULA, ci.load_dataset("nsw")).fit(random_seed=1)


def test_a_narrow_prior_on_treat_pulls_the_ate_to_zero_despite_interactions(res):
    found = res.prior_sensitivity(SCENARIOS)
    frame = found.to_frame().set_index("scenario")
    assert abs(frame.loc["narrow", "mean"]) < 100 < 1500 < frame.loc["wide", "mean"]
    assert found["narrow"].ate("conditional").sd == pytest.approx(99, rel=0.05)
    assert frame["converged"].all()
    assert (frame["ess"] > 3000).all()


def test_scenarios_match_the_conjugate_posterior(nsw):
    """With a flat intercept and 1/sigma, the effect's likelihood is a t density."""
    res = ci.Model("re78 ~ treat", nsw, priors="flat", variance="pooled").fit(random_seed=1)
    arms = nsw.groupby("treat").re78
    variance = (arms.var() * (arms.size() - 1)).sum() / 443 * (1 / arms.size()).sum()
    x = np.linspace(-4000, 8000, 12_001)
    likelihood = stats.t.pdf(x, 443, arms.mean()[1] - arms.mean()[0], np.sqrt(variance))
    grid = ci.prior_grid({"treat": normal([-500, 2000], [100, 700, 1e4])})
    frame = res.prior_sensitivity(grid, lambda r: r.ate("conditional")).to_frame()
    assert len(frame) == 6
    for _, row in frame.iterrows():
        weight = likelihood * stats.norm.pdf(x, row["treat.mu"], row["treat.sigma"])
        mean = np.average(x, weights=weight)
        sd, error = np.sqrt(np.average((x - mean) ** 2, weights=weight)), 4 / np.sqrt(row["ess"])
        assert row["mean"] == pytest.approx(mean, abs=error * sd)
        assert row["sd"] == pytest.approx(sd, rel=error / np.sqrt(2))
        assert row["prob_above"] == pytest.approx(np.average(x > 0, weights=weight), abs=error / 2)


def test_a_scenario_is_laid_over_the_fitted_priors_and_equals_a_fresh_fit(nsw):
    own, extra = {"slopes": normal(0, 10)}, {"treat": normal(0, 500)}
    res = ci.Model(FORMULA, nsw, priors=own).fit(300, 3, random_seed=7)
    before = res.params
    fresh = ci.Model(FORMULA, nsw, priors=own | extra).fit(300, 3, random_seed=7)
    pd.testing.assert_series_equal(res.prior_sensitivity({"s": extra})["s"].params, fresh.params)
    pd.testing.assert_series_equal(res.params, before)
    assert list(res.prior_sensitivity()) == ["fitted", "flat", "default", "tighter", "sceptical"]


@pytest.mark.parametrize("center", [True, False])
def test_standard_scenarios_shrink_in_order_whatever_the_units(nsw, center):
    def means(data):
        res = ci.Model(FORMULA, data, center=center).fit(random_seed=1)
        return res.prior_sensitivity().to_frame().set_index("scenario")["mean"]

    dollars = means(nsw)
    assert dollars["default"] > dollars["tighter"] > 2 * dollars["sceptical"] > 0
    np.testing.assert_allclose(1000 * means(nsw.assign(re78=nsw.re78 / 1000)), dollars, rtol=0.01)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_sceptic_shrinks_the_effect_in_every_family(fitted, family):
    res = fitted(family).res
    scenarios = standard_scenarios(res.outcome_model.spec)[0]
    assert list(scenarios) == ["flat", "default", "tighter", "sceptical"]
    sceptic = res.thin(500).prior_sensitivity({"s": scenarios["sceptical"]})["s"]
    for name in {"treat", "hurdle[treat]"} & set(res.params.index):
        assert 0 < sceptic.params[name] < res.params[name] - 0.5 * res.bse[name]


@pytest.mark.parametrize("center", [True, False])
def test_the_sceptic_expects_a_small_lift_in_sparse_revenue(center):
    rng = np.random.default_rng(0)
    treat, x = np.arange(4000) % 2, rng.normal(3, 1, 4000)
    revenue = (rng.random(4000) < 0.05 + 0.02 * treat) * rng.lognormal(2, 1.1, 4000)
    data = pd.DataFrame({"treat": treat, "x": x, "revenue": revenue})
    res = ci.Model("revenue ~ treat * x", data, center=center).fit(random_seed=1)
    found, sd = res.prior_sensitivity(), 0.1 * revenue[treat == 0].mean()
    assert f"SD {sd:.3g}, which is 10% of the control arm's mean" in " ".join(str(found).split())
    flat, sceptical = (found[name].ate("conditional") for name in ("flat", "sceptical"))
    shrinkage = sd**2 / (sd**2 + flat.sd**2)
    assert 0 < sceptical.mean < flat.mean * shrinkage + 0.1 * sd
    if center:
        assert sceptical.mean == pytest.approx(flat.mean * shrinkage, abs=0.1 * sd)
        assert sceptical.sd == pytest.approx(flat.sd * np.sqrt(shrinkage), rel=0.05)

    changes = ci.Model("revenue ~ treat", data.assign(revenue=revenue - 0.5)).fit(random_seed=1)
    assert "a tenth of the outcome's SD" in standard_scenarios(changes.outcome_model.spec)[1][1]


def test_flat_priors_are_left_out_under_separation():
    data = pd.DataFrame({"treat": [0, 1] * 10, "y": [0, 1, 1, 1] * 5})
    scenarios, notes = standard_scenarios(ci.Model("y ~ treat", data)._spec)
    assert list(scenarios) == ["default", "tighter", "sceptical"]
    assert "separation" in notes[-1]


def test_a_users_added_potential_is_not_silently_left_out(nsw):
    import pymc as pm

    model = ci.Model("re78 ~ treat", nsw)
    idata = model.fit(random_seed=1).idata
    with model.pymc_model as pymc_model:
        pm.Potential("earlier study", -((pymc_model["beta"][1] / 1e6) ** 2))
    res = model.results_from(idata)
    for analyse in (res.prior_sensitivity, res.power_sensitivity):
        with pytest.raises(ci.CausalImputeError, match="pm.Potential"):
            analyse()
    assert len(res.rho_sensitivity([0, 1]).to_frame()) == 2


def test_grids_past_the_limit_are_refused_before_they_are_made(res):
    with pytest.raises(ci.CausalImputeError, match="past the limit"):
        res.rho_sensitivity(range(10**12))
    with pytest.raises(ci.CausalImputeError, match="10,000 scenarios"):
        ci.prior_grid({"treat": normal(0, range(1, 10**12))})


def test_crossed_with_rho(res):
    found = res.prior_sensitivity(SCENARIOS, ["ate", "atc"], rho=[0, 1])
    frame = found.to_frame().set_index(["scenario", "rho", "estimand"])
    assert len(frame) == 8
    assert frame.loc[("wide", 1, "ATC"), "sd"] == pytest.approx(found["wide"].impute(1).atc().sd)
    assert len(found.plot().axes) == 2


def test_several_arms_groups_and_missing_outcomes(trial):
    found = trial.res.prior_sensitivity({"fitted": None, "doubt": {"arm": normal(0, 0.01)}})
    frame = found.to_frame().set_index(["scenario", "arm"])
    np.testing.assert_allclose(frame.loc["fitted", "mean"], trial.res.ate().mean)
    assert frame.loc["doubt", "mean"].abs().max() < 0.02
    assert len(trial.res.thin(300).prior_sensitivity(rho=0.5).to_frame()) == 8


def test_average_effects_need_no_rows(res):
    spec, run = res.outcome_model.spec, res.outcome_model.run
    bare = ci.Results(Posterior(replace(spec, design=replace(spec.design, in_memory=None)), run))
    for analyse in (
        lambda r: r.rho_sensitivity([0, 1], ["ate", "att"]),
        lambda r: r.prior_sensitivity(SCENARIOS),
        lambda r: r.prior_sensitivity(SCENARIOS, rho=0.5),
        lambda r: r.power_sensitivity(),
    ):
        pd.testing.assert_frame_equal(analyse(bare).to_frame(), analyse(res).to_frame())


def dask_executor():
    from distributed import Client

    return Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None)


@pytest.mark.parametrize(
    "start",
    [
        lambda: ThreadPoolExecutor(2),
        lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
        dask_executor,
    ],
    ids=["threads", "processes", "dask"],
)
def test_an_executor_changes_nothing(res, start):
    with start() as pool:
        executor = pool.get_executor() if hasattr(pool, "get_executor") else pool
        spread = res.prior_sensitivity(SCENARIOS, executor=executor)
    pd.testing.assert_frame_equal(spread.to_frame(), res.prior_sensitivity(SCENARIOS).to_frame())


def test_a_failed_scenario_does_not_lose_the_others(res):
    with pytest.warns(ci.CausalImputeWarning, match="1 of 3 scenarios failed.*'treat'"):
        found = res.prior_sensitivity({"typo": {"traet": normal(0, 1)}} | SCENARIOS)
    frame = found.to_frame()
    assert frame["mean"].isna().tolist() == [True, False, False]
    assert frame["converged"].tolist() == [False, True, True]
    assert frame["error"][0] == found.failures["typo"]
    assert list(found) == ["narrow", "wide"]
    assert "typo failed: Unknown prior key" in repr(found)
    assert found.plot().get_yticklabels()[0].get_text() == "typo (failed)"
    with pytest.raises(ci.CausalImputeError, match="'typo' failed"):
        found["typo"]
    with pytest.raises(ci.CausalImputeError, match="Did you mean 'wide'"):
        found["wid"]


def test_a_refit_that_fails_on_the_executor_is_reported():
    data = pd.DataFrame({"treat": [0, 1] * 20, "x": np.linspace(-1, 1, 40)})
    data["y"] = (data.x > 0) * 1
    res = ci.Model("y ~ treat * x", data).fit(random_seed=1)
    with ThreadPoolExecutor(2) as pool, pytest.warns(ci.CausalImputeWarning, match="separation"):
        found = res.prior_sensitivity({"flat": "flat", "same": None}, executor=pool)
    assert list(found) == ["same"]


def test_unreliable_draws_are_flagged(fitted):
    with pytest.warns(ci.ConvergenceWarning, match="unreliable under 'short'.*"):
        found = fitted("poisson").res.thin(25).prior_sensitivity({"short": None})
    assert not found.to_frame()["converged"].any()


def test_a_grid_is_a_curve_or_a_heat_map(res):
    line = res.prior_sensitivity(ci.prior_grid({"treat": normal(0, np.geomspace(10, 1e4, 4))}))
    ax = line.plot()
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "treat.sigma")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), line.to_frame()["mean"])

    grid = ci.prior_grid({"treat": normal([-900, 0, 900], 300), "slopes": normal(0, [1, 100])})
    plane = res.prior_sensitivity(grid)
    cells = plane.plot(statistic="prob_above").images[0].get_array()
    np.testing.assert_allclose(cells, plane.to_frame()["prob_above"].to_numpy().reshape(3, 2))
    nested = ci.prior_grid({"hurdle": {"treat": normal(0, [1, 2])}})
    assert nested["hurdle.treat.sigma=2"] == {"hurdle": {"treat": normal(0, 2)}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenarios": {"treat": normal(0, 1)}}, "one Prior, not a set"),
        ({"scenarios": ["flat"]}, "maps names"),
        ({"scenarios": {}}, "from 1 to"),
        ({"scenarios": {"bad": {"treat": normal(0, -1)}}}, "No scenario could be fitted"),
        ({"estimands": "share_above"}, "depends on rho"),
        ({"estimands": lambda y0, y1: y1.max(axis=-1)}, "depends on rho"),
        ({"rho": [0, 2]}, "rho is a correlation"),
        ({"executor": 4}, "concurrent.futures"),
        ({"scenarios": dict.fromkeys(range(10_000)), "rho": np.linspace(0, 1, 9)}, "the limit"),
    ],
)
def test_refusals(res, arguments, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        res.prior_sensitivity(**arguments)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"treat": normal(0, 1)}, "found 0"),
        ({"treat": normal([0, 1], [1, 2]), "slopes": normal(0, [1, 2])}, "found 3"),
        ({"treat": normal(0, [1, 1])}, "twice"),
        ({"treat": normal(0, ["a"])}, "must be a number"),
        ({"treat": normal(range(200), range(1, 200))}, "from 1 to 10,000"),
    ],
)
def test_grid_refusals(priors, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.prior_grid(priors)
