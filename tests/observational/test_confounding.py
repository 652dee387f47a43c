"""Hidden bias, against a confounder that we hide ourselves."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalimpute as ci


def study(size):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(size, 3)), columns=["x", "u", "idle"])
    data["t"] = rng.random(size) < special.expit(0.5 * data.x + 0.8 * data.u - 1)
    data["y0"] = data.x + data.u + rng.normal(size=size)
    return data.assign(y=data.y0 + 0.5 * data.t)


def fit(formula, data, **options):
    return ci.Model(formula, data, treatment="t", **{"propensity": True} | options).fit(
        random_seed=1
    )


@pytest.fixture(scope="module")
def res():
    return fit("y ~ t * (x + u + idle)", study(4000))


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_the_true_bias_gives_the_true_effect(estimand):
    data = study(20_000)
    # How far the treated's untreated outcomes lie above those of controls with the same x.
    bins = data.groupby([pd.qcut(data.x, 40), "t"], observed=True).y0.mean().unstack()
    effect = fit("y ~ t * x", data).confounding_sensitivity(estimand)
    assert effect.at(0).mean > 1
    mended = effect.at((bins[True] - bins[False]).mean())
    assert abs(mended.mean - 0.5) < 3 * mended.sd


@pytest.mark.parametrize(("size", "propensity"), [(4000, "x + u"), (4000, None), (60_000, True)])
def test_a_yardstick_is_what_hiding_the_covariate_does(size, propensity):
    data = study(size)
    full = fit("y ~ t * (x + u + I(u**2) + idle)", data, propensity=propensity)
    without = fit("y ~ t * (x + idle)", data, propensity=propensity and "x + idle")
    found, bias = (
        full.confounding_sensitivity("att").yardsticks,
        without.att().mean - full.att().mean,
    )
    assert found.index.tolist() == ["u", "x", "idle", "(all together)"]
    assert found["u"] == pytest.approx(bias, abs=0.03)
    raw = data.groupby("t").y.mean().diff().iloc[1]
    assert found["(all together)"] == pytest.approx(raw - full.att().mean, abs=0.06)


def test_tipping_points_are_ends_of_intervals(res):
    curve, effect = res.confounding_sensitivity(biases=[0, 0.01]), res.ate()
    assert curve.tipping_point().value == pytest.approx(effect.interval()[0], abs=1e-5)
    above = curve.tipping_point(above=0.2, prob=0.9).value
    assert above == pytest.approx(effect.interval(0.8)[0] - 0.2, abs=1e-3)
    failed = curve.tipping_point(below=0)
    assert (failed.holds, failed.value) == (False, None)
    assert curve.to_frame()["mean"].tolist() == pytest.approx([effect.mean, effect.mean - 0.01])


def test_a_harmful_effect_is_explained_by_a_negative_bias():
    res = fit("I(-y) ~ t * (x + u)", study(4000))
    curve = res.confounding_sensitivity()
    assert curve.tipping_point().value == pytest.approx(res.ate().interval()[1], abs=1e-5)
    assert curve.to_frame()["lower"].max() > 0
    assert "the tipping point, -0." in curve.plot().texts[0].get_text()


def test_arms_are_compared_in_pairs():
    data = study(3000).assign(t=lambda d: d.t * (1 + (d.idle > 0)))
    res = fit("y ~ t * (x + u)", data)
    assert res.confounding_sensitivity(arm=2, versus=1).at(0).mean == res.contrast(2, 1).mean
    with pytest.raises(ci.CausalImputeError, match="one arm="):
        res.confounding_sensitivity()


def test_dask_has_the_curve_without_yardsticks():
    import dask.dataframe as dd

    res = fit("y ~ t * (x + u)", dd.from_pandas(study(2000), 2), propensity=None)
    curve = res.confounding_sensitivity()
    assert curve.yardsticks.empty
    assert "reaches zero at a bias of 0." in str(curve)


@pytest.mark.parametrize("arguments", [["qte"], ["ate", []], ["ate", ["big"]], ["ate", [np.inf]]])
def test_refusals(res, arguments):
    with pytest.raises(ci.CausalImputeError):
        res.confounding_sensitivity(*arguments)


def test_a_product_that_vanishes_with_a_covariate_does_not_spoil_its_yardstick():
    """What is left of the score is then a line, and must not act as a dummy for its extremes."""
    rng = np.random.default_rng(2)
    for _ in range(8):
        data = pd.DataFrame({"u": rng.normal(size=600), "x": rng.exponential(size=600) - 1})
        data["t"] = rng.random(600) < special.expit(data.u + data.u * data.x)
        data["y"] = data.u + data.x + data.t + rng.normal(size=600)
        full, without = fit("y ~ t * (x + u)", data), fit("y ~ t * x", data, propensity="x")
        hidden = without.ate().mean - full.ate().mean
        assert full.confounding_sensitivity().yardsticks["u"] == pytest.approx(hidden, abs=0.05)
