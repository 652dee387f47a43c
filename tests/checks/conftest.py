import pytest

from tests.trial import fitted_trial


@pytest.fixture
def trial():
    return fitted_trial()
