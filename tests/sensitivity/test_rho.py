import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import causalimpute as ci
from causalimpute.sensitivity.tipping import find_crossings
from tests.experiments import FAMILIES


@pytest.fixture(scope="module")
def plain():
    """A fit with flat priors and one scale, whose finite-sample ATE is a known t distribution."""
    data = ci.simulate(200, n_treated=100, effect=0.3, random_seed=2)
    res = ci.Model("y ~ treat", data, priors="flat", variance="pooled").fit(10_000, random_seed=1)
    arms = data.groupby("treat").y

    def exact(rho):
        scale = np.sqrt(arms.var().mean() * 2 * (1 + rho) / 200)
        return stats.t(198, arms.mean()[1] - arms.mean()[0], scale)

    return res, exact


@pytest.fixture(scope="module")
def small():
    return ci.Model("y ~ treat", ci.simulate(60, random_seed=1)).fit(250, random_seed=1)


def test_curve_matches_the_closed_form(plain):
    res, exact = plain
    frame = res.rho_sensitivity([1, -0.8, 0, 0.5]).to_frame(prob=0.9)
    assert frame["rho"].tolist() == [-0.8, 0, 0.5, 1]
    for row in frame.itertuples():
        truth, error = exact(row.rho), 4 / np.sqrt(40_000)
        assert row.mean == pytest.approx(truth.mean(), abs=error * truth.std())
        assert row.sd == pytest.approx(truth.std(), rel=error)
        ends = pytest.approx(truth.interval(0.9), abs=2.2 * error * truth.std())
        assert (row.lower, row.upper) == ends
        assert row.prob_above == pytest.approx(truth.sf(0), abs=error / 2)


def test_default_grid_is_smooth_because_random_numbers_are_shared(small):
    frame = small.rho_sensitivity().to_frame()
    np.testing.assert_allclose(frame["rho"], np.linspace(0, 1, 11))
    assert (frame["sd"].diff()[1:] > 0).all()
    # Fresh numbers would move each mean by about sd / sqrt(draws).
    assert frame["mean"][:9].diff().diff().abs().max() < 0.2 * frame["sd"][0] / np.sqrt(1000)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_what_impute_gives(fitted, family):
    res = fitted(family).res.thin(25)
    frame = res.rho_sensitivity([0, 0.7], ["att", "share_above"]).to_frame().query("rho == 0.7")
    imp = res.impute(0.7)
    expected = pd.concat([imp.att().to_frame(), imp.share_above().to_frame()])
    np.testing.assert_allclose(frame[expected.columns], expected)


def test_estimands_of_every_form(small):
    def spread(y0, y1):
        return (y1 - y0).std(axis=-1)

    frame = small.rho_sensitivity(0.5, ["ATE", "qte", spread]).to_frame().set_index("estimand")
    assert frame.index.tolist() == ["ATE", "QTE [0.25]", "QTE [0.5]", "QTE [0.75]", "spread"]
    assert frame.loc["QTE [0.75]", "q"] == 0.75
    assert frame.loc["spread", "mean"] == pytest.approx(small.impute(0.5).estimand(spread).mean)
    named = small.rho_sensitivity([0.5], {"top": lambda imp: imp.qte(0.75)}).to_frame()
    assert named.loc[0, ["estimand", "mean"]].tolist() == ["top", frame.loc["QTE [0.75]", "mean"]]


@pytest.mark.parametrize("kind", ["excludes", "above", "below"])
def test_tipping_point_is_refined_to_the_closed_form(plain, kind):
    res, exact = plain
    level = {"excludes": 0.025, "above": 0.05, "below": 0.95}[kind]
    value = exact(0.37).ppf(level)
    point = res.rho_sensitivity([0, 1]).tipping_point(**{kind: value})
    # Four Monte Carlo errors of the quantile, carried over to rho.
    error = 4 * np.sqrt(level * (1 - level) / 40_000) / exact(0.37).pdf(value)
    moved = optimize.brentq(lambda rho: exact(rho).ppf(level) - value - error, -0.9, 1)
    assert point.rho == pytest.approx(0.37, abs=abs(moved - 0.37))
    assert point.holds
    assert f"holds from 0 to {point.rho:.3g}, then fails" in repr(point)


def test_tipping_point_is_where_the_draws_themselves_change(plain):
    res, exact = plain
    value = exact(0.6).ppf(0.025)
    rho = res.rho_sensitivity([0, 0.5, 1]).tipping_point(excludes=value).rho
    before, after = (res.impute(rho + step).ate().interval()[0] for step in (-0.002, 0.002))
    assert before > value > after


def test_a_conclusion_may_never_change(small):
    curve = small.rho_sensitivity()
    always, never = curve.tipping_point(excludes=-5), curve.tipping_point(above=5)
    assert (always.rho, always.holds, never.rho, never.holds) == (None, True, None, False)
    assert "fails from 0 to 1" in repr(never)


def test_an_interval_that_passes_over_the_value_between_grid_points(small):
    curve = small.rho_sensitivity([0, 1], lambda y0, y1: (y1 - y0).std(axis=-1))
    point = curve.tipping_point(excludes=0.8)
    assert point.holds
    first, second = point.crossings
    assert 0 < first < second < 1
    jumps = find_crossings(np.array([0, 1]), [1, -1], lambda rho: 1 if rho < 0.3 else -1)
    assert jumps == pytest.approx([0.3, 0.3], abs=1e-3)


def test_several_arms_groups_and_missing_outcomes(trial):
    curve = trial.res.rho_sensitivity([-0.5, 1])
    frame = curve.to_frame()
    assert frame["arm"].tolist() == ["a", "b"] * 2
    np.testing.assert_allclose(frame["sd"][:2], trial.res.impute(-0.5).ate().sd)
    assert curve.tipping_point("ATE [b]").holds
    with pytest.raises(ci.CausalImputeError, match=r"Say which.*ATE \[a\]"):
        curve.tipping_point()
    with pytest.raises(ci.CausalImputeError, match="with 3 arms"):
        trial.res.rho_sensitivity([-0.6, 0])
    shifted = trial.res.thin(50).rho_sensitivity(1, shift={"b": -10}).to_frame()
    assert shifted["mean"][1] < frame["mean"][3] - 0.3


def test_a_prior_on_rho_mixes_the_curve(plain):
    res, exact = plain
    mixed = res.impute(ci.Prior("Beta", alpha=6, beta=2)).ate()
    assert mixed.sd == pytest.approx(exact(0.75).std(), rel=0.02)  # the variance is linear in rho
    with pytest.raises(ci.CausalImputeError, match="mass outside"):
        res.impute(ci.Prior("Normal", mu=0.5, sigma=0.1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rhos": [0, 1.5]}, "rho is a correlation"),
        ({"rhos": [0, np.nan]}, "rho is a correlation"),
        ({"rhos": []}, "holds correlations"),
        ({"rhos": "ate"}, "holds correlations"),
        ({"rhos": np.eye(2)}, "holds correlations"),
        ({"estimands": "atee"}, "Did you mean 'ate'"),
        ({"estimands": []}, "empty"),
        ({"estimands": 3}, "An estimand is a name"),
        ({"estimands": ["ate", "ate"]}, "Name them in a dict"),
        ({"estimands": lambda imp: imp.ate().mean}, "must return an Estimate"),
        ({"rhos": np.linspace(0, 1, 300_000)}, "past the limit"),
    ],
)
def test_refusals(small, arguments, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        small.rho_sensitivity(**arguments)


def test_a_conclusion_must_be_stated_once(small):
    with pytest.raises(ci.CausalImputeError, match="State one conclusion"):
        small.rho_sensitivity().tipping_point(excludes=0, above=0)
    with pytest.raises(ci.CausalImputeError, match="State one conclusion"):
        small.rho_sensitivity([0, 1], "share_above").tipping_point()


def test_plots_and_reports_keep_text_as_text(small):
    curve = small.rho_sensitivity([0, 0.5, 1], {"<b>$x^$": "ate", "q": "qte"})
    assert "&lt;b&gt;$x^$" in curve._repr_html_()
    figure = curve.plot()
    figure.canvas.draw()
    assert len(figure.axes) == 4
    ax = plt.subplots()[1]
    assert curve.plot(ax, estimand="q [0.5]") is ax
    expected = curve.to_frame().query("q == 0.5")
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected[["rho", "mean"]])
    with pytest.raises(ci.CausalImputeError, match="ax holds one"):
        curve.plot(ax)


def test_a_sweep_shows_the_median_where_the_mean_is_unstable():
    data = {"treat": [0, 1] * 3, "y": [0.1, 0.4, 9.0, 30.0, 2.0, 0.2]}
    res = ci.Model("y ~ treat", data, family="lognormal").fit(250, random_seed=1)
    curve, medians = res.rho_sensitivity([0, 1]), [res.impute(rho).ate().median for rho in (0, 1)]
    assert curve.to_frame()["median"].tolist() == medians
    assert curve.plot().lines[0].get_ydata().tolist() == medians
    assert "A median stands" in repr(curve)
