"""Any dtype, index or kind of frame gives the answer of a clean one, or says what is wrong."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import causalimpute as ci
from tests.design.frames import B, D, assert_same_draws, design_of, draws, effect, put, refused
from tests.design.indexes import INDEXES

FORMULA = "y ~ t * (age + site) + I(age**2) + age:educ + np.log(educ)"
FRAMES = {
    "int8": B.astype({"age": "int8", "educ": "int8", "t": "int8"}),
    "uint8": B.astype({"age": "uint8", "educ": "uint8", "t": "uint8"}),
    "float16": B.astype({"age": "float16", "educ": "float16"}),
    "float32": B.astype({"age": "float32", "educ": "float32", "t": "float32"}),
    "nullable": B.convert_dtypes(),
    "arrow": B.convert_dtypes(dtype_backend="pyarrow"),
    "object": B.astype(object),
    "decimal": B.assign(age=B.age.map(Decimal)),
    "mixed numbers": put(B, "age", Decimal(B.age[3])),
    "sparse": B.astype({"t": pd.SparseDtype(int, 0), "age": pd.SparseDtype(float)}),
    "unused level": B.assign(site=pd.Categorical(B.site, ["south", "east", "north", "west"])),
    "categorical outcome": B.astype({"y": "category"}),
    "polars": pl.DataFrame(B.to_dict("list")),
    "polars enum and list": pl.DataFrame(B.to_dict("list")).with_columns(
        pl.col("site").cast(pl.Enum(["east", "north", "west", "south"])), tags=pl.lit([1, 2])
    ),
    "dict": B.to_dict("list"),
    "odd unused columns": pd.concat([B, B.days, B.days.map(lambda v: [v]).rename(7)], axis=1),
    "spaces in the header": B.rename(columns={"age": "age ", "t": " t", "y": "\ufeffy"}),
}


@pytest.fixture(scope="module")
def clean():
    return draws(FORMULA, B)


@pytest.mark.parametrize("kind", FRAMES)
def test_any_frame_gives_the_draws_of_a_clean_one(kind, clean):
    assert_same_draws(draws(FORMULA, FRAMES[kind]), clean)


def test_large_integers_do_not_overflow():
    data = B.assign(income=B.age.astype(int) * 10**9)
    assert effect("y ~ t * I(income**2)", data) == pytest.approx(effect("y ~ t * I(age**2)", B))


@pytest.mark.parametrize("dtype", [bool, "boolean", "int8", float])
@pytest.mark.parametrize(
    ("term", "by_hand"),
    [
        ("a + b", lambda a, b: a + b),
        ("a - b", lambda a, b: a - b),
        ("a & b", lambda a, b: a * b),
        ("~a | b", lambda a, b: np.maximum(1 - a, b)),
    ],
)
def test_operators_on_indicators_ignore_the_dtype(term, by_hand, dtype):
    data = B.assign(a=(B.age > 35).astype(int), b=(B.educ > 11).astype(int))
    expected = effect("y ~ t * x", data.assign(x=by_hand(data.a, data.b)), treatment="t")
    data = data.astype({"a": dtype, "b": dtype})
    assert effect(f"y ~ t * I({term})", data, treatment="t") == pytest.approx(expected)


def test_comparisons_add_up():
    count = (B.age > 35).astype(int) + (B.educ > 11)
    expected = effect("y ~ t * x", B.assign(x=count))
    assert effect("y ~ t * I((age > 35) + (educ > 11))", B) == pytest.approx(expected)


@pytest.mark.parametrize("column", ["age", "y"])
@pytest.mark.parametrize("text", ["1,200", "3,5", "n/a", "$40", "12%", "<5", "#DIV/0!", "1 200"])
@pytest.mark.parametrize("dtype", [object, "str"])
def test_a_number_typed_as_text_is_shown(column, text, dtype):
    with pytest.raises(ci.CausalImputeError, match="pd.to_numeric") as raised:
        ci.Model("y ~ t * age", put(D, column, text).astype({column: dtype}))
    assert repr(column) in str(raised.value)
    assert repr(text) in str(raised.value)


@pytest.mark.parametrize("term", ["center(age)", "np.log(age)", "I(age**2)", "I(age * 2)", "t:age"])
def test_text_numbers_are_refused_inside_a_term(term):
    refused(
        "'age' holds text.*'1,200'", f"y ~ t + {term}", put(B, "age", "1,200").astype({"age": str})
    )


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (B.age.map("{:.0f}".format), "holds text"),
        (B.age.map("{:.0f} kg".format), "holds text"),
        (B.age.map("£ {:.0f}".format), "holds text"),
        (pd.Categorical(put(B, "age", "Refused").age), "holds text.*'Refused'"),  # as from Stata
        (put(B, "age", "n/a").age.astype(str).astype("category"), "holds text.*'n/a'"),
        (B.age.map("{:.0f},5".format).astype("category"), "holds text"),
        (pd.date_range("2020", periods=90), "neither a number nor a label"),
        (pd.date_range("2020", periods=90).strftime("%d/%m/%Y"), "holds dates"),
        (pd.date_range("2020", periods=90).date, "holds dates"),
        ([*pd.date_range("2020", periods=2).date, 1] * 30, "x mixes.*'date', 'int'"),
        ([[1, 2]] * 90, "holds lists"),
        ([f"id{i}" for i in range(90)], "looks like an ID"),
        (put(B, "site", "n/a").site, "looks like a missing value"),
        (put(B, "site", "North ").site, "differ only in case"),
        (put(B, "site", "North ").site.astype("category"), "differ only in case"),
    ],
)
def test_a_covariate_never_gets_dummies_by_accident(column, message):
    refused(message, "y ~ t + x", B.assign(x=column))


def test_labels_that_look_like_numbers_can_be_declared():
    data = B.assign(code=B.site.map({"east": "01", "north": "02", "west": "10"}))
    expected = effect("y ~ t * site", B)
    assert effect("y ~ t * C(code)", data) == pytest.approx(expected)
    assert effect("y ~ t * code", data.astype({"code": "category"})) == pytest.approx(expected)


@pytest.mark.parametrize("kind", INDEXES)
def test_any_index_gives_the_same_numbers_under_its_labels(kind):
    data = put(B, "age", None)
    expected = ci.Model("y ~ t * center(age)", data, missing="drop").fit(100, random_seed=1)
    data = data.set_axis(INDEXES[kind](len(data)))
    res = ci.Model("y ~ t * center(age)", data, missing="drop").fit(100, random_seed=1)
    table, kept = res.impute(0.5).to_frame(), data.index[np.arange(len(data)) != 3]
    np.testing.assert_array_equal(table, expected.impute(0.5).to_frame())
    for index in (table.index, res.resid.index, res.predict().index):
        pd.testing.assert_index_equal(index, kept)
    assert res.impute(0.5).y0.sizes["unit"] == res.idata.observed_data.sizes["unit"] == len(kept)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (D.set_index("age"), "in the index.*reset_index"),
        (pd.read_csv(io.StringIO(D.to_csv(sep=";"))), "sep=';'"),
        (pd.concat([D, D.age], axis=1), "Several columns are called 'age'"),
        (D.iloc[:0], "no rows"),
        (pl.DataFrame(D.to_dict("list")).lazy(), r"collect\(\)"),
        ({"y": [1, 2], "t": [0], "age": [1, 2, 3]}, "one value for each row"),
        ("trial.csv", "not a str"),
    ],
)
def test_what_is_not_a_usable_frame(data, message):
    refused(message, "y ~ t * age", data)


def test_the_callers_frame_is_neither_changed_nor_followed():
    data, extra = put(B, "age", " "), B.educ.to_numpy()  # noqa: F841
    before = data.copy()
    res = ci.Model("y ~ t * age + extra", data, missing="drop").fit(100, random_seed=1)
    pd.testing.assert_frame_equal(data, before)
    by_site = res.ate(by="site").values
    data.loc[:, "site"] = "all"
    np.testing.assert_array_equal(res.ate(by="site").values, by_site)


@pytest.mark.parametrize(
    ("values", "event", "levels"),
    [
        (("no", "yes"), "yes", ("no", "yes")),
        (("no", "yes"), "no", ("yes", "no")),
        ((False, True), None, (False, True)),
        ((0.0, 1.0), None, (0, 1)),
        (("FALSE", "TRUE"), None, ("FALSE", "TRUE")),
        ((1, 2), 1, (2, 1)),
    ],
)
def test_the_event_is_one_and_is_named(values, event, levels):
    data = B.assign(y=np.where(B.visits > 2, values[1], values[0]))
    model = ci.Model("y ~ t", data, event=event)
    np.testing.assert_array_equal(model._spec.design.rows.y, data.y == levels[1])
    assert f"event: {levels[1]}" in str(model)
    assert "bernoulli" in str(model)


@pytest.mark.parametrize(
    ("y", "event", "message"),
    [
        (np.resize(["yes", "no", "no"], 90), None, "event='no' or event='yes'"),
        (np.resize([1, 2, 2], 90), None, 'event=1 or event=2, or family="gaussian"'),
        (np.resize(["yes", "no", "no"], 90), "Yes", "Did you mean 'yes'"),
        (np.resize(["yes", "no", "Yes"], 90), "yes", "differ only in case"),
        (np.resize(["yes", "no", "n/a"], 90), "yes", "looks like a missing value"),
        (np.resize(["yes", "no", "maybe"], 90), "yes", "must be numeric or two-valued"),
        (B.y, 1, "event= is for a two-valued outcome"),
        (pd.to_timedelta(B.age, "D"), None, "Convert it to a number"),
        (1.0, None, "is constant"),
    ],
)
def test_an_outcome_that_needs_saying(y, event, message):
    refused(message, "y ~ t", B.assign(y=y), event=event)


def test_an_unused_level_gets_no_column():
    data = B.assign(site=pd.Categorical(B.site, ["south", "east", "north", "west"]))
    assert design_of("y ~ t * C(site)", data).coefs == design_of("y ~ t * C(site)", B).coefs
