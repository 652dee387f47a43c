"""The same faults in the columns that are not terms: groups, exposure, by= and new units."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.design.frames import B, design_of, put, refused


@pytest.fixture(scope="module")
def res():
    return ci.Model("y ~ t * (center(age) + site)", B).fit(100, random_seed=1)


@pytest.mark.parametrize("group", ["school", "site:school", "site / school"])
@pytest.mark.parametrize(
    ("value", "message"),
    [("U ", "differ only in case"), ("n/a", "looks like a missing"), ("", "school: 1")],
)
def test_a_bad_group_label_is_never_a_group(group, value, message):
    refused(message, f"y ~ t + (1 | {group})", put(B, "school", value))


def test_groups_are_the_same_in_any_dtype():
    codes, labels = pd.factorize(B.school, sort=True)
    for column in (codes, codes.astype(float), pd.Categorical(B.school, [*labels, "none"])):
        design = design_of("y ~ t + (1 | school)", B.assign(school=column))
        np.testing.assert_array_equal(design.rows.units.groups[0], codes)
        assert len(design.groupings[0].levels) == len(labels)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "'days' must be positive and finite, but has 0.0"),
        (np.inf, "'days' must be positive and finite, but has inf"),
        ("1,5", "'days' holds text.*'1,5'"),
        (None, "days: 1"),
    ],
)
def test_a_bad_exposure_is_shown(value, message):
    refused(message, "visits ~ t", put(B, "days", value), family="poisson", exposure="days")


@pytest.mark.parametrize("dtype", ["int8", "Int64", object, "category"])
def test_the_offset_is_the_log_exposure_in_any_dtype(dtype):
    design = design_of("visits ~ t", B.astype({"educ": dtype}), family="poisson", exposure="educ")
    np.testing.assert_array_equal(design.rows.units.offset, np.log(B.educ.astype(float)))


@pytest.mark.parametrize(
    "by", [B.site[::-1], B.site.to_numpy(), B.site.tolist(), B.site.astype("category"), "site "]
)
def test_subgroups_follow_the_units_in_any_form(res, by):
    np.testing.assert_array_equal(res.ate(by=by).values, res.ate(by="site").values)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("sight", "Did you mean 'site'"),
        (["site", "sight"], "Did you mean 'site'"),
        ([1, 2], "one label for each of the 90 rows"),
        (B[["site"]], "one label for each"),
        (set(range(90)), "one label for each"),
        (B.site[:30], "index does not match"),
        (pd.concat([B.site, B.site]), "index does not match"),
        (put(B, "site", "North ").site, "differ only in case"),
        (put(B, "site", " ").site, "by='site' is missing for 1"),
    ],
)
def test_bad_subgroups_are_refused(res, by, message):
    for estimand in (res.ate, res.impute(0.5).ate):
        with pytest.raises(ci.CausalImputeError, match=message):
            estimand(by=by)


def test_a_series_of_subgroups_skips_dropped_rows():
    res = ci.Model("y ~ t * age", put(B, "y", None), missing="drop").fit(100, random_seed=1)
    np.testing.assert_array_equal(res.ate(by=B.site).values, res.ate(by="site").values)


def test_new_units_are_read_as_the_fitted_ones(res):
    row = B.iloc[[7]][["age", "site"]]
    for new in (row, row.astype("category"), row.astype({"age": "int8"}), row.iloc[0].to_dict()):
        np.testing.assert_allclose(res.predict(new), res.predict().iloc[[7]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"site": "south"}, "site has levels that the model has not seen: 'south'"),
        ({"site": "North"}, "not seen: 'North'.*'north'"),
        ({"site": ""}, "Missing values in site"),
        ({"age": None}, "Missing values in age"),
        ({"age": np.inf}, "age is infinite"),
        ({"age": "1,200"}, "'age' holds text.*'1,200'"),
    ],
)
def test_bad_new_units_are_refused(res, changes, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        res.predict(B.head(1).assign(**changes))


@pytest.mark.parametrize("term", ["I(age - age.mean())", "I(age.rank())", "I(age > age.median())"])
def test_a_term_that_pools_rows_cannot_predict(term):
    res = ci.Model(f"y ~ t * {term}", B, treatment="t").fit(100, random_seed=1)
    with pytest.raises(ci.CausalImputeError, match="other rows"):
        res.predict(B.nlargest(3, "age"))
