import numpy as np
import pytest
from scipy import stats

import causalimpute as ci
from causalimpute.inference.prior_draws import draw_prior
from tests.experiments import FAMILIES, experiment


def normal(mu, sigma):
    return ci.Prior("Normal", mu=mu, sigma=sigma)


def test_normal_priors_give_the_closed_form(nsw):
    priors = {
        "Intercept": normal(5000, 1000),
        "treat": normal(300, 500),
        "sigma": ci.Prior("Uniform", lower=1999, upper=2001),
    }
    implied = ci.Model("re78 ~ treat", nsw, priors=priors).prior_predictive(random_seed=1)
    outcome = stats.norm(5300, np.sqrt(1000**2 + 500**2 + 2000**2))
    assert stats.kstest(implied.ate.values, stats.norm(300, 500).cdf).pvalue > 0.001
    assert stats.kstest(implied.outcome.sel(arm=1).values, outcome.cdf).pvalue > 0.001
    row = implied.to_frame(0.5).iloc[0]
    assert (row["lower"], row["upper"]) == pytest.approx(stats.norm(300, 500).interval(0.5), abs=60)


def test_the_outcome_is_that_of_a_unit_taken_at_random():
    data = experiment("gaussian").assign(x=lambda d: np.exp(d.x))
    known = {"Intercept": 0, "treat": 0, "x": 1}
    priors = {name: normal(value, 1e-6) for name, value in known.items()}
    priors["sigma"] = ci.Prior("HalfNormal", sigma=1e-6)
    implied = ci.Model("y ~ treat + x", data, priors=priors).prior_predictive(random_seed=1)
    assert stats.ks_2samp(implied.outcome.values[:, 0], data.x - data.x.mean()).pvalue > 0.001


def test_a_prior_on_a_scale_is_cut_off_at_zero():
    data = experiment("gaussian", 60).assign(g=np.arange(60) % 3)
    priors = {"treat": ci.Prior("Laplace", mu=4, b=3), "sigma": normal(-0.5, 1)}
    model = ci.Model("y ~ treat * x + (1 + treat | g)", data, priors=priors)
    ours = draw_prior(model._spec, 1500, seed=1).run.values
    assert stats.kstest(ours["sigma"][:, 0], stats.truncnorm(0.5, np.inf, -0.5).cdf).pvalue > 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_default_priors_are_even_handed_and_cover_the_data(family):
    data = experiment(family)
    model = ci.Model("y ~ treat * x", data, family=family)
    implied = model.prior_predictive(300, random_seed=1)
    assert implied.ate.prob_above(0) == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(300))
    assert model._spec.family.in_support(implied.outcome.values).all()
    means = implied.to_frame().query("quantity == 'mean'")
    assert data.groupby("treat").y.mean().between(means["lower"].max(), means["upper"].min()).all()


def test_several_arms_groups_and_missing_outcomes(trial):
    implied = trial.model.prior_predictive(random_seed=1)
    assert implied.to_frame()["arm"].tolist() == ["a", "b"] + ["control", "a", "b"] * 2
    assert repr(implied) == repr(trial.model.prior_predictive(random_seed=1))
    assert len(implied.plot().axes[1].lines) == 4


def test_priors_that_overflow_the_link_say_so():
    wild = {"treat": ci.Prior("Cauchy", alpha=0, beta=100)}
    model = ci.Model("y ~ treat", experiment("poisson"), family="poisson", priors=wild)
    implied = model.prior_predictive(random_seed=1)
    assert "overflows" in repr(implied)
    implied.plot().canvas.draw()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ("flat", "'Intercept', 'treat'.* are improper"),
        ({"sigma": ci.Prior("LogFlat")}, r"'sigma\[0\]'.* are improper"),
    ],
)
def test_refusals(nsw, priors, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model("re78 ~ treat", nsw, priors=priors).prior_predictive()
