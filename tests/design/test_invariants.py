"""What must not change the posterior, on experiments that Hypothesis makes up."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import causalimpute as ci
from tests.design.frames import assert_same_draws, assert_same_posterior, draws
from tests.design.indexes import INDEXES

FORMULA = "y ~ t * (age + site) + educ"
seeds = st.integers(0, 2**32)
scales = st.integers(-6, 6).map(lambda power: 1.7 * 10.0**power)
origins = st.integers(-10_000, 10_000)


@st.composite
def experiments(draw):
    rng, rows = np.random.default_rng(draw(seeds)), draw(st.integers(40, 120))
    data = pd.DataFrame(
        {
            "t": (np.arange(rows) % draw(st.sampled_from([2, 4])) == 0).astype(int),
            "site": np.resize(["a", "b", "c"], rows),
            "age": rng.integers(18, 100, rows),
            "educ": rng.integers(0, 20, rows),
        }
    )
    noise = rng.normal(size=rows) * (1 + draw(st.floats(0, 3)) * data.t)
    return data.assign(y=data.age / 30 + draw(st.floats(-5, 5)) * data.t + noise)


@given(experiments(), seeds)
def test_row_order(data, seed):
    shuffled = data.iloc[np.random.default_rng(seed).permutation(len(data))]
    assert_same_draws(draws(FORMULA, shuffled), draws(FORMULA, data))


@given(experiments(), st.permutations(["t", "age", "site", "educ", "age:t", "site:t"]))
def test_term_order(data, terms):
    reordered = ci.Model("y ~ " + " + ".join(terms), data, treatment="t")
    assert_same_posterior(reordered, ci.Model(FORMULA, data))


@given(experiments(), scales, origins, scales, origins)
def test_units_and_origins(data, y_scale, y_origin, x_scale, x_origin):
    changed = data.assign(y=(data.y + y_origin) * y_scale, age=(data.age + x_origin) * x_scale)
    assert_same_draws(draws(FORMULA, changed) / y_scale, draws(FORMULA, data), digits=5)


numbers = st.sampled_from(
    ["int8", "uint16", "float32", "Int64", "Float64", "int8[pyarrow]", object]
)
labels = st.sampled_from(["str", "string", "category", "utf8[pyarrow]", object])


@given(experiments(), numbers, numbers, labels, st.sampled_from(list(INDEXES)))
def test_dtype_index_and_unused_columns(data, age, t, site, index):
    changed = data.astype({"age": age, "t": t, "site": site}).set_axis(INDEXES[index](len(data)))
    changed = changed.assign(unused=np.nan, note="n/a").iloc[:, ::-1]
    np.testing.assert_array_equal(draws(FORMULA, changed), draws(FORMULA, data))


@given(experiments())
def test_swapping_the_arms_negates_the_effect(data):
    negated = ci.Model(FORMULA, data.assign(y=-data.y))
    assert_same_posterior(ci.Model(FORMULA, data, control=1), negated)
    first, second = (draws(FORMULA, data, control=control) for control in (0, 1))
    assert first.mean() == pytest.approx(-second.mean(), abs=5 * first.std() * np.sqrt(2 / 1000))


@given(experiments(), st.floats(-1, 1), st.booleans())
def test_observed_outcomes_are_never_altered(data, rho, noise):
    imp = ci.Model(FORMULA, data).fit(100, random_seed=1).impute(rho, noise=noise)
    assert (np.where(data.t, imp.y1, imp.y0) == data.y.to_numpy()).all()


@given(experiments(), seeds)
def test_equal_seeds_give_equal_draws(data, seed):
    first, second, other = (
        ci.Model(FORMULA, data).fit(100, random_seed=s).impute(0.3).effects
        for s in (seed, seed, seed + 1)
    )
    np.testing.assert_array_equal(first, second)
    assert (first != other).all()
