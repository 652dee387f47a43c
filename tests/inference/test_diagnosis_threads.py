"""Diagnosing draws, from any number of threads, leaves the user's warnings on."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from causalimpute.inference.convergence import diagnose


def test_diagnosis_leaves_the_warning_filters_as_they_were():
    draws, before = np.random.default_rng(0).normal(size=(2000, 130)), list(warnings.filters)
    for _ in range(3):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(diagnose, [draws] * 4, [4] * 4))
        assert warnings.filters == before
