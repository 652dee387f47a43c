"""The same answers from two worker processes, even if one of them dies."""

import os
import signal

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

import causalimpute as ci
from tests.partitioned.frames import assert_same_fit, experiment, fit, refusal

FORMULA = "y ~ treat * (center(age) + x1 + C(site))"


@pytest.fixture(scope="module")
def cluster_client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client, _synchronous):
    with dask.config.set(scheduler=cluster_client), cluster_client.as_current():
        yield cluster_client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    path = tmp_path_factory.mktemp("experiment")
    dd.from_pandas(experiment(), 10).to_parquet(path, compute_kwargs={"scheduler": "synchronous"})
    return path


def test_from_parquet_to_the_completed_table(client, files, data, tmp_path):
    res, expected = fit(FORMULA, dd.read_parquet(files)), fit(FORMULA, data)
    assert_same_fit(res, expected)
    pd.testing.assert_frame_equal(
        *(r.ate("conditional", by="dose").to_frame() for r in (res, expected))
    )
    imp = res.impute(0.5)
    imp.to_frame().to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path).effect.mean() == pytest.approx(imp.ate().mean, rel=1e-9)


def test_a_persisted_frame_and_the_callers_function(client, files, data):
    def decades(age):
        return age // 10

    frame = client.persist(dd.read_parquet(files))
    found = ci.Model("y ~ treat + C(decades(age))", frame).fit(draws=300, random_seed=1)
    assert_same_fit(found, ci.Model("y ~ treat + C(decades(age))", data).fit(300, random_seed=1))


def test_refusals_come_back_from_the_workers(client, files, data):
    for formula in ("np.log(y) ~ treat", "y ~ treat + I(site + 1)"):
        assert refusal(formula, dd.read_parquet(files)) == refusal(formula, data)


def test_refits_on_the_cluster(client, files):
    scenarios = {s: {"treat": ci.Prior("Normal", mu=0, sigma=s)} for s in (0.05, 0.2, 1.0)}
    res = fit(FORMULA, dd.read_parquet(files))
    with get_task_stream(client) as stream:
        found = res.prior_sensitivity(scenarios, rho=0.5, executor=client.get_executor())
    assert sum(str(task["key"]).startswith("refit") for task in stream.data) == 3
    expected = res.prior_sensitivity(scenarios, rho=0.5)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), check_exact=True)


def test_losing_a_worker_midway(client, data, tmp_path):
    pieces, mark = [data.iloc[i : i + 75] for i in range(0, 900, 75)], tmp_path / "died"

    def read(number):
        (tmp_path / f"{number}.{os.getpid()}").touch()
        # Only once this worker holds results from the full pass, which die with it.
        done = [n for n in range(1, 11) if (tmp_path / f"{n}.{os.getpid()}").exists()]
        if len(done) >= 4:
            try:
                mark.touch(exist_ok=False)
            except FileExistsError:
                return pieces[number]
            os.kill(os.getpid(), signal.SIGKILL)
        return pieces[number]

    before = set(client.run(os.getpid).values())
    assert len(before) == 2
    assert os.getpid() not in before
    formula = "y ~ treat * (x1 + site)"
    found = fit(formula, dd.from_map(read, range(12), meta=data.iloc[:0]))
    client.wait_for_workers(2)
    assert mark.exists()
    assert len(before & set(client.run(os.getpid).values())) == 1
    assert_same_fit(found, fit(formula, data))
