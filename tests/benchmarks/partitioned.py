"""A fit from Parquet on two workers, timed beside Dask merely reading and summing the columns.

The function returns rows of (work, our seconds, peer, its seconds, target), where the target is
the least ratio of the peer's time to ours.
"""

import shutil
import tempfile
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import psutil
from distributed import Client, LocalCluster

import causalimpute as ci

COVARIATES = [f"x{j}" for j in range(1, 11)]
COLUMNS = ["y", "treat", *COVARIATES]
FORMULA = f"y ~ treat * ({' + '.join(COVARIATES)})"
_ROWS_PER_FILE = 1_000_000


def _write(client, directory, rows, binary):
    count = max(4 * round(rows / _ROWS_PER_FILE / 4), 4)  # so that a quarter is whole files
    paths = [Path(directory) / f"{i:05}.parquet" for i in range(count)]

    def write(i, columns=tuple(COLUMNS)):
        size = rows // count + (i < rows % count)
        data = ci.simulate(size, covariates=len(columns) - 2, interaction=0.1, random_seed=i)
        if binary:
            eta = 0.2 * (data.x1 - data.x2 + data.treat * (1 + data.x3))
            data["y"] = (np.random.default_rng([i, 1]).logistic(eta) > 0).astype(int)
        data[list(columns)].to_parquet(paths[i])

    client.gather(client.map(write, range(count), pure=False))
    return paths


def _measure(client, work, repeat):
    """For the quickest run, seconds and CPU seconds; and the client's peak memory in any."""
    process, stop = psutil.Process(), threading.Event()
    memory = [process.memory_info().rss]

    def watch():
        while not stop.wait(0.02):
            memory.append(process.memory_info().rss)

    def cpu():
        return time.process_time() + sum(client.run(time.process_time).values())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        runs = []
        for _ in range(repeat):
            used, start = cpu(), time.perf_counter()
            work()
            runs.append((time.perf_counter() - start, cpu() - used))
    finally:
        stop.set()
        watcher.join()
    return *min(runs), max(memory)


def _fit(paths):
    res = ci.Model(FORMULA, dd.read_parquet(paths)).fit(random_seed=1)
    imputation = res.impute(0.5)
    return res.nobs, res.ate(), imputation.averages_skip_units and imputation.ate()


def _sum(paths):
    return dd.read_parquet(paths, columns=COLUMNS).sum().compute()


def partitioned(rows=12_500_000, repeat=3, binary=False):
    needed, free = 1.2 * 8 * len(COLUMNS) * rows, shutil.disk_usage(tempfile.gettempdir()).free
    if needed > free:
        raise OSError(f"This needs {needed / 1e9:.1f} GB on disk, and {free / 1e9:.1f} are free.")
    results = []
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        everything = _write(client, directory, rows, binary)
        _fit(everything[:2]), _sum(everything[:2])  # imports, on the client and both workers
        for paths in (everything[: len(everything) // 4], everything):
            size = len(dd.read_parquet(paths))
            ours, our_cpu, memory = _measure(client, lambda paths=paths: _fit(paths), repeat)
            peer, peer_cpu, _ = _measure(client, lambda paths=paths: _sum(paths), repeat)
            print(
                f"{size:,} rows: fit {ours:.2f} s ({1e9 * ours / size:.0f} ns a row, CPU "
                f"{our_cpu:.2f} s), read and sum {peer:.2f} s (CPU {peer_cpu:.2f} s), "
                f"client's peak memory {memory / 1e6:.0f} MB"
            )
            kind = "Logistic" if binary else "Gaussian"
            work = f"{kind} fit and average effects on Dask, {size:,} rows, 10 covariates"
            results.append((work, ours, "Dask read and sum", peer, 1 / 6))
    return results


if __name__ == "__main__":
    partitioned()
