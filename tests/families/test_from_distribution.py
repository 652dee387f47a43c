"""Families made from PyMC's distributions, against SciPy's and against their own draws."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.families.from_distribution import Distribution
from causalimpute.families.graphs import NumpyFunction, detach

A, B = np.array([[2.0], [3.0], [3.5]]), np.array([1.2, 2.5])  # three draws of two units
P = {"a": A, "b": B}
KNOWN = {
    "beta": (lambda a, b: pm.Beta.dist(a, b), stats.beta(A, B)),
    "wald": (lambda a, b: pm.Wald.dist(mu=a, lam=b), stats.invgauss(A / B, scale=B)),
    "exgaussian": (
        lambda a, b: pm.ExGaussian.dist(mu=a, sigma=b, nu=2.0),
        stats.exponnorm(2 / B, A, B),
    ),
    "tiny": (lambda a, b: pm.Wald.dist(mu=a / 1e9, lam=b / 1e9), stats.invgauss(A / B, 0, B / 1e9)),
    "large counts": (lambda a, b: pm.Poisson.dist(a * b * 1e4), stats.poisson(A * B * 1e4)),
    "negative binomial": (
        lambda a, b: pm.NegativeBinomial.dist(mu=a, alpha=b),
        stats.nbinom(B, B / (A + B)),
    ),
    "beta-binomial": (
        lambda a, b: pm.BetaBinomial.dist(n=20, alpha=a, beta=b),
        stats.betabinom(20, A, B),
    ),
}
COMPOUND = {
    "zero-inflated": lambda a, b: pm.ZeroInflatedPoisson.dist(b / 3, a),
    "hurdle counts": lambda a, b: pm.HurdlePoisson.dist(b / 3, a),
    "hurdle": lambda a, b: pm.HurdleGamma.dist(b / 3, a, 1.0),
    "ordinal": lambda a, b: pm.OrderedLogistic.dist(eta=a, cutpoints=np.array([1.0, 2, 4])),
    "tobit": lambda a, b: pm.Censored.dist(pm.Normal.dist(a, b), lower=2, upper=None),
    "censored": lambda a, b: pm.Censored.dist(pm.Gamma.dist(a, b), lower=1, upper=3),
    "truncated": lambda a, b: pm.Truncated.dist(pm.Gamma.dist(a, b), lower=1, upper=6),
    "truncated normal": lambda a, b: pm.TruncatedNormal.dist(a, b, lower=1),
    "two modes": lambda a, b: pm.NormalMixture.dist(
        w=[0.3, 0.7], mu=pt.stack([2 * a, -a], axis=1), sigma=b[:, None]
    ),
    "transformed": lambda a, b: pm.CustomDist.dist(
        a, b, dist=lambda a, b, size: pt.exp(pm.Normal.dist(a / 3, b / 2, size=size)) + 1
    ),
}


def made(make):
    return Distribution.of(lambda p: make(p["a"], p["b"]), ["a", "b"])


@pytest.mark.parametrize("name", KNOWN)
def test_agrees_with_scipy(name):
    make, exact = KNOWN[name]
    family, z = made(make), np.linspace(-4.5, 4.5, 31)[:, None, None] + 0.01
    y = family.from_score(z, P)
    np.testing.assert_allclose(y, exact.ppf(special.ndtr(z)), rtol=1e-6)
    np.testing.assert_allclose(family.mean(P), exact.mean())
    density = exact.logpmf(y) if family.discrete else exact.logpdf(y)
    np.testing.assert_allclose(family.log_density(y, P), density, rtol=1e-7, atol=1e-9)
    level = exact.cdf(y) - 0.7 * family.discrete * np.exp(density)
    np.testing.assert_allclose(family.to_score(y, P, 0.3), special.ndtri(level), atol=1e-6)


@pytest.mark.parametrize("name", COMPOUND)
def test_agrees_with_pymcs_own_draws(name):
    a, b = pt.vector("a", shape=(4000,)), pt.vector("b", shape=(4000,))
    values = [np.full(4000, 3.0), np.full(4000, 1.2)]
    sample = pm.draw(COMPOUND[name](*map(pt.constant, values)), random_seed=0, mode="FAST_COMPILE")
    rv, parameters = detach(COMPOUND[name](a, b))
    family = Distribution(rv, {str(i): variable for i, variable in enumerate(parameters)})
    arrays = NumpyFunction([a, b], list(parameters.values()))(*values)
    p = {str(i): array[:1] for i, array in enumerate(arrays)}

    z = family.to_score(sample, p, np.random.default_rng(0).random(4000))
    assert stats.kstest(z, "norm").pvalue > 1e-3
    np.testing.assert_allclose(family.from_score(z, p), sample, rtol=1e-5, atol=1e-5)
    assert family.jumps == (len(np.unique(sample)) < 4000)
    evenly = family.from_score(special.ndtri((np.arange(20_000) + 0.5) / 20_000), p)
    assert family.mean(p)[0] == pytest.approx(evenly.mean(), rel=3e-4)


@pytest.mark.parametrize(
    ("make", "exact", "y"),
    [
        (lambda a, b: pm.Gamma.dist(a, b), stats.gamma(A, scale=1 / B), 200.0),
        (lambda a, b: pm.StudentT.dist(nu=a, sigma=b), stats.t(A, scale=B), 1e12),
        (lambda a, b: pm.Beta.dist(a, 5 * b), stats.beta(A, 5 * B), 0.9999),
        (lambda a, b: pm.Poisson.dist(a * b), stats.poisson(A * B), 90.0),
    ],
)
def test_an_outlier_keeps_its_score_where_the_cdf_rounds_to_one(make, exact, y):
    family = made(make)
    expected = -special.ndtri(exact.sf(y) + (exact.pmf(y) / 2 if family.discrete else 0))
    assert expected.min() > 8.5
    np.testing.assert_allclose(family.to_score(y, P, 0.5), expected, rtol=1e-6)
    np.testing.assert_allclose(family.from_score(expected, P), y, rtol=1e-5)


def test_the_lower_tail_goes_past_underflow():
    z = made(lambda a, b: pm.Poisson.dist(a * b * 1000)).to_score(0.0, P, 1.0)
    np.testing.assert_allclose(z, special.ndtri_exp(-A * B * 1000))


def test_threads_can_share_one():
    family, z = (
        made(COMPOUND["zero-inflated"]),
        np.random.default_rng(0).normal(size=(16, 500, 3, 2)),
    )
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda block: family.from_score(block, P), z))
    np.testing.assert_array_equal(found, family.from_score(z, P))


def test_threads_leave_pytensors_mode_as_it_was():
    """Left in an interpreted mode, the user's next `pm.sample` would take many minutes."""
    before, interval = pytensor.config.mode, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for _ in range(10):
            inputs = [pt.dvector() for _ in range(4)]
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda v: NumpyFunction([v], [pt.exp(v) + 1]), inputs))
            assert pytensor.config.mode == before
    finally:
        sys.setswitchinterval(interval)


def test_refusals():
    with pytest.raises(ci.CausalImputeError, match="no log CDF"):
        made(lambda a, b: pm.SkewNormal.dist(mu=a, sigma=b, alpha=2)).require_cdf()
    with pytest.raises(ci.CausalImputeError, match="no finite mean"):
        made(lambda a, b: pm.Cauchy.dist(a, b)).mean(P)
    with pytest.raises(ci.CausalImputeError, match="sigma > 0"):
        made(lambda a, b: pm.Normal.dist(a, b - 2)).from_score(0.0, P)
