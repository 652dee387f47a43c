"""Plans against statsmodels, closed forms, and experiments run at the planned size."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.power import TTestIndPower
from statsmodels.stats.proportion import power_proportions_2indep

import causalimpute as ci


@pytest.mark.parametrize("effect", [0.05, 0.5, 1.2])
def test_means_agree_with_the_t_test_of_statsmodels(effect):
    plan, theirs = ci.plan(3 * effect, sd=3), TTestIndPower()
    assert plan.size(0.9) == math.ceil(2 * theirs.solve_power(effect, alpha=0.05, power=0.9))
    assert plan.power(30) == pytest.approx(theirs.power(effect, 15, 0.05))
    assert plan.detectable(60) == pytest.approx(3 * theirs.solve_power(None, 30, 0.05, 0.8), 1e-4)
    one_sided = ci.plan(-effect, sd=1, prob=0.9, side="below").power(30)
    assert one_sided == pytest.approx(theirs.power(effect, 15, 0.05, alternative="larger"))


def test_unequal_arms_and_rates_agree_with_statsmodels():
    unequal = ci.plan(0.2, sd=1, share=0.25).power(1000)
    assert unequal == pytest.approx(TTestIndPower().power(0.2, 250, 0.05, ratio=3), abs=0.002)
    theirs = power_proportions_2indep(0.005, 0.05, 30_000).power
    assert ci.plan(0.005, baseline=0.05).power(60_000) == pytest.approx(theirs, abs=0.001)
    assert ci.plan(lift=0.1, baseline=0.05).size() == ci.plan(0.005, baseline=0.05).size()


def test_assurance_under_a_normal_prior_has_a_closed_form():
    prior, se = ci.Prior("Normal", mu=0.03, sigma=0.03), 2 / math.sqrt(20_000)
    estimate = stats.norm(0.03, math.hypot(0.03, se))
    above, below = estimate.sf(1.96 * se), estimate.cdf(-1.96 * se)
    assert ci.plan(prior, sd=1).power(20_000) == pytest.approx(above + below, abs=0.003)
    plan = ci.plan(prior, sd=1, side="above")
    assert plan.power(20_000) == pytest.approx(above, abs=0.003)
    with pytest.raises(ci.CausalImputeError, match=r"never passes 0\.84"):
        plan.size(0.9)
    assert plan.to_frame().index.tolist() == [0.5, 0.8]


@given(st.floats(0.01, 3), st.floats(0.05, 0.95), st.floats(0.3, 0.99))
def test_the_size_is_the_least_with_that_power(effect, share, power):
    plan = ci.plan(effect, sd=(1, 2), share=share)
    size = plan.size(power)
    assert plan.power(size) >= power
    assert (size - 1) * min(share, 1 - share) < 2 or plan.power(size - 1) < power


def adjusted(rng, n, effect=0.5):
    treat, x = rng.permutation(n) < 0.3 * n, rng.normal(size=n)
    return pd.DataFrame({"treat": treat, "x": x, "y": effect * treat + x + rng.normal(size=n)})


def rates(rng, n, effect=0.05):
    treat = rng.permutation(n) < 0.2 * n
    return pd.DataFrame({"treat": treat, "y": 1 * (rng.random(n) < 0.1 + effect * treat)})


def clustered(rng, n, effect=0.5):
    g = np.arange(n) // 10
    y = effect * (g % 2) + rng.normal(0, 0.2**0.5, n)[g] + rng.normal(0, 0.8**0.5, n)
    return pd.DataFrame({"treat": g % 2, "g": g, "y": y})


DESIGNS = [
    (adjusted, "y ~ treat + x", 0.5, {"sd": 2**0.5, "r2": 0.5, "share": 0.3}),
    (rates, "y ~ treat", 0.05, {"baseline": 0.1, "share": 0.2}),
    (clustered, "y ~ treat + (1 | g)", 0.5, {"sd": 1, "cluster_size": 10, "icc": 0.2}),
]


@pytest.mark.parametrize(("simulate", "formula", "effect", "design"), DESIGNS)
def test_experiments_of_the_planned_size_have_that_power(simulate, formula, effect, design):
    """Each is analysed by Welch's test, of the clusters' means or the residuals from `x`."""
    rng, size, runs, found = np.random.default_rng(1), ci.plan(effect, **design).size(), 600, []
    for _ in range(runs):
        data = simulate(rng, size)
        y, treat = data.y.to_numpy(), data.treat.to_numpy() == 1
        if "x" in data:
            y = y - np.linalg.lstsq(np.c_[data.x, treat, ~treat], y)[0][0] * data.x.to_numpy()
        if "g" in data:
            y, treat = y.reshape(-1, 10).mean(axis=1), treat[::10]
        found.append(stats.ttest_ind(y[treat], y[~treat], equal_var=False).pvalue < 0.05)
    assert np.mean(found) == pytest.approx(0.8, abs=3 * math.sqrt(0.8 * 0.2 / runs))


@pytest.mark.parametrize(("simulate", "formula", "effect", "design"), DESIGNS)
def test_a_large_pilot_finds_its_own_design(simulate, formula, effect, design):
    res = ci.Model(formula, simulate(np.random.default_rng(2), 20_000, 0)).fit(random_seed=1)
    assert res.plan(effect).size() == pytest.approx(ci.plan(effect, **design).size(), rel=0.1)
    even = ci.plan(effect, **design | {"share": 0.5})
    assert res.plan(effect, share=0.5).size() == pytest.approx(even.size(), rel=0.1)


def test_a_fit_plans_for_its_own_effect_and_not_with_its_priors_precision(nsw):
    res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    z = res.ate().mean / res.ate().sd  # a replication's z is normal about this, with variance 2
    assert res.plan().power(445) == pytest.approx(stats.norm(z, 2**0.5).sf(1.97), abs=0.02)
    priors = {"treat": ci.Prior("Normal", sigma=100)}
    sure = ci.Model("re78 ~ treat", nsw, priors=priors).fit(random_seed=1)
    assert sure.plan(1000).size() == res.plan(1000).size()
    x, power = res.plan(1000).plot().lines[0].get_data()
    assert np.interp(res.plan(1000).size(), x, power) == pytest.approx(0.8, abs=0.002)
    with pytest.raises(ci.CausalImputeError, match="that of lift"):
        res.plan(res.lift())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ci.plan(1), "sd="),
        (lambda: ci.plan(0.01, baseline=5), "0.05 for 5%"),
        (lambda: ci.plan(2, baseline=0.05), "use lift="),
        (lambda: ci.plan(lift=0.1, sd=1), "baseline="),
        (lambda: ci.plan(1, lift=0.1, baseline=0.1), "one of"),
        (lambda: ci.plan(1, sd=1, cluster_size=20), "icc"),
        (lambda: ci.plan(1, sd=-1), "positive"),
        (lambda: ci.plan(1, sd=1, r2=1), "r2"),
        (lambda: ci.plan(0, sd=1).size(), "No size"),
        (lambda: ci.plan(1, sd=1).power(0.8), "call size"),
        (lambda: ci.plan(1, sd=1).size(80), "between 0 and 1"),
    ],
)
def test_slips_are_refused(call, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        call()


def test_each_arm_gets_whole_clusters():
    sizes = ci.plan(effect=0.2, sd=1, cluster_size=25, icc=0.15, share=1 / 3).to_frame()
    assert not (sizes[["control", "treated"]] % 25).to_numpy().any()
