"""An experiment, the ways to partition it, and what it means for two fits to agree."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci


def experiment(n=900, seed=0):
    """Its rare site is in the last rows only."""
    rng = np.random.default_rng(seed)
    data = ci.simulate(n, covariates=2, interaction=[0.5, 0], sigma=(1, 2), random_seed=rng)
    data = data[["y", "treat", "x1", "x2"]].assign(
        age=rng.integers(18, 70, n),
        site=np.where(np.arange(n) >= n - 40, "east", rng.choice(["north", "south"], n)),
        dose=rng.choice(["placebo", "low", "high"], n),
    )
    return data.assign(y=data.y + (data.dose == "high") + 0.02 * data.age)


def cut(data, *at):
    """A Dask frame with partitions that start at these rows. A repeat makes an empty one."""
    ends = [0, *at, len(data)]
    return from_pieces([data.iloc[start:stop] for start, stop in zip(ends, ends[1:])])  # noqa: RUF007


def from_pieces(pieces):
    return dd.from_map(lambda i: pieces[i], range(len(pieces)), meta=pieces[0].iloc[:0])


def unreadable(data):
    """A frame with these columns, which fails the test if any partition is read."""
    return dd.from_map(lambda i: pytest.fail("read"), range(3), meta=data.iloc[:0])


def fit(formula, data, **options):
    return ci.Model(formula, data, **options).fit(draws=300, random_seed=1)


def assert_same_fit(found, expected):
    """The same seed gives the same draws, so nothing is left to Monte Carlo error."""
    assert found.nobs == expected.nobs
    pd.testing.assert_series_equal(found.params, expected.params, rtol=1e-6, atol=1e-7)
    for ask in (
        lambda res: res.sigma,
        lambda res: res.ate("conditional"),
        lambda res: res.att("conditional"),
        lambda res: res.impute(0.4).ate(),
        lambda res: res.impute(1).atc(),
    ):
        np.testing.assert_allclose(ask(found).draws, ask(expected).draws, rtol=1e-6, atol=1e-7)


def assert_same_model(found, expected):
    """The same priors and cross-products, which are all that the posterior depends on.

    The triangle of collinear columns is not unique, so for those the draws need not be the same.
    """
    assert repr(found).split("Parameter")[0] == repr(expected).split("Parameter")[0]
    priors = [model._spec.regressions[0].coefficients for model in (found, expected)]
    np.testing.assert_allclose(*(prior.mean for prior in priors), atol=1e-10)
    np.testing.assert_allclose(*(prior.scaled_root for prior in priors), atol=1e-10)
    designs = [model._spec.design for model in (found, expected)]
    np.testing.assert_allclose(*(design.maps for design in designs), atol=1e-12)
    products = (design.factors.swapaxes(1, 2) @ design.factors for design in designs)
    np.testing.assert_allclose(*products, rtol=1e-10, atol=1e-8)


def refusal(formula, data, **options):
    with pytest.raises(ci.CausalImputeError) as caught:
        ci.Model(formula, data, **options)
    return str(caught.value)
