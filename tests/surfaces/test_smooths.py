"""s(x): known curves, quadrature, extrapolation, and the PyMC model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import causalimpute as ci
from causalimpute import priors
from causalimpute.surfaces.splines import Spline
from tests.monte_carlo import assert_moments, assert_same_posterior

pytestmark = pytest.mark.filterwarnings("ignore::causalimpute.ConvergenceWarning")


def trial(baseline, effect, size=600, seed=0):
    rng = np.random.default_rng(seed)
    x, treat = rng.uniform(-2, 2, size), rng.integers(0, 2, size)
    y = baseline(x) + treat * effect(x) + 0.3 * rng.normal(size=size)
    return pd.DataFrame({"x": x, "treat": treat, "y": y})


def fit(formula, data, **options):
    return ci.Model(formula, data, **options).fit(200, 2, random_seed=1)


@pytest.fixture(scope="module")
def curved():
    return fit("y ~ treat * s(x)", trial(lambda x: np.sin(4 * x), lambda x: x**2))


def test_each_arm_gets_its_own_curve(curved):
    x = np.linspace(-1.9, 1.9, 39)
    found = curved.predict(pd.DataFrame({"x": x}))
    for name, truth in ("y0", np.sin(4 * x)), ("effect", x**2):
        assert np.sqrt(np.mean((found[name] - truth) ** 2)) < 0.1
        assert found[f"{name}_lower"].le(truth).mul(found[f"{name}_upper"].ge(truth)).mean() > 0.85
    assert np.allclose(curved.effect_curve("x", x).mean, found["effect"])


def test_the_treatments_coefficient_stays_the_average_effect(curved):
    assert curved.params["treat"] == pytest.approx(curved.predict()["effect"].mean())
    assert curved.params["treat"] == pytest.approx(curved.ate("conditional").mean)


def test_intervals_widen_beyond_the_data_faster_than_a_lines(curved):
    found = curved.predict(pd.DataFrame({"x": [0, 2, 3, 4, 6, -3]}))
    width = (found.y0_upper - found.y0_lower).to_numpy()
    assert (np.diff(width[:5]) > 0).all()
    assert width[4] > 2.2 * width[3]
    assert width[5] > 10 * width[0]


def test_a_straight_line_is_left_nearly_straight():
    data = trial(lambda x: x, lambda x: 1.0)
    smooth, line = fit("y ~ treat + s(x)", data).predict(), fit("y ~ treat + x", data).predict()
    assert np.abs(smooth.y0 - line.y0).max() < 0.06
    assert np.ptp(smooth.effect) < 1e-9


def test_the_posterior_is_that_of_quadrature_over_both_scales():
    data = trial(lambda x: 0.4 * np.cos(1.5 * x), lambda x: 1.0, size=40)
    model = ci.Model("y ~ treat + s(x)", data, variance="pooled", priors="flat")
    (regression,), basis = model._spec.regressions, model._spec.design.rows.units.basis
    columns = regression.surfaces[0].columns(basis).T
    x, y = np.column_stack([np.ones(40), data.treat, data.x, columns]), data.y.to_numpy()
    sigma, sd = np.exp(np.meshgrid(np.linspace(-2, 0, 40), np.linspace(-12, 3, 120))).reshape(2, -1)
    penalty = np.diag(np.arange(x.shape[1]) > 2)
    covariance = np.linalg.inv(
        x.T @ x / sigma[:, None, None] ** 2 + penalty / sd[:, None, None] ** 2
    )
    mean = covariance @ (x.T @ y) / sigma[:, None] ** 2
    height = np.linalg.slogdet(covariance)[1] / 2 - (y @ y - mean @ (x.T @ y)) / sigma**2 / 2
    height -= 40 * np.log(sigma) + (columns.shape[1] - 1) * np.log(sd)
    weight = special.softmax(
        height + priors.log_density(regression.scalars["surface1_sd"].priors[0], sd)
    )

    draws = model.fit(1000, 2, random_seed=1).idata["posterior"]
    for found, first, second in [
        (draws["beta"][..., 1], mean[:, 1], mean[:, 1] ** 2 + covariance[:, 1, 1]),
        (draws["sigma"].squeeze(), sigma, sigma**2),
        (np.log(draws["surface1_sd"][..., 0]), np.log(sd), np.log(sd) ** 2),
    ]:
        assert_moments(found, weight @ first, np.sqrt(weight @ second - (weight @ first) ** 2))


def test_scales_keep_within_their_priors_bounds_and_reach_them():
    given = {
        "effect_sd": ci.Prior("Uniform", lower=3, upper=3.1),
        "sigma": ci.Prior("Uniform", lower=0, upper=0.2),  # the noise has an SD of 0.3
    }
    res = fit("y ~ treat * s(x)", trial(np.sin, np.cos, size=300), priors=given)
    draws = res.outcome_model.parameter_draws
    assert draws["sd(s(x) effect)"].between(3, 3.1).all()
    assert 0.1999 < draws["sigma[0]"].max() <= 0.2


def test_the_default_prior_of_a_smooths_scale_can_be_narrowed():
    def scales(**options):
        model = ci.Model("y ~ treat * s(x)", trial(np.sin, np.cos, size=100), **options)
        return [*map(priors.median, model._spec.regressions[0].scalars["surface1_sd"].priors)]

    narrowed = scales(priors={"effect_sd": ci.Prior("Default", width=0.1)})
    assert np.divide(narrowed, scales()) == pytest.approx([1, 0.1])


def test_counts_have_the_posterior_of_the_pymc_model():
    data = trial(np.cos, np.sin, size=200)
    rate = np.exp(0.5 + np.sin(1.5 * data.x) + data.treat * 0.5 * np.cos(data.x))
    data["y"] = np.random.default_rng(3).poisson(rate)
    model = ci.Model("y ~ treat * s(x)", data, family="poisson")
    quick = model.fit(500, 2, random_seed=1)
    general = model.fit(500, 2, random_seed=1, sampler="pymc", tune=200, target_accept=0.9)
    assert quick.sampler == "gibbs"
    assert np.sqrt(np.mean(np.log(quick.fittedvalues / rate) ** 2)) < 0.2
    for name in "beta", "surface1_sd":
        assert_same_posterior(*(res.idata["posterior"][name] for res in (quick, general)))
    assert_same_posterior(*(res.ate("conditional").draws for res in (quick, general)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(4, 200), st.sampled_from([1, 3]))
def test_the_columns_are_free_of_the_line_and_count_repeats(seed, size, power):
    rng = np.random.default_rng(seed)
    x, count = rng.normal(size=size) ** power, rng.integers(1, 4, size)
    columns = Spline.fit(x, count).columns(np.repeat(x, count)[None])
    assert np.allclose(columns @ np.vander(np.repeat(x, count), 2), 0, atol=1e-6)
    assert np.mean(columns**2, axis=1).sum() == pytest.approx(1)
    expanded = Spline.fit(np.repeat(x, count), np.ones(count.sum())).columns(x[None])
    assert np.allclose(np.sum(expanded**2, axis=0).repeat(count), np.sum(columns**2, axis=0))
