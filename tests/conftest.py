import functools
from types import SimpleNamespace

import pytest

import causalimpute as ci
from tests.experiments import experiment


@pytest.fixture(scope="session")
def fitted():
    """`fitted(family)`: one fit of `y ~ treat * x` for each family, shared by all tests."""

    @functools.cache
    def fit(family):
        data = experiment(family)
        model = ci.Model("y ~ treat * x", data, family=family)
        return SimpleNamespace(data=data, model=model, res=model.fit(random_seed=1))

    return fit
