"""Every Arrow and polars dtype, with or without nulls, reads as its pandas equivalent does."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import causalimpute as ci
from causalimpute.design import Options, build_design, encode_new, table
from tests.design.frames import B

SMALL, WORDS, HALVES = [3, 0, 7], ["b", "a", "c"], [1.5, -0.25, 3.0]
LONG, LONGER = ([2**power + k for k in SMALL] for power in (62, 63))
DAYS = [dt.date(2020, 1, k + 1) for k in SMALL]
MOMENTS = [dt.datetime(2020, 1, k + 1) for k in SMALL]
# Three values, and the types that can hold them.
KINDS = [
    (SMALL, [pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32()]),
    (SMALL, [pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32, pl.Int128]),
    (LONG, [pa.int64(), pl.Int64, pl.Int128]),
    (LONGER, [pa.uint64(), pl.UInt64, pl.Int128, pl.UInt128]),
    ([*HALVES[:2], float("nan")], [pa.float64(), pl.Float64]),
    (HALVES, [pa.float16(), pl.Float16]),
    ([1.2, 0.1, 70.3], [pa.float32(), pl.Float32]),
    ([Decimal(v) for v in HALVES], [pa.decimal128(9, 2), pa.decimal256(9, 2), pl.Decimal(9, 2)]),
    ([True, False, True], [pa.bool_(), pl.Boolean]),
    (WORDS, [pa.string(), pa.large_string(), pa.string_view(), pl.String, pl.Object]),
    (WORDS, [pl.Categorical]),
    ([b"b", b"a", b"c"], [pa.binary(), pa.binary(1), pa.binary_view(), pl.Binary]),
    (DAYS, [pa.date32(), pa.date64(), pl.Date]),
    (MOMENTS, [pa.timestamp("us"), pl.Datetime("us")]),
    ([dt.timedelta(k) for k in SMALL], [pa.duration("us"), pl.Duration("us")]),
    ([dt.time(k) for k in SMALL], [pa.time32("s"), pa.time64("us"), pl.Time]),
    ([[1], [2], [3]], [pa.list_(pa.int8()), pl.List(pl.Int8), pl.Array(pl.Int8, 1)]),
    ([{"a": k} for k in SMALL], [pa.struct({"a": pa.int8()}), pl.Struct({"a": pl.Int8})]),
    ([None] * 3, [pa.null(), pl.Null]),
]
BASE = {"y": np.sin(np.arange(24)), "t": np.arange(24) % 2}
CODES = st.permutations([0, 1, 2] * 8)
NULLS = st.sets(st.integers(0, 23), min_size=1, max_size=3)


def reading(formula, data):
    """The arrays and names that a formula makes, or the start of its refusal."""
    try:
        design = build_design(formula, data, Options(treatment="t", missing="drop"))
    except ci.CausalImputeError as error:
        return str(error)[:12]
    rows = design.rows
    arrays = rows.units.basis, rows.y, rows.arm, *rows.units.groups, rows.data.index
    return design.coefs, design.arms, design.dropped, [array.tolist() for array in arrays]


def frames(column):
    if isinstance(column, pl.Series):
        return [pl.DataFrame({**BASE, "x": column})]
    chunks = pa.chunked_array([column[:5], column[5:]])
    backed = pd.DataFrame({**BASE, "x": pd.arrays.ArrowExtensionArray(chunks)})
    return [pa.table({**BASE, "x": chunks}), backed]


def assert_same_reading(column, equivalent):
    for formula in ("y ~ t + x", "y ~ t + C(x)", "y ~ t + (1 | x)"):
        expected = reading(formula, pd.DataFrame({**BASE, "x": equivalent}))
        for data in frames(column):
            assert reading(formula, data) == expected, formula


@pytest.mark.filterwarnings("ignore::causalimpute.RedundantColumnWarning")
@pytest.mark.parametrize(
    ("values", "dtype"), [pytest.param(v, t, id=str(t)) for v, types in KINDS for t in types]
)
@settings(max_examples=2, phases=[Phase.generate])
@given(CODES, NULLS)
def test_plain_types(values, dtype, codes, nulls):
    for gaps in ((), nulls):
        cells = [None if i in gaps else values[code] for i, code in enumerate(codes)]
        arrow = isinstance(dtype, pa.DataType)
        column = pa.array(cells, dtype) if arrow else pl.Series(cells, dtype=dtype)
        timed = isinstance(values[0], dt.datetime | dt.timedelta)
        assert_same_reading(column, pd.Series(cells, dtype=None if timed else object))


@pytest.mark.parametrize("values", [SMALL, WORDS, LONG])
@settings(max_examples=3, phases=[Phase.generate])
@given(CODES, NULLS, st.booleans())
def test_dictionaries_are_labels_in_their_own_order(values, codes, nulls, ordered):
    for gaps in ((), nulls):
        known = [-1 if i in gaps else code for i, code in enumerate(codes)]
        labels = pd.Categorical.from_codes(known, values, ordered)
        assert_same_reading(pa.array(labels), labels)
        if values is WORDS:
            cells = [None if code < 0 else values[code] for code in known]
            assert_same_reading(pl.Series(cells, dtype=pl.Enum(WORDS)), labels)


def test_rows_are_dropped_beside_unused_views_and_under_an_index_of_them():
    names = pd.arrays.ArrowExtensionArray(pa.array([f"u{i}" for i in range(24)], pa.string_view()))
    data = pd.DataFrame({**BASE, "x": [np.nan, *range(23)], "unused": names}, pd.Index(names))
    design = build_design("y ~ t + x", data, Options(missing="drop"))
    assert design.rows.data.index.tolist() == design.rows.column("unused").tolist() == [*names][1:]
    assert data.index.dtype == data["unused"].dtype == names.dtype


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_pandas_has_no_cause_to_warn_of_a_wide_frame(make):
    outside, *covariates = np.random.default_rng(0).normal(size=(112, 400))
    columns = {f"x{j}": x for j, x in enumerate(covariates)}
    data = make({"y": np.sin(np.arange(400)), "t": np.arange(400) % 2, **columns})
    formula = f"y ~ t + {' + '.join(columns)}"
    assert ci.Model(f"{formula} + outside", data).fit(50, random_seed=1).nobs == len(outside)
    res = ci.Model(formula, data).fit(50, random_seed=1)
    assert len(res.predict(data[:3])) == len(res.effect_curve("x0", [0, 1, 2]).to_frame()) == 3


def test_a_null_arm_is_missing_and_long_ids_stay_apart():
    arm = pd.Categorical(B.t.map({0: "control", 1: "new"}).mask(B.index < 10))
    ids = [None, *(2**62 + i % 8 for i in range(89))]
    data = pa.table({"y": B.y, "t": pa.array(arm), "g": ids})
    design = build_design("y ~ t + (1 | g)", data, Options(missing="drop"))
    assert design.counts[0].tolist() == [40, 40]
    assert len(design.groupings[0].levels) == 8
    with pytest.raises(ci.CausalImputeError, match="cannot tell such long numbers"):
        build_design("y ~ t + C(g % 4)", data, Options(missing="drop"))


@pytest.mark.parametrize("make", [pa.array, pl.Series, list])
def test_columns_outside_a_frame_keep_their_nulls_and_digits(make):
    ids = make([None, *(2**62 + i % 8 for i in range(23))])
    design = build_design("y ~ t + (1 | x)", {**BASE, "x": ids}, Options(missing="drop"))
    assert len(design.groupings[0].levels) == 8
    source = build_design("y ~ t", BASE, Options()).source
    for by in (ids, pa.array(pd.Categorical([None, *"ab" * 11, "a"]))):
        with pytest.raises(ci.CausalImputeError, match="missing for 1 of"):
            source.subgroups(by)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_other_columns_are_converted_only_when_asked_for(make, monkeypatch, tmp_path):
    converted, convert = [], table.from_arrow
    monkeypatch.setattr(table, "from_arrow", lambda n, v: converted.append(n) or convert(n, v))
    gappy = B.assign(age=B.age.mask(B.index == 3))
    data = make(gappy.to_dict("list"))
    res = ci.Model("y ~ t * age", data, missing="drop").fit(100, random_seed=1)
    encode_new(res.outcome_model.design, data[:2])
    assert set(converted) == {"y", "t", "age"}

    expected = ci.Model("y ~ t * age", gappy, missing="drop").fit(100, random_seed=1)
    res.save(tmp_path / "fit.nc", keep="site")
    for found in (res, pickle.loads(pickle.dumps(res)), ci.load(tmp_path / "fit.nc")):
        pd.testing.assert_frame_equal(
            *(r.ate("conditional", by="site").to_frame() for r in (found, expected))
        )


def test_only_rows_that_are_empty_in_unconverted_columns_too_are_ignored():
    data = pl.DataFrame(B.to_dict("list"))
    data = pl.concat([data, data.clear(2), data.clear(1).with_columns(age=40.0)])
    assert build_design("y ~ t", data, Options(missing="drop")).dropped == 1
