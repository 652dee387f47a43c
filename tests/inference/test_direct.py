"""The direct sampler against brute-force integration of the same posterior, where it is hard."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.inference.convergence import diagnose
from tests.monte_carlo import assert_moments, assert_same_posterior

Prior = ci.Prior


def trial(sizes, sigma, effect=1.0, seed=0):
    rng = np.random.default_rng(seed)
    t = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.standard_normal(len(t))
    return pd.DataFrame(
        {"t": t, "x": x, "y": x + effect * t + np.array(sigma)[t] * rng.standard_normal(len(t))}
    )


def integrate(data, mean, sd, scale_prior, span):
    """Moments of the effect and both log scales of `y ~ t + x`, on a grid over the scales."""
    x, mean, sd = (
        np.column_stack([np.ones(len(data)), data.t, data.x]),
        np.array(mean),
        np.array(sd),
    )
    logs = np.stack(np.meshgrid(*(np.linspace(*ends, 700) for ends in span)), axis=-1).reshape(
        -1, 2
    )
    precision, pull = np.diag(sd**-2.0), mean / sd**2
    height = (scale_prior.logpdf(np.exp(logs)) + logs).sum(axis=1)
    for arm in (0, 1):
        rows, y, weight = x[data.t == arm], data.y[data.t == arm].values, np.exp(-2 * logs[:, arm])
        precision = precision + weight[:, None, None] * (rows.T @ rows)
        pull = pull + weight[:, None] * (rows.T @ y)
        height += -len(y) * logs[:, arm] - weight * (y @ y) / 2
    covariance = np.linalg.inv(precision)
    centre = np.einsum("gij,gj->gi", covariance, pull)
    mass = special.softmax(
        height + (centre * pull).sum(axis=1) / 2 - np.linalg.slogdet(precision)[1] / 2
    )
    values = np.column_stack([centre[:, 1], logs])
    variance = mass @ (values - mass @ values) ** 2 + [mass @ covariance[:, 1, 1], 0, 0]
    return zip(mass @ values, np.sqrt(variance))


CAUCHY = Prior("HalfCauchy", beta=3), stats.halfcauchy(scale=3)
CASES = {
    "five units an arm": (trial([5, 5], [1, 2]), [0, 0, 0], [3, 1, 0.5], CAUCHY, [(-5, 5)] * 2),
    "either arm can take the blame": (
        trial([30, 30], [1, 1], effect=20), [0, 0, 0], [100, 0.1, 5], CAUCHY, [(-1, 4.5)] * 2,
    ),
    "a narrow far mode": (
        trial([400, 380], [1, 1], effect=8), [0, 0, 0], [100, 0.01, 5], CAUCHY, [(-0.5, 2.5)] * 2,
    ),
    "prior and data nearly tied": (
        trial([12, 12], [1, 1], effect=7), [0, 0, 0], [10, 0.9, 5], CAUCHY, [(-2, 3.5)] * 2,
    ),
    "scales 1,000 times apart": (
        trial([20, 20], [0.01, 10]), [0, 0, 0], [10, 10, 10], CAUCHY, [(-6, -3), (1, 4)],
    ),
    "a bound that cuts the posterior": (
        trial([40, 40], [1, 3]), [0, 0, 0], [10, 10, 10],
        (Prior("Uniform", lower=0.9, upper=2), stats.uniform(0.9, 1.1)),
        [np.log([0.9004, 1.9996]), np.log([1.5, 1.9996])],
    ),
    "a sharp prior on the scales": (
        trial([40, 40], [1, 3]), [0, 0, 0], [10, 10, 10],
        (Prior("LogNormal", mu=3, sigma=0.001), stats.lognorm(0.001, scale=np.exp(3))),
        [(2.99, 3.01)] * 2,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_hard_cases_are_exact(case):
    data, mean, sd, (scale_prior, scipy_prior), span = CASES[case]
    priors = {
        k: Prior("Normal", mu=m, sigma=s) for k, m, s in zip(["Intercept", "t", "x"], mean, sd)
    }
    model = ci.Model("y ~ t + x", data, center=False, priors=priors | {"sigma": scale_prior})
    res = model.fit(4000, random_seed=1)
    assert res.sampler == "direct"
    found = (
        res.idata.posterior["beta"].sel(coef="t"),
        *np.log(res.sigma.draws).transpose("arm", ...),
    )
    for draws, moments in zip(found, integrate(data, mean, sd, scipy_prior, span)):
        assert_moments(draws, *moments)


@pytest.mark.parametrize(("offset", "collinearity"), [(1e9, 1), (0, 1e-7)])
def test_flat_priors_give_each_arm_its_closed_form(offset, collinearity):
    data = trial([12, 15, 20], [1, 30, 0.1])
    noise = np.random.default_rng(1).standard_normal(len(data))
    shifted = data.assign(y=data.y + offset, z=data.x + collinearity * noise)
    res = ci.Model("y ~ t * (x + z)", shifted, treatment="t", priors="flat").fit(
        4000, random_seed=1
    )
    x = np.column_stack([np.ones(len(data)), data.x, noise])
    for arm in range(3):
        rows = x[data.t == arm]
        beta, (squares,), *_ = np.linalg.lstsq(rows, data.y[data.t == arm])
        df = len(rows) - 3
        log_sigma = (np.log(squares / 2) - special.digamma(df / 2)) / 2
        spread = np.sqrt(special.polygamma(1, df / 2)) / 2
        assert_moments(np.log(res.sigma.sel(arm=arm).draws), log_sigma, spread)
        variance = x.mean(0) @ np.linalg.solve(rows.T @ rows, x.mean(0)) * squares / (df - 2)
        mean = res.arm_means("conditional").sel(arm=arm).draws - offset
        assert_moments(mean, x.mean(0) @ beta, np.sqrt(variance))


@pytest.mark.parametrize("formula", ["y ~ t + x", "y ~ t * x"])
@pytest.mark.parametrize("priors", [None, {"t": Prior("Normal", mu=-1, sigma=0.2)}])
def test_agrees_with_nuts(formula, priors):
    model = ci.Model(formula, trial([15, 25], [1, 3]), priors=priors)
    direct, nuts = (model.fit(2000, sampler=s, random_seed=1).idata for s in ("direct", "nuts"))
    assert set(direct.posterior) == set(nuts.posterior)
    for name in direct.posterior:
        assert direct.posterior[name].dims == nuts.posterior[name].dims
        assert_same_posterior(direct.posterior[name], nuts.posterior[name])


@pytest.mark.parametrize(
    "formula", ["re78 ~ treat", "re78 ~ treat + age + educ", "re78 ~ treat * (age + educ + re74)"]
)
def test_draws_are_nearly_independent(nsw, formula):
    posterior = ci.Model(formula, nsw).fit(5000, random_seed=1).idata.posterior
    draws = np.concatenate([posterior["beta"], posterior["sigma"]], axis=2).reshape(20_000, -1)
    assert diagnose(draws, 4)["ess"].min() > 0.8 * 20_000


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"priors": {"age": Prior("Laplace", mu=0, b=1)}}, "Laplace"),
        ({"family": "student_t"}, "student_t"),
    ],
)
def test_refuses_what_it_cannot_do(nsw, options, reason):
    with pytest.raises(ci.CausalImputeError, match=f'{reason}.*"nuts"'):
        ci.Model("re78 ~ treat + age", nsw, **options).fit(sampler="direct")


def test_a_gaussian_analysis_imports_nothing_heavy():
    script = (
        "import sys, causalimpute as ci\n"
        "ci.Model('re78 ~ treat', ci.load_dataset('nsw')).fit().impute(0).qte(0.5).mean\n"
        "print([m for m in ('pymc', 'numba', 'matplotlib', 'dask') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
