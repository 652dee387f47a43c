"""Censored times, against statsmodels' Kaplan-Meier estimate and known truths."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import causalimpute as ci
from causalimpute.design.censoring import KaplanMeier
from tests.monte_carlo import assert_rate, assert_same_posterior
from tests.shapes import restricted_mean, survival_times, weibull

FORMULA = "Surv(time, status) ~ treat"


def fit(data, terms="", draws=250, **options):
    return ci.Model(FORMULA + terms, data, **options).fit(draws, random_seed=1)


def area(data, horizon, weights=None):
    """The Kaplan-Meier restricted mean, and Greenwood's variance of it."""
    curve = SurvfuncRight(data.time, data.status, freq_weights=weights)
    kept = curve.surv_times < horizon
    areas = np.diff(np.r_[0, curve.surv_times[kept], horizon]) * np.r_[1, curve.surv_prob[kept]]
    events, at_risk = curve.n_events[kept], curve.n_risk[kept]
    later = np.cumsum(areas[::-1])[::-1][1:]
    return areas.sum(), np.sum(later**2 * events / at_risk / (at_risk - events))


@pytest.fixture(scope="module")
def data():
    return survival_times("crossing", 1200, rho=0.7)


@pytest.fixture(scope="module")
def res(data):
    return fit(data, " * x", horizon=8)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 9), st.booleans(), st.integers(1, 4)), min_size=1))
def test_pseudo_values_are_the_estimates_derivatives(units):
    time, event, mass = map(np.array, zip(*units))

    def estimate(mass):
        curve = KaplanMeier(time, event, mass)
        return np.r_[1, curve.survival][np.searchsorted(curve.times, 5, "right")]

    curve = KaplanMeier(time, event, mass)
    pseudo = curve.pseudo_values(1.0 * (np.r_[curve.times, np.inf] > 5))
    slopes = [(estimate(mass + 1e-6 * e) - estimate(mass)) / 1e-6 for e in np.eye(len(mass))]
    np.testing.assert_allclose(pseudo, estimate(mass) + mass.sum() * np.array(slopes), atol=1e-4)
    assert curve.weights @ mass == pytest.approx(mass.sum())


def test_the_first_rung_is_kaplan_meiers(data):
    data = data.assign(time=np.ceil(data.time * 2) / 2, high=data.x > 0)  # with ties at the horizon
    res = fit(data, draws=1000, horizon=8)
    (zero, v0), (one, v1) = (area(own, 8) for _, own in data.groupby("treat"))
    assert res.ate().mean == pytest.approx(one - zero, abs=1e-3)
    assert res.ate().sd == pytest.approx(np.sqrt(v0 + v1), rel=0.04)
    curves = res.survival([2, 8])
    for arm, own in data.groupby("treat"):
        theirs, ours = SurvfuncRight(own.time, own.status).summary(), curves.sel(arm=arm)
        np.testing.assert_allclose(ours.mean, theirs.loc[[2, 8], "Surv prob"], atol=0.002)
        np.testing.assert_allclose(ours.sd, theirs.loc[[2, 8], "Surv prob SE"], rtol=0.05)
    for high, own in data.groupby("high"):
        zero, one = (area(arm, 8)[0] for _, arm in own.groupby("treat"))
        assert res.ate(by="high").mean[high] == pytest.approx(one - zero, abs=1e-3)


def test_a_lone_survivor_does_not_blur_the_earlier_curve():
    """By the default horizon few units are at risk, and each stands for many who were censored."""
    rng = np.random.default_rng(0)
    death, last_seen = rng.exponential(12, 600), rng.uniform(0, 10, 600)
    data = pd.DataFrame({"time": np.minimum(death, last_seen), "status": death <= last_seen})
    res = fit(data.assign(treat=data.index % 2), draws=1000)
    curves = res.survival([1, 4, 7])
    for arm, own in data.groupby(data.index % 2):
        theirs, ours = SurvfuncRight(own.time, own.status).summary(), curves.sel(arm=arm)
        theirs = theirs.asof([1.0, 4.0, 7.0])
        np.testing.assert_allclose(ours.mean, theirs["Surv prob"], atol=0.003)
        np.testing.assert_allclose(ours.sd, theirs["Surv prob SE"], rtol=0.06)
    assert abs(res.qte(0.05).mean) < 3.5 * res.qte(0.05).sd
    # Over 40% of each arm outlive the horizon, so both arms' upper quantiles are the horizon.
    assert np.abs(res.qte([0.85, 0.95]).interval()).max() == 0


def test_a_curve_that_ends_on_one_event_is_not_sure_of_zero():
    time = np.tile(np.arange(1.0, 101), 2)
    data = pd.DataFrame({"time": time, "status": time % 4 == 0, "treat": np.arange(200) // 100})
    followed = 1 / np.prod([1 - 1 / (101 - t) for t in range(4, 100, 4)])  # at risk over survival
    upper = fit(data, draws=1000).survival(100).interval()[1]
    np.testing.assert_allclose(upper, stats.beta(0.5, followed + 0.3).ppf(0.975), rtol=0.1)


def test_differences_and_subgroups_are_plotted_as_curves(res, data):
    whole, by = res.survival(), res.survival(by=data.x > 0)
    for curves, count in [(whole.difference, 1), (by, 4), (by.difference, 2), (by.sel(arm=1), 2)]:
        lines = [line.get_ydata() for line in curves.plot().lines if len(line.get_xdata()) == 20]
        np.testing.assert_allclose(lines, curves.mean.to_numpy().reshape(count, 20))


@pytest.mark.parametrize("arm", [0, 1])
def test_an_arm_without_times_is_refused(data, arm):
    with pytest.raises(ci.CausalImputeError, match="no observed outcome"):
        fit(data.assign(time=data.time.mask(data.treat == arm)), missing="impute")


def test_reports_name_the_time_as_it_was_written(data):
    model = ci.Model("Surv(np.log1p(time), status) ~ treat", data[:200], horizon=1)
    assert "min(np.log1p(time), 1)" in str(model.fit(250, random_seed=1).ate())


def test_crossing_hazards(res):
    times = [1, 7]
    truth, found = weibull("crossing", 1).sf(times) - weibull("crossing", 0).sf(times), {}
    found["population"] = res.survival(times).difference
    found["imputed"] = res.impute(0.7).estimand(
        lambda y0, y1: np.stack([np.mean(y1 > t, -1) - np.mean(y0 > t, -1) for t in times], -1)
    )
    for estimate in found.values():
        assert (np.abs(estimate.mean - truth) < 3.5 * estimate.sd).all()
        assert np.sign(estimate.mean).tolist() == [-1, 1]
    mean = restricted_mean("crossing", 1, 8) - restricted_mean("crossing", 0, 8)
    for target in ("population", "conditional"):
        assert abs(res.ate(target).mean - mean) < 3.5 * res.ate(target).sd
    quartile = weibull("crossing", 1).ppf(0.25) - weibull("crossing", 0).ppf(0.25)
    assert abs(res.qte(0.25).mean - quartile) < 3.5 * res.qte(0.25).sd
    assert not res.check(400).to_frame()["misfit"].any()


@pytest.mark.parametrize("rho", [0, 0.7])
def test_censored_units_have_both_times_imputed(data, res, rho):
    imp = res.thin(100).impute(rho)
    own = np.where(data.treat, imp.y1, imp.y0).reshape(400, -1)
    censored = ((data.status == 0) & (data.time < 8)).to_numpy()
    assert (own[:, censored] > data.time[censored].to_numpy()).all()
    assert (own[:, ~censored] == np.minimum(data.time[~censored], 8).to_numpy()).all()
    assert imp.potential_outcomes.max() == 8
    truth = np.minimum(np.where(data.treat, data.y1, data.y0), 8)
    tied = (own == truth).sum(axis=0)
    rank = (own < truth).sum(axis=0) + np.random.default_rng(0).random(len(data)) * (tied + 1)
    assert_rate(rank[censored] < 200, 0.5)

    frame = imp.to_frame()
    assert frame.observed.isna().tolist() == frame.censored_at.notna().tolist() == [*censored]
    np.testing.assert_allclose(np.where(data.treat, frame.y1, frame.y0), own.mean(axis=0))
    smooth = res.thin(10).impute(rho, noise=False).to_frame()
    assert np.abs(smooth.effect - frame.effect).mean() < 0.15


def test_the_share_who_would_live_longer(data, res):
    share = res.impute(0.7).share_above()
    assert abs(share.mean - np.mean(data.y1.clip(upper=8) > data.y0.clip(upper=8))) < 3.5 * share.sd


def test_the_horizon_is_printed_and_saved(data, tmp_path):
    res = fit(data[:300])
    end = data[:300].groupby("treat").time.max().min()
    assert f"{end:.7g}" in str(res.ate())
    assert "Horizon" in str(res.summary())
    res.save(tmp_path / "fit.nc")
    loaded = ci.load(tmp_path / "fit.nc", trust_formula=True)
    for estimand in (lambda r: r.survival(), lambda r: r.impute(0.5).ate(), lambda r: r.ate()):
        np.testing.assert_array_equal(estimand(loaded).values, estimand(res).values)
    steps = [line for line in res.survival().plot().lines if line.get_drawstyle() == "steps-post"]
    assert [line.get_xdata()[-1] for line in steps] == [end, end]


def test_weights_three_arms_and_missing_times():
    data = survival_times("proportional", 300).assign(w=np.arange(300) % 3 + 1)
    data.loc[::5, "treat"] = 2
    data.loc[::11, "time"] = np.nan
    expanded = data.loc[data.index.repeat(data.w)]
    options = {"missing": "impute", "horizon": 6, "draws": 500}
    fits = fit(data, weights="w", **options), fit(expanded, **options)
    for estimand in (lambda r: r.ate(), lambda r: r.survival(3), lambda r: r.impute(0.5).ate()):
        assert_same_posterior(*(estimand(res).draws for res in fits))
    assert fits[0].impute(0.5).to_frame().filter(like="y[").max().max() <= 6
    seen = data.dropna()
    means = [area(own, 6, own.w)[0] for _, own in seen.groupby("treat")]
    surveyed = fit(seen, sampling_weights="w", horizon=6).arm_means().mean
    np.testing.assert_allclose(surveyed, means, atol=1e-3)


@pytest.mark.parametrize(
    ("status", "options"),
    [("status + 1", {"event": 2}), ("status == 1", {}), ("word", {"event": "died"})],
)
def test_spellings_of_the_status(data, status, options):
    data = data[:200].assign(word=lambda d: np.where(d.status, "died", "alive"))
    other = ci.Model(f"Surv(time, {status}) ~ treat", data, **options).fit(250, random_seed=1)
    assert other.ate().mean == fit(data).ate().mean


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time - 1, status) ~ treat", {}, "negative times"),
        ("Surv(time, 0 * status) ~ treat", {}, "no events"),
        ("Surv(time, status + 1) ~ treat", {}, "event=1.* or event=2"),
        ("Surv(time, status + (x > 1)) ~ treat", {}, "Competing risks"),
        ("Surv(time, status) ~ treat", {"horizon": 99}, "follow-up ends"),
        ("Surv(time, status) ~ treat", {"horizon": 1e-9}, "later horizon"),
        ("Surv(time, status) ~ treat", {"family": "lognormal"}, "Leave out family="),
        ("Surv(x, time, status) ~ treat", {}, "right-censored"),
        ("I(Surv(time, status)) ~ treat", {}, "whole left"),
        ("y0 ~ treat + Surv(time, status)", {}, "whole left"),
        ("Surv(status, time) ~ treat", {}, "time comes first"),
        ("Surv(time, status) ~ treat + time", {}, "part of the outcome"),
        ("Surv(time * treat, status) ~ treat", {}, "no follow-up|treatment"),
        ("time ~ treat", {"horizon": 3}, r"Surv\(time, status\)"),
    ],
)
def test_refusals(data, formula, options, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model(formula, data, **options)


def test_what_cannot_take_censoring_says_so(data, res):
    for call, message in [
        (lambda: res.survival(9), "horizon"),
        (lambda: ci.Model("time ~ treat", data).fit().survival(1), "distribution"),
        (lambda: ci.randomization_test(FORMULA, data), "ci.Model"),
        (lambda: ci.match(FORMULA + " + x", data), "ci.Model"),
        (lambda: ci.Model(FORMULA, dd.from_pandas(pd.DataFrame(data), 2)), "compute"),
    ]:
        with pytest.raises(ci.CausalImputeError, match=message):
            call()


def test_the_summary_gives_survival_while_ten_are_at_risk(data, res):
    assert "Survival to the horizon" in str(res.summary())
    assert not res.survival().note
    late, last = fit(data), data.groupby("treat").time.nlargest(10).min()
    assert f"Survival to {last:.7g}" in str(late.summary())
    assert f"After time {last:.7g}" in late.survival().note
    assert not late.survival(last).note
