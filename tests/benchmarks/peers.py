"""Fits and imputations against Bambi, statsmodels and NumPy, each side in a process of its own."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import causalimpute as ci


def run(job, side, timeout=None, **environment):
    start = time.perf_counter()
    command = [sys.executable, "-m", "tests.benchmarks.jobs", job, side]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=timeout
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    wall = time.perf_counter() - start
    return {"seconds": wall, "wall": wall} | json.loads(done.stdout.splitlines()[-1])


def blas(threads):
    return {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": str(threads)}


@functools.cache
def bambi_at_its_best(job):
    """The quicker of one BLAS thread and all of them, and that setting."""
    best = run(job, "bambi", **blas(1)) | {"threads": 1}
    try:
        other = run(job, "bambi", best["wall"], **blas(os.cpu_count())) | {
            "threads": os.cpu_count()
        }
    except subprocess.TimeoutExpired:
        return best
    return min(best, other, key=lambda result: result["seconds"])


def per_thousand(result):
    return 1000 * result["seconds"] / result["ess"]


def nsw():
    return [
        (
            "NSW model 3: build, fit, ATE, three QTEs",
            run("nsw", "ours")["seconds"],
            "Bambi, refit",
            bambi_at_its_best("nsw")["seconds"],
            50,
        ),
        (
            "The same, as a whole process",
            run("nsw_process", "ours")["seconds"],
            "Bambi",
            bambi_at_its_best("nsw_process")["seconds"],
            4,
        ),
        (
            "Logistic on NSW, refit, per 1,000 ESS",
            per_thousand(run("nsw_logistic", "ours")),
            "Bambi",
            per_thousand(bambi_at_its_best("nsw_logistic")),
            5,
        ),
    ]


def large_gaussian():
    fit, ols = run("fit:1000000:10", "ours"), run("fit:1000000:10", "statsmodels")
    qte, normals = run("qte:100000:10", "ours"), run("qte:100000:10", "numpy")
    print(
        f"Extra memory at 1,000,000 rows: {fit['megabytes']:.0f} MB; "
        f"statsmodels {ols['megabytes']:.0f} MB"
    )
    print(f"Extra memory for QTEs on 100,000 rows: {qte['megabytes']:.0f} MB")
    for rows, covariates in [(10_000_000, 10), (5000, 49), (5000, 99), (5000, 199)]:
        result = run(f"fit:{rows}:{covariates}", "ours")
        print(
            f"{rows:,} rows, {2 * covariates + 2} columns: "
            f"{result['seconds']:.2f} s, {result['megabytes']:.0f} MB"
        )
    return [
        (
            "1,000,000 rows: build, fit, both ATEs",
            fit["seconds"],
            "statsmodels, HC2",
            ols["seconds"],
            8,
        ),
        ("Three QTEs on 100,000 rows", qte["seconds"], "NumPy's normals", normals["seconds"], 1.5),
    ]


def large_glm():
    rows = []
    for kind in ("logistic", "poisson"):
        for size in (100_000, 1_000_000):
            ours, theirs = (run(f"{kind}:{size}:10", side) for side in ("ours", "statsmodels"))
            memory = f"{ours['megabytes']:.0f} MB against {theirs['megabytes']:.0f} MB"
            work = f"{kind.capitalize()}, {size:,} rows: build, fit, ATE ({memory})"
            rows.append((work, ours["seconds"], "statsmodels", theirs["seconds"], 2))
    return rows


def first_fits():
    """Both sides compile from an empty PyTensor cache, and then again in a later process."""
    threads, rows = blas(bambi_at_its_best("logistic")["threads"]), []
    for job, work, target in [
        ("student_priors", "Student-t priors, 100,000 rows", 8),
        ("logistic", "Logistic, 10,000 rows, per 1,000 ESS", 50),
        ("poisson", "Poisson, 10,000 rows, per 1,000 ESS", 50),
        ("first_nsw_logistic", "Logistic on NSW, per 1,000 ESS", 10),
        ("hurdle", "Hurdle, 10,000 rows, per 1,000 ESS", 2),
        ("star", "Project STAR, per 1,000 ESS", 2),
    ]:
        cost = (lambda result: result["seconds"]) if job == "student_priors" else per_thousand
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            for cache in ("empty cache", "later process"):
                ours = run(job, "ours", PYTENSOR_FLAGS=f"base_compiledir={one}")
                theirs = run(job, "bambi", PYTENSOR_FLAGS=f"base_compiledir={other}", **threads)
                rows.append((f"{work}: {cache}", cost(ours), "Bambi", cost(theirs), target))
    return rows


def binary_ab_test():
    def seconds(rows):
        rng = np.random.default_rng(0)
        levels = {
            "device": ["phone", "tablet", "desktop"],
            "region": list("NESW"),
            "plan": ["free", "paid"],
        }
        data = pd.DataFrame({name: rng.choice(values, rows) for name, values in levels.items()})
        data["treat"] = rng.integers(2, size=rows)
        data["y"] = rng.random(rows) < 0.1 + 0.02 * data.treat + 0.05 * (data.plan == "paid")
        times = []
        for _ in range(4):
            start = time.perf_counter()
            ci.Model("y ~ treat * (device + region + plan)", data).fit(progressbar=False).ate()
            times.append(time.perf_counter() - start)
        return np.median(times[1:])

    return [
        (
            "Binary A/B test, 1,000,000 rows",
            seconds(1_000_000),
            "ours, 1,000 rows",
            seconds(1000),
            1 / 3,
        )
    ]
