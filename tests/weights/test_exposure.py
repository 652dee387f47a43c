"""`exposure=` with the log links that are not for counts."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.monte_carlo import assert_same_posterior


def revenue(zeros):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": rng.integers(2, size=600), "visits": rng.geometric(0.2, 600)})
    data["site"], data["x"] = rng.integers(8, size=600), rng.normal(size=600)
    rate = rng.lognormal(0.2 * data.t + 0.3 * data.x, 0.5) * (rng.random(600) >= zeros)
    return data.assign(y=rate * data.visits)


@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("lognormal", "t * x"),
        ("lognormal", "t + x + (1 | site)"),
        ("gamma", "t + x"),
        ("hurdle_lognormal", "t + x"),
        ("hurdle_gamma", "t + x"),
    ],
)
def test_the_posterior_is_that_of_the_rate(family, terms):
    """These are scale families, so dividing by the exposure leaves the likelihood as it is."""
    data = revenue(0.3 * family.startswith("hurdle"))
    total = ci.Model(f"y ~ {terms}", data, family=family, exposure="visits").fit(random_seed=1)
    rate = ci.Model(f"I(y / visits) ~ {terms}", data, family=family).fit(random_seed=2)
    for name in {"beta", "sigma", "hurdle_beta"} & set(rate.idata["posterior"].data_vars):
        assert_same_posterior(total.idata["posterior"][name], rate.idata["posterior"][name])
    np.testing.assert_allclose(total.fittedvalues, rate.fittedvalues * data.visits, rtol=0.02)
    # Under rho = 1 a positive outcome is scaled by the arms' ratio, whatever its exposure.
    ours, theirs = (res.thin(250).impute(1).to_frame().y1 for res in (total, rate))
    assert (ours / data.visits).mean() == pytest.approx(theirs.mean(), rel=0.02)


@pytest.mark.parametrize("family", ["hurdle_lognormal", "hurdle_gamma"])
def test_revenue_per_visit_is_the_ratio_of_totals(family):
    data = revenue(0.3)
    ratio = ci.Model("y ~ t", data, family=family, exposure="visits").fit(random_seed=1).ratio()
    arms = [arm for _, arm in data.groupby("t")]
    rates = [arm.y.sum() / arm.visits.sum() for arm in arms]
    variance = sum(
        np.sum((arm.y - rate * arm.visits) ** 2) / arm.y.sum() ** 2
        for arm, rate in zip(arms, rates)
    )
    logs = np.log(ratio.values)
    assert logs.mean() == pytest.approx(np.log(rates[1] / rates[0]), abs=0.07 * variance**0.5)
    assert logs.std() == pytest.approx(variance**0.5, rel=0.07)
