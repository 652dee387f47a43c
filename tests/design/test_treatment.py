"""Which column is the treatment, which arm is control, and what cannot be one."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.design.frames import B, D, assert_same_draws, design_of, draws, effect, put, refused

LABELS = D.t.map({0: "placebo", 1: "drug"})
CODINGS = {
    "int": (D.t, None),
    "int8": (D.t.astype("int8"), None),
    "float": (D.t.astype(float), None),
    "bool": (D.t.astype(bool), None),
    "Int64": (D.t.astype("Int64"), None),
    "boolean": (D.t.astype("boolean"), None),
    "object": (D.t.astype(object), None),
    "digits": (D.t.astype(str), None),
    "spreadsheet": (D.t.map({0: "FALSE", 1: "TRUE"}), None),
    "category": (D.t.astype("category"), None),
    "reversed category": (pd.Categorical(D.t, [1, 7, 0]), None),
    "labels": (LABELS, "placebo"),
    "categorical labels": (LABELS.astype("category"), "placebo"),
    "Control": (D.t.map({0: "CONTROL", 1: "Active"}), None),
    "1 and 2": (D.t + 1, 1),
    "2 and 1": (2 - D.t, 2),
    "1 is control": (1 - D.t, 1),
    "-1 and 1": (2 * D.t - 1, -1),
}
FORMULAS = ["t*age", "age*t", "C(t)*age", "0 + C(t) + C(t):age", "center(t)*age", "t + t:age + age"]


@pytest.mark.parametrize("coding", CODINGS)
def test_every_coding_and_formula_gives_one_effect(coding):
    column, control = CODINGS[coding]
    for right in FORMULAS:
        found = effect(f"y ~ {right}", D.assign(t=column), treatment="t", control=control)
        assert found == pytest.approx(3.95, abs=1e-10), right


@pytest.mark.parametrize("right", FORMULAS)
def test_the_posterior_mean_is_the_average_effect(right):
    model = ci.Model(f"y ~ {right}", D, treatment="t", priors="flat", variance="pooled")
    ate = model.fit(random_seed=1).ate("conditional")
    assert ate.mean == pytest.approx(3.95, abs=4 * ate.sd / np.sqrt(4000))


def test_the_coefficient_is_the_average_effect_unless_uncentred():
    for center, expected in [(True, 3.95), (False, 1.70)]:
        model = ci.Model("y ~ t*age", D, priors="flat", variance="pooled", center=center)
        res = model.fit(random_seed=1)
        assert res.params["t"] == pytest.approx(expected, abs=4 * res.bse["t"] / np.sqrt(4000))


def test_labels_give_the_draws_of_numbers():
    labelled = draws("y ~ t*age", D.assign(t=LABELS), control="placebo")
    assert_same_draws(labelled, draws("y ~ t*age", D))


@pytest.mark.parametrize(
    ("column", "message"),
    [(D.t + 1, "control=1 or control=2"), (LABELS, "'drug', 'placebo'"), (2 * D.t - 1, "-1, 1")],
)
def test_sort_order_never_decides_control(column, message):
    refused(message, "y ~ t*age", D.assign(t=column))


@pytest.mark.parametrize("control", ["Placebo", ["placebo"], pd.NA, 0, LABELS])
def test_an_unknown_control_lists_the_labels(control):
    refused("Valid: 'drug', 'placebo'", "y ~ t*age", D.assign(t=LABELS), control=control)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize("treatment", [None, "t"])
@pytest.mark.parametrize(
    "slip", ["new drug ", "New Drug", "new_drug", "new\xa0drug", "new drug\u200b"]
)
def test_a_slip_of_spelling_is_never_a_third_arm(slip, treatment, dtype):
    data = put(B.assign(t=B.t.map({0: "control", 1: "new drug"})), "t", slip).astype({"t": dtype})
    refused("differ only in case.*'new drug'", "y ~ t + age", data, treatment=treatment)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("0", "differ only in case, spacing or type"),
        ("1.0", "differ only in case, spacing or type"),
        ("n/a", "looks like a missing value"),
        ("#N/A", "looks like a missing value"),
        (np.inf, "infinite"),
    ],
)
def test_one_odd_cell_is_never_a_third_arm(value, message):
    refused(message, "y ~ t + age", put(B, "t", value), treatment="t", variance="pooled")


def test_a_typo_is_never_a_fourth_arm():
    data = put(B, "arm", "contrl")
    refused("misspelling of 'control'", "y ~ arm", data, treatment="arm", variance="pooled")


@pytest.mark.parametrize("term", ["I(t - t.mean())", "I(t / t.sum())", "I(t.cumsum())"])
def test_a_term_that_pools_the_treatment_is_refused(term):
    refused("treatment of other units", f"y ~ {term} * age", D)


@pytest.mark.parametrize(
    ("formula", "data", "treatment", "message"),
    [
        ("y ~ age", D, "t", "'t' is not in the formula"),
        ("y ~ 1", D, None, "has no treatment"),
        ("y ~ t*age", D[D.t == 1], None, "one arm only"),
        ("y ~ t*age", D[D.t == 1], "t", "one arm only"),
        ("y ~ age", D, "age", "looks continuous"),
        ("y ~ days + age", B, None, "'days' is continuous"),
        ("y ~ age * t", D, None, r"Candidates: 't' \(0, 1\)\. .*treatment='t'"),
        ("y ~ t + site", D, None, "Candidates: 't'.*'site'"),
        ("y ~ g * age", B.assign(g=B.arm), None, "'control', 'high', 'low'.*treatment='g'"),
        ("y ~ treated + trt", D.assign(treated=D.site, trt=D.t), None, "Candidates"),
        ("y ~ treatment_days + t", B.assign(treatment_days=B.days), None, "Candidates: 't'"),
        ("y ~ t + arm", B, None, "treatment='arm'"),
        ("y ~ site * age + Treatment", D.assign(Treatment=D.t), None, "treatment='Treatment'"),
        ("y ~ t", D, D.t, "name of a column"),
        ("y ~ t + (1 | t)", B, None, "cannot also be"),
    ],
)
def test_what_cannot_be_the_treatment(formula, data, treatment, message):
    refused(message, formula, data, treatment=treatment)


def test_the_variable_with_most_interactions_is_the_treatment():
    assert design_of("y ~ t * (age + old)", B.assign(old=B.educ > 11)).treatment == "t"
    assert design_of("y ~ t + treatment_site", B.assign(treatment_site=B.site)).treatment == "t"


@pytest.mark.parametrize("name", ["treat", "Treatment", "trt01", "arm", "assigned", "variant"])
def test_a_first_variable_named_as_a_treatment_is_one(name):
    assert design_of(f"y ~ {name} + site", D.rename(columns={"t": name})).treatment == name


def test_three_arms_are_compared_with_control_in_any_dtype():
    means = B.groupby("arm").y.mean()
    expected = (means[["control", "high"]] - means["low"]).to_numpy()
    for dtype in (object, "str", "string", "category"):
        data = B.astype({"arm": dtype})
        assert effect("y ~ arm", data, control="low") == pytest.approx(expected)


def test_doses_are_arms_and_never_a_slope():
    data = B.assign(dose=B.arm.map({"control": 0, "high": 50, "low": 10}))
    assert design_of("y ~ dose", data, treatment="dose").arms == (0, 10, 50)
    refused("arithmetic on the treatment", "y ~ I(dose * 2)", data, treatment="dose")
