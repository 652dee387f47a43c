"""Scores, weighted balance and effective sizes, and what the summary makes of them."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.calibration.observational import LINEAR, Confounded


@pytest.fixture(scope="module")
def cells():
    """A fifth are treated in a group of 1,000, and four fifths in one of 500."""
    counts = {"g": [0, 0, 1, 1], "t": [0, 1, 0, 1], "p": [0.8, 0.2, 0.2, 0.8]}
    frame = pd.DataFrame(counts).loc[np.repeat(range(4), [800, 200, 100, 400])]
    return frame.assign(y=np.random.default_rng(1).normal(size=1500)).set_axis(range(1, 1501))


@pytest.fixture(scope="module")
def far_controls():
    """The treated all have look-alikes, but most controls have none."""
    rng = np.random.default_rng(2)
    x, t = np.r_[rng.normal(size=800), rng.normal(6, 2, 3000)], np.arange(3800) < 200
    return pd.DataFrame({"x": x, "t": 1 * t, "y": t + x**2 / 4 + rng.normal(size=3800)})


@pytest.mark.parametrize("options", [{"propensity": True}, {"known_propensity": "p"}])
def test_by_hand(cells, options):
    found = ci.Model("y ~ t + g", cells, treatment="t", **options).overlap()
    pd.testing.assert_series_equal(found.scores, 0.2 + 0.6 * cells.g, check_names=False, atol=2e-3)
    np.testing.assert_allclose(found.scores_by_arm()["median"], [0.2, 0.8], atol=2e-3)
    sizes = found.effective_sizes()["effective"]
    assert sizes["ATE", 1] == pytest.approx(1500**2 / (200 * 5**2 + 400 * 1.25**2), rel=0.01)
    assert sizes["ATT", 0] == pytest.approx(600**2 / (800 * 0.25**2 + 100 * 4**2), rel=0.01)
    assert sizes["ATT", 1] == pytest.approx(600)
    balance = found.to_frame().loc["g"]
    assert balance["normalized_difference"] > 1
    assert balance.filter(like="weighted").abs().max() < 0.01
    assert found.weights("att").iloc[[0, 1000]].tolist() == pytest.approx([0.375, 6], rel=0.01)


def test_covariates_of_the_propensity_and_of_surfaces_are_compared(cells):
    data = cells.assign(x=np.arange(1500.0) % 50)
    found = ci.Model("y ~ t * flex(x)", data, treatment="t", propensity="g").overlap()
    assert found.to_frame().index.tolist() == ["x", "g"]


def test_the_summary_leads_with_what_the_data_support(far_controls):
    res = ci.Model("y ~ t * x", far_controls, propensity=True).fit(random_seed=1)
    summary = res.summary()
    assert list(summary.tables["Effect on y"].index[:2]) == ["Population ATT", "Population ATE"]
    assert sum("The data support the ATT: report att()" in note for note in summary.notes) == 1
    assert "unlike any with t=1" in res.ate().note
    assert abs(res.att().mean - 1) < 3.5 * res.att().sd
    assert not res.att().note

    mirrored = far_controls.assign(t=1 - far_controls.t)
    res = ci.Model("y ~ t * x", mirrored, propensity=True).fit(random_seed=1)
    assert res.summary().tables["Effect on y"].index[0] == "Population ATC"


def test_extreme_weights_are_named():
    rng = np.random.default_rng(3)
    chance = np.where(np.arange(4000) < 2000, 0.5, 0.005)
    t = rng.random(4000) < chance
    data = pd.DataFrame({"t": t, "p": np.where(t, chance, 1 - chance), "y": rng.normal(size=4000)})
    note = ci.Model("y ~ t", data, known_propensity="p").fit(random_seed=1).ate().note
    assert "rests on a few extreme weights" in note
    assert "report att()" in note


def test_separated_arms_support_nothing():
    x = np.linspace(-1, 1, 400)
    data = pd.DataFrame({"x": x, "t": x > 0, "y": np.random.default_rng(4).normal(size=400)})
    res = ci.Model("y ~ t * x", data, propensity=True).fit(random_seed=1)
    assert all("No average" in effect().note for effect in (res.ate, res.att, res.atc))


def test_good_overlap_has_no_caveat():
    data = Confounded().draw(np.random.default_rng(5))
    res = ci.Model(LINEAR, data, propensity=True).fit(random_seed=1)
    assert list(res.to_frame().index) == ["Population ATE", "Population ATT"]
    assert not res.ate().note


def test_plots_show_the_scores_and_each_weighting(far_controls):
    found = ci.Model("y ~ t * x", far_controls, propensity=True).overlap()
    totals = [patch.get_data().values.sum() for patch in found.plot_scores().patches]
    assert totals == pytest.approx([-1, 1])
    assert len(found.plot().get_legend().get_texts()) == 4


def test_scores_need_a_propensity(cells):
    with pytest.raises(ci.CausalImputeError, match="propensity=True"):
        ci.Model("y ~ t + g", cells, treatment="t").overlap().effective_sizes()
