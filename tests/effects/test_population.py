"""Population effects of models that are wrong, and what becomes of the user's priors."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import causalimpute as ci
from tests.calibration import designs
from tests.monte_carlo import assert_moments


def draw(make):
    return make(np.random.default_rng(0))


@pytest.fixture(scope="module")
def blocked():
    data = draw(designs.blocks(3))
    effect = ci.Model("y ~ t + C(b)", data).fit(random_seed=1).ate()
    return data, effect.mean, effect.sd


@pytest.mark.parametrize("family", ["gaussian", "student_t", "hurdle_lognormal", "hurdle_gamma"])
def test_every_family_gives_the_difference_in_means(nsw, family):
    res, arms = (
        ci.Model("re78 ~ treat", nsw, family=family).fit(random_seed=1),
        nsw.groupby("treat").re78,
    )
    error = np.sqrt(arms.var() / arms.size())
    for arm in (0, 1):
        assert_moments(
            res.arm_means().sel(arm=arm).draws,
            arms.mean()[arm],
            error[arm],
            rounding=0.02 * error[arm],
        )
    assert_moments(res.ate().draws, 1794.3, 671.0, rounding=0.02 * 671)


def test_a_right_curve_narrows_the_interval_on_large_data_too():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": rng.integers(2, size=50_000), "x": rng.normal(size=50_000)})
    data["y"] = rng.lognormal(0.2 * data.t + data.x, 0.3)
    curved, straight = (
        ci.Model("y ~ t + x", data, family=family).fit(250, random_seed=1).ate()
        for family in ("lognormal", "gaussian")
    )
    assert curved.sd < 0.7 * straight.sd
    assert abs(curved.mean - np.exp(0.545) * np.expm1(0.2)) < 3.5 * curved.sd


def test_an_extrapolating_log_link_does_no_harm():
    data = ci.simulate(400, covariates=1, intercept=10, random_seed=0)
    data = data.assign(x1=np.exp(1.5 * data.x1))
    lin = ci.Model("y ~ treat * x1", data).fit(random_seed=1).ate()
    effect = ci.Model("y ~ treat * x1", data, family="lognormal").fit(random_seed=1).ate()
    assert effect.sd < 1.1 * lin.sd
    assert abs(effect.mean - 0.25) < 3 * effect.sd


@pytest.mark.parametrize(("mu", "sigma"), [(0, 0.2), (-1, 0.05), (0, 1e4)])
def test_a_normal_prior_gives_the_precision_weighted_answer(blocked, mu, sigma):
    data, mean, sd = blocked
    priors = {"t": ci.Prior("Normal", mu=mu, sigma=sigma)}
    effect = ci.Model("y ~ t + C(b)", data, priors=priors).fit(random_seed=1).ate()
    variance = 1 / (sd**-2 + sigma**-2)
    expected = variance * (mean / sd**2 + mu / sigma**2)
    # The design-based error is a t, and so not quite the normal of that formula.
    assert_moments(effect.draws, expected, np.sqrt(variance), 4000, 0.03 * np.sqrt(variance))


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (ci.Prior("Uniform", lower=0, upper=0.2), stats.uniform(0, 0.2)),
        (ci.Prior("Cauchy", alpha=0, beta=0.05), stats.cauchy(0, 0.05)),
    ],
    ids=["bounded", "heavy-tailed"],
)
def test_any_other_prior_follows_bayes_rule(blocked, prior, density):
    data, mean, sd = blocked
    effect = ci.Model("y ~ t + C(b)", data, priors={"t": prior}).fit(random_seed=1).ate()
    grid = np.linspace(-2, 3, 20_001)
    weights = special.softmax(density.logpdf(grid) + stats.norm.logpdf(grid, mean, sd))
    spread = np.sqrt(weights @ grid**2 - (weights @ grid) ** 2)
    assert_moments(effect.draws, weights @ grid, spread, 4000, 0.03 * spread)
    assert np.isfinite(density.logpdf(effect.values)).all()


def test_a_prior_on_a_logit_or_on_one_part_still_counts(fitted):
    for family in ("bernoulli", "hurdle_gamma"):
        priors = {"treat": ci.Prior("Normal", mu=0, sigma=0.01)}
        model = ci.Model("y ~ treat * x", fitted(family).data, family=family, priors=priors)
        res, free = model.fit(random_seed=1), fitted(family).res.ate()
        # The design knows less than the model, so this prior, which is far off, pulls it further.
        lower, upper = res.ate().interval(0.8)
        assert lower < res.ate("conditional").mean < upper
        assert res.ate().mean < free.mean - 1.5 * free.sd


def test_evidence_added_in_pymc_is_not_cancelled(blocked):
    """Importance resampling stands for the sampler: these are the draws under a potential."""
    data, mean, sd = blocked
    model = ci.Model("y ~ t + C(b)", data)
    tree = model.fit(40_000, 1, random_seed=2).idata
    weights = stats.norm.pdf(tree.posterior["beta"].sel(coef="t")[0], 0.2, 0.1)
    kept = np.random.default_rng(0).choice(40_000, 4000, p=weights / weights.sum())
    variance = 1 / (sd**-2 + 100)
    for draws, expected, spread in [
        (kept, variance * (mean / sd**2 + 20), np.sqrt(variance)),
        (np.arange(4000), mean, sd),
    ]:
        chosen = tree.isel(draw=draws, missing_dims="ignore")
        effect = model.results_from(chosen).ate()
        assert effect.mean == pytest.approx(expected, abs=0.2 * spread)
        assert effect.sd == pytest.approx(spread, rel=0.1)


def test_a_pymc_model_that_adjusts_for_a_weak_confounder_keeps_its_answer():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    t = (rng.random(5000) < special.expit(2 * x)).astype(int)
    model = ci.Model("y ~ t + x", {"t": t, "x": x, "y": 0.15 * x + rng.normal(size=5000)})
    res = model.fit(250, random_seed=1)
    effect = ci.from_pymc(model.pymc_model, res.idata, treatment="assigned").ate()
    assert abs(effect.mean - res.ate().mean) < 0.5 * effect.sd  # the raw difference is 5 SDs off


def test_subgroups_need_no_interaction_and_say_when_the_model_answers():
    data = draw(designs.a_fifth(gain=0.6))
    data.loc[data.groupby("t").head(1).index, "grp"] = 2
    res = ci.Model("y ~ t + C(grp)", data, treatment="t").fit(random_seed=1)
    effect, cells = res.ate(by="grp"), data.groupby(["t", "grp"]).y
    frame, differences = effect.to_frame(), cells.mean()[1] - cells.mean()[0]
    assert frame.source.tolist() == ["design", "design", "model"]
    np.testing.assert_allclose(frame["mean"][:2], differences[:2], atol=1e-9)
    assert frame["mean"][2] == pytest.approx(res.params["t"])
    assert abs(np.corrcoef(effect.values.T)[0, 1]) < 4.5 / np.sqrt(4000)
    assert effect.sel(group=2).to_frame().source.item() == "model"
    assert "from the model" in effect.plot().texts[0].get_text()
    assert "source" not in res.ate(by=data.grp > 0).to_frame()


def test_means_stay_in_range():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"t": np.arange(120) % 2, "x": rng.normal(size=120), "g": np.arange(120) // 30}
    )
    data["y"] = rng.random(120) < special.expit(3 * data.x - 3 + 2 * data.g)
    means = ci.Model("y ~ t + x", data).fit(random_seed=1).arm_means(by="g").values
    assert 0 < means.min() < means.max() < 1
    data["y"] = rng.lognormal(data.x, 2)
    res = ci.Model("y ~ t + x", data, family="gamma").fit(random_seed=1)
    assert res.arm_means(by="g").values.min() > 0


def test_dask_and_saved_files_give_the_same(blocked, tmp_path):
    data, *_ = blocked
    res = ci.Model("y ~ t + C(b)", data).fit(random_seed=1)
    spread = ci.Model("y ~ t + C(b)", dd.from_pandas(data, npartitions=3)).fit(random_seed=1)
    np.testing.assert_allclose(spread.ate(by="b").values, res.ate(by="b").values, atol=1e-7)
    for name, results in {"memory.nc": res, "dask.nc": spread}.items():
        results.save(tmp_path / name)
        for estimand in ("ate", "att", "atc"):
            loaded = getattr(ci.load(tmp_path / name), estimand)()
            np.testing.assert_allclose(loaded.values, getattr(res, estimand)().values, atol=1e-7)


def test_a_mean_that_a_few_draws_decide_gives_way_to_the_median():
    data = pd.DataFrame({"t": np.arange(6) % 2, "y": [0.1, 2, 30, 0.4, 900, 50]})
    effect = ci.Model("y ~ t", data, family="lognormal").fit(random_seed=1).ate("conditional")
    assert effect.to_frame()["median"].item() == effect.median == np.median(effect.values)
    assert effect.table()["mean"].isna().all()
    assert "A median stands" in str(effect)
    assert effect.plot().get_title().endswith("medians")


def test_a_ratio_of_logs_is_refused(nsw):
    res = ci.Model("np.log(re78 + 1) ~ treat", nsw).fit(random_seed=1)
    with pytest.raises(ci.CausalImputeError, match="lognormal"):
        res.lift()


def test_an_arm_with_no_events_is_as_sure_as_its_time_at_risk_allows():
    treat = np.arange(200) % 2
    time = np.where(treat, 12, np.random.default_rng(0).exponential(15, 200).clip(max=12))
    data = pd.DataFrame({"treat": treat, "time": time, "died": time < 12})
    res = ci.Model("Surv(time, died) ~ treat", data, horizon=10).fit(random_seed=1)
    hazard = stats.gamma.ppf(0.975, 0.5) / 1000
    lower, upper = res.arm_means().sel(arm=1).interval()
    assert lower == pytest.approx(-np.expm1(-10 * hazard) / hazard, abs=0.005)
    assert 9.999 < upper <= 10
