"""The third rung: strata and outcomes of single units."""

import numpy as np
import pytest

import causalimpute as ci
from causalimpute.imputation import binary
from tests.compliance.trials import VITAMIN_A, trial
from tests.monte_carlo import assert_moments, assert_rate


def test_the_cace_is_the_mean_of_the_effects_that_are_not_zero(two_sided):
    data, res = two_sided
    imp = res.thin(50).impute(0.5)
    effects = imp.effects.values.reshape(-1, len(data))
    assert not effects[:, data.took != data.assigned].any()
    np.testing.assert_allclose(imp.cace().values, effects.sum(1) / np.count_nonzero(effects, 1))
    np.testing.assert_allclose(imp.ate().values, effects.mean(axis=1))
    high = effects[:, data.side == "high"]
    found = imp.cace(by="side").sel(side="high").values
    np.testing.assert_allclose(found, high.sum(1) / np.count_nonzero(high, 1))
    own = np.where(data.assigned, imp.y1, imp.y0)
    np.testing.assert_array_equal(own, np.broadcast_to(data.y, own.shape))


def test_each_unit_s_probabilities(two_sided):
    data, res = two_sided
    imp = res.impute(0.5)
    frame = imp.to_frame()
    np.testing.assert_allclose(frame.filter(like="prob_").sum(axis=1), 1)
    assert (frame.prob_never[data.took < data.assigned] == 1).all()
    assert (frame.prob_always[data.took > data.assigned] == 1).all()
    np.testing.assert_allclose(
        (imp.effects != 0).mean(("chain", "draw")), frame.prob_complier, atol=0.06
    )
    for likely in (frame.prob_complier > 0.8, frame.prob_complier.between(0.01, 0.8)):
        assert_rate(data.stratum[likely] == "complier", frame.prob_complier[likely].mean())


def test_conditional_means_and_rho(two_sided):
    res = two_sided[1].thin(200)
    noisy, smooth = (res.impute(0.3, noise=noise).cace() for noise in (True, False))
    assert smooth.mean == pytest.approx(noisy.mean, abs=0.15 * noisy.sd)
    assert smooth.sd < noisy.sd < res.impute(1).cace().sd
    curve = res.rho_sensitivity([0.3], "cace").to_frame()
    assert curve["mean"].item() == pytest.approx(noisy.mean)


def test_missing_outcomes_keep_the_exclusion_and_take_a_shift():
    data = trial(np.random.default_rng(1), 300)
    data.loc[::5, "y"] = np.nan
    res = ci.Model("y ~ assigned", data, received="took", missing="impute").fit(random_seed=1)
    res = res.thin(100)
    assert not res.impute(0.5).effects.values[..., data.took < data.assigned].any()
    plain, shifted = (res.impute(0.5, shift=shift).cace().mean for shift in (None, {1: -1.0}))
    assert shifted - plain == pytest.approx(-data.y[data.assigned == 1].isna().mean(), abs=0.05)


def test_without_exclusion_the_others_have_effects():
    data = trial(np.random.default_rng(2), 300, compliers=0.7, direct=-0.5)
    model = ci.Model("y ~ assigned + x", data, received="took", exclusion=False, variance="pooled")
    imp = model.fit(random_seed=1).thin(50).impute(0.5)
    assert imp.effects.values[..., data.took < data.assigned].all()


@pytest.mark.parametrize("exclusion", [True, False])
def test_counting_patterns_agrees_with_imputing_units(exclusion, monkeypatch):
    data = VITAMIN_A.assign(n=[70, 130, 30, 40, 20, 110])
    options = {"received": "took", "weights": "n", "exclusion": exclusion}
    res = ci.Model("survived ~ assigned", data, **options).fit(random_seed=1)
    counted = res.impute(0.6)
    assert counted.averages_skip_units
    summed = counted.estimand(lambda y0, y1: (y1 - y0).mean(axis=-1))
    np.testing.assert_allclose(counted.ate().values, summed.values, atol=1e-12)
    expected = counted.cace(), counted.share_above()
    monkeypatch.setattr(binary, "LEAST_UNITS", 10**9)
    singly = res.impute(0.6)
    assert not singly.averages_skip_units
    for found, other in zip((singly.cace(), singly.share_above()), expected):
        assert_moments(found.draws, other.mean, other.sd, 4000)
