"""Several arms, groups, missing outcomes and a two-part family, all in one model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalimpute as ci

FORMULA = "spend ~ offer * age + (1 | store)"
OPTIONS = {"control": "none", "missing": "impute"}


@pytest.fixture(scope="module")
def trial():
    rng, n = np.random.default_rng(0), 900
    arm, store, age = rng.integers(3, size=n), rng.integers(15, size=n), rng.uniform(20, 60, n)
    level = rng.normal(0, 0.4, 15)[store] + (age - 40) / 50
    buys = special.ndtr(rng.standard_normal(n))[:, None] < special.expit(
        level[:, None] + [0, 0.5, 1]
    )
    table = buys * np.exp((3 + level + 0.5 * rng.standard_normal(n))[:, None] + [0, 0.1, 0.4])
    data = pd.DataFrame(
        {
            "spend": np.where(rng.random(n) < 0.1, np.nan, table[np.arange(n), arm]),
            "offer": np.array(["none", "coupon", "gift"])[arm],
            "age": age,
            "store": [f"s{j}" for j in store],
        },
        index=pd.MultiIndex.from_arrays([np.arange(n) // 30, np.arange(n) % 30]),
    )
    model = ci.Model(FORMULA, data, family="hurdle_lognormal", **OPTIONS)
    truth = (table[:, 1:] - table[:, :1]).mean(axis=0)
    return data, model, model.fit(random_seed=1).thin(100), truth


def test_effects_find_the_truth(trial):
    data, _, res, truth = trial
    imp = res.impute(0.8)
    for effect in (res.ate(), res.ate("conditional"), imp.ate()):
        assert (np.abs(effect.mean - truth) < 3.5 * effect.sd).all()
    assert res.prob_best().idxmax() == imp.prob_best().idxmax() == "gift"
    weights = data.store.value_counts(normalize=True).sort_index().values
    np.testing.assert_allclose(imp.ate(by="store").values @ weights, imp.ate().values)
    np.testing.assert_allclose(
        res.ate("conditional", by="store").values @ weights, res.ate("conditional").values
    )
    assert res.ate(shift={"gift": -1}).mean["gift"] < res.ate().mean["gift"]
    assert list(res.random_effects().coords["term"]) == ["Intercept", "hurdle[Intercept]"]


def test_saved_and_pickled_results_are_the_same(trial, tmp_path):
    data, _, res, _ = trial
    res.save(tmp_path / "trial.nc")
    loaded = ci.load(tmp_path / "trial.nc", trust_formula=True)
    for copy in (loaded, pickle.loads(pickle.dumps(res))):
        assert str(copy.summary()) == str(res.summary())
        frames = [r.impute(-0.3, shift={"none": 1}).to_frame() for r in (copy, res)]
        pd.testing.assert_frame_equal(*frames)
        pd.testing.assert_frame_equal(copy.predict(data.head()), res.predict(data.head()))


def test_every_analysis_reports_and_plots(trial):
    data, model, res, _ = trial
    sceptical = {"sceptical": {"offer": ci.Prior("Normal", sigma=0.01)}}
    other = ci.Model(FORMULA, data, **OPTIONS).fit(100, random_seed=1)
    for analysis in (
        res.rho_sensitivity([0, 1], ["ate", "qte"]),
        other.prior_sensitivity(sceptical, rho=[0, 1]),
        res.power_sensitivity(rho=0.5),
        res.check(),
        model.overlap(),
        model.prior_predictive(),
        ci.compare({"two-part": res, "gaussian": other}),
        res.effect_curve("age"),
        res.impute(ci.Prior("Beta", alpha=2, beta=2)).qte(by=data.age > 40),
    ):
        assert len(analysis.to_frame())
        assert "<table>" in analysis._repr_html_()
        analysis.plot().figure.canvas.draw()
    imp = res.impute(0.5)
    assert len(imp.plot_missing(data.index[:3]).get_yticks()) == 3
    assert imp.plot_units().get_xlabel() == "effect on spend"
