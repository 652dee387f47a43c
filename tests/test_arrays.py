import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from causalimpute.arrays import mean_and_interval


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 900), st.sampled_from([0.5, 0.8, 0.9, 0.95, 0.999]) | st.floats(0.01, 0.999))
def test_intervals_are_numpys_quantiles(size, prob):
    draws = np.random.default_rng(size).normal(size=(size, 3))
    draws[:, 0] = draws[:, 0] > 1.9
    ends = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    expected = np.vstack([draws.mean(axis=0), ends]).T
    np.testing.assert_allclose(mean_and_interval(draws, prob), expected, atol=1e-12)
