"""Checks, sensitivity, saving and refusals for counted rows."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.weights.frames import conversions, expand, scores

COUNTS = conversions()


def trials(data=COUNTS, formula="bought ~ arm", **options):
    return ci.Model(formula, data, control="A", **{"trials": "visitors"} | options)


@pytest.fixture(scope="module")
def pair():
    counted = scores().query("t == 1 or x < 4")
    return [
        ci.Model("y ~ t * x + tier", data, weights=n, family="poisson")
        for data, n in ((counted, "n"), (expand(counted), None))
    ]


def test_overlap_and_the_priors_count_units(pair):
    ours, theirs = (model.overlap() for model in pair)
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame())
    assert ours.share == theirs.share > 0
    assert str(ours) == str(theirs)
    assert ours.extrapolated.equals(theirs.extrapolated.groupby(level=0).first())
    ours, theirs = (model.prior_predictive(random_seed=1).to_frame() for model in pair)
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::causalimpute.MisfitWarning")
def test_checks_and_sensitivity_count_units(pair):
    ours, theirs = (model.fit(250, random_seed=1) for model in pair)
    for ask in (
        lambda res: res.check(100).to_frame(),
        lambda res: res.check(100, max_units=200).to_frame(),
        lambda res: res.prior_sensitivity().to_frame()[["mean", "sd"]],
        lambda res: ci.compare({"a": res, "b": res.thin(100)}).to_frame().drop(columns="weight"),
    ):
        pd.testing.assert_frame_equal(ask(ours), ask(theirs), rtol=1e-4)
    np.testing.assert_allclose(
        *(r.compute_log_likelihood()["log_likelihood"]["y"] for r in (ours, theirs)), 1e-5
    )
    with pytest.raises(ci.CausalImputeError, match="different"):
        ci.compare({"a": ours, "b": ci.Model("y ~ t", scores().query("t == 1 or x < 4")).fit()})


def test_the_pymc_model_has_the_expanded_frames_density(pair):
    ours, theirs = (model.pymc_model for model in pair)
    point = {name: value + 0.1 for name, value in ours.initial_point().items()}
    densities = [m.compile_logp(mode="FAST_COMPILE")(point) for m in (ours, theirs)]
    assert densities[0] == pytest.approx(densities[1])
    res = pair[0].fit(200, random_seed=1)
    assert not pair[0].results_from(res.idata).outcome_model.changed_model
    with pytest.raises(ci.CausalImputeError, match="results_from"):
        ci.from_pymc(ours, res.idata, treatment="assigned")


def test_everything_is_saved(tmp_path):
    data = COUNTS.assign(w=np.arange(1, 7), age=[20, 20, 30, 30, 55, 55])
    res = trials(data, "bought ~ arm + scale(age)", sampling_weights="w").fit(200, random_seed=1)
    res.save(tmp_path / "fit.nc", keep="os")
    loaded = ci.load(tmp_path / "fit.nc", trust_formula=True)
    assert str(loaded.summary()) == str(res.summary())
    for ask in (
        lambda r: r.ate(by="os").to_frame(),
        lambda r: r.impute(0.5).to_frame(),
        lambda r: r.predict({"age": 40}),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(res))


@pytest.mark.parametrize(
    "variant",
    [
        COUNTS.astype({"visitors": float, "bought": "Int32"}),
        COUNTS.assign(bought=COUNTS.bought / COUNTS.visitors * COUNTS.visitors),
        pd.concat([COUNTS, pd.DataFrame({"arm": ["C"], "visitors": 0, "bought": np.nan})]),
        COUNTS.groupby("arm", as_index=False)[["visitors", "bought"]].sum(),
    ],
)
def test_the_same_counts_in_another_form(variant):
    ours, theirs = (trials(data).fit(random_seed=1).ate() for data in (variant, COUNTS))
    np.testing.assert_allclose(ours.mean, theirs.mean)


def test_many_arms_in_a_row_each():
    data = pd.DataFrame({"arm": list("ABCDE"), "visitors": 1000, "bought": [50, 0, 70, 55, 1000]})
    res = trials(data).fit(200, random_seed=1)
    assert res.prob_best().idxmax() == "E"


def put(column, value):
    return COUNTS.assign(**{column: [value, *COUNTS[column][1:]]})


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("whole numbers from 0 up, but has -1", {"data": put("visitors", -1)}),
        ("missing in 1 of", {"data": put("visitors", np.nan), "missing": "drop"}),
        ("holds text", {"data": put("visitors", "1,200")}),
        ("adds up to", {"data": put("visitors", 1e15)}),
        ("exceeds trials", {"data": put("bought", 10_000)}),
        ("exceeds trials", {"data": put("visitors", 0)}),
        ("whole numbers from 0 up, but has -2", {"data": put("bought", -2)}),
        ("If it is a rate", {"data": put("bought", 0.25)}),
        (
            "sampling_weights='visitors'",
            {"data": put("visitors", 2.5), "trials": None, "weights": "visitors"},
        ),
        ("positive and finite", {"data": COUNTS.assign(w=0), "sampling_weights": "w"}),
        ("name of a column", {"trials": COUNTS.visitors}),
        ("visitors", {"trials": "visitor"}),
        ("not both", {"weights": "visitors"}),
        ("cannot be both", {"trials": "bought"}),
        ("Leave out family", {"family": "poisson"}),
        ('trials="visitors"', {"family": "binomial"}),
        ('trials="visitors"', {"formula": "bought | trials(visitors) ~ arm"}),
        ('trials="visitors"', {"formula": "cbind(bought, visitors - bought) ~ arm"}),
        ("depends on other rows", {"formula": "bought ~ arm + I(visitors - visitors.mean())"}),
    ],
)
def test_refusals(message, options):
    with pytest.raises(ci.CausalImputeError, match=message):
        trials(**options)
