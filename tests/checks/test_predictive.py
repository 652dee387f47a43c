import numpy as np
import pytest
from scipy import stats

import causalimpute as ci
from tests.experiments import FAMILIES

FORMULA = "re78 ~ treat * (age + educ)"


def test_on_nsw_the_gaussian_model_misses_the_zeros(nsw):
    check = ci.Model(FORMULA, nsw).fit(random_seed=1).check()
    frame = check.to_frame().set_index(["statistic", "arm"]).sort_index()
    zeros = frame.loc["share of zeros"]
    np.testing.assert_allclose(zeros["observed"], (nsw.re78 == 0).groupby(nsw.treat).mean())
    assert zeros["misfit"].all()
    assert not frame.loc[["mean", "sd"], "misfit"].any()
    assert "does not reproduce: share of zeros" in repr(check)
    assert check.effects()["method"].tolist() == [
        "Model, population ATE",
        "Model, conditional ATE",
        "Lin's regression, HC2",
    ]


def test_on_nsw_the_lognormal_hurdle_has_the_zeros_and_overshoots_the_tail(nsw):
    check = ci.Model(FORMULA, nsw, family="hurdle_lognormal").fit(random_seed=1).check()
    frame = check.to_frame().set_index(["statistic", "arm"]).sort_index()
    assert not frame.loc["share of zeros", "misfit"].any()
    tail = frame.loc["99% quantile"]
    assert (tail["predicted"] > 1.3 * tail["observed"]).all()
    assert tail.loc[0, "observed"] < tail.loc[0, "lower"]
    assert "model too high" in repr(check)


def test_replicated_means_and_spreads_match_the_closed_form():
    data = ci.simulate(40, n_treated=20, random_seed=1)
    res = ci.Model("y ~ treat", data, priors="flat").fit(5000, random_seed=1)
    frame = res.check(20_000).to_frame(0.8).query("arm == 1").set_index("statistic")
    y, ends = data.y[data.treat == 1], ["lower", "upper"]
    mean = stats.t(19, y.mean(), y.std() * np.sqrt(2 / 20))
    levels = mean.cdf(frame.loc["mean", ends].astype(float))
    ratios = stats.f(19, 19).cdf(frame.loc["sd", ends].astype(float) ** 2 / y.var())
    np.testing.assert_allclose([levels, ratios], [[0.1, 0.9]] * 2, atol=4 * np.sqrt(0.09 / 20_000))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_true_family_passes(fitted, family):
    check = fitted(family).res.check(400)
    frame = check.to_frame()
    assert len(frame) == (2 if family == "bernoulli" else 18)
    # Each statistic is flagged at most 2 times in 100, so two are already unlikely.
    assert frame["misfit"].sum() <= 1
    _, model, lin = check.effects().itertuples()
    assert abs(model.estimate - lin.estimate) < 2 * lin.se


def test_poisson_is_caught_on_overdispersed_counts(fitted):
    model = ci.Model("y ~ treat * x", fitted("negative_binomial").data, family="poisson")
    frame = model.fit(random_seed=1).check().to_frame().query("statistic == 'sd' and arm == 1")
    assert frame["prob_above"].item() < 0.01


def test_several_arms_groups_and_missing_outcomes(trial):
    check = trial.res.check()
    means = check.to_frame().query("statistic == 'mean'").set_index("arm")
    np.testing.assert_allclose(means["observed"], trial.data.groupby("arm").y.mean()[means.index])
    assert not means["misfit"].any()
    assert check.effects()["arm"].tolist() == ["a"] * 3 + ["b"] * 3
    assert "12 groups of school are taken as a sample of sites" in repr(check)
    assert len(check.plot().axes) == 7


def test_a_large_arm_is_checked_on_a_sample_and_says_so():
    data = ci.simulate(5000, random_seed=1)
    check = ci.Model("y ~ treat", data).fit(random_seed=1).check(100, max_units=500)
    assert "100 of 1,000 units, at random from 5,000" in repr(check)
    arms = data.groupby("treat").y.mean()
    assert check.effects()["estimate"][2] == pytest.approx(arms[1] - arms[0])


def test_text_stays_text_and_a_binary_outcome_plots_its_rate(fitted, nsw):
    data = nsw.assign(arm=nsw.treat.map({0: "control", 1: "<i>$a^$"}))
    check = ci.Model("re78 ~ arm", data).fit(random_seed=1).check(100)
    assert "&lt;i&gt;$a^$" in check._repr_html_()
    check.plot().canvas.draw()
    binary = fitted("bernoulli")
    line = binary.res.check(100).plot().axes[0].lines[0]
    assert line.get_xdata()[0] == pytest.approx(binary.data.query("treat == 0").y.mean())


@pytest.mark.parametrize("arguments", [{"draws": 5}, {"draws": 0.5}, {"max_units": 0}])
def test_refusals(trial, arguments):
    with pytest.raises(ci.CausalImputeError, match="whole number, 100 or more"):
        trial.res.check(**arguments)
