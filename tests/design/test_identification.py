"""Columns that add nothing, effects that the data cannot tell, and the stated limits."""

import time

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.design.frames import (
    B,
    D,
    assert_same_draws,
    assert_same_posterior,
    design_of,
    draws,
    effect,
    least_squares,
    refused,
)


@pytest.mark.parametrize(
    "extra",
    [12 * B.age, B.age / 7, 2024 - B.age, (B.age / 7).astype("float32"), 0.1, True, "same"],
    ids=["months", "fraction", "birth year", "float32", "number", "bool", "label"],
)
@pytest.mark.parametrize("formula", ["y ~ t + age{}", "y ~ t * (age{})"])
def test_a_redundant_column_is_named_and_changes_nothing(formula, extra):
    with pytest.warns(ci.RedundantColumnWarning, match="'extra'") as caught:
        found = ci.Model(formula.format(" + extra"), B.assign(extra=extra))
    expected = ci.Model(formula.format(""), B)
    assert [warning.filename for warning in caught] == [__file__]
    assert least_squares(found._spec.design) == pytest.approx(effect(formula.format(""), B))
    assert_same_posterior(found, expected)


def test_a_full_set_of_dummies_is_as_the_label():
    data = pd.concat([B, pd.get_dummies(B.site)], axis=1)
    with pytest.warns(ci.RedundantColumnWarning, match="'west'"):
        found = effect("y ~ t * (east + north + west)", data)
    assert found == pytest.approx(effect("y ~ t * site", B))


@pytest.mark.parametrize("got", [B.t, 1 - B.t, 2.5 * B.t, B.t.map({0: "a", 1: "b"})])
@pytest.mark.parametrize("formula", ["y ~ t + got", "y ~ got + t + age"])
def test_a_copy_of_the_treatment_leaves_the_effect_unidentified(formula, got):
    refused("not identified.*got", formula, B.assign(got=got), treatment="t")


def test_a_covariate_that_varies_in_one_arm_cannot_interact():
    refused("not identified.*dose", "y ~ t * I(dose)", B.assign(dose=B.t * B.days))


@pytest.mark.parametrize("term", ["site", "C(site)"])
@pytest.mark.parametrize("missing", ["raise", "drop", "impute"])
def test_a_level_that_an_arm_lacks_is_named(term, missing):
    lost = (B.site == "north") & (B.arm == "low")
    data = B[~lost] if missing == "raise" else B.assign(y=B.y.mask(lost))
    message = "'north' has no observed outcome in the arm arm='low'"
    refused(message, f"y ~ arm * {term}", data, treatment="arm", missing=missing)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (D.assign(y=D.y * D.t), "is constant in the arm t=0"),
        (D.iloc[2:], "no residual degrees of freedom.*t=0"),
    ],
)
def test_an_arm_without_a_scale_offers_the_pooled_variance(data, message):
    refused(f'{message}.*variance="pooled".*another family', "y ~ t * age", data)
    assert np.isfinite(draws("y ~ t * age", data, variance="pooled")).all()


@pytest.mark.parametrize("priors", [None, "flat"])
@pytest.mark.parametrize(
    ("changes", "unit"),
    [
        ({"y": B.y * 1e6}, 1e6),
        ({"y": B.y * 1e-6}, 1e-6),
        ({"y": B.y + 1e9}, 1),
        ({"age": B.age * 365}, 1),
        ({"age": B.age + 1970}, 1),
        ({"age": (B.age + 1970).astype("float32")}, 1),
    ],
)
def test_units_change_nothing_but_units(changes, unit, priors):
    formula = "y ~ t * (age + I(age**2))"
    found = draws(formula, B.assign(**changes), priors=priors)
    # Adding 1e9 rounds the outcome itself at 1e-7.
    assert_same_draws(found / unit, draws(formula, B, priors=priors), digits=4)


@pytest.mark.parametrize("column", ["y", "age"])
def test_values_whose_squares_vanish_are_refused(column):
    refused(f"{column} varies by less", "y ~ t * age", B.assign(**{column: B[column] * 1e-160}))


@pytest.fixture(scope="module")
def large():
    rows = np.arange(300_000)
    return pd.DataFrame(
        {"y": np.sin(rows), "t": rows % 2, "id": rows, "a": rows % 1000, "b": rows % 997}
    ).assign(name=lambda data: "u" + data.id.astype(str), pair=rows // 2)


@pytest.mark.parametrize(
    ("formula", "treatment", "message"),
    [
        ("y ~ t + C(id)", None, r"limit of 2,000.*ID column.*\(1 \| id\)"),
        ("y ~ t * name", None, "limit of 2,000"),
        ("y ~ t + C(a):C(b)", None, "limit of 2,000.*C.a.:C.b."),
        ("y ~ t + (1 | pair)", None, "at most 50,000"),
        ("y ~ a", "a", "at most 30 arms"),
    ],
)
def test_limits_refuse_quickly(large, formula, treatment, message):
    start = time.process_time()
    refused(message, formula, large, treatment=treatment)
    assert time.process_time() - start < 5  # building the matrix would take minutes


def test_a_basis_too_large_for_memory_is_refused():
    rows = np.arange(1_100_000)
    data = pd.DataFrame({"y": np.sin(rows), "t": rows % 2, "a": rows % 999})
    refused("limit of 1,000,000,000 values", "y ~ t + C(a)", data)


def test_many_arms_or_subgroups_lower_the_limit_on_columns(large):
    data = large.iloc[:5000].assign(arm=lambda d: d.id % 30)
    refused("1,000 distinct columns, past the limit of 133 for 30 arms", "y ~ arm + C(a)", data)
    source = design_of("y ~ t + C(b % 110)", data).source
    with pytest.raises(ci.CausalImputeError, match="5,000 subgroups by 2 arms"):
        _ = source.subgroups("id").factors


def test_too_many_plain_columns_are_refused():
    wide = pd.DataFrame(np.ones((len(D), 2100))).add_prefix("x").join(D)
    refused("2,104 columns, past the limit of 2,000", "y ~ t + .", wide, treatment="t")


def test_too_many_terms_are_refused_before_they_are_expanded():
    names = [f"x{i}" for i in range(30)]
    data = B.assign(**dict.fromkeys(names, B.days))
    start = time.process_time()
    refused("limit of 2,000", f"y ~ t * {' * '.join(names)}", data)
    refused("limit of 2,000", f"y ~ t + ({' + '.join(names)})**6", data)
    assert time.process_time() - start < 5
