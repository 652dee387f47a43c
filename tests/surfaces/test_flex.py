"""flex(): known surfaces, the average effect, doubt where data are lacking, and saving."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import digamma, expit, polygamma

import causalimpute as ci
from causalimpute.effects import surfaces
from causalimpute.effects.augmented import held_out_predictions
from causalimpute.effects.expected import arm_mean
from causalimpute.inference import gibbs
from causalimpute.inference.convergence import diagnose
from causalimpute.parallel import pytensor_lock
from causalimpute.surfaces import search
from tests.monte_carlo import assert_moments
from tests.surfaces.studies import study

pytestmark = pytest.mark.filterwarnings("ignore::causalimpute.ConvergenceWarning")
FORMULA = "y ~ z * flex(.)"


def fit(data, formula=FORMULA, **options):
    return ci.Model(formula, data, **options).fit(150, 2, random_seed=1)


def coverage(units, truth):
    return np.mean((units.effect_lower <= truth) & (truth <= units.effect_upper))


@pytest.fixture(scope="module")
def steps():
    data, truth = study("steps", 1500, 1)
    model = ci.Model(FORMULA, data, propensity=True)
    return model, model.fit(random_seed=1), data, truth


def test_it_removes_confounding_that_a_linear_model_leaves(steps):
    _, res, data, truth = steps
    linear = ci.Model("y ~ z * (a + b + c + d)", data).fit(random_seed=1).params["z"]
    assert linear - truth.mean() > 0.5
    for ate in res.ate(), res.ate("conditional"):
        assert abs(ate.mean - truth.mean()) < 3 * ate.sd < 0.25
    assert res.params["z"] == pytest.approx(res.ate("conditional").mean)


def test_it_predicts_new_units_effects(steps):
    new, truth = study("steps", 500, 2)
    units = steps[1].predict(new.drop(columns=["y", "z"]))
    assert np.sqrt(np.mean((units.effect - truth) ** 2)) < 0.3  # the effects' SD is 1
    assert coverage(units, truth) > 0.88


def test_the_chains_agree_on_the_average_effects(steps):
    draws = [np.ravel(f("conditional").draws) for f in (steps[1].ate, steps[1].att)]
    table = diagnose(np.column_stack(draws), 4)
    assert table.r_hat.max() < 1.01
    assert table.ess.min() > 1000


def test_importance_is_each_covariates_total_effect(steps):
    found = steps[1].importance()
    baseline, effect = (found.to_frame().loc[part, "mean"] for part in ("baseline", "effect"))
    assert baseline["a"] == pytest.approx(2 * np.sqrt(0.309 * 0.691), abs=0.15)
    assert baseline[["b", "c"]].to_numpy() == pytest.approx(1.5, abs=0.2)
    assert effect["d"] == pytest.approx(1, abs=0.15)
    assert max(baseline.drop(list("abc")).max(), effect.drop("d").max()) < 0.2
    assert "(propensity score)" in repr(found)
    assert found.plot().get_title() == "What moves y"


def test_it_saves_and_loads(steps, tmp_path):
    _, res, data, _ = steps
    res = res.thin(50)
    res.save(tmp_path / "fit.nc")
    loaded = ci.load(tmp_path / "fit.nc")
    assert loaded.att().mean == res.att().mean
    assert loaded.impute(0.5).ate().mean == res.impute(0.5).ate().mean
    assert loaded.importance().to_frame().equals(res.importance().to_frame())
    trusted = ci.load(tmp_path / "fit.nc", trust_formula=True)
    assert trusted.predict(data.head()).equals(res.predict(data.head()))


def test_the_pymc_model_has_the_same_likelihood(steps):
    model, res = steps[0].pymc_model, steps[1].thin(1)
    values = {n: res.outcome_model.run.values[n][0] for n in ("beta", "sigma", "surface1_coef")}
    _, _, mean, _ = model["y"].owner.inputs
    given = {model[name]: values[name] for name in ("beta", "surface1_coef")}
    with pytensor_lock:
        found = mean.eval(given, mode="FAST_COMPILE")
    rows = res.outcome_model.design.rows
    by_arm = [arm_mean(res.outcome_model, rows.units, k)[0] for k in (0, 1)]
    assert np.allclose(found, np.where(rows.arm, by_arm[1], by_arm[0]))


def test_a_constant_effect_is_kept_constant_and_is_not_shrunk():
    data, _ = study("friedman", 1000, 1)
    a, b = data.a, data.b
    noise = np.random.default_rng(0).normal(size=len(data))
    res = fit(data.assign(y=10 * np.sin(np.pi * a * b) + 20 * data.z + noise))
    assert res.predict().effect.std() < 0.2
    assert abs(res.params["z"] - 20) < 3 * res.bse["z"] < 0.3


def test_doubt_grows_where_an_arm_has_no_data():
    rng = np.random.default_rng(4)
    x = rng.uniform(-2, 2, 1000)
    z = 1 * (rng.random(1000) < 0.5 * (x < 0))
    data = pd.DataFrame({"x": x, "z": z, "y": np.sin(2 * x) + z + 0.5 * rng.normal(size=1000)})
    found = fit(data).predict(pd.DataFrame({"x": [-1, 0.7, 1.9]}))
    control, treated = (found[f"y{k}_upper"] - found[f"y{k}_lower"] for k in (0, 1))
    assert treated[2] > treated[1] > 1.5 * treated[0]
    assert treated[2] > 2 * control[2]


def test_a_third_arm_and_a_categorical_have_effects_of_their_own():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"z": rng.integers(0, 3, 900), "g": rng.choice(list("abcd"), 900)})
    effect = 3.0 * (data.g == "a")  # the reference level
    data = data.assign(x=rng.normal(size=900), y=(data.z == 2) * effect + rng.normal(size=900))
    units = fit(data, treatment="z").predict()
    assert np.sqrt(np.mean((units["effect[2]"] - effect) ** 2)) < 0.3
    assert np.sqrt(np.mean(units["effect[1]"] ** 2)) < 0.25


def test_a_binary_outcomes_effects_are_found():
    data, truth = study("binary", 1500, 1)
    res = ci.Model(FORMULA, data, propensity=True).fit(400, 2, random_seed=1)
    ate = res.ate("conditional")
    assert abs(ate.mean - truth.mean()) < 3 * ate.sd
    assert coverage(res.predict(), truth) > 0.85


@pytest.mark.parametrize(
    ("size", "rate", "patches"),
    [
        (300, lambda a: np.exp(-3.5 + a), {}),
        (200, lambda a: np.exp(6 + 3 * a), {}),
        (1500, lambda a: np.exp(-4.5 + a / 2), {"_PILOT_ROWS": 100, "_REMAINDER_ROWS": 400}),
    ],
    ids=["few events", "counts of every size", "pilots that see hardly an event"],
)
def test_an_arms_expected_events_have_their_exact_posterior(size, rate, patches, monkeypatch):
    """With a flat prior on its level, that is a gamma distribution, whatever the surface."""
    for name, value in patches.items():
        monkeypatch.setattr(gibbs, name, value)
    rng = np.random.default_rng(10)
    data = pd.DataFrame({"a": rng.normal(size=size), "z": np.arange(size) % 2})
    data["y"] = rng.poisson(rate(data.a))
    model = ci.Model(FORMULA, data, family="poisson", priors="flat")
    found = model.fit(400, 2, random_seed=1).outcome_model
    for arm, events in data.groupby("z").y.sum().items():
        expected = arm_mean(found, found.design.rows.units, arm) @ (data.z == arm)
        assert_moments(
            np.log(expected).reshape(2, -1), digamma(events), polygamma(1, events) ** 0.5
        )


def test_counts_too_varied_for_the_poisson_are_pointed_out():
    rng = np.random.default_rng(11)
    data = pd.DataFrame({"a": rng.normal(size=120), "z": np.arange(120) % 2})
    with pytest.warns(ci.CausalImputeWarning, match="fitting its noise"):
        ci.Model(FORMULA, data.assign(y=rng.poisson(rng.exponential(20, 120))), family="poisson")


def test_a_rare_event_that_is_common_in_one_corner_is_found():
    rng = np.random.default_rng(6)
    data = pd.DataFrame(rng.uniform(size=(4000, 2)), columns=["a", "b"])
    data["z"], corner = rng.integers(0, 2, 4000), (data.a > 0.8) & (data.b > 0.8)
    data["y"] = 1 * (rng.random(4000) < np.where(corner, 0.8, 0.01))
    fitted = fit(data).fittedvalues
    assert fitted[corner].mean() == pytest.approx(data.y[corner].mean(), abs=0.06)
    assert fitted[~corner].mean() == pytest.approx(data.y[~corner].mean(), abs=0.003)


@pytest.mark.parametrize("family", ["poisson", "hurdle_lognormal"])
def test_means_over_a_sample_of_units_are_those_over_all(family, monkeypatch):
    rng = np.random.default_rng(7)
    data = pd.DataFrame({"x": rng.normal(size=1200), "z": rng.integers(0, 2, 1200)})
    mean = np.exp(1 + np.sin(2 * data.x) + 0.5 * data.z)
    amount = mean * rng.lognormal(0, 0.5, 1200) * (rng.random(1200) < expit(data.x))
    res = fit(data.assign(y=rng.poisson(mean) if family == "poisson" else amount), family=family)
    units = res.outcome_model.design.rows.units
    exact = np.subtract(*(arm_mean(res.outcome_model, units, k).mean(axis=1) for k in (1, 0)))
    monkeypatch.setattr(surfaces, "_EXACT_UNITS", 500)
    found = np.ravel(res.ate("conditional").draws)
    assert 0 < np.std(found - exact) < 0.05 * exact.std()


def test_held_out_predictions_err_as_those_of_new_units_do():
    """With forty covariates in 120 units, the plain residuals are far too small."""
    rng = np.random.default_rng(8)
    x = pd.DataFrame(rng.normal(size=(2120, 40))).add_prefix("x")
    data = x.assign(z=np.arange(2120) % 2, y=0.3 * x.sum(axis=1) + rng.normal(size=2120))
    old, new = data[:120], data[120:]
    res = fit(old)
    held_out = held_out_predictions(res.outcome_model)[np.arange(120), old.z]
    error = np.std(new.y - res.predict(new)[["y0", "y1"]].to_numpy()[np.arange(2000), new.z])
    assert np.std(old.y - held_out) == pytest.approx(error, rel=0.2)
    assert res.resid.std() < 0.75 * error


def test_weights_and_missing_outcomes_are_those_of_the_expanded_frame():
    data = study("steps", 300, 3)[0][["a", "d", "z", "y"]]
    data, count = data.assign(y=data.y.where(data.a < 1.5)), 1 + np.arange(300) % 3
    counted = fit(data.assign(n=count), weights="n", missing="impute")
    expanded = fit(data.loc[data.index.repeat(count)], missing="impute")
    for target in "population", "conditional":
        first, second = counted.ate(target), expanded.ate(target)
        assert first.mean == pytest.approx(second.mean, abs=0.3 * second.sd)
        assert first.sd == pytest.approx(second.sd, rel=0.2)
    assert counted.params["z"] == pytest.approx(counted.ate("conditional").mean)


def test_the_units_of_measurement_change_nothing():
    data = study("steps", 300, 4)[0][["a", "d", "z", "y"]]
    plain = fit(data).ate()
    scaled = fit(data.assign(y=1e9 * data.y + 1e12, a=1e-7 * data.a + 1e-3)).ate()
    assert scaled.mean / 1e9 == pytest.approx(plain.mean, abs=0.3 * plain.sd)


def test_a_small_arm_is_not_lost_in_the_searchs_samples(monkeypatch):
    monkeypatch.setattr(search, "_FIRST_ROWS", 60)
    rng = np.random.default_rng(9)
    data = pd.DataFrame({"x": rng.normal(size=3000), "z": 1 * (np.arange(3000) < 12)})
    ate = fit(data.assign(y=3 * (data.x > 0) + 2 * data.z + rng.normal(size=3000))).ate()
    assert abs(ate.mean - 2) < 3 * ate.sd < 1.5


def test_a_smooth_beside_it_draws_its_scale_often_enough_to_be_judged():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200), "z": [0, 1] * 100})
    data["y"] = np.sin(2 * data.a) + np.abs(data.b) + data.z + rng.normal(0, 0.5, 200)
    scale = fit(data, "y ~ z + s(a) + flex(b)").outcome_model.run.values["surface1_sd"]
    assert diagnose(scale, 2)["ess"].min() > 40
