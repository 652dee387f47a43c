import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from causalimpute.sensitivity.grids import round_steps


@given(st.floats(1e-9, 1e9), st.sampled_from([-1, 1]))
@example(23.0, 1)
def test_a_default_grid_reaches_its_end_and_so_the_tipping_point(size, sign):
    grid = sign * round_steps(sign * size, 20, before=4)
    assert grid[0] < grid[4] == 0
    assert size * (1 - 1e-12) <= grid[-1] < size + np.diff(grid)[0] * (1 + 1e-9)
