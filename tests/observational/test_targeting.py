"""Whom to treat: against known effects, and on noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import causalimpute as ci
from tests.calibration.observational import Varying, simulate_targeting
from tests.monte_carlo import assert_rate

TOP_FIFTH = stats.norm.pdf(stats.norm.ppf(0.8)) / 0.2  # the mean of a normal's


def fit(formula, data, **options):
    return ci.Model(formula, data, treatment="t", **options).fit(random_seed=1)


def assert_near(estimate, truth):
    assert np.all(np.abs(estimate.mean - np.array(truth)) < 3.5 * estimate.sd), estimate


@pytest.fixture(scope="module")
def data():
    return Varying("", 1.0, 10_000, 2).draw(np.random.default_rng(1))


@pytest.fixture(scope="module")
def res(data):
    return fit("y ~ t * (x0 + x1)", data)


@pytest.fixture(scope="module")
def found(res):
    return res.targeting(cost=0.5)


def test_gains_and_values_have_their_closed_forms(found, data):
    assert_near(found.gain(0.2), TOP_FIFTH)
    assert_near(found.by_rank(2), 0.3 + np.array([1, -1]) * np.sqrt(2 / np.pi))
    against_none = stats.norm.pdf(0.2) - 0.2 * stats.norm.sf(0.2)
    assert_near(found.policy_value, [against_none, against_none + 0.2])
    assert found.share_treated == pytest.approx(stats.norm.sf(0.2), abs=0.03)
    assert found.predicted.corr(data.x0) > 0.99
    assert found.to_frame()["threshold"][4] == pytest.approx(0.3, abs=0.08)
    assert not found.gain(1).values.any()


def test_the_sd_has_its_closed_form(found):
    # The scores' noise has variance 4, and the top fifth's own effects add an L-statistic's.
    x = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    variance = 4 * (1 / 0.2 - 1) + np.var(np.maximum(x - stats.norm.ppf(0.8), 0) / 0.2 - x)
    assert found.gain(0.2).sd == pytest.approx(np.sqrt(variance / 10_000), rel=0.08)


def test_estimates_share_their_errors(found):
    halves = found.by_rank(2)
    top, bottom = (halves.sel(rank=label) for label in halves.mean.index)
    assert ((top - bottom) / 2 - found.gain(0.5)).sd < 0.15 * found.gain(0.5).sd


def test_noise_is_seldom_a_gain():
    runs = simulate_targeting(Varying("Noise", units=400, covariates=10), 60)
    assert_rate(runs["found"], 0.05)
    assert abs(runs["error"].mean()) < 4 * runs["error"].sem()


def test_no_units_outcome_reaches_its_own_prediction(data):
    small = data.iloc[:300]
    posterior = fit("y ~ t * (x0 + x1)", small).outcome_model
    before = ci.Results(posterior).targeting().predicted
    design = posterior.design
    design.rows.y[0] += 50
    moved = (ci.Results(posterior).targeting().predicted - before).abs() > 1e-9
    assert not moved[0]
    assert moved.mean() == pytest.approx(0.8)


def test_a_bad_outcome_is_the_mirror_image(data):
    found = fit("I(-y) ~ t * (x0 + x1)", data).targeting(0.5, higher_is_better=False)
    assert_near(found.gain(0.2), TOP_FIFTH)
    assert_near(found.by_rank(2), -0.3 - np.array([1, -1]) * np.sqrt(2 / np.pi))
    assert found.share_treated == pytest.approx(stats.norm.sf(0.2), abs=0.03)


def test_confounding_that_looks_like_variation():
    rng = np.random.default_rng(2)
    x = rng.uniform(-2, 2, 20_000)
    t = rng.random(len(x)) < special.expit(1.2 * x)
    data = pd.DataFrame({"x": x, "t": t, "y": x**2 + rng.normal(size=len(x))})
    found = fit("y ~ t * x", data, propensity="x").targeting()
    assert found.predicted.std() > 1
    assert_near(found.gain([0.2, 0.5]), 0)


def test_counts_with_tied_predictions():
    data = pd.DataFrame(
        {"t": [0, 1] * 2, "new": [0, 0, 1, 1], "y": [10_000, 10_000, 10_000, 12_000]}
    )
    found = fit("y ~ t * new", data.assign(n=100_000), trials="n").targeting(cost=0.01)
    gain = found.gain([0.25, 0.5, 0.75])
    assert gain.mean.tolist() == pytest.approx([0.01, 0.01, 0.01 / 3], abs=2e-4)
    assert gain.sd[0.5] == pytest.approx(np.sqrt((0.27 + 0.12 * 0.88) / 100_000) / 2, rel=0.08)
    assert found.predicted.tolist() == pytest.approx([0, 0, 0.02, 0.02], abs=1e-3)


def test_clusters_are_held_out_whole_and_widen_the_interval():
    population = Varying("", 1.0, 3000, 1, cluster=20)
    data = population.draw(np.random.default_rng(3))
    clustered, plain = (fit(f, data).targeting() for f in (population.formula, "y ~ t * x0"))
    assert clustered.predicted.groupby(data.g).nunique().max() == 1
    assert clustered.gain(0.5).sd > 1.8 * plain.gain(0.5).sd


def test_a_third_arm_missing_outcomes_and_a_rare_level(data):
    rows = np.arange(len(data))
    data = data.assign(t=data.t.mask(rows % 3 == 0, 2), y=data.y.mask(rows % 7 == 0), rare=False)
    data.loc[data.dropna().groupby("t").head(1).index, "rare"] = True
    res = fit("y ~ t * (x0 + rare)", data, missing="impute", priors="flat")
    assert_near(res.targeting(arm=1).gain(0.2), TOP_FIFTH)


def test_a_surface_finds_what_a_line_cannot(data):
    data = data.iloc[:800].assign(y=lambda d: d.y + d.t * (2 * d.x0.abs() - d.x0))
    line, surface = (fit(f, data).targeting().gain(0.3) for f in ("y ~ t * x0", "y ~ t * s(x0)"))
    assert_near(surface, 2 * (stats.norm.pdf(stats.norm.ppf(0.85)) / 0.15 - np.sqrt(2 / np.pi)))
    assert surface.mean > line.mean + 2 * surface.sd


def test_a_loaded_result_gives_the_same(res, found, tmp_path):
    res.save(tmp_path / "fit.nc")
    assert str(ci.load(tmp_path / "fit.nc").targeting(cost=0.5)) == str(found)


def test_the_plot_is_the_gain_with_its_band(found):
    ax = found.plot()
    assert ax.lines[0].get_ydata()[3] == pytest.approx(found.gain(0.2).mean)
    assert len(ax.collections) == 1


def test_refusals(res, found, data):
    for call, message in [
        (lambda: fit("y ~ t + x0", data).targeting(), "same effect"),
        (lambda: fit("y ~ t * x0", data.iloc[:16]).targeting(), "too few to hold out"),
        (lambda: res.targeting(cost="free"), "must be a number"),
        (lambda: res.targeting(folds=1), "2 or more"),
        (lambda: found.gain(20), "between 0 and 1"),
        (lambda: found.gain(1e-5), "larger share"),
    ]:
        with pytest.raises(ci.CausalImputeError, match=message):
            call()
