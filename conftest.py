"""Set-up shared by the tests and the docstring examples."""

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import HealthCheck, settings

import causalimpute as ci

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=15,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(ci=ci, nsw=ci.load_dataset("nsw"))
    yield
    plt.close("all")


@pytest.fixture
def nsw():
    return ci.load_dataset("nsw")
