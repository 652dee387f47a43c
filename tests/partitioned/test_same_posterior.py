"""However the rows are partitioned, the fit is that of the rows in memory."""

import pickle
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import causalimpute as ci
from causalimpute.design.partitioned import reduction
from causalimpute.exceptions import RedundantColumnWarning
from tests.partitioned.frames import (
    assert_same_fit,
    assert_same_model,
    cut,
    experiment,
    fit,
    from_pieces,
)

FORMULA = "y ~ treat * (x1 + age + site)"

PARTITIONINGS = {
    "one": lambda data: cut(data),
    "a level in the last only": lambda data: cut(data, 400, 860),
    "a level in the middle only": lambda data: cut(data.iloc[np.roll(range(900), 400)], 200, 700),
    "one arm each": lambda data: cut(data.sort_values("treat"), 200, 450, 700),
    "empty ones": lambda data: cut(data, 0, 300, 300, 900),
    "single rows": lambda data: cut(data, 1, 2, 899),
    "more than one merge": lambda data: dd.from_pandas(data, 20),
    "filtered": lambda data: dd.from_pandas(data, 4).query("age > 30"),
    "shuffled": lambda data: dd.from_pandas(data, 3).set_index("x2").repartition(npartitions=2),
}


@pytest.mark.parametrize("name", PARTITIONINGS)
def test_any_partitioning(data, name):
    frame = PARTITIONINGS[name](data)
    found, expected = fit(FORMULA, frame), fit(FORMULA, frame.compute())
    assert_same_fit(found, expected)
    np.testing.assert_allclose(found.ate().draws, expected.ate().draws, atol=1e-8)


@given(st.lists(st.integers(0, 120), max_size=4))
def test_any_cuts(at):
    data = experiment(120)
    with dask.config.set(scheduler="synchronous"):
        assert_same_fit(fit(FORMULA, cut(data, *sorted(at))), fit(FORMULA, data))


def test_the_threaded_scheduler(data):
    formula = "y ~ treat * (scale(age) + site)"
    with dask.config.set(scheduler="threads"):
        assert_same_fit(fit(formula, dd.from_pandas(data, 6)), fit(formula, data))


def double(x):
    return 2 * x


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treat", {}),
        ("y ~ treat * center(age) + scale(x1) + standardize(x2)", {"center": False}),
        ("scale(y) ~ treat + scale(center(age) ** 2) + scale(x1, center=False)", {"center": False}),
        ("y ~ treat + scale(x1, 3, ddof=0) + C(center(age) > 0)", {"center": False}),
        ("y ~ center(treat) * age", {"center": False}),
        ("y ~ C(treat) * C(site, contr.sum) + C(age // 10)", {}),
        ("y ~ treat * np.log(age) + double(x1) + I(x2 > 0)", {}),
        ("y ~ treat * bs(age, knots=[40], lower_bound=18, upper_bound=70)", {}),
        ("y ~ treat * poly(x1, 2, raw=True)", {"variance": "pooled", "priors": "flat"}),
        ("y ~ dose * (x1 + site)", {"control": "placebo"}),
        ("I(y > 1) ~ treat * x1", {"family": "gaussian"}),
    ],
)
def test_formulas(data, formula, options):
    data = data.sort_values("age")  # so that no partition's mean is the data's
    found, expected = (
        ci.Model(formula, d, **options).fit(draws=300, random_seed=1)
        for d in (cut(data, 100, 100, 500), data)
    )
    assert_same_fit(found, expected)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ treat + I(treat * np.log(age))",
        "y ~ treat + cr(age, knots=[30, 50], lower_bound=18, upper_bound=70) - 1",
    ],
)
def test_formulas_with_a_collinear_basis(data, formula):
    assert_same_model(ci.Model(formula, cut(data, 100, 500)), ci.Model(formula, data))


def test_a_small_arm_with_a_similar_label_is_no_misspelling(data):
    data["dose"] = data.dose.replace({"low": "dose 10", "high": "dose 20"})
    data.loc[data.dose == "dose 20", "dose"] = "placebo"
    data.loc[400:409, "dose"] = "dose 20"
    models = (ci.Model("y ~ dose", d, control="placebo") for d in (cut(data, 100), data))
    assert_same_model(*models)


def test_boolean_arms_with_a_gap(data):
    data = data.astype({"treat": "boolean"})
    data.loc[400, "treat"], data.loc[[3, 4, 401, 402], "y"] = None, np.nan
    assert_same_model(*(ci.Model(FORMULA, d, missing="drop") for d in (cut(data, 300), data)))


def test_labelled_arms_in_arithmetic(data):
    data = data.assign(treat=data.treat.map({0: "old", 1: "new"})).sort_values("treat")
    formula, options = "y ~ center(treat) * x1", {"control": "old", "center": False}
    assert_same_fit(fit(formula, cut(data, 450), **options), fit(formula, data, **options))


def test_the_whole_data_decide_what_is_two_valued(data):
    data["x2"], data["y"] = np.arange(900) % 2, (data.y > 1).astype(float)
    data.loc[500, ["x2", "y"]] = 2
    data = data.rename(columns={"treat": "t"})
    assert_same_fit(fit("y ~ t + x2", cut(data, 300, 600)), fit("y ~ t + x2", data))


def test_an_arm_in_a_middle_partition_only(data):
    data.loc[400:499, "treat"] = 2
    options = {"treatment": "treat"}
    found = fit("y ~ treat * x1", cut(data, 300, 600), **options)
    assert_same_fit(found, fit("y ~ treat * x1", data, **options))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_missing_values(data, missing):
    data.loc[300:399, "y"] = np.nan  # a whole partition
    data.loc[[5, 700], "y"] = np.nan
    if missing == "drop":
        data.loc[[7, 450, 880], "age"] = np.nan
        data.loc[450, "site"] = "only in a dropped row"
    formula = "y ~ treat * (scale(age) + site)"
    frame = cut(data, 300, 400, 600)
    assert repr(ci.Model(formula, frame, missing=missing)) == repr(
        ci.Model(formula, data, missing=missing)
    )
    assert_same_fit(fit(formula, frame, missing=missing), fit(formula, data, missing=missing))


def test_selective_attrition_is_weighted_as_in_memory(data):
    leaves = np.random.default_rng(0).logistic(size=len(data)) < 2 * data.x1 - 1
    data["y"] = (data.y + data.x1**2).mask(leaves & (data.treat == 1))
    data.loc[300:399, "y"] = np.nan
    fits = [fit(FORMULA, frame, missing="impute") for frame in (cut(data, 300, 400), data)]
    for ask in (lambda res: res.ate(), lambda res: res.att(by="site")):
        found, expected = (ask(res).to_frame()[["mean", "sd"]] for res in fits)
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_formula_that_fills_a_partition_of_gaps(data):
    data.loc[300:399, "age"] = np.nan
    formula = "y ~ treat + I(age.isna()) + scale(age.fillna(0))"
    assert_same_fit(fit(formula, cut(data, 300, 400)), fit(formula, data))


def test_only_wholly_empty_rows_are_not_counted(data):
    data = data.reindex(range(903))
    data.loc[901, "x2"] = 1.0  # in a column that the formula does not use
    found = repr(ci.Model(FORMULA, cut(data, 400, 900), missing="drop"))
    assert found == repr(ci.Model(FORMULA, data, missing="drop"))
    assert "1 row" in found


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.astype({"site": "category", "treat": "category"}),  # unknown categories
        lambda frame: frame.astype({"site": pd.CategoricalDtype(["south", "x", "east", "north"])}),
        lambda frame: frame.astype({"treat": bool, "age": "int8", "x1": "float32"}),
        lambda frame: frame.map_partitions(pd.DataFrame.convert_dtypes, dtype_backend="pyarrow"),
    ],
)
def test_dtypes(data, convert):
    frame = convert(dd.from_pandas(data, 4))
    assert_same_fit(fit(FORMULA, frame), fit(FORMULA, frame.compute()))


def test_parquet_partitioned_by_arm(data, tmp_path):
    dd.from_pandas(data, 2).to_parquet(tmp_path, partition_on="treat")
    assert_same_fit(fit(FORMULA, dd.read_parquet(tmp_path)), fit(FORMULA, data))


def test_large_offsets_cost_no_digits(data):
    data = data.assign(year=1990 + data.age, y=data.y + 1e9).sort_values("year")
    formula = "y ~ treat * (year + I(year**2))"
    found, expected = (fit(formula, d).ate() for d in (cut(data, 300, 600), data))
    np.testing.assert_allclose(found.draws, expected.draws, atol=1e-5)


def test_a_redundant_column_is_named(data):
    data, models = data.assign(months=12 * data.age, one=0.1), []
    for frame in (cut(data, 300, 600), data):
        with pytest.warns(RedundantColumnWarning, match="'months', 'one'"):
            models.append(ci.Model("y ~ treat + age + months + one", frame))
    assert_same_model(*models)


def test_a_wide_partition_is_read_in_pieces(data, monkeypatch):
    monkeypatch.setattr(reduction, "_VALUES_AT_ONCE", 1000)
    found, expected = fit(FORMULA, cut(data, 500)), fit(FORMULA, data)
    assert_same_fit(found, expected)
    np.testing.assert_allclose(
        *(res.ate("conditional", by="dose").draws for res in (found, expected)), atol=1e-8
    )


def test_the_passes_are_those_that_the_manual_lists(data):
    reads = []
    frame = cut(data, 200, 400, 600).map_partitions(
        lambda part: reads.append(part.index[0]) or part, meta=data.iloc[:0]
    )
    res = fit(FORMULA, frame)
    assert sorted(reads) == [0, 0, 200, 400, 600, 600]  # the ends once more
    res.summary(), res.ate(), res.impute(0.5).ate(), res.impute(0.5).to_frame()
    assert reads.count(200) == 2
    res.att(), res.atc(), res.impute(0.5).att()
    assert reads.count(200) == 3
    res.ate(by="site"), res.arm_means(by="site")
    assert reads.count(200) == 5
    res.att(by="site"), res.atc(by="site")
    assert reads.count(200) == 6


def test_a_level_that_the_ends_lack_takes_another_pass(data):
    data, reads = data.assign(site=data.site.mask(data.index // 40 == 6, "west")), []
    frame = cut(data, 200, 400, 600).map_partitions(
        lambda part: reads.append(part.index[0]) or part, meta=data.iloc[:0]
    )
    assert_same_fit(fit("y ~ treat + site", frame), fit("y ~ treat + site", data))
    assert reads.count(400) == 4  # two for the model, and those of the ATE and the ATT


def test_what_is_kept_does_not_grow_with_the_rows():
    def kept(n):
        model = ci.Model(FORMULA, dd.from_pandas(experiment(n), 3))
        return len(pickle.dumps(model._spec.design.partitions.reducer))

    assert kept(60_000) < 1.1 * kept(2_000)


def test_the_data_are_not_changed(data):
    pieces = [
        data.iloc[:400].astype({"site": "category"}),
        data.iloc[400:].astype({"site": "category"}),
    ]
    before = [piece.copy() for piece in pieces]
    fit(FORMULA, from_pieces(pieces)).impute(0).to_frame().compute()
    for piece, copy in zip(pieces, before):
        pd.testing.assert_frame_equal(piece, copy)


def test_dask_is_not_imported_without_a_dask_frame():
    code = (
        "import sys, causalimpute as ci; ci.Model('y ~ treat', ci.simulate(50)); "
        "assert 'dask.dataframe' not in sys.modules and 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
