"""Missing and infinite values: counted, dropped or filled, and never passed over in silence."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.design.frames import B, assert_same_draws, design_of, draws, effect, put, refused

GAPS = [np.nan, None, pd.NA, "", "  "]


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("column", ["y", "age", "site"])
def test_a_gap_is_counted_by_column_and_arm(column, gap):
    message = rf'{column}: 1 \(t=1: 1\).*missing="drop"'
    refused(message, "y ~ t * center(age) + site", put(B, column, gap))


@pytest.mark.parametrize("gap", [None, " "])
@pytest.mark.parametrize("column", ["y", "t", "age", "site"])
def test_dropped_rows_go_before_transforms_run(column, gap):
    formula = "y ~ t * center(age) + bs(educ, df=4) + site"
    found = design_of(formula, put(B, column, gap), missing="drop", center=False)
    expected = design_of(formula, B.drop(index=3), center=False)
    assert found.coefs == expected.coefs
    np.testing.assert_array_equal(found.maps, expected.maps)
    np.testing.assert_array_equal(found.rows.units.basis, expected.rows.units.basis)


def test_the_summary_counts_dropped_rows():
    data = B.assign(age=B.age.mask(B.index < 3), y=B.y.mask(B.index == 2))
    summary = str(ci.Model("y ~ t * age", data, missing="drop").fit(100, random_seed=1).summary())
    assert "3 rows, for missing y: 1 (t=0: 1); age: 3 (t=0: 2, t=1: 1)" in " ".join(summary.split())


@pytest.mark.parametrize("term", ["I(age > 30)", "C(age > 30)", "I(educ.fillna(0) * (age > 30))"])
def test_a_comparison_does_not_hide_a_gap(term):
    refused("age: 1", f"y ~ t + {term}", put(B, "age", None), treatment="t")


@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize("dtype", [float, "Int64", object])
def test_the_formula_may_fill_a_gap(missing, dtype):
    data = B.assign(age=B.age.mask(B.index < 4))
    by_hand = data.assign(lost=data.age.isna(), age=data.age.fillna(0))
    formula = "y ~ t + I(age.isna()) + I(age.fillna(0))"
    found = draws(formula, data.astype({"age": dtype}), missing=missing)
    assert_same_draws(found, draws("y ~ t + lost + age", by_hand, treatment="t"))


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_the_way_out_for_a_label_works(dtype):
    data = B.assign(site=B.site.mask(B.index < 4))
    refused(r"C\(site.fillna\('unknown'\)\)", "y ~ t + site", data)
    found = effect("y ~ t + C(site.fillna('unknown'))", data.astype({"site": dtype}))
    assert found == pytest.approx(effect("y ~ t + site", data.fillna({"site": "unknown"})))


def test_unused_gaps_and_empty_rows_change_nothing():
    data = put(B, "days", None).reindex([*range(40), -1, *range(40, 93)])
    data.loc[92, "site"] = " "
    assert design_of("y ~ t * age", data).dropped == 0
    assert_same_draws(draws("y ~ t * (age + site)", data), draws("y ~ t * (age + site)", B))


def test_a_row_with_anything_in_it_is_not_empty():
    data = B.reindex(range(91))
    data.loc[90, "school"] = "u"
    refused(r"t: 1 \(t=missing: 1\)", "y ~ t * age", data)


@pytest.mark.parametrize("outcome", ["y", "I(y > 5)", "np.log(y)", "scale(y)"])
@pytest.mark.parametrize("gap", [None, ""])
def test_impute_keeps_a_unit_that_lacks_only_its_outcome(outcome, gap):
    design = design_of(f"{outcome} ~ t * age", put(B.assign(y=B.y + 1), "y", gap), missing="impute")
    assert np.flatnonzero(np.isnan(design.rows.y)).tolist() == [3]
    assert design.counts.tolist() == [[45, 44], [0, 1]]


@pytest.mark.parametrize("column", ["age", "t"])
def test_impute_fills_outcomes_only(column):
    message = rf"dropna\(subset=\['{column}'\]\)"
    refused(message, "y ~ t * age", put(B, column, None), missing="impute")


def test_an_arm_is_never_lost_in_silence():
    data = B.assign(y=B.y.mask(B.arm == "low"))
    refused("No row of the arm arm=low", "y ~ arm", data, treatment="arm", missing="drop")
    refused("arm='low' has no observed outcome", "y ~ arm", data, treatment="arm", missing="impute")
    refused("No row has all", "y ~ t + age", B.assign(age=np.nan), missing="drop")


@pytest.mark.parametrize("missing", ["raise", "drop", "impute"])
@pytest.mark.parametrize(
    ("formula", "column", "value", "message"),
    [
        ("y ~ t + age", "y", np.inf, "y is infinite or undefined in 1 row"),
        ("y ~ t + age", "age", -np.inf, "age is infinite or undefined in 1 row"),
        ("y ~ t + center(age)", "age", np.inf, "age is infinite or undefined in 1 row"),
        ("y ~ t + age", "age", 8.99e307, "age is infinite or undefined in 1 row"),
        ("y ~ t + I(1 / age)", "age", 0, r"I\(1 / age\) is infinite"),
        ("y ~ t + np.sqrt(age)", "age", -1, "undefined in 1 row"),
        ("np.log(days) ~ t", "days", 0, "hurdle_lognormal"),
        ("np.log(days) ~ t", "days", -1, "A log needs positive values"),
    ],
)
def test_infinite_values_are_refused_and_never_dropped(formula, column, value, message, missing):
    refused(message, formula, put(B, column, value), missing=missing)
