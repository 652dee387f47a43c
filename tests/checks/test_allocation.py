import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalimpute as ci

COUNTS = pd.DataFrame({"arm": ["control", "a", "b"], "n": [50_400, 24_900, 24_700], "won": 900})


def test_the_sizes_are_tested_as_by_scipy():
    model = ci.Model("won ~ arm", COUNTS, trials="n")
    found = model.overlap({"a": 1, "b": 1, "control": 2})
    expected = stats.chisquare(COUNTS.n, [50_000, 25_000, 25_000]).pvalue
    assert found.allocation.p_value == pytest.approx(expected)
    assert not found.allocation.mismatch
    assert "agree with the intended shares" in repr(found)
    assert "Sample ratio mismatch" in repr(model.overlap("equal"))
    assert model.overlap().allocation is None


def test_a_number_is_the_treated_share(nsw):
    model = ci.Model("re78 ~ treat + age", nsw)
    assert [model.overlap(share).allocation.mismatch for share in (0.4, 0.6)] == [False, True]


def test_clusters_are_counted_and_not_their_units():
    rng = np.random.default_rng(1)
    school = np.repeat(np.arange(20), np.where(np.arange(20) % 2, 50, 10))
    data = pd.DataFrame({"school": school, "treat": school % 2, "y": rng.normal(size=600)})
    found = ci.Model("y ~ treat + (1 | school)", data).overlap(0.5).allocation
    assert (found.to_frame()["clusters"].tolist(), found.p_value) == ([10, 10], 1)


@pytest.mark.parametrize(
    ("shares", "message"),
    [(0.5, "each arm"), ({"a": 1, "b": 1}, "'control' too"), ({"A": 1}, "Did you mean 'a'")],
)
def test_shares_must_cover_the_arms(shares, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model("won ~ arm", COUNTS, trials="n").overlap(shares)
