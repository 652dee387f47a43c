"""The GLM sampler, against quadrature and NUTS where the posterior is least normal."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.inference.glm import draws as glm
from causalimpute.inference.glm.density import Density
from causalimpute.inference.glm.laplace import laplace
from causalimpute.inference.glm.polynomial import Polynomial, expand
from tests.experiments import scipy_distribution
from tests.monte_carlo import assert_moments, assert_same_posterior

TOLERANCE = 0.25 / np.sqrt(4000)  # a quarter of the Monte Carlo error


def trial(family, n, columns=2, intercept=0.0, slope=0.4, sigma=0.7, nu=5, arms=2, tails=30):
    """Covariates have `tails` degrees of freedom."""
    rng = np.random.default_rng(n)
    x, treat = rng.standard_t(tails, (n, columns)), rng.permutation(n) % arms
    eta = intercept + 0.4 * treat + slope * np.clip(x, -12, 12).sum(axis=1) / np.sqrt(columns)
    y = scipy_distribution(family, eta, sigma, nu).rvs(random_state=rng)
    return pd.DataFrame(x).add_prefix("x").assign(treat=treat, y=y)


def with_rare_level(data, size):
    """A level of `size` units, none of which has an event."""
    rare = np.arange(len(data)) < size
    return data.assign(x9=rare * 1.0, y=data.y.where(~rare, 0))


def model_of(data, **options):
    covariates = " + ".join(data.filter(like="x").columns)
    return ci.Model(f"y ~ C(treat) * ({covariates})", data, treatment="treat", **options)


def draws(model, sampler="glm", **settings):
    res = model.fit(sampler=sampler, random_seed=1, progressbar=False, **settings)
    variables = res.idata.posterior.to_dataset().drop_vars("ate").data_vars.values()
    return np.concatenate([np.atleast_3d(v.values) for v in variables], axis=2)


HARD = {
    "rare events": (trial("bernoulli", 500, 6, intercept=-4), "bernoulli"),
    "near separation": (trial("bernoulli", 90, slope=15), "bernoulli"),
    "rare level": (with_rare_level(trial("poisson", 900), 14), "poisson"),
    "far-out covariates": (trial("bernoulli", 700, tails=1), "bernoulli"),
    "many columns": (trial("poisson", 300, 24), "poisson"),
    "near Poisson": (trial("poisson", 350, intercept=1), "negative_binomial"),
    "large nu": (trial("student_t", 450, nu=1e4), "student_t"),
    "tiny nu": (trial("student_t", 150, nu=0.8), "student_t"),
    "three arms": (trial("gamma", 120, sigma=2, arms=3), "gamma"),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_posteriors_agree_with_nuts(case):
    data, family = HARD[case]
    model = model_of(data, family=family)
    assert_same_posterior(draws(model), draws(model, "nuts"))


def test_nsw_with_every_covariate_agrees_with_nuts():
    nsw = ci.load_dataset("nsw")
    covariates = " + ".join(nsw.columns.drop(["treat", "re78"]))
    data = nsw.assign(employed=nsw.re78 > 0)
    model = ci.Model(f"employed ~ treat * ({covariates})", data, treatment="treat")
    assert_same_posterior(draws(model), draws(model, "nuts"))


def assert_quadrature(found, axes, log_density):
    grid = np.meshgrid(*axes, indexing="ij")
    widths = np.prod(np.meshgrid(*map(np.gradient, axes), indexing="ij"), axis=0)
    mass = special.softmax(log_density(*grid) + np.log(widths))
    for j, values in enumerate(grid):
        mean = np.sum(mass * values)
        assert_moments(found[:, :, j], mean, np.sqrt(np.sum(mass * (values - mean) ** 2)))


def two_by_two(events, size, prior):
    y = np.concatenate([np.arange(size) < count for count in events])
    data = pd.DataFrame({"treat": np.repeat([0, 1], size), "y": y})
    priors = {"Intercept": ci.Prior("Normal", mu=0, sigma=3), "treat": prior}
    return ci.Model("y ~ treat", data, priors=priors)


@pytest.mark.parametrize(
    ("events", "prior", "reference"),
    [
        ((5, 0), ci.Prior("Normal", mu=0, sigma=4), stats.norm(0, 4)),
        ((60, 95), ci.Prior("Cauchy", alpha=0, beta=0.01), stats.cauchy(0, 0.01)),
        ((4, 0), ci.Prior("StudentT", nu=7, mu=0, sigma=2), stats.t(7, 0, 2)),
        ((80, 50), ci.Prior("HalfNormal", sigma=1), stats.halfnorm()),
        ((20, 60), ci.Prior("Uniform", lower=0, upper=0.5), stats.uniform(0, 0.5)),
    ],
    ids=["no events", "spike and slab", "heavy tail", "against one bound", "against two"],
)
def test_priors_on_the_effect_agree_with_quadrature(events, prior, reference):
    def log_density(intercept, effect):
        chances = special.expit([intercept, intercept + effect])
        likelihood = sum(stats.binom.logpmf(k, 400, p) for k, p in zip(events, chances))
        return likelihood + stats.norm.logpdf(intercept, 0, 3) + reference.logpdf(effect)

    ends = np.arcsinh(np.clip(reference.support(), -60, 20) / 0.01)
    effects = 0.01 * np.sinh(np.linspace(*ends, 1202)[1:-1])
    found = draws(two_by_two(events, 400, prior), draws=4000)
    assert_quadrature(found, [np.linspace(-9, 0, 200), effects], log_density)


def test_counts_with_exposure_agree_with_quadrature():
    rng = np.random.default_rng(0)
    treat, visits = np.arange(40) % 2, rng.lognormal(1, 1.5, 40)
    data = pd.DataFrame({"treat": treat, "visits": visits, "y": rng.poisson(visits / 2)})
    priors = dict.fromkeys(["Intercept", "treat"], ci.Prior("Normal", mu=0, sigma=1))
    priors["sigma"] = ci.Prior("HalfNormal", sigma=1)
    options = {"family": "negative_binomial", "variance": "pooled", "exposure": "visits"}

    def log_density(intercept, effect, sigma):
        eta = intercept[..., None] + effect[..., None] * treat + np.log(visits)
        outcome = scipy_distribution("negative_binomial", eta, sigma[..., None])
        return outcome.logpmf(data.y).sum(axis=-1) - (intercept**2 + effect**2 + sigma**2) / 2

    found = draws(ci.Model("y ~ treat", data, priors=priors, **options), draws=4000)
    axes = np.linspace(-1.7, 0.3, 27), np.linspace(-1.2, 1.2, 27), np.arange(0.01, 1, 0.02)
    assert_quadrature(found, axes, log_density)


def test_an_arm_may_have_no_coefficient():
    data = trial("poisson", 40)
    model = ci.Model("y ~ 0 + treat", data, family="poisson", priors="flat")
    rate = stats.loggamma(data.y[data.treat == 1].sum(), loc=-np.log(20))
    assert_moments(draws(model)[:, :, 0], rate.mean(), rate.std())


def expansion(model, allowed):
    """The terms, draws from the normal approximation, and those draws' log density."""
    density = Density(model._spec.regressions[0])
    centre, spread = laplace(density)
    z = np.random.default_rng(0).standard_normal((300, density.size))
    terms = expand(density, centre, spread, allowed, 4000)
    return density, terms, density.point(centre + z @ spread), -np.sum(z**2, axis=1)


def true_error(model, data, density, terms, point):
    """The terms' error at each point, against SciPy's log likelihood."""
    x = data.x0 - data.x0.mean()
    eta = point[:, :4] @ np.array([np.ones(len(data)), data.treat, x, x * data.treat])
    sigma = point[:, 4 + data.treat] if point.shape[1] > 4 else None
    outcome = scipy_distribution(model._spec.family.name, eta, sigma, point[:, -1:])
    exact = outcome.logpmf(data.y) if hasattr(outcome.dist, "pmf") else outcome.logpdf(data.y)
    return density.log_likelihood(terms, point)[0] - exact.sum(axis=1)


@pytest.mark.parametrize(
    "family", ["bernoulli", "poisson", "negative_binomial", "gamma", "student_t"]
)
def test_the_polynomial_stands_for_large_data(family):
    data = trial(family, 5000, columns=1)
    model = model_of(data, family=family)
    density, terms, point, _ = expansion(model, TOLERANCE / len(data))
    assert sum(len(term.y) for term in terms if not isinstance(term, Polynomial)) < 50
    assert true_error(model, data, density, terms, point).std() < TOLERANCE


def test_only_the_rows_of_a_rare_level_are_kept():
    data = with_rare_level(trial("bernoulli", 30_000), 20)
    _, terms, *_ = expansion(model_of(data), TOLERANCE / len(data))
    assert 20 <= sum(len(term.y) for term in terms if not isinstance(term, Polynomial)) < 40


def test_a_bad_expansion_is_measured_and_not_used(monkeypatch):
    data = trial("bernoulli", 600, columns=1, intercept=-5)
    model = model_of(data)
    density, terms, point, height = expansion(model, np.inf)
    error = true_error(model, data, density, terms, point).std()
    assert error > 10 * TOLERANCE
    measured = glm.expansion_error(density, terms, glm.Points(point, height, height), checks=24)
    assert error / 2 < measured < error * 2

    monkeypatch.setattr(glm, "_SLACKS", (np.inf, 0.0))  # the first try expands every row
    assert_same_posterior(draws(model), draws(model, "nuts"))


def test_the_search_for_the_mode_survives_an_enormous_count():
    data = trial("negative_binomial", 200, columns=1, intercept=-2, slope=1.2, tails=1)
    data["x0"] = data.x0.clip(-12, 12)
    model = ci.Model("y ~ treat + x0", data, family="negative_binomial", variance="pooled")
    with np.errstate(all="ignore"):
        mode = laplace(Density(model._spec.regressions[0]))[0]
    assert data.y.max() > 1e5
    assert mode[2] == pytest.approx(1.2, rel=0.3)


def test_slow_chains_hand_over_to_nuts():
    # Two close outcomes say so little of their arm's scale that the posterior is a funnel.
    data = pd.DataFrame({"treat": [0] * 30 + [1] * 2, "y": [*np.linspace(1, 3, 30), 2.0, 2.001]})
    model = ci.Model("y ~ treat", data, family="gamma")
    with pytest.raises(ci.CausalImputeError, match="too far from normal"):
        model.fit(sampler="glm", random_seed=1)
    with pytest.warns(ci.ConvergenceWarning):
        assert model.fit(100, random_seed=1, target_accept=0.8).sampler == "nuts"


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("y ~ treat + (1 | g)", {"family": "gamma"}, "multilevel"),
        ("y ~ treat", {"family": "lognormal"}, "Gaussian"),
        ("y ~ treat", {"family": "gamma", "sigma": "x0"}, "regression of its own"),
    ],
)
def test_other_models_are_refused(formula, options, reason):
    data = trial("gamma", 60).assign(g=np.arange(60) % 6)
    with pytest.raises(ci.CausalImputeError, match=reason):
        ci.Model(formula, data, **options).fit(sampler="glm")


def test_the_outcome_and_covariates_may_have_any_units():
    data = trial("student_t", 200, columns=1)
    moved = data.assign(x0=data.x0 * 1e-6 + 1, y=data.y * 1e9 + 1e13)
    first, second = (
        model_of(d, family="student_t").fit(random_seed=1).ate("conditional").values
        for d in (data, moved)
    )
    assert_same_posterior(first.reshape(4, -1), second.reshape(4, -1) / 1e9)


def test_draws_do_not_depend_on_threads(monkeypatch):
    model, found = model_of(trial("poisson", 330_000, columns=1), family="poisson"), []
    for threads in ("1", "3"):
        monkeypatch.setenv("CAUSALIMPUTE_THREADS", threads)
        found.append(draws(model))
    np.testing.assert_array_equal(*found)


def test_default_fits_do_not_import_pymc():
    script = """
import sys, causalimpute as ci
data = ci.load_dataset("nsw").assign(y=lambda d: d.re78 // 1000)
for family in ("student_t", "negative_binomial", "hurdle_gamma"):
    assert ci.Model("y ~ treat", data, family=family).fit(random_seed=1).sampler == "glm"
assert not {"pymc", "pytensor", "nutpie"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
