"""A frame in memory and a Dask frame answer the same calls alike."""

import dask.dataframe as dd
import numpy as np
import pytest

import causalimpute as ci
from causalimpute.design import Options, build_design
from causalimpute.design.partitioned import build_partitioned


def totals(rows, subgroup):
    return np.bincount(subgroup, rows.y * rows.units.basis[:, 1], minlength=3)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_reduction_by_subgroup_is_that_of_pandas(lazy):
    data = ci.simulate(300, covariates=1, random_seed=1).assign(g=["c", "a", "b"] * 100)
    data["g"] = data.g.sort_values(ascending=False).to_numpy()
    if lazy:
        frame = dd.from_map(lambda rows: data.iloc[rows], [slice(0), slice(7), slice(7, None)])
        source = build_partitioned("y ~ treat + x1", frame, Options()).source
    else:
        source = build_design("y ~ treat + x1", data, Options()).source
    groups = source.subgroups("g")
    assert list(groups.labels) == ["a", "b", "c"]
    cells = data.groupby(["g", "treat"]).y
    np.testing.assert_array_equal(groups.counts[:, :2], cells.size().unstack())
    squares = np.sum(groups.factors[:, :2, 1:, -1] ** 2, axis=-1)
    np.testing.assert_allclose(squares, (cells.var(ddof=0) * cells.size()).unstack())
    expected = (data.y * (data.x1 - data.x1.mean())).groupby(data.g).sum()
    for by in ("g", groups):
        np.testing.assert_allclose(source.reduce(totals, sum, by), expected)
    assert source.reduce(lambda rows, subgroup: len(rows.y), sum) == 300
