"""Expanded mean outcomes, against every unit's expected outcome at every draw."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalimpute as ci
from causalimpute.effects import expansion
from tests.experiments import experiment

DRAWS = 500
TOLERANCE = 0.25 / np.sqrt(4 * DRAWS)  # a quarter of the Monte Carlo error, in posterior SDs


def means(data, formula="y ~ treat * x", added=(0.0, 0.0), **options):
    """Expanded and exact, for the two sides of `x = 0`."""
    model = ci.Model(formula, data, treatment="treat", **options)
    posterior = model.fit(DRAWS, random_seed=1).outcome_model
    units, code = posterior.design.rows.units, (data.x.to_numpy() > 0) * 1
    shares = np.eye(2)[code] / np.bincount(code)
    exact = []
    for arm, shift in enumerate(added):
        p = posterior.parameters(units, arm)
        exact.append(posterior.family.mean({**p, "eta": p["eta"] + shift}) @ shares)
    found = expansion.expanded_means(posterior, units, code, shares.sum(axis=1), 2, np.array(added))
    return found, np.stack(exact, axis=-1)


def assert_negligible(found, exact):
    assert (np.sqrt(np.mean((found - exact) ** 2, axis=0)) < TOLERANCE * exact.std(axis=0)).all()


@pytest.mark.parametrize("family", ["bernoulli", "gamma", "lognormal", "hurdle_lognormal"])
def test_every_draw_is_close(family):
    assert_negligible(*means(experiment(family, 3000), added=(0.0, 0.3), family=family))


def test_exposure_is_included():
    data = experiment("poisson", 3000).assign(days=np.arange(3000) % 7 + 1)
    assert_negligible(*means(data, family="poisson", exposure="days"))


def rare_events(units, intercept):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(units)
    y = rng.random(units) < special.expit(x / 2 + intercept)
    return pd.DataFrame({"y": y, "treat": np.arange(units) % 2, "x": x})


def test_a_rare_level_is_left_out():
    data = rare_events(8000, -2).assign(rare=np.arange(8000) < 60)
    assert_negligible(*means(data.assign(y=data.y & ~data.rare), "y ~ treat + x + rare"))


def test_rare_events_are_corrected_from_a_sample_or_else_refused():
    assert_negligible(*means(rare_events(20_000, -5.5)))
    assert means(rare_events(1100, -5.5))[0] is None


def test_few_units_are_not_expanded():
    assert means(experiment("bernoulli", 300))[0] is None


@pytest.mark.parametrize("family", ["bernoulli", "hurdle_lognormal"])
def test_fitted_values_of_many_units_are_the_means_of_their_draws(family):
    data = experiment(family, 4200).assign(rare=lambda d: d.index < 8)
    res = ci.Model("y ~ treat * x + rare", data, family=family).fit(250, random_seed=1)
    units = res.predict()
    mean, lower, upper = (
        np.where(data.treat, units[f"y1{end}"], units[f"y0{end}"])
        for end in ("", "_lower", "_upper")
    )
    monte_carlo_error = (upper - lower) / 4 / np.sqrt(1000)
    assert (np.abs(res.fittedvalues - mean) < 0.25 * monte_carlo_error).all()
