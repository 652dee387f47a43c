"""What every family must do. A new family is tested here by being added to the table."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.families import FAMILIES, NUMPY
from tests import experiments
from tests.monte_carlo import assert_rate

pytestmark = pytest.mark.parametrize("name", FAMILIES)
SETTINGS = [(0.3, 0.7, 4.0), (-3.0, 2.0, 1.3), (7.0, 0.1, 60.0)]


def parameters(eta, sigma, nu, units):
    row = np.ones((1, units))
    return {
        "eta": eta * row,
        "sigma": np.array([[sigma]]),
        "nu": np.array([[nu]]),
        "hurdle_eta": 0.4 * row,
    }


def pymc_values(function, family, y, p):
    with pm.Model():
        variable = family.distribution(
            "y", {key: value[0, 0] for key, value in p.items()}, observed=y
        )
    value = y.astype(variable.dtype)
    return function(variable, value, warn_rvs=False).eval(mode="FAST_COMPILE")


@pytest.mark.parametrize(("eta", "sigma", "nu"), SETTINGS)
def test_pymc_and_imputation_have_one_distribution(name, eta, sigma, nu):
    family, z = FAMILIES[name], np.linspace(-2.4, 4.1, 40)[None]
    p = parameters(eta, sigma, nu, z.size)
    y = family.from_score(z, p)[0]
    assert family.in_support(y).all()
    expected = experiments.quantile(name, special.ndtr(z[0]), eta, sigma, nu, gate=0.4)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5 * family.additive)
    # PyMC's hurdles cut their positive part off at machine precision.
    np.testing.assert_allclose(
        family.log_density(y, p)[0], pymc_values(pm.logp, family, y, p), atol=2e-4
    )
    top = special.ndtr(family.to_score(y, p, np.ones(z.shape)))[0]
    np.testing.assert_allclose(top, np.exp(pymc_values(pm.logcdf, family, y, p)), atol=2e-4)
    bottom = family.to_score(y, p, np.zeros(z.shape))
    assert (bottom <= z + 1e-9).all()
    assert (special.ndtr(z) <= top + 1e-9).all()


def test_mean_is_the_mean_of_imputations(name):
    z = np.linspace(-7, 7, 400_001)[None]
    p = parameters(0.3, 0.7, 4.0, z.size)
    mean = FAMILIES[name].from_score(z, p)[0] @ special.softmax(-(z[0] ** 2) / 2)
    assert FAMILIES[name].mean(p)[0, 0] == pytest.approx(mean, rel=1e-3)


def test_mean_over_new_groups(name):
    effects = 1.3 * special.ndtri((np.arange(200_000) + 0.5) / 200_000)
    p = parameters(-1.0, 0.7, 4.0, 1)
    expected = FAMILIES[name].mean(p | {"eta": p["eta"] + effects}).mean()
    assert FAMILIES[name].mean(p | {"eta_var": np.array([[1.69]])}) == pytest.approx(
        expected, rel=1e-3
    )


def test_working_score_is_the_derivative(name):
    for part in FAMILIES[name].parts:
        y, p = np.ones(3), parameters(0.3, 0.7, 4.0, 3)
        up, down = (
            part.likelihood.log_kernel(y, p | {"eta": p["eta"] + h}, NUMPY) for h in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(part.likelihood.working(y, p)[0], (up - down) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(("eta", "sigma", "nu"), SETTINGS)
def test_far_tails_stay_finite_and_in_order(name, eta, sigma, nu):
    family = FAMILIES[name]
    own, other = parameters(eta, sigma, nu, 7), parameters(eta + 0.5, sigma * 1.2, nu, 7)
    distribution = experiments.scipy_distribution(name, eta, sigma, max(nu, 3))
    y = distribution.mean() + distribution.std() * np.array([-30, -8, 0, 8, 30, 100, 300])
    y = np.round(y) if family.jumps and not name.startswith("hurdle") else y
    y = np.where(family.in_support(y), y, np.where(y > 0, 1, 1e-9 * (not family.jumps)))
    z = family.to_score(y, own, np.full((1, 7), 0.5))
    imputed = family.from_score(z, other)[0]
    assert np.isfinite(imputed).all()
    assert family.in_support(imputed).all()
    assert (np.diff(imputed) >= 0).all()
    # No float tells the top of a hurdle's jump from a value with 1e-16 of probability above it.
    apart = (y == 0) | (distribution.cdf(y) > 1e-12) | (not name.startswith("hurdle"))
    np.testing.assert_allclose(family.from_score(z, own)[0, apart], y[apart], rtol=1e-6, atol=1e-9)


def test_imputations_cover_the_true_missing_outcomes(name):
    data = experiments.experiment(name, n=1500, rho=0.7, seed=1)
    res = ci.Model("y ~ treat * x", data, family=name).fit(random_seed=1).thin(150)
    imp = res.impute(0.7)
    draws = np.where(data.treat, imp.y0, imp.y1).reshape(-1, len(data))
    truth = np.where(data.treat, data.y0, data.y1)
    assert FAMILIES[name].in_support(draws).all()
    # The truth's rank among the draws, with ties broken at random, is uniform.
    tied = (draws == truth).sum(axis=0)
    rank = (draws < truth).sum(axis=0) + np.random.default_rng(0).random(len(data)) * (tied + 1)
    for level in (0.95, 0.5):
        assert_rate(np.abs(rank / (len(draws) + 1) - 0.5) < level / 2, level)
    # Coverage alone would pass at rho = 0, whose predictions are worse.
    errors = [
        np.abs(res.impute(r).to_frame().effect - (data.y1 - data.y0)).mean() for r in (0.7, 0)
    ]
    assert errors[0] < errors[1]


def test_ranks_are_kept_at_rho_one(name):
    data = experiments.experiment(name)
    imp = ci.Model("y ~ treat", data, family=name).fit(random_seed=1).thin(5).impute(1)
    control = data.index[data.treat == 0]
    for y0, y1 in zip(*(y.sel(unit=control).values.reshape(20, -1) for y in (imp.y0, imp.y1))):
        assert (np.diff(y1[np.lexsort([y1, y0])]) >= 0).all()
        assert stats.spearmanr(y0, y1).statistic > 0


@pytest.mark.parametrize("rho", [0, 0.6])
def test_without_noise_gives_conditional_means(name, fitted, rho):
    res = fitted(name).res.thin(100)
    noisy, smooth = res.impute(rho).effects, res.impute(rho, noise=False).effects
    error = (noisy - smooth).values.reshape(400, -1)
    assert abs(error.mean()) < 4.5 * error.std() / np.sqrt(error.size)
    assert smooth.std(("chain", "draw")).mean() < 0.5 * noisy.std(("chain", "draw")).mean()


def test_every_call_works(name, fitted):
    data, res = fitted(name).data, fitted(name).res.thin(200)
    effect, truth = res.ate(), (data.y1 - data.y0).mean()
    assert abs(effect.mean - truth) < 4 * effect.sd
    assert effect.sd >= 0.98 * res.ate("conditional").sd
    assert res.predict(data).effect.mean() == pytest.approx(res.ate("conditional").mean)
    assert res.ratio().mean > 1
    assert name in str(res.summary())
    imp = res.impute(0.5)
    np.testing.assert_allclose(imp.ate().draws, imp.effects.mean("unit"))
    np.testing.assert_allclose(imp.ratio().draws, imp.y1.mean("unit") / imp.y0.mean("unit"))
    assert imp.plot_missing().get_xlabel() == "y"
    assert len(res.plot_effect("x").lines[0].get_xdata()) == 40
