"""A loaded result is the saved one, to the last bit."""

import datetime as dt
import pickle
import subprocess
import sys
from pathlib import Path

import arviz as az
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.spec import defaults
from tests.design.frames import B, put
from tests.design.indexes import INDEXES
from tests.experiments import FAMILIES
from tests.storage.pinned import FOLDER


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def fit(formula, data, **options):
    return ci.Model(formula, data, **options).fit(100, random_seed=1)


def assert_identical(loaded, res):
    assert str(loaded.summary(0.5)) == str(res.summary(0.5))
    for answer in (
        lambda r: r.ate().values,
        lambda r: r.att("conditional").values,
        lambda r: r.impute(-0.3).ate().values,
        lambda r: r.impute(0.7, random_seed=5).potential_outcomes,
        lambda r: r.resid,
    ):
        np.testing.assert_array_equal(answer(loaded), answer(res))
    assert loaded.idata.equals(res.idata)
    for found, saved in zip(
        *(r.outcome_model.spec.regressions for r in (loaded, res)), strict=True
    ):
        assert found.scalars == saved.scalars
        np.testing.assert_array_equal(
            found.coefficients.normal_rows, saved.coefficients.normal_rows
        )
        np.testing.assert_array_equal(found.matrix(), saved.matrix())


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(fitted, family, path):
    res = fitted(family).res.thin(25)
    res.save(path)
    assert_identical(ci.load(path), res)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ arm * (age + site)", B, {"control": "low", "variance": "pooled"}),
        ("y ~ t * bs(age, df=4)", put(B, "age", None), {"missing": "drop", "priors": "flat"}),
        ("y ~ t * age", put(B, "y", None), {"missing": "impute", "center": False}),
        ("y ~ t + age", B, {"priors": {"t": ci.Prior("Normal", mu=1, sigma=0.5)}}),
        ("`y/2` ~ `a b` * `.`", B.rename(columns={"y": "y/2", "t": "a b", "age": "."}), {}),
    ],
)
def test_every_option(formula, data, options, path):
    res = fit(formula, data, **options)
    res.save(path)
    assert_identical(ci.load(path), res)


@pytest.mark.parametrize("source", sorted(FOLDER.glob("*.nc")), ids=lambda source: source.stem)
def test_a_loaded_result_saves_over_its_own_file(source, path):
    res = ci.load(source)
    res.save(path)
    ci.load(path).save(path)
    assert_identical(ci.load(path), res)


def test_a_new_process_gives_the_same_bits(path):
    data = ci.simulate(3000, random_seed=1)
    res = fit("y ~ treat * .", data.filter(regex="^(y|treat|x.*)$"))
    res.save(path)
    answers = (
        "str(res.summary()), res.ate().values.tolist(), res.impute(0.6).qte(0.5).values.tolist()"
    )
    code = f"import sys, causalimpute as ci; res = ci.load(sys.argv[1]); print(ascii(({answers})))"
    run = subprocess.run(
        [sys.executable, "-c", code, path], capture_output=True, text=True, check=True
    )
    assert run.stdout.strip() == ascii(eval(answers))


def test_a_change_of_defaults_does_not_reach_a_saved_result(path, monkeypatch):
    res = fit("y ~ t * age", B)
    res.save(path)
    monkeypatch.setattr(defaults, "DEFAULT_WIDTH", 0.1)
    assert fit("y ~ t * age", B).params["t"] != res.params["t"]
    assert_identical(ci.load(path), res)


@pytest.mark.parametrize("kind", INDEXES)
def test_any_index_survives_and_arviz_opens_the_file(kind, path):
    index = INDEXES[kind](len(B))
    fit("y ~ t", B.set_axis(index)).save(path)
    found = ci.load(path).resid.index
    pd.testing.assert_index_equal(found, index, exact=True)
    with az.from_netcdf(path) as tree:
        assert {"posterior", "sample_stats", "observed_data"} <= set(tree.children)
        np.testing.assert_array_equal(tree.observed_data["y"], B.y)


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [0.5, 2.5],
        ["a/b", "\0"],
        [1, "x"],
        [(1, "a"), (2, "b")],
        [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
        [Path("a/b"), Path("c")],
        pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
        pd.date_range("2020", periods=2, tz="dateutil/Asia/Tokyo"),
        pd.period_range("2020", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.CategoricalIndex(["z", "a"], ["z", "a"], ordered=True),
    ],
    ids=range(12),
)
def test_any_label_survives_as_arm_or_subgroup(labels, path):
    labels = pd.Index(labels, tupleize_cols=False)
    data = B.assign(t=labels[B.t], kind=labels[B.visits % 2])
    res = fit("y ~ t + age", data, control=labels[0])
    res.save(path, keep="kind")
    loaded = ci.load(path, trust_formula=True)
    assert loaded._design.arms == res._design.arms
    found, expected = (r.ate(by="kind").mean for r in (loaded, res))
    assert found.to_dict() == expected.to_dict()
    assert b"zoneinfo" not in path.read_bytes()  # the zone's name, not its place on this machine


def test_arviz_summarises_the_file(path):
    res = fit("y ~ t * site", B)
    res.save(path)
    with az.from_netcdf(path) as tree:
        assert tree.posterior.to_dataset().equals(res.idata.posterior.to_dataset().drop_vars("ate"))
        assert "beta[t]" in az.summary(tree).index


def test_a_dask_model_saves_its_reduction_alone(path):
    res = fit("y ~ t * (age + site)", dd.from_pandas(B, npartitions=2))
    res.save(path)
    loaded = ci.load(path, trust_formula=True)
    assert str(loaded.summary()) == str(res.summary())
    np.testing.assert_array_equal(loaded.impute(0.5).ate().values, res.impute(0.5).ate().values)
    assert B.y.to_numpy()[:1].tobytes() not in path.read_bytes()
    for needs_rows in (
        lambda: loaded.predict(B),
        lambda: loaded.ate(by="site"),
        lambda: loaded.impute(0.5).to_frame(),
        lambda: loaded.impute(0.5).share_above(),
        lambda: res.save(path, keep=["school"]),
    ):
        with pytest.raises(ci.CausalImputeError, match="Dask"):
            needs_rows()


def test_a_loaded_result_can_be_checked(path):
    res = fit("y ~ t * age", B)
    res.save(path)
    loaded = ci.load(path)
    for question in (ci.Results.check, ci.Results.power_sensitivity, ci.Results.rho_sensitivity):
        pd.testing.assert_frame_equal(question(loaded).to_frame(), question(res).to_frame())


def test_a_loaded_result_pickles_and_refits(path):
    res = fit("y ~ t * C(site)", B)
    res.save(path)
    loaded = pickle.loads(pickle.dumps(ci.load(path, trust_formula=True)))
    scenarios = {"sceptical": {"t": ci.Prior("Normal", mu=0, sigma=0.1)}}
    pd.testing.assert_frame_equal(
        *(r.prior_sensitivity(scenarios).to_frame() for r in (loaded, res))
    )
