import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.effects.links import MeanLink
from causalimpute.families import FAMILIES
from tests.monte_carlo import SIGMAS


@pytest.mark.parametrize(
    ("lower", "upper", "link"),
    [
        (10, 100, MeanLink(positive=True)),
        (0, 1.5, MeanLink(positive=True)),
        (-0.5, 1, MeanLink()),
        (0, 1, MeanLink(positive=True, ceiling=1)),
    ],
)
def test_a_truncated_family_keeps_every_mean_that_it_can_have(lower, upper, link):
    class Truncated(type(FAMILIES["gaussian"])):
        def in_support(self, y):
            return (y > lower) & (y < upper)

    assert MeanLink.of(Truncated()) == link
    means = np.linspace(lower, upper, 12)[1:-1]
    np.testing.assert_allclose(link.add(means, 0 * means), means)


@pytest.fixture(scope="module")
def few_events():
    data = pd.DataFrame({"time": 10.0, "died": 0, "treat": np.arange(200) // 100})
    data.loc[[0, 1, 100, 101, 102], ["time", "died"]] = [[2, 1], [8, 1], [3, 1], [5, 1], [7, 1]]
    data.loc[[99, 199], "time"] = 4.0
    return data, ci.Model("Surv(time, died) ~ treat", data).fit(250, random_seed=1)


def test_a_restricted_mean_stays_below_the_horizon(few_events):
    _, res = few_events
    means = res.arm_means()
    assert means.values.max() < 10
    areas = [2 + 0.99 * (6 + 2 * 97 / 98), 3 + 0.99 * (2 + 2 * 97 / 98 + 3 * 96 / 98)]
    assert (abs(means.mean - areas) < SIGMAS * means.sd / np.sqrt(len(means.values))).all()


def test_residuals_are_of_the_times_that_were_seen(few_events):
    data, res = few_events
    seen = data.time.mask((data.died == 0) & (data.time < 10))
    np.testing.assert_allclose(res.resid + res.fittedvalues, seen)


@pytest.mark.parametrize("lowest", [-4, 1])
def test_a_mean_score_stays_on_its_scale(lowest):
    levels = np.r_[np.zeros(38), 2, 4, np.full(38, 4), 3, 0]
    data = pd.DataFrame({"y": lowest + levels, "treat": np.arange(80) // 40})
    means = ci.Model("y ~ treat", data, family="ordinal").fit(250, random_seed=1).arm_means()
    assert lowest < means.values.min() < means.values.max() < lowest + 4
    # With so few units off the ends, the answer is partly the model's.
    assert data.groupby("treat").y.mean().between(*means.interval(0.8)).all()
