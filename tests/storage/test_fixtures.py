"""Files written by earlier versions keep their data, their draws and their estimates."""

import json

import numpy as np
import pytest

import causalimpute as ci
from causalimpute.storage.container import FORMAT_VERSION
from tests.monte_carlo import SIGMAS
from tests.storage.pinned import FOLDER, digest, estimates

FILES = sorted(FOLDER.glob("*.nc"))


def test_every_format_version_has_files():
    versions = {path.name.partition("_")[0] for path in FILES}
    assert versions == {f"v{version + 1}" for version in range(FORMAT_VERSION)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_file_opens_whole(path):
    res, pins = ci.load(path), json.loads(path.with_suffix(".json").read_text())
    assert res.summary().facts.items() >= pins["facts"].items()
    assert digest(res) == pytest.approx(pins["digest"], rel=1e-12)
    for name, found in estimates(res).items():
        (mean, _), (pinned, sd) = np.transpose(found), np.transpose(pins["estimates"][name])
        assert (np.abs(mean - pinned) < SIGMAS * sd * np.sqrt(2 / res.outcome_model.size)).all()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_formula_still_predicts(path):
    res = ci.load(path, trust_formula=True)
    np.testing.assert_allclose(res.predict(res.outcome_model.design.rows.data), res.predict())


def test_a_dask_fit_of_format_1_has_only_the_models_answer_and_says_so():
    res = ci.load(FOLDER / "rowless" / "v1_dask.nc")
    assert res.nobs == 200
    assert res.ate().mean == pytest.approx(0.494, abs=SIGMAS * res.ate().sd * np.sqrt(2 / 200))
    assert "kept no design-based estimate" in " ".join(res.summary().notes)
