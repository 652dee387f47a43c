"""What travels to the workers does not grow with the rows."""

import cloudpickle
import dask.dataframe as dd

import causalimpute as ci
from causalimpute.design.partitioned import graph


def test_the_sample_of_rows_stays_on_the_client(monkeypatch):
    data, sizes, share = ci.simulate(100_000, covariates=2, random_seed=1), [], graph.shared

    def measured(value):
        sizes.append(len(cloudpickle.dumps(value)))
        return share(value)

    monkeypatch.setattr(graph, "shared", measured)
    frame = dd.from_pandas(data.assign(y=data.y > 0), npartitions=2)
    res = ci.Model("y ~ treat * (x1 + x2)", frame).fit(250, random_seed=1)
    assert res.ate().sd > 0
    assert 0 < max(sizes) < 500_000
