"""Data that would run and give a wrong answer, beside honest data that look much the same."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalimpute as ci
from tests.design.frames import B, design_of, effect, refused


def coded(column, code, rows=(7,), data=B):
    changed = data.assign(**{column: data[column].mask(data.index.isin(rows), code)})
    return changed.rename(index="id{}".format)


@pytest.mark.parametrize(
    ("term", "column", "code"),
    [
        ("age", "age", 999999),
        ("age", "age", -99),
        ("educ", "educ", 99),
        ("scale(age)", "age", 999.9),
        ("np.log(age)", "age", 8888),
        ("flex(age, educ)", "age", -999),
        ("age", "y", -999),
    ],
)
def test_a_missing_value_code_is_named_with_its_unit(term, column, code):
    refused(f"'{column}' lies .* 'id7' have {code},", f"y ~ t + {term}", coded(column, code))


def test_one_code_does_not_hide_another():
    data = coded("educ", 99)
    data.loc["id9", "educ"] = 98
    refused(r"replace\(\[98, 99\]", "y ~ t + educ", data)


def test_a_short_code_is_known_by_its_repeats():
    binary = B.assign(y=(B.y > 5).astype(int))
    refused("have 9,", "y ~ t", coded("y", 9, [3, 4, 5], binary))
    refused("have -9,", "y ~ t + age", coded("age", -9, [3, 4, 5]))
    assert design_of("y ~ t + age", coded("age", -9)).size == len(B)


@pytest.mark.parametrize("term", ["I(age)", "age + I(age == 999)", "I(age.clip(upper=60))"])
def test_a_code_may_be_vouched_for_or_recoded(term):
    assert design_of(f"y ~ t + {term}", coded("age", 999), treatment="t").size == len(B)


def test_honest_extremes_are_kept(nsw):
    assert design_of("re78 ~ treat + re75", coded("re75", 1_234_567, data=nsw)).size == len(nsw)
    assert design_of("re78 ~ treat", coded("re78", 99_999, data=nsw)).size == len(nsw)
    assert design_of("y ~ t + age", coded("age", 99)).size == len(B)
    assert design_of("y ~ t", B.assign(y=np.resize([0, 19, 0, 0, 99], len(B)))).size == len(B)


def sales(amounts):
    """Four in five buy nothing."""
    y = np.zeros(len(B))
    y[::5] = np.resize(amounts, len(y[::5]))
    return B.assign(y=y)


@pytest.mark.parametrize(
    "amounts",
    [[199, 499, 9999], [0.99, 4.99, 99], [*range(19, 200, 19), 999], [12, 40, -9], [19, 99, -99]],
)
def test_a_dear_product_or_a_refund_is_no_code(amounts):
    data = sales(amounts)
    assert design_of("y ~ t", data).size == len(B)
    counted = data.value_counts(["t", "y"]).reset_index()
    assert design_of("y ~ t", counted, weights="count").size == len(B)
    assert design_of("y ~ t", dd.from_pandas(data, npartitions=3)).size == len(B)


@pytest.mark.parametrize("amounts", [[12, 40, 9999], [12, 40, -99], [1, 2, 5, 99], [1, 2, -9]])
def test_a_code_among_sales_or_rare_counts_is_refused(amounts):
    refused(f"have {amounts[-1]},", "y ~ t", sales(amounts))


def test_a_code_in_a_dropped_row_does_no_harm():
    data = coded("age", 999)
    data.loc["id7", "y"] = np.nan
    expected = effect("y ~ t + age", B.drop(7))
    assert effect("y ~ t + age", data, missing="drop") == pytest.approx(expected)


SEGMENTS = pd.DataFrame(
    {
        "t": [0, 1] * 3,
        "device": np.repeat(["phone", "tablet", "desk"], 2),
        "users": [500, 520, 110, 100, 300, 290],
        "orders": [41, 55, 12, 15, 33, 37],
        "spend": [3.12, 3.40, 4.75, 4.91, 6.02, 6.33],
    }
)


@pytest.mark.parametrize("outcome", ["spend", "orders"])
def test_a_segments_mean_or_total_is_no_frequency(outcome):
    refused("a mean or a total.*sampling_weights=", f"{outcome} ~ t", SEGMENTS, weights="users")
    assert design_of(f"I({outcome}) ~ t", SEGMENTS, weights="users").size == 1820


def test_true_frequencies_are_kept():
    prices = {"t": [0, 0, 1, 1], "y": [0, 9.5, 0, 12.5], "n": [600, 400, 700, 300]}
    assert design_of("y ~ t", prices, weights="n").size == 2000
    assert design_of("y ~ t", B.assign(n=B.visits + 1), weights="n").size == (B.visits + 1).sum()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_rows_of_totals_are_not_more_units(frame):
    totals = SEGMENTS.groupby("t", as_index=False).sum().assign(device="Total")
    report = frame(pd.concat([SEGMENTS, totals], ignore_index=True))
    refused("device is 'Total' add up", "orders ~ t", report, trials="users")
    honest = frame(SEGMENTS.replace({"phone": "all"}))
    assert design_of("orders ~ t", honest, trials="users").size == 1820


def scale_of(labels):
    return B.assign(y=pd.Categorical(np.resize(labels, len(B)), labels, ordered=True))


def test_a_refusal_is_not_the_top_of_a_scale():
    data = scale_of(["poor", "fair", "good", "Don't know", "Refused"])
    refused("remove_categories.*know.*Refused", "y ~ t", data)
    assert len(design_of("y ~ t", scale_of(["no", "don't know", "yes"])).outcome_scores) == 3


@pytest.mark.parametrize(
    "labels",
    [
        ["No response", "Partial response", "Complete response"],
        ["Refused", "Delayed", "Accepted"],
        ["Don't know", "Know a little", "Know well"],
    ],
)
def test_a_scale_may_begin_with_the_opposite_of_its_other_steps(labels):
    assert list(design_of("y ~ t", scale_of(labels)).outcome_scores) == labels
    refused("has 'Not asked' at", "y ~ t", scale_of([*labels, "Not asked"]))


def test_a_blank_is_no_level_of_a_scale():
    design = design_of("y ~ t", scale_of(["", "1", "2", "5", "10"]), missing="drop")
    assert list(design.outcome_scores.values()) == [1, 2, 5, 10]


def assigned_with(chances, size):
    rng = np.random.default_rng(0)
    p = rng.choice(chances, size)
    t = rng.random(size) < p
    return pd.DataFrame({"y": rng.normal(size=size), "t": t, "p": p, "own": np.where(t, p, 1 - p)})


def test_chances_of_treatment_are_recognised_when_they_are_symmetric():
    data = assigned_with([0.3, 0.7], 300)
    refused("for controls, give 1 - p", "y ~ t", data, known_propensity="p")
    ci.Model("y ~ t", data, known_propensity="own")


def test_a_rare_arm_that_never_occurred_is_no_surprise():
    ci.Model("y ~ t", assigned_with([0.001, 0.5], 200), known_propensity="own")
