import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import causalimpute as ci
from tests.experiments import experiment
from tests.monte_carlo import SIGMAS, assert_moments, assert_rate


def lose(data, rate):
    """Treated units with a large x drop out most: missing at random, not completely."""
    chance = rate * (1 + data.treat) * (data.x > 0)
    return data.assign(y=data.y.mask(np.random.default_rng(1).random(len(data)) < chance))


@pytest.fixture(scope="module")
def data():
    return lose(experiment("gaussian", n=2000), 0.4)


@pytest.fixture(scope="module")
def res(data):
    return ci.Model("y ~ treat * x", data, missing="impute").fit(250, random_seed=1)


def test_units_without_an_outcome_stay_and_are_covered(data, res):
    lost, frame = data.y.isna(), res.impute(0.6).to_frame()
    assert res.nobs == len(frame) == 2000
    for name, truth in [("y0", data.y0), ("y1", data.y1), ("effect", data.y1 - data.y0)]:
        assert_rate(truth.between(frame[f"{name}_lower"], frame[f"{name}_upper"])[lost], 0.95)
    effect = res.impute(0.6).ate()
    assert abs(effect.mean - (data.y1 - data.y0).mean()) < 3.5 * effect.sd
    assert effect.mean == pytest.approx(frame.effect.mean())
    assert res.resid.isna().equals(lost)
    counts = lost.groupby(data.treat).sum()
    assert f"0: {counts[0]} ({counts[0] / 1000:.1%}); 1: {counts[1]}" in str(res.summary(rho=0))
    assert res.idata.observed_data.sizes["unit"] == (~lost).sum()


def test_a_shift_moves_the_effect_by_the_attrition_rate(data, res):
    shift, rate = {0: 0.5, 1: -2.0}, data.y.isna().groupby(data.treat).mean()
    expected = rate[1] * shift[1] - rate[0] * shift[0]
    np.testing.assert_allclose(
        res.ate("conditional", shift=shift).draws - res.ate("conditional").draws, expected
    )
    for moved in (
        res.ate(shift=shift).draws - res.ate().draws,
        res.impute(0.5, shift=shift).ate().draws - res.impute(0.5).ate().draws,
    ):
        assert_moments(moved, expected, float(moved.std()))
    smooth = [res.impute(0.5, noise=False, shift=s) for s in (shift, None)]
    np.testing.assert_allclose(smooth[0].ate().draws - smooth[1].ate().draws, expected)
    change = res.impute(0.5, shift=shift).to_frame().y1 - res.impute(0.5).to_frame().y1
    np.testing.assert_allclose(
        change[data.treat == 1], -2.0 * data.y.isna()[data.treat == 1], atol=1e-9
    )


def test_a_large_shift_makes_every_dropout_a_failure():
    data = lose(experiment("bernoulli"), 0.3)
    res = ci.Model("y ~ treat * x", data, missing="impute").fit(random_seed=1).thin(100)
    frame = res.impute(0.5, shift={1: -40}).to_frame()
    assert (frame.y1[data.y.isna() & (data.treat == 1)] == 0).all()
    assert res.ate(shift={1: -40}).mean < res.ate().mean - 0.15


def test_a_shift_needs_missing_outcomes(fitted, res):
    with pytest.raises(ci.CausalImputeError, match='missing="impute"'):
        fitted("gaussian").res.impute(0, shift={1: 1})
    with pytest.raises(ci.CausalImputeError, match="Unknown arm"):
        res.ate(shift={"treated": 1})


def test_subgroups_shift_by_their_own_attrition(data, res):
    by, treated = data.x > 0, data[data.treat == 1]
    moved = res.ate("conditional", by=by, shift={1: -1}).mean - res.ate("conditional", by=by).mean
    np.testing.assert_allclose(moved, -treated.y.isna().groupby(by).mean(), atol=1e-12)


def test_a_right_chance_of_leaving_mends_a_wrong_regression():
    rng, size = np.random.default_rng(0), 20_000
    data = pd.DataFrame({"treat": np.arange(size) % 2, "x": rng.normal(size=size)})
    data["seen"] = 1 * (rng.random(size) > data.treat * special.expit(data.x - 1))
    data["y"] = (data.x**2 + data.treat + rng.normal(size=size)).where(data.seen == 1)
    effect = ci.Model("y ~ treat + x", data, missing="impute").fit(random_seed=1).ate()

    treated = data[data.treat == 1]
    weights = 1 / smf.logit("seen ~ x", treated).fit(disp=0).predict(treated)
    one = smf.wls("y ~ x", treated, weights=weights).fit().predict(data).mean()
    zero = smf.ols("y ~ x", data[data.treat == 0]).fit().predict(data).mean()
    assert abs(effect.mean - (one - zero)) < SIGMAS * effect.sd / np.sqrt(len(effect.values))
    assert abs(effect.mean - 1) < SIGMAS * effect.sd
    assert smf.ols("y ~ treat * x", data).fit().params["treat"] < 1 - SIGMAS * effect.sd
