import dask
import pytest

from tests.partitioned.frames import experiment


@pytest.fixture(autouse=True)
def _synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def data():
    return experiment()
