"""The models of Lee, Feller and Rabe-Hesketh, *Model-based Inference for Causal Effects in
Completely Randomized Experiments*: [mean, SD] from 40,000 draws of their Stan programs, in
thousands of dollars."""

import numpy as np
import pytest

import causalimpute as ci
from tests.monte_carlo import assert_moments

COVARIATES = "re78 ~ treat * (age + educ + married + nodegr + black + re74 + u74 + re75 + u75)"
WIDE = ci.Prior("Normal", mu=0, sigma=100)
PRIORS = {
    "Intercept": WIDE,
    "treat": WIDE,
    "slopes": WIDE,
    "sigma": ci.Prior("HalfNormal", sigma=100),
}
# fmt: off
MODELS = {
    1: ("re78 ~ treat", "separate", 0, [
        (4.555, 0.339), (1.796, 0.674), (5.510, 0.245), (7.925, 0.419),
        (1.795, 0.496), (0.618, 0.353), (1.643, 0.556), (3.097, 0.643)]),
    2: ("re78 ~ treat", "pooled", 1, [
        (4.558, 0.409), (1.788, 0.633), (6.599, 0.222), (6.599, 0.222),
        (1.788, 0.633), (1.788, 0.633), (1.788, 0.633), (1.788, 0.633)]),
    3: (COVARIATES, "separate", 0, [
        (4.578, 0.344), (1.576, 0.675), (5.426, 0.241), (7.700, 0.414),
        (1.571, 0.505), (0.421, 0.339), (1.402, 0.550), (2.896, 0.649)]),
}
TWO_PART = [
    (1.582, 0.081), (0.065, 0.125), (1.011, 0.058), (1.062, 0.067),
    (1.810, 0.879), (0.237, 0.291), (0.989, 0.543), (1.804, 0.749)]
# fmt: on


@pytest.fixture
def thousands(nsw):
    return nsw.assign(**{name: nsw[name] / 1000 for name in ("re74", "re75", "re78")})


def quantities(res, rho):
    imp, beta, sigma = res.impute(rho), res.idata.posterior["beta"], res.sigma.draws
    qte = imp.qte([0.25, 0.5, 0.75]).draws
    coefficients = beta.sel(coef="Intercept"), beta.sel(coef="treat")
    return *coefficients, *sigma.transpose("arm", ...), imp.ate().draws, *qte.transpose("q", ...)


@pytest.mark.parametrize("sampler", ["direct", "nuts"])
@pytest.mark.parametrize("number", MODELS)
def test_gaussian_models(thousands, number, sampler):
    formula, variance, rho, reference = MODELS[number]
    model = ci.Model(formula, thousands, variance=variance, priors=PRIORS)
    res = model.fit(2000, sampler=sampler, random_seed=number)
    for draws, (mean, sd) in zip(quantities(res, rho), reference, strict=True):
        assert_moments(draws, mean, sd, reference_draws=40_000, rounding=0.0005)
    np.testing.assert_allclose(res.ate("conditional").draws, res.idata.posterior["beta"][..., 1])


def test_constant_effects_agree_draw_by_draw(thousands):
    res = ci.Model("re78 ~ treat", thousands, variance="pooled", priors=PRIORS).fit(random_seed=2)
    _, tau, _, _, *estimands = quantities(res, rho=1)
    for draws in estimands:
        np.testing.assert_allclose(draws, tau, atol=1e-10)


def test_two_part_model(thousands):
    heavy = ci.Prior("StudentT", nu=5, mu=0, sigma=2.5)
    priors = PRIORS | {"hurdle": {"Intercept": heavy, "treat": heavy, "slopes": heavy}}
    model = ci.Model(COVARIATES, thousands, family="hurdle_lognormal", priors=priors)
    res = model.fit(random_seed=4)
    for draws, (mean, sd) in zip(quantities(res, 0), TWO_PART, strict=True):
        assert_moments(draws, mean, sd, reference_draws=40_000, rounding=0.0005)
    gate = res.idata.posterior["hurdle_beta"]
    assert_moments(gate.sel(coef="Intercept"), 0.671, 0.141, 40_000, 0.0005)
    assert_moments(gate.sel(coef="treat"), 0.720, 0.261, 40_000, 0.0005)
    effect = res.impute(0).ate()
    for point, level in [(0.755, 0.1), (1.761, 0.5), (2.916, 0.9)]:
        assert_moments(
            (effect.draws < point) * 1.0, level, np.sqrt(level * (1 - level)), 40_000, 0.001
        )


def test_simulation_recovers_its_parameters():
    data = ci.simulate(500, n_treated=200, effect=0.25, sigma=1, rho=0, random_seed=0)
    res = ci.Model("y ~ treat", data).fit(random_seed=0)
    tau, finite = res.ate("conditional"), res.impute(0).ate()
    assert abs(tau.mean - 0.25) < 3 * tau.sd
    assert abs(finite.mean - (data.y1 - data.y0).mean()) < 3 * finite.sd
    assert (np.abs(res.sigma.mean - 1) < 3 * res.sigma.sd).all()
    # These SDs are proportional to the sample's, whose own relative error is 1 / sqrt(1000).
    assert tau.sd == pytest.approx(0.091, rel=0.1)
    assert finite.sd == pytest.approx(0.066, rel=0.1)
