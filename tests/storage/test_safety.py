"""A file holds no more than was asked, runs nothing unasked, and is whole or refused."""

import enum
import json
import os
import stat

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import causalimpute as ci
from causalimpute.storage import container
from tests.design.frames import B


@pytest.fixture(scope="module")
def res():
    data = B.assign(name=[f"Person{i}" for i in range(len(B))])
    return ci.Model("y ~ t * (center(age) + site)", data).fit(100, random_seed=1)


@pytest.fixture
def path(tmp_path, res):
    res.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def rewrite(path, old, new):
    """Change the manifest as the file's author could, with a valid checksum."""
    manifest, arrays = container.read(path)
    assert old in json.dumps(manifest)
    container.write(path, json.loads(json.dumps(manifest).replace(old, new)), arrays, xr.DataTree())


def test_other_columns_stay_out_of_the_file(res, path):
    content = path.read_bytes()
    assert b"north" in content
    for private in (
        b"Person",
        b"school",
        B.days.to_numpy()[:1].tobytes(),
        os.fsencode(path.parent),
    ):
        assert private not in content
    with pytest.raises(ci.CausalImputeError, match=r"no column 'school'.*keep=\['school'\]"):
        ci.load(path).ate(by="school")
    np.testing.assert_array_equal(
        ci.load(path).ate(by=B.school).values, res.ate(by="school").values
    )


def test_units_outside_the_model_stay_out_of_the_file(path):
    data = B.set_index([B.t, "Person" + B.index.astype(str)]).assign(
        y=B.y.mask(B.index == 88).values
    )
    ci.Model("y ~ t", data.iloc[:89], missing="drop").fit(100, random_seed=1).save(path)
    assert [f"Person{i}".encode() in path.read_bytes() for i in (87, 88, 89)] == [
        True,
        False,
        False,
    ]


def test_kept_columns_survive_a_second_save(res, path):
    res.save(path, keep=["school"])
    ci.load(path).save(path)
    np.testing.assert_array_equal(
        ci.load(path).ate(by="school").values, res.ate(by="school").values
    )
    with pytest.raises(ci.CausalImputeError, match="Did you mean 'school'"):
        res.save(path, keep=["schol"])


def test_loading_runs_the_formula_only_on_trust(path, tmp_path):
    marker = tmp_path / "ran"
    rewrite(path, "center(age)", f"I(age + len([np.savetxt('{marker.as_posix()}', [1])]))")
    loaded = ci.load(path)
    assert "savetxt" in str(loaded.summary())
    assert len(loaded.predict()) == len(loaded.impute(0.5).to_frame()) == len(B)
    for needs_formula in (lambda: loaded.predict(B), lambda: loaded.effect_curve("age")):
        with pytest.raises(ci.CausalImputeError, match="trust_formula=True"):
            needs_formula()
    with pytest.raises(ci.CausalImputeError, match="True or False"):
        ci.load(path, trust_formula="no")
    assert not marker.exists()
    with pytest.raises(ci.CausalImputeError, match="no longer gives the columns"):
        ci.load(path, trust_formula=True)
    assert marker.exists()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ t * (bs(age, df=4) + C(site, contr.sum))",
        "y ~ t * (. - school - arm)",
        "y ~ t + scale(own)",
    ],
)
def test_a_trusted_formula_predicts_as_before(formula, path):
    own = B.days**2
    res = ci.Model(formula, B, treatment="t").fit(100, random_seed=1)
    res.save(path, keep=["arm", "visits"])
    new, own = B.assign(own=own).head(), None
    pd.testing.assert_frame_equal(ci.load(path, trust_formula=True).predict(new), res.predict(new))


def test_a_trusted_formula_needs_the_same_functions(path):
    def fit():
        def bend(x):
            return x**2

        return ci.Model("y ~ t * bend(age)", B).fit(100, random_seed=1)

    def load(bend):
        return ci.load(path, trust_formula=True)

    fit().save(path)
    pd.testing.assert_frame_equal(load(np.square).predict(B), fit().predict(B))
    with pytest.raises(ci.CausalImputeError, match="no longer gives the columns"):
        load(np.sqrt)
    with pytest.raises(ci.CausalImputeError, match="Unknown function 'bend'.*Define its"):
        load(None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Exponential"', '"sample"', "Unknown continuous distribution 'sample'"),
        ('"scale"', '"rng"', "Unknown parameter"),
        ('"gaussian"', '"other"', "Unknown family"),
        ('"coefs"', '"other"', "damaged"),
        ('"kind": "range"', '"kind": "pickle"', "damaged"),
    ],
)
def test_names_in_a_file_are_checked(path, old, new, message):
    rewrite(path, old, new)
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.load(path)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_refused(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ci.CausalImputeError, match="fit.nc.* is damaged, cut short"):
        ci.load(path)


def test_a_changed_number_is_refused(path):
    path.write_bytes(path.read_bytes().replace(B.y.to_numpy()[:1].tobytes(), bytes(8)))
    with pytest.raises(ci.CausalImputeError, match="checksum"):
        ci.load(path)


def test_a_foreign_file_is_refused(res, path):
    res.idata.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ci.CausalImputeError, match="not written by Results.save"):
        ci.load(path)
    B.to_pickle(path)
    with pytest.raises(ci.CausalImputeError, match="not a file from Results.save"):
        ci.load(path)
    with pytest.raises(FileNotFoundError):
        ci.load(path.with_name("absent.nc"))


def test_a_newer_file_asks_for_an_upgrade(path):
    with h5netcdf.File(path, "a") as file:
        file["causalimpute"].attrs["format_version"] = container.FORMAT_VERSION + 1
    with pytest.raises(ci.CausalImputeError, match="Upgrade causalimpute"):
        ci.load(path)


def test_an_interrupted_save_leaves_the_earlier_file(res, path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(container, "_checksum", interrupt)  # which comes halfway through the file
    with pytest.raises(KeyboardInterrupt):
        res.thin(10).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_the_files_permissions_and_links(res, path):
    path.chmod(0o600)
    link = path.with_name("latest.nc")
    link.symlink_to(path)
    res.thin(10).save(link)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert len(ci.load(path).ate().values) == 40


def test_a_failed_write_is_one_error_and_leaves_the_old_file(res, path):
    resource = pytest.importorskip("resource")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as raised:
            res.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.filename == str(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


def test_what_cannot_be_saved_is_refused(res, path):
    for target in (path.parent, path.parent / "absent" / "fit.nc"):
        with pytest.raises(ci.CausalImputeError, match="folder that exists"):
            res.save(target)
    data = B.set_axis(list(enum.Enum("Colour", "red blue")) * 45)
    with pytest.raises(ci.CausalImputeError, match=r"only pickle.*astype\(str\)"):
        ci.Model("y ~ t", data).fit(100, random_seed=1).save(path)
