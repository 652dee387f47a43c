"""Priors on the effect, against quadrature, precision weighting and NUTS on the PyMC model."""

import pickle

import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.inference.effect_priors import log_factor
from tests.experiments import experiment

MEAN, SD = 0.08, 0.06  # tolerances: over three Monte Carlo errors at 1,500 effective draws


def normal(mu, sigma):
    return ci.Prior("Normal", mu=mu, sigma=sigma)


def counts(control, treated, n):
    return pd.DataFrame({"treat": [0, 1], "won": [control, treated], "n": n})


def fit_counts(data, priors, **options):
    return ci.Model("won ~ treat", data, trials="n", priors=priors).fit(random_seed=1, **options)


def assert_close(estimate, mean, sd, slack=1.0):
    assert estimate.mean == pytest.approx(mean, abs=slack * MEAN * sd)
    assert estimate.sd == pytest.approx(sd, rel=slack * SD)


def two_binomials(data, kind, density):
    """The effect's mean and SD, where it and the control's log odds have independent priors."""
    (k0, k1), n = data.won, data.n[0]
    centre = special.logit((data.won + 0.5) / (n + 1)).mean()
    logit = centre + np.linspace(-10, 10, 1501)[:, None] / np.sqrt(k0 + 1)
    effect, p0 = np.linspace(*density.ppf([1e-9, 1 - 1e-9]), 1001), special.expit(logit)
    p1 = {"ate": p0 + effect, "lift": p0 * (1 + effect), "ratio": p0 * effect}[kind]
    weight = stats.binom.pmf(k0, n, p0) * np.nan_to_num(stats.binom.pmf(k1, n, p1))
    weight = (weight * stats.norm.pdf(logit, centre, 2.5)).sum(axis=0) * density.pdf(effect)
    mean = np.average(effect, weights=weight)
    return mean, np.sqrt(np.average((effect - mean) ** 2, weights=weight))


@pytest.mark.parametrize(
    ("data", "kind", "prior", "density"),
    [
        (counts(200, 260, 4000), "ate", normal(0.005, 0.005), stats.norm(0.005, 0.005)),
        (counts(200, 260, 4000), "ate", normal(0.01, 0.0002), stats.norm(0.01, 0.0002)),
        (counts(200, 260, 4000), "lift", normal(0, 0.1), stats.norm(0, 0.1)),
        (counts(5000, 5600, 100_000), "lift", normal(0, 0.02), stats.norm(0, 0.02)),
        (
            counts(200, 210, 4000),
            "ate",
            ci.Prior("HalfNormal", sigma=0.01),
            stats.halfnorm(0, 0.01),
        ),
        (counts(40, 25, 100), "ratio", ci.Prior("LogNormal", sigma=0.3), stats.lognorm(0.3)),
        (counts(3, 0, 60), "ate", normal(0, 0.03), stats.norm(0, 0.03)),
        (counts(3, 6, 60), "lift", normal(0, 0.3), stats.norm(0, 0.3)),
    ],
)
@pytest.mark.filterwarnings("ignore::causalimpute.MisfitWarning")
def test_a_table_of_counts_has_the_posterior_of_quadrature(data, kind, prior, density):
    res, expected = fit_counts(data, {kind: prior}), two_binomials(data, kind, density)
    assert res.sampler == "glm"
    assert_close(getattr(res, kind)("conditional"), *expected)
    assert_close(getattr(res, kind)(), *expected, slack=2)  # its likelihood is taken as normal


def weighted(plain, mu, sigma):
    precision = plain.sd**-2 + sigma**-2
    return (plain.mean / plain.sd**2 + mu / sigma**2) / precision, precision**-0.5


@pytest.mark.parametrize("kind", ["ate", "lift"])
@pytest.mark.parametrize(
    "family", ["gaussian", "lognormal", "bernoulli", "negative_binomial", "hurdle_gamma"]
)
def test_every_link_gives_the_precision_weighted_average_on_each_rung(family, kind):
    data = experiment(family, 2000)
    data["y"] += 10 * (family == "gaussian")
    plain = ci.Model("y ~ treat * x", data, family=family).fit(random_seed=1)
    found = getattr(plain, kind)()
    mu, sigma = found.mean - 1.5 * found.sd, 0.7 * found.sd
    res = ci.Model("y ~ treat * x", data, family=family, priors={kind: normal(mu, sigma)})
    res = res.fit(random_seed=1)
    for target in ("population", "conditional"):
        expected = weighted(getattr(plain, kind)(target), mu, sigma)
        assert_close(getattr(res, kind)(target), *expected, slack=1.8)
    # Half of the completed table is observed, so the prior moves its effect about half as far.
    moved = getattr(res, kind)("conditional").mean - getattr(plain, kind)("conditional").mean
    own, before = (getattr(r.thin(150).impute(0), kind)().mean for r in (res, plain))
    assert (own - before) / moved == pytest.approx(0.5, abs=0.15)


@pytest.mark.filterwarnings("ignore::causalimpute.MisfitWarning")
def test_the_first_rung_keeps_the_prior_when_the_model_is_wrong():
    rng, treat = np.random.default_rng(1), np.arange(4000) % 2
    data = pd.DataFrame({"treat": treat, "g": rng.random(4000) < 0.3})
    data["y"] = rng.poisson(rng.exponential(4 + treat))
    cells = data.groupby("treat").y.agg(["mean", "sem"])
    welch = pd.Series({"mean_": cells["mean"].diff()[1], "sd": np.hypot(*cells["sem"])})
    precision = welch.sd**-2 + 0.15**-2
    mean = (welch.mean_ / welch.sd**2 + 0.7 / 0.15**2) / precision
    res = ci.Model("y ~ treat", data, family="poisson", priors={"ate": normal(0.7, 0.15)})
    res = res.fit(random_seed=1)
    assert_close(res.ate(), mean, precision**-0.5)
    by = res.ate(by="g")
    share = data.g.mean()
    assert_close(share * by.sel(g=True) + (1 - share) * by.sel(g=False), mean, precision**-0.5)


@pytest.mark.parametrize("family", ["hurdle_lognormal", "student_t", "negative_binomial"])
def test_the_pymc_model_has_the_density_that_the_draws_are_weighted_by(family):
    data = experiment(family, 150)
    data["y"] += 5 * (family == "student_t")
    data["arm"] = np.where(data.treat == 0, "control", np.where(data.index % 4 < 2, "a", "b"))
    priors = {"lift": normal(0.2, 0.5), "ate[b]": normal(0.5, 1)}
    model = ci.Model("y ~ arm + x", data, family=family, priors=priors)
    res, graph = model.fit(random_seed=1).thin(1), model.pymc_model
    density = pytensor.function(
        graph.free_RVs, graph["effect_prior"], "FAST_COMPILE", on_unused_input="ignore"
    )
    draws = [res.idata.posterior[rv.name].values[:, 0] for rv in graph.free_RVs]
    np.testing.assert_allclose(
        [density(*at) for at in zip(*draws)], log_factor(res.outcome_model), 1e-6
    )


def test_a_prior_that_leaves_too_few_draws_is_sampled_in_pymc():
    data = counts(200, 215, 4000)
    res = fit_counts(data, {"ate": ci.Prior("Logistic", mu=0.02, s=0.0002)})
    assert res.sampler == "pymc"
    assert_close(res.ate(), *two_binomials(data, "ate", stats.logistic(0.02, 0.0002)))
    risks = special.expit(res.idata.posterior["beta"].values.cumsum(axis=-1))
    assert np.diff(risks).mean() == pytest.approx(res.ate().mean, abs=4e-5)


def test_an_earlier_estimate_gives_what_both_experiments_do_together():
    first, second = counts(400, 470, 8000), counts(410, 440, 8000)
    earlier, both = fit_counts(first, None), fit_counts(counts(810, 910, 16_000), None)
    for kind in ("ate", "lift", "ratio"):
        res, pooled = fit_counts(second, {kind: getattr(earlier, kind)()}), getattr(both, kind)()
        assert_close(getattr(res, kind)(), pooled.mean, pooled.sd, slack=1.5)


def test_the_prior_is_shown_predicted_saved_and_varied(tmp_path):
    data, priors = experiment("bernoulli", 600), {"lift": normal(-0.1, 0.05)}
    model = ci.Model("y ~ treat * x", data, priors=priors)
    means = model.prior_predictive(random_seed=1).arm_means
    assert_close(means.sel(arm=1) / means.sel(arm=0) - 1, -0.1, 0.05, slack=1.3)
    model.fit(random_seed=1).save(tmp_path / "fit.nc")
    res = pickle.loads(pickle.dumps(ci.load(tmp_path / "fit.nc")))
    assert "lift: Normal(mu=-0.1, sigma=0.05)" in str(res.summary())
    assert res.lift().mean == model.fit(random_seed=1).lift().mean
    assert res.power_sensitivity("lift").to_frame()["prior"][0] > 0.05
    found = res.prior_sensitivity()
    assert found["fitted"].lift().mean == res.lift().mean
    assert (
        found["default"].lift().mean
        == ci.Model("y ~ treat * x", data).fit(random_seed=1).lift().mean
    )
    assert abs(found["sceptical"].lift().mean) < 0.05


def test_a_risk_difference_given_to_the_coefficient_is_pointed_out():
    with pytest.warns(ci.CausalImputeWarning, match='log-odds.*"ate"'):
        fit_counts(counts(200, 260, 4000), {"treat": normal(0.015, 0.005)})
    res = fit_counts(counts(200, 260, 4000), {"treat": normal(0.2, 0.1)})
    assert "(log-odds)" in res.summary().facts["Your priors"]


def test_priors_that_cannot_be_meant_are_refused(nsw):
    data = counts(200, 260, 4000)
    earlier = fit_counts(data, None)
    refused = {
        "one effect": {"ate": normal(0, 1), "treat": normal(0, 1)},
        "one prior of": {"ate": normal(0, 1), "lift": normal(0, 1)},
        "under the key": {"treat": earlier.ate()},
        "cannot be the prior": {"ate": earlier.lift()},
        "proper prior": {"ate": ci.Prior("Flat")},
        "ratio of 1": {"ratio": normal(0, 0.1)},
        "treated arm": {"ate[0]": normal(0, 1)},
        "Check its units": {"ate": ci.Prior("Uniform", lower=0.3, upper=0.5)},
        "0.02 for two points": {"ate": normal(2, 0.5)},
    }
    for message, priors in refused.items():
        with pytest.raises(ci.CausalImputeError, match=message):
            fit_counts(data, priors)
    models = {
        "logarithm": ("np.log1p(re78) ~ treat", nsw),
        "plain formula": ("re78 ~ treat + s(age)", nsw),
        "both a column": ("re78 ~ treat + lift", nsw.assign(lift=nsw.age)),
    }
    for message, arguments in models.items():
        with pytest.raises(ci.CausalImputeError, match=message):
            ci.Model(*arguments, priors={"lift": normal(0, 0.1)})


def test_an_odds_ratio_is_not_taken_for_a_ratio_of_risks():
    data = pd.DataFrame({"treat": [0, 1], "n": 500, "y": [200, 260]})
    earlier = ci.Model("y ~ treat", data, trials="n").fit(random_seed=1).odds_ratio()
    with pytest.raises(ci.CausalImputeError, match="odds ratio cannot be the prior"):
        ci.Model("y ~ treat", data, trials="n", priors={"ratio": earlier})
