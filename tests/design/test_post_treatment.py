"""Columns that the treatment made are refused, and honest ones that resemble them are not."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.design.frames import B, D, design_of, refused

TOOK = B.t * (B.educ > 10)


@pytest.mark.parametrize("data", [B, D], ids=["90 rows", "8 rows"])
@pytest.mark.parametrize(
    "product",
    [
        lambda d: d.t * d.age,
        lambda d: (1 - d.t) * d.age,
        lambda d: d.t * (d.age - d.age.mean()),
        lambda d: (d.t - 0.5) * d.age,
        lambda d: (d.t * d.age / 7).astype("float32"),
    ],
)
def test_a_product_made_by_hand_shows_the_interaction(data, product):
    data = data.assign(ta=product(data))
    refused(r"Remove ta, and write t \* age", "y ~ t + age + ta", data)
    with pytest.raises(ci.CausalImputeError, match=r"t \* age"):
        ci.match("y ~ t + age + ta", data)


def test_a_product_with_an_indicator_or_with_one_of_three_arms():
    data = B.assign(old=B.age > 35, to=B.t * (B.age > 35), ha=(B.arm == "high") * B.age)
    refused(r"write t \* old", "y ~ t + old + to", data, treatment="t")
    refused(r"write arm \* age", "y ~ arm + age + ha", data)


@pytest.mark.parametrize(
    ("term", "took"),
    [
        ("took", TOOK),
        ("took", 1 - TOOK),
        ("took", np.maximum(B.t, B.educ > 10)),
        ("C(took)", B.t * (B.educ // 6)),
        ("np.log1p(took)", TOOK * B.days),
        ("took + (1 | school)", TOOK),
    ],
)
def test_a_column_that_is_constant_in_one_arm_is_refused(term, took):
    message = "constant in the arm t=.*result of treatment"
    refused(message, f"y ~ t + age + {term}", B.assign(took=took), treatment="t")


def test_the_user_can_vouch_for_it():
    data = B.assign(took=TOOK)
    refused(r"write I\(took\) to keep it", "y ~ t + took", data, treatment="t")
    assert design_of("y ~ t + I(took)", data, treatment="t").coefs[-1] == "I(took)"


def test_rare_covariates_that_miss_an_arm_by_chance_are_kept():
    missed = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        rare = pd.DataFrame(rng.permuted(np.arange(200)[:, None] < np.arange(3, 11), axis=0))
        data = rare.add_prefix("x").assign(y=rng.normal(size=200), t=np.arange(200) < 20)
        missed += (~rare[data.t].any()).sum()
        assert len(design_of("y ~ t + .", data, treatment="t").coefs) == 10
    assert missed > 200


def test_clusters_and_not_their_units_are_what_chance_assigned():
    g = np.repeat(np.arange(60), 10)
    data = pd.DataFrame({"y": np.sin(np.arange(600)), "g": g, "t": g % 2})
    urban = data.assign(x=np.isin(g, [1, 3, 5]))
    assert "x" in design_of("y ~ t + x + (1 | g)", urban, treatment="t").coefs
    ci.randomization_test("y ~ t + x", urban, treatment="t", clusters="g", draws=9)
    took = data.assign(x=data.t * (data.y > 0))
    refused("result of treatment", "y ~ t + x + (1 | g)", took, treatment="t")


def test_a_site_that_lacks_an_arm_is_kept():
    data = B.assign(t=B.t.mask(B.site == "north", 1))
    assert "site[T.north]" in design_of("y ~ t + site", data).coefs
    data = B[(B.arm != "low") | (B.site != "north")].assign(north=B.site == "north")
    assert "north" in design_of("y ~ arm + north", data).coefs


def test_observational_data_get_a_warning_only():
    data = B.assign(age=B.age + 20 * B.t, insured=TOOK)
    with pytest.warns(ci.exceptions.CausalImputeWarning, match="insured varies"):
        assert "insured" in design_of("y ~ t + age + insured", data, treatment="t").coefs
    ci.match("y ~ t + age + insured", data, treatment="t")
