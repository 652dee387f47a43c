"""Experiments with known truth for every family, made with SciPy's distributions alone."""

import numpy as np
import pandas as pd
from scipy import special, stats

FAMILIES = [
    "gaussian",
    "student_t",
    "lognormal",
    "gamma",
    "hurdle_lognormal",
    "hurdle_gamma",
    "bernoulli",
    "poisson",
    "negative_binomial",
]


def scipy_distribution(family, eta, sigma, nu=4.0):
    """The outcome's distribution; for a hurdle, that of its positive part."""
    return {
        "gaussian": lambda: stats.norm(eta, sigma),
        "student_t": lambda: stats.t(nu, eta, sigma),
        "lognormal": lambda: stats.lognorm(sigma, scale=np.exp(eta)),
        "gamma": lambda: stats.gamma(sigma**-2, scale=np.exp(eta) * sigma**2),
        "bernoulli": lambda: stats.bernoulli(special.expit(eta)),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom(sigma**-2, 1 / (1 + np.exp(eta) * sigma**2)),
    }[family.removeprefix("hurdle_")]()


def quantile(family, level, eta, sigma, nu=4.0, gate=None):
    distribution = scipy_distribution(family, eta, sigma, nu)
    if not family.startswith("hurdle"):
        return distribution.ppf(level)
    within = 1 - (1 - level) / special.expit(gate)
    return np.where(within > 0, distribution.ppf(np.maximum(within, 1e-12)), 0.0)


def experiment(family, n=400, rho=0.6, seed=0):
    """`y ~ treat * x`, with both potential outcomes joined by a Gaussian copula."""
    rng = np.random.default_rng(seed)
    x, first, second = rng.standard_normal((3, n))
    scores = first, rho * first + np.sqrt(1 - rho**2) * second
    y0, y1 = (
        quantile(
            family,
            special.ndtr(scores[arm]),
            eta=0.4 + 0.5 * arm + (0.3 + 0.2 * arm) * x,
            sigma=0.6 + 0.2 * arm,
            gate=0.5 + 0.6 * arm + 0.4 * x,
        )
        for arm in (0, 1)
    )
    treat = rng.permutation(np.arange(n) % 2)
    return pd.DataFrame({"y": np.where(treat, y1, y0), "treat": treat, "x": x, "y0": y0, "y1": y1})
