"""Files written by earlier versions give the answers that they gave then."""

import json

import numpy as np
import pytest

import causalimpute as ci
from causalimpute.storage.container import FORMAT_VERSION
from tests.storage.pinned import FOLDER, numbers

FILES = sorted(FOLDER.glob("*.nc"))


def test_every_format_version_has_files():
    versions = {path.name.partition("_")[0] for path in FILES}
    assert versions == {f"v{version + 1}" for version in range(FORMAT_VERSION)}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_file_gives_its_pinned_answers(path):
    res, pins = ci.load(path), json.loads(path.with_suffix(".json").read_text())
    assert res.summary().facts.items() >= pins["facts"].items()
    found = numbers(res)
    for name, expected in pins["numbers"].items():
        # Another processor or BLAS may round otherwise.
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_formula_still_predicts(path):
    res = ci.load(path, trust_formula=True)
    np.testing.assert_allclose(res.predict(res._design.rows.data), res.predict())
