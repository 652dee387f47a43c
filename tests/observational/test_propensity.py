"""The model of assignment, and the doubly robust effects that it gives."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import causalimpute as ci
from tests.calibration.observational import LINEAR, STUDIES, WAVY, Confounded, simulate_study
from tests.monte_carlo import assert_rate

WAVES = Confounded(20_000, outcome_wave=1.5, assignment_wave=0.8)


@pytest.fixture(scope="module")
def data():
    return Confounded(2000, outcome_wave=1.5).draw(np.random.default_rng(1))


@pytest.fixture(scope="module")
def waves():
    return WAVES.draw(np.random.default_rng(2))


def fit(formula, data, **options):
    return ci.Model(formula, data, treatment="t", **options).fit(random_seed=1)


def errors(res, truth):
    """In posterior SDs."""
    found = {name: getattr(res, name)() for name in truth}
    return np.array([(e.mean - truth[name]) / e.sd for name, e in found.items()])


def three_arms(rng, size=6000):
    x = rng.normal(size=size)
    chance = special.softmax(np.outer(x, [0, 0.7, -0.5]), axis=1)
    t = (rng.random(size)[:, None] > chance.cumsum(axis=1)).sum(axis=1)
    y = 2 * np.tanh(2 * x) + t * (1 + x) + rng.normal(size=size)
    return pd.DataFrame({"x": x, "t": t, "y": y, "p": chance[np.arange(size), t]})


def test_scores_are_logistic_regressions(data):
    scores = ci.Model("y ~ t", data, propensity="x * z").overlap().scores
    np.testing.assert_allclose(
        scores, smf.logit("t ~ x * z", data).fit(disp=0).predict(), atol=1e-3
    )
    several = three_arms(np.random.default_rng(3))
    scores = ci.Model("y ~ t", several, treatment="t", propensity="x").overlap().scores
    np.testing.assert_allclose(
        scores, smf.mnlogit("t ~ x", several).fit(disp=0).predict(), atol=1e-3
    )


@pytest.mark.parametrize("name", ["ate", "att", "atc"])
def test_the_estimate_is_that_of_weighted_least_squares(data, name):
    chance = smf.logit("t ~ x + z", data).fit(disp=0).predict()
    share = {"ate": 1, "att": chance, "atc": 1 - chance}[name]
    weights = share / np.where(data.t, chance, 1 - chance)
    target = data[{"ate": data.t >= 0, "att": data.t == 1, "atc": data.t == 0}[name]]
    centred = data.assign(x=data.x - target.x.mean(), z=data.z - target.z.mean())
    expected = smf.wls(LINEAR, centred, weights=weights).fit(cov_type="HC3")
    found = getattr(fit(LINEAR, data, propensity="x + z"), name)()
    assert found.mean == pytest.approx(expected.params["t"], abs=0.02 * found.sd)
    assert found.sd == pytest.approx(expected.bse["t"], rel=0.08)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (LINEAR, {"propensity": "x + z + np.cos(2 * x)"}),
        (WAVY, {"propensity": "x + z"}),
        (LINEAR, {"propensity": True}),
        ("y ~ t", {"known_propensity": "p"}),
    ],
)
def test_one_right_model_is_enough(waves, formula, options):
    assert np.abs(errors(fit(formula, waves, **options), WAVES.truth)).max() < 3.5


def test_two_wrong_models_are_not(waves):
    assert errors(fit(LINEAR, waves, propensity="x + z"), WAVES.truth).min() > 10


def test_the_weights_remove_a_bias_that_their_columns_cannot():
    rng = np.random.default_rng(4)
    x = rng.exponential(size=30_000).clip(max=4)
    t = rng.random(len(x)) < special.expit(x - 2)
    data = pd.DataFrame({"x": x, "t": t, "y": t + 2 * x**2 + rng.normal(size=len(x))})
    truth = {"ate": 1, "att": 1, "atc": 1}
    assert np.abs(errors(fit("y ~ t * x", data), truth)).max() > 10
    assert np.abs(errors(fit("y ~ t * x", data, propensity="x"), truth)).max() < 3.5


def test_the_att_covers_with_the_outcomes_model_wrong():
    (study,) = (s for s in STUDIES if s.name == "Both wrong, but assignment's curve is learnt")
    assert_rate(simulate_study(study, 60).query("estimand == 'att'").covers, 0.95)


def test_products_and_sites_are_found_and_noise_is_not():
    rng = np.random.default_rng(5)
    data = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["x", "z"])
    data = data.assign(site=np.arange(4000) % 20, y=rng.normal(size=4000))
    needs = data.x * data.z + rng.normal(size=20)[data.site]
    for log_odds, most in ((needs, 0.04), (0.5 * data.x, 0.02)):
        chance = special.expit(log_odds)
        data["t"] = rng.random(4000) < chance
        scores = ci.Model("y ~ t + x + z + (1 | site)", data, propensity=True).overlap().scores
        assert np.abs(scores - chance).mean() < most


def test_an_outlier_leaves_the_other_scores_alone(data):
    far = data.assign(x=data.x.mask(data.index == data.t.idxmax(), 12345))
    scores = (ci.Model("y ~ t", d, propensity="x + z").overlap().scores for d in (data, far))
    assert np.abs(np.subtract(*scores)).median() < 0.002


def test_several_arms():
    data = three_arms(np.random.default_rng(6))
    res, known = fit("y ~ t * x", data, propensity="x"), fit("y ~ t", data, known_propensity="p")
    att = [k * (1 + data.x[data.t == k].mean()) for k in (1, 2)]
    for found, truth in ((res.ate(), [1, 2]), (known.ate(), [1, 2]), (res.att(), att)):
        assert (np.abs(found.mean - truth) < 3.5 * found.sd).all()
    with pytest.raises(ci.CausalImputeError, match="every unit's chance of every arm"):
        known.att()
    assert "weighted_att" not in known.model.overlap().to_frame()


def test_quantiles_and_subgroups_are_weighted(waves):
    res = fit("y ~ t", waves, known_propensity="p")
    rng = np.random.default_rng(0)
    everyone = WAVES.table(rng, 400_000)
    medians = np.median(rng.normal(everyone[["mean0", "mean1"]]), axis=0)
    assert abs(res.qte(0.5).mean - np.diff(medians)) < 3.5 * res.qte(0.5).sd
    by = res.ate(by=waves.x > 0)
    assert (np.abs(by.mean - (1 + np.array([-1, 1]) / np.sqrt(2 * np.pi))) < 3.5 * by.sd).all()


def test_an_instrument_that_covariates_decide(waves):
    rng = np.random.default_rng(9)
    took = waves.t * (rng.random(len(waves)) < 0.6)
    y = 2 * took + 1.5 * np.cos(2 * waves.x) + rng.normal(size=len(waves))
    data = waves.assign(took=took, y=y).iloc[:4000]
    cace = fit("y ~ t + x + z", data, received="took", propensity=True).cace()
    assert abs(cace.mean - 2) < 3.5 * cace.sd < 0.35


def test_counts_are_the_expanded_frame(data):
    rows = data.iloc[:400].assign(n=1 + np.arange(400) % 4)
    counted = fit(LINEAR, rows, weights="n", propensity=True)
    expanded = fit(LINEAR, rows.loc[rows.index.repeat(rows.n)], propensity=True)
    assert counted.att().mean == pytest.approx(expanded.att().mean, abs=1e-4)
    assert counted.att().sd == pytest.approx(expanded.att().sd, rel=0.05)
    sizes = (res.model.overlap().effective_sizes() for res in (counted, expanded))
    pd.testing.assert_frame_equal(*sizes, rtol=1e-3)


def test_a_survey_that_oversamples_the_treated():
    population, rng = Confounded(300_000, 1.5, intercept=-5.5), np.random.default_rng(7)
    data = population.draw(rng).assign(w=lambda d: np.where(d.t, 1, 100))
    res = fit(
        LINEAR, data[rng.random(len(data)) * data.w < 1], sampling_weights="w", propensity=True
    )
    assert np.abs(errors(res, population.truth)).max() < 3.5


def test_units_alone_in_their_level_do_not_swamp_the_variance():
    rng = np.random.default_rng(8)
    kind = np.r_[np.arange(20).repeat(3) + 1, np.zeros(1000, int)]
    data = pd.DataFrame({"kind": kind, "t": np.arange(1060) % 3 == 0, "y": rng.normal(size=1060)})
    weighted, plain = (fit("y ~ t + C(kind)", data, propensity=p).att() for p in (True, False))
    assert weighted.sd == pytest.approx(plain.sd, rel=0.15)


@pytest.mark.parametrize(
    "options", [{"propensity": True}, {"propensity": "x + I(z**2)"}, {"known_propensity": "p"}]
)
def test_it_is_saved(waves, options, tmp_path):
    res = fit("y ~ t * x", waves.iloc[:1500], **options)
    res.save(tmp_path / "fit.nc")
    loaded = ci.load(tmp_path / "fit.nc", trust_formula=True)
    assert loaded.att().mean == res.att().mean
    assert str(loaded.model.overlap()) == str(res.model.overlap())
    pd.testing.assert_frame_equal(loaded.predict(waves.tail(3)), res.predict(waves.tail(3)))


def test_a_dot_leaves_out_the_known_chances(data):
    res = fit("y ~ .", data[["y", "t", "x", "p"]], known_propensity="p")
    assert list(res.params.index) == ["Intercept", "t", "x"]


def test_the_model_is_told_which_confounders_it_lacks(data):
    with pytest.warns(ci.MisfitWarning, match="decided assignment: add x\\."):
        fit("y ~ t * z", data, propensity="x + z").ate("conditional")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ t", {"propensity": True}, "no covariate"),
        ("y ~ t", {"propensity": "t ~ x"}, "with no ~"),
        ("y ~ t", {"propensity": "x + t"}, "Remove the treatment"),
        ("y ~ t", {"propensity": "x + y"}, "outcome y also appears"),
        ("y ~ t", {"propensity": "(1 | site)"}, "no multilevel"),
        ("y ~ t", {"propensity": "s(x)"}, "the main formula"),
        ("y ~ t", {"propensity": "gappy"}, "Missing values in gappy"),
        ("y ~ t", {"propensity": [0.5]}, "known_propensity"),
        ("y ~ t + x", {"propensity": True, "known_propensity": "p"}, "not both"),
        ("y ~ t", {"known_propensity": 0.5}, "name of a column"),
        ("y ~ t", {"known_propensity": "x"}, "strictly between 0 and 1"),
        ("y ~ t", {"known_propensity": "gappy"}, "Missing values in gappy"),
        ("y ~ t", {"known_propensity": "treated"}, "for controls, give 1 - treated"),
    ],
)
def test_refusals(data, formula, options, message):
    data = data.assign(gappy=data.p.mask(data.x > 2), treated=data.p.where(data.t == 1, 1 - data.p))
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model(formula, data, treatment="t", **options)


def test_dask_is_refused(data):
    import dask.dataframe as dd

    with pytest.raises(ci.CausalImputeError, match="frame in memory"):
        ci.Model(LINEAR, dd.from_pandas(data, 2), propensity=True)


def test_chances_that_the_arms_belie(data):
    with pytest.warns(ci.CausalImputeWarning, match="do not occur as often"):
        ci.Model("y ~ t", data.assign(p=0.5), known_propensity="p")
