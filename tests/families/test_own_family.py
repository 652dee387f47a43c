"""Families from outside the package."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.families.base import log_link_mean
from tests.experiments import experiment
from tests.monte_carlo import assert_moments, assert_rate


class Beta(ci.Likelihood):
    link = "logit"

    def dist(self, mu, sigma):
        return pm.Beta.dist(mu=mu, nu=sigma**-2)


class Exponential(ci.Likelihood):
    """One that supplies everything itself, and so gets the quick samplers."""

    name, support, scale = "exponential", "positive", "log"

    def in_support(self, y):
        return y > 0

    def calibrate(self, mean, variance, size, exposure):
        return float(np.log(mean).mean()), 1.0

    def distribution(self, name, p, **kwargs):
        return pm.Exponential(name, scale=pm.math.exp(p["eta"]), **kwargs)

    def log_kernel(self, y, p, xp):
        return -p["eta"] - y * xp.exp(-p["eta"])

    def working(self, y, p):
        return y * np.exp(-p["eta"]) - 1, np.ones_like(p["eta"])

    def mean(self, p):
        return log_link_mean(p)

    def to_score(self, y, p, uniform):
        return -special.ndtri_exp(-y * np.exp(-p["eta"]))

    def from_score(self, z, p):
        return -np.exp(p["eta"]) * special.log_ndtr(-z)


def test_a_beta_family_recovers_known_potential_outcomes_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    x, treat = rng.standard_normal(400), np.arange(400) % 2
    mu = special.expit(np.array([[-1.0], [0.0]]) + 0.5 * x)
    levels = special.ndtr(rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 400).T)
    precision = np.array([[5.0], [12.0]])
    y0, y1 = stats.beta(mu * precision, (1 - mu) * precision).ppf(levels)
    data = pd.DataFrame({"y": np.where(treat, y1, y0), "treat": treat, "x": x})
    res = ci.Model("y ~ treat + x", data, family=Beta()).fit(random_seed=1).thin(50)
    assert res.sampler == "pymc"
    effect = res.ate("conditional")
    assert abs(effect.mean - np.mean(mu[1] - mu[0])) < 4 * effect.sd < 0.08
    assert (np.abs(res.sigma.mean - precision.ravel() ** -0.5) < 4 * res.sigma.sd).all()
    imp = res.impute(0.6)
    lower, upper = np.quantile(np.where(treat, imp.y0, imp.y1), [0.05, 0.95], axis=(0, 1))
    truth = np.where(treat, y0, y1)
    assert_rate((lower < truth) & (truth < upper), 0.9)

    res.save(path := tmp_path / "fit.nc")
    for again in ci.load(path, family=Beta()), pickle.loads(pickle.dumps(res)):
        np.testing.assert_array_equal(again.ate("conditional").values, effect.values)
    with pytest.raises(ci.CausalImputeError, match="'Beta'.*family="):
        ci.load(path)
    with pytest.raises(ci.CausalImputeError, match="'Beta', not 'exponential'"):
        ci.load(path, family=Exponential())


def test_a_family_with_a_kernel_gets_a_quick_sampler():
    data = experiment("gamma", n=40)
    res = ci.Model("y ~ treat", data, family=Exponential(), priors="flat").fit(random_seed=1)
    assert res.sampler in ("glm", "nuts")
    total = data.y[data.treat == 0].sum()  # the rate's posterior is Gamma(20, total)
    expected = np.log(total) - special.digamma(20), np.sqrt(special.polygamma(1, 20))
    assert_moments(res.idata.posterior["beta"][..., 0], *expected)


def test_counts_and_other_parameters_follow_from_the_distribution():
    class Inflated(ci.Likelihood):
        link = "log"

        def dist(self, mu, psi=ci.Prior("Beta", alpha=2, beta=2)):  # noqa: B008
            return pm.ZeroInflatedPoisson.dist(psi=psi, mu=mu)

    family = Inflated()
    assert family.jumps
    assert family.in_support(np.array([-1, 0, 0.5, 7])).tolist() == [False, True, False, True]
    p = {"eta": np.array([[0.3]]), "psi": np.array([[0.6]]), "eta_var": np.array([[0.8]])}
    assert family.mean(p) == pytest.approx(0.6 * np.exp(0.3 + 0.8 / 2))
    shown = ci.Model("y ~ treat", experiment("poisson"), family=family)._spec.prior_table()
    assert shown["psi[1]"] == "Beta(alpha=2, beta=2)"


def family_of(dist):
    return type("Mine", (ci.Likelihood,), {"dist": dist})()


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (Beta, r"family=Beta\(\)"),
        (Beta(), "within its distribution's range"),
        (type("Empty", (ci.Likelihood,), {})(), "needs a method dist"),
        (family_of(lambda self, mu, nu: pm.StudentT.dist(nu, mu=mu)), "'nu'.*needs a proper prior"),
        (family_of(lambda self, mu, beta: pm.Cauchy.dist(mu, beta)), "Rename"),
        (family_of(lambda self, mu: pm.Normal("y", mu)), "unnamed"),
        (family_of(lambda self, mu: pm.SkewNormal.dist(mu=mu)), "no log CDF"),
    ],
)
def test_mistakes_are_explained(nsw, family, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model("re78 ~ treat", nsw, family=family)
