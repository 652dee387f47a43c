"""The terms of `sigma=` share the basis, the screening and the encoding of the formula's."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.design import Options, build_design, encode_new, read_design
from causalimpute.storage import designs
from causalimpute.storage.container import Arrays
from causalimpute.storage.encoders import rebuild_encoder


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(3, size=60) for name in ("y", "x", "z")}
    return pd.DataFrame({**numbers, "t": [0, 1] * 30, "tier": ["a", "b", "c"] * 20})


@pytest.mark.parametrize("sigma", ["z + tier", "0 + z + tier"])
def test_columns_are_centred_without_an_intercept_and_survive_saving(data, sigma):
    data.loc[3, "z"] = np.nan
    design = build_design("y ~ t + x", data, Options(sigma=sigma, missing="drop"))
    kept = data.dropna()
    expected = np.column_stack([kept.z, kept.tier == "b", kept.tier == "c"])
    expected -= expected.mean(axis=0)
    assert design.coefs == ("Intercept", "t", "x")
    assert design.scale_terms.names == ("z", "tier[T.b]", "tier[T.c]")
    np.testing.assert_allclose(design.rows.units.basis @ design.scale_terms.matrix, expected)

    arrays = Arrays()
    loaded = designs.read(designs.write(design, [], arrays), arrays)
    loaded = replace(loaded, encoder=rebuild_encoder(loaded, {}))
    units, _ = encode_new(loaded, kept.iloc[:2])
    np.testing.assert_allclose(units.basis @ loaded.scale_terms.matrix, expected[:2])


def test_a_redundant_column_is_left_out(data):
    with pytest.warns(ci.RedundantColumnWarning, match="out of sigma="):
        design = build_design("y ~ t + x", data, Options(sigma="x + I(2 * x + 1)"))
    assert design.scale_terms.names == ("x",)


@pytest.mark.parametrize(
    ("sigma", "message"),
    [
        ("t * x", "Remove the treatment"),
        ("np.log(y)", "outcome y also appears"),
        ("(1 | tier)", "no multilevel"),
        ("~ x", "no ~"),
        (".", "or dot"),
        ("1", "No term"),
        ("", "No term|Could not read"),
        ("x +", "Could not read"),
        ("teir", "Did you mean 'tier'"),
        (2.0, "is text"),
    ],
)
def test_refusals(data, sigma, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        build_design("y ~ t + x", data, Options(sigma=sigma))


def test_dask_is_refused(data):
    with pytest.raises(ci.CausalImputeError, match="sigma= needs a frame in memory"):
        read_design("y ~ t", dd.from_pandas(data, npartitions=2), Options(sigma="x"))
