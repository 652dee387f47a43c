import numpy as np
import pytest

import causalimpute as ci
from tests.compliance.trials import VITAMIN_A, trial


@pytest.fixture(scope="session")
def two_sided():
    """The data, and their fit under the right model."""
    data = trial(np.random.default_rng(1), 600, always=0.4)
    data["side"] = np.where(data.x > 0, "high", "low")
    return data, ci.Model("y ~ assigned * x", data, received="took").fit(500, 4, random_seed=1)


@pytest.fixture(scope="session")
def vitamin_a():
    model = ci.Model("survived ~ assigned", VITAMIN_A, received="took", weights="n")
    return model.fit(random_seed=1)
