"""Who complies, the inequalities, sensitivity, saving, and what is refused."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.checks.inequalities import inequalities
from causalimpute.sensitivity.scenarios import standard_scenarios
from tests.compliance.trials import VITAMIN_A, trial


def test_the_compliers_covariates(two_sided):
    data, res = two_sided
    frame = res.compliers().to_frame().set_index("stratum")
    assert frame.loc["everyone", "mean"] == pytest.approx(data.x.mean())
    for stratum, truth in data.groupby("stratum").x.mean().items():
        row = frame.loc[stratum]
        assert abs(row["mean"] - truth) < row["upper"] - row["lower"]
    assert frame.loc["complier", "lower"] > data.x.mean() > frame.loc["never", "upper"]
    assert "complier 97.5%" in repr(res.compliers())
    assert res.compliers().plot().get_title() == "Who complies"


def test_who_complies_counts_units_and_ignores_the_outcome():
    data = pd.DataFrame(
        [
            (0, 0, 0, 500),
            (0, 0, 1, 500),
            (1, 0, 0, 100),
            (1, 0, 1, 300),
            (1, 1, 0, 400),
            (1, 1, 1, 200),
        ],
        columns=["assigned", "took", "old", "n"],
    )
    data = pd.concat([data.assign(y=0), data.assign(y=1)])
    res = ci.Model("y ~ assigned + old", data, received="took", weights="n").fit(random_seed=1)
    frame = res.compliers().to_frame().set_index("stratum")
    np.testing.assert_allclose(frame["mean"], [1 / 2, 1 / 3, 3 / 4], atol=0.002)


def test_a_direct_effect_is_taken_off_the_others_outcomes(vitamin_a):
    curve, itt = vitamin_a.exclusion_sensitivity([0, 0.002, 0.01]), vitamin_a.ate().mean
    expected = (itt - 0.2 * curve.direct_effects) / 0.8
    np.testing.assert_allclose(curve.to_frame()["mean"], expected, atol=2e-5)
    tipping = vitamin_a.exclusion_sensitivity().tipping_point().value
    assert tipping == pytest.approx(vitamin_a.ate().interval()[0] / 0.2, rel=0.1)
    assert vitamin_a.exclusion_sensitivity(tipping).to_frame()["lower"].item() == pytest.approx(
        0, abs=1e-6
    )
    assert curve.tipping_point(above=0, prob=0.5).value is None
    assert "stops excluding" in repr(curve)
    assert "never- and always-takers" in curve.plot().get_xlabel()
    for bad in ([], [np.inf], "large", range(10**9)):
        with pytest.raises(ci.CausalImputeError, match="direct.effect"):
            vitamin_a.exclusion_sensitivity(bad)


def test_the_inequalities_are_balke_and_pearl_s(vitamin_a, two_sided):
    shares = vitamin_a.check(100, max_units=100).inequalities()
    expected = [74 / 11588 - 34 / 12094, 11514 / 11588 - 2385 / 12094]
    np.testing.assert_allclose(shares["estimate"], expected)
    check = two_sided[1].check(100)
    assert not check.inequalities()["violated"].any()
    assert not check.to_frame()["misfit"].any()
    assert "No share of compliers is negative" in repr(check)


def test_the_inequalities_catch_a_direct_effect_and_seldom_cry_wolf():
    def violated(data):
        design = ci.Model("y ~ assigned", data, received="took")._spec.design
        return inequalities(design)["violated"].any()

    rng = np.random.default_rng(1)
    assert violated(trial(rng, 2000, compliers=0.2, direct=1.0))
    alarms = 0
    for _ in range(25):  # compliers' outcomes lie apart, so that most inequalities are equalities
        data = trial(rng, 600, compliers=0.3)
        data["y"] += 20 * (data.stratum == "complier")
        alarms += violated(data[(data.assigned == 1) | (data.index % 5 == 0)])
    assert alarms <= 2


def test_saving_and_pickling(two_sided, vitamin_a, tmp_path):
    for res in (two_sided[1].thin(25), vitamin_a.thin(100)):
        res.save(tmp_path / "fit.nc")
        loaded = ci.load(tmp_path / "fit.nc", trust_formula=True)
        for again in (loaded, pickle.loads(pickle.dumps(res))):
            for ask in (lambda r: r.cace(), lambda r: r.strata(), lambda r: r.impute(0.5).cace()):
                np.testing.assert_allclose(ask(again).values, ask(res).values, atol=1e-12)
        assert repr(loaded.summary()) == repr(res.summary())
        assert repr(loaded.model) == repr(res.model)


def test_the_other_calls_of_a_fit(two_sided):
    data, res = two_sided
    assert res.predict(data[["x"]])["effect"].mean() == pytest.approx(res.ate("conditional").mean)
    assert res.params["complier[assigned]"] == pytest.approx(res.cace().mean, abs=0.1)
    assert set(res.idata["posterior"].data_vars) >= {"complier_beta", "share_never_beta"}
    assert res.power_sensitivity("cace").to_frame()["diagnosis"].iloc[0] == "ok"
    replicated = res.thin(50).compute_posterior_predictive()["posterior_predictive"]["y"]
    assert float(replicated.std()) == pytest.approx(data.y.std(), rel=0.05)
    assert res.thin(5).compute_prior(100)["prior"]["ate"].std() > 10 * res.ate().sd
    narrow = {"narrow": {"assigned": ci.Prior("Normal", mu=0, sigma=0.01)}}
    found = res.prior_sensitivity(narrow, "cace")["narrow"]
    assert abs(found.params["complier[assigned]"]) < 0.05
    assert found.cace().mean == pytest.approx(res.cace().mean)
    assert "priors" in found.cace().note
    with pytest.raises(ci.CausalImputeError, match="differ in received="):
        ci.compare({"mixture": res, "plain": ci.Model("y ~ assigned * x", data).fit()})
    with pytest.raises(ci.CausalImputeError, match="Each stratum"):
        _ = res.sigma


def test_standard_scenarios_vary_the_direct_effects():
    options = {"received": "took", "weights": "n", "exclusion": False}
    res = ci.Model("survived ~ assigned", VITAMIN_A, **options).fit(random_seed=1)
    scenarios = standard_scenarios(res.outcome_model.spec)[0]
    assert "flat" not in scenarios
    small = {"small": scenarios["small direct effects"]}
    assert res.prior_sensitivity(small, "cace").to_frame()["sd"].item() < 0.7 * res.cace().sd


@pytest.mark.parametrize(
    "recode",
    [
        lambda d: d.assign(took=d.took.astype(bool)),
        lambda d: d.assign(took=d.took.astype("Int64")),
        lambda d: d.assign(took=d.took.map({0: "No", 1: "Yes"}).astype("category")),
        lambda d: d.replace({name: {0: "control", 1: "drug"} for name in ("assigned", "took")}),
    ],
)
def test_ways_to_say_who_took_it(recode):
    model = ci.Model("survived ~ .", recode(VITAMIN_A), received="took", weights="n")
    np.testing.assert_array_equal(model._spec.design.rows.units.received, VITAMIN_A.took)
    assert len(model._spec.design.coefs) == 2


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"took": lambda d: 1 - d.took}, {}, "lower under assignment"),
        ({"took": 0}, {}, "No unit took"),
        ({"took": 1}, {}, "Every unit took"),
        ({"assigned": np.arange(80) % 2, "took": np.arange(80) // 40}, {}, "no compliers"),
        ({"assigned": np.arange(80) % 3}, {}, "needs two arms"),
        ({"took": lambda d: d.took * np.arange(80)}, {}, "For a dose"),
        ({"took": lambda d: d.took.mask(d.index < 3)}, {}, "Missing values in took.*not taken"),
        ({"assigned": lambda d: 1 - d.assigned}, {"control": 1}, "took is 0, as assigned is"),
        ({"y": lambda d: d.y.mask(d.took < d.assigned)}, {"missing": "impute"}, "has an outcome"),
        ({}, {"formula": "y ~ assigned + took"}, "cannot also be in the formula"),
        ({}, {"formula": "y ~ took"}, "cannot also be in the formula"),
        ({}, {"formula": "y ~ assigned + s(x)"}, "cannot be combined with received="),
        ({}, {"received": "taken"}, "took"),
        ({}, {"received": np.ones(80)}, "name of a column"),
        ({}, {"received": None, "exclusion": False}, "goes with received="),
        ({}, {"exclusion": "no"}, "True or False"),
        ({}, {"family": "semiparametric"}, "known shape"),
        ({}, {"priors": "flat"}, "no posterior"),
        ({}, {"priors": {"never": "flat"}}, "must be proper"),
        ({}, {"priors": {"always": {}}}, "no always-takers"),
        ({}, {"priors": {"ate": ci.Prior("Normal")}}, "A prior on .ate. needs"),
    ],
)
def test_refusals(change, options, message):
    data = trial(np.random.default_rng(1), 80).assign(**change)
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model(**{"formula": "y ~ assigned", "data": data, "received": "took"} | options)


def test_refusals_after_the_fit(nsw, two_sided):
    plain = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    calls = plain.cace, plain.strata, plain.compliers, plain.exclusion_sensitivity
    for call in (*calls, plain.impute(0).cace, plain.check(100).inequalities):
        with pytest.raises(ci.CausalImputeError, match="received="):
            call()
    data, res = two_sided
    with pytest.raises(ci.CausalImputeError, match=r"impute\(rho\).cace"):
        res.cace("finite")
    with pytest.raises(ci.CausalImputeError, match="in memory"):
        ci.Model("y ~ assigned", dd.from_pandas(data, 2), received="took")
