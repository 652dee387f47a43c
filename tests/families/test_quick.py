"""The compiled loops that stand for SciPy's functions, held to SciPy's distributions."""

import numpy as np
import pytest
from scipy import special

from causalimpute.families import FAMILIES, quick
from tests.experiments import scipy_distribution

UNITS = 3000
SETTINGS = [(0.3, 0.7, 4.0), (-3.0, 4.0, 1.02), (3.0, 0.02, 300.0), (4.5, 1.0, 2.0)]


def tile(eta, sigma, nu):
    rng = np.random.default_rng(0)
    z, eta, gate = rng.normal([[[0]], [[eta]], [[0]]], [[[2]], [[0.5]], [[3]]], (3, 2, UNITS))
    own = np.array([[1.0], [1.13]])
    p = {"eta": eta, "hurdle_eta": gate, "sigma": sigma * own, "nu": nu * own}
    return z, p, rng.random(z.shape, np.float32).astype(float)


def jump(name, y, p):
    """The CDF just below `y`, and at it."""
    distribution = scipy_distribution(name, p["eta"], p["sigma"], p["nu"])
    if name.startswith("hurdle"):
        top = 1 - special.expit(p["hurdle_eta"]) * distribution.sf(y)
        return top * (y > 0), top
    return distribution.cdf(y - FAMILIES[name].jumps), distribution.cdf(y)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", FAMILIES)
def test_probabilities_agree_with_scipy(name, setting):
    family, (z, p, uniform) = FAMILIES[name], tile(*setting)
    y = family.from_score(z, p)
    assert family.in_support(y).all()
    bottom, top = jump(name, y, p)
    assert (bottom - 1e-5 <= special.ndtr(z)).all()
    assert (special.ndtr(z) <= top + 1e-5).all()
    bottom, top = jump(name, y[0], p)
    found = special.ndtr(family.to_score(y[0], p, uniform))
    np.testing.assert_allclose(found, bottom + uniform * (top - bottom), rtol=0, atol=2e-5)


@pytest.mark.parametrize("zeros", [-4, 0])
@pytest.mark.parametrize("name", FAMILIES)
def test_scores_agree_with_the_exact_functions_far_into_the_tails(name, zeros, monkeypatch):
    family, (z, p, uniform) = FAMILIES[name], tile(*SETTINGS[0])
    p["hurdle_eta"] += zeros
    p["hurdle_eta"][:, :2], p["eta"][:, 2:4] = [-200, 200], [-90, 9]
    z[:, 4:8] = [-30, -9, 9, 30]
    y = family.from_score(z, p)
    score = family.to_score(y[0], p, uniform)
    monkeypatch.setattr(quick, "_LEAST_UNITS", np.inf)
    np.testing.assert_allclose(y, family.from_score(z, p), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(score, family.to_score(y[0], p, uniform), atol=1e-5)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_counts_keep_their_upper_tail(name):
    z, p, uniform = tile(*SETTINGS[0])
    y, distribution = (
        FAMILIES[name].from_score(z, p)[0],
        scipy_distribution(name, p["eta"], p["sigma"]),
    )
    above = distribution.sf(y) + (1 - uniform) * distribution.pmf(y)
    np.testing.assert_allclose(
        special.ndtr(-FAMILIES[name].to_score(y, p, uniform)), above, rtol=1e-3
    )
