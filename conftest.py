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

# `pytest -m quick`: from the formula to the report, by the samplers that compile nothing.
QUICK = (
    "tests/checks/test_allocation.py",
    "tests/design/test_formulas.py",
    "tests/design/test_missing.py",
    "tests/design/test_treatment.py",
    "tests/display/test_export.py",
    "tests/display/test_results.py",
    "tests/effects/test_design_based.py",
    "tests/effects/test_quantiles.py",
    "tests/imputation/test_gaussian.py",
    "tests/reference/test_statsmodels.py",
    "tests/sensitivity/test_rho.py",
    "tests/storage/test_fixtures.py",
    "tests/test_estimate.py",
)


def pytest_itemcollected(item):
    if item.nodeid.startswith(QUICK):
        item.add_marker("quick")


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(ci=ci, nsw=ci.load_dataset("nsw"))
    yield
    plt.close("all")


@pytest.fixture
def nsw():
    return ci.load_dataset("nsw")
