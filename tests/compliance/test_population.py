"""The first rung: two-stage least squares, its coverage, and what it does not rest on."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import causalimpute as ci
from causalimpute.compliance.wald import wald
from causalimpute.effects.design_based import overall_estimates
from causalimpute.effects.domains import Domains
from tests.calibration.compliance import POPULATION, Noncompliance, population_coverage
from tests.compliance.trials import VITAMIN_A, trial
from tests.monte_carlo import assert_moments, assert_rate


def two_stage(y, took, assigned, controls=(), clusters=None, weights=1.0):
    """The estimate and its sandwich error, from the textbook's formulas."""
    ones = np.ones(len(y))
    x, z = (np.column_stack([first, ones, *controls]) for first in (took, assigned))
    z = z * (ones * weights)[:, None]
    bread = np.linalg.inv(z.T @ x)
    beta = bread @ z.T @ y
    scores = pd.DataFrame(z * (np.asarray(y) - x @ beta)[:, None])
    scores = scores if clusters is None else scores.groupby(np.asarray(clusters)).sum()
    return beta[0], np.sqrt((bread @ (scores.T @ scores).to_numpy() @ bread.T)[0, 0])


def design_based(formula, data, **options):
    """The draws of `cace()`, without waiting for the mixture's."""
    design = ci.Model(formula, data, received="took", **options)._spec.design
    return wald(Domains(design, False), 20_000, 1).effect.ravel()


def assert_agrees(draws, estimate, se, width=0.05):
    assert abs(np.median(draws) - estimate) < 0.08 * se
    assert draws.std() == pytest.approx(se, rel=width)


def test_vitamin_a_has_the_wald_estimate(vitamin_a):
    assert_moments(1000 * vitamin_a.cace().draws, 3.23, 1.16, rounding=0.02)
    assert 1000 * vitamin_a.ate().mean == pytest.approx(1000 * (74 / 11588 - 46 / 12094), abs=0.01)
    shares = vitamin_a.strata()
    assert shares.mean.to_dict() == pytest.approx(
        {"complier": 9675 / 12094, "never": 2419 / 12094, "always": 0}, abs=3e-4
    )
    assert shares.sd["complier"] == pytest.approx(np.sqrt(0.8 * 0.2 / 12094), rel=0.05)


def test_agrees_with_two_stage_least_squares(two_sided):
    data, res = two_sided
    x = data.x - data.x.mean()
    found = two_stage(data.y, data.took, data.assigned, [x, x * data.assigned])
    assert_agrees(res.cace().values, *found, width=0.07)


def test_a_large_effect_cancels_the_error_in_take_up():
    data = trial(np.random.default_rng(2), 4000, always=0.3)
    data["y"] += 100 * data.took
    found = two_stage(data.y, data.took, data.assigned)
    assert_agrees(design_based("y ~ assigned", data), *found)


def test_clusters_and_survey_weights():
    rng = np.random.default_rng(3)
    data = Noncompliance("", 0.7, 3000, clusters=150).draw(rng).assign(w=rng.gamma(3, size=3000))
    columns = data.y, data.took, data.assigned
    clustered = design_based("y ~ assigned + (1 | g)", data)
    assert_agrees(clustered, *two_stage(*columns, clusters=data.g))
    surveyed = design_based("y ~ assigned", data, sampling_weights="w")
    assert_agrees(surveyed, *two_stage(*columns, weights=data.w.to_numpy()))


def test_subgroups(two_sided):
    data, res = two_sided
    found = res.cace(by="side")
    for side, rows in data.groupby("side"):
        estimate, se = two_stage(rows.y, rows.took, rows.assigned, [rows.x])
        assert abs(found.mean[side] - estimate) < 0.3 * se
    rates = data.groupby(["side", "assigned"]).took.mean().unstack()
    shares = res.strata(by="side").mean.unstack()
    np.testing.assert_allclose(shares["complier"], rates[1] - rates[0], atol=0.02)
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_the_estimates_multiply_to_the_effect_of_assignment(two_sided):
    res = two_sided[1]
    implied = res.cace() * res.strata().sel(stratum="complier")
    assert (implied - res.ate()).sd < 0.15 * res.ate().sd


def test_they_do_so_between_unlike_arms_too():
    """There an ordinary fit's ATE would also adjust for the model's predictions."""
    rng = np.random.default_rng(6)
    data = trial(rng, 500, compliers=0.5)
    data["assigned"] = (data.x + rng.normal(size=500) > 0).astype(int)
    data["took"] = data.assigned * (data.stratum == "complier")
    data["y"] = np.where(data.assigned, data.y1, data.y0) + np.exp(data.x)
    res = ci.Model("y ~ assigned * x", data, received="took").fit(500, 4, random_seed=1)
    implied = res.cace() * res.strata().sel(stratum="complier")
    assert abs(implied.mean - res.ate().mean) < 0.1 * res.ate().sd


def test_the_subgroups_with_a_weak_instrument_are_named(two_sided):
    data, res = two_sided
    thin = (data.stratum != "complier") & (data.index % 2 == 0) | (data.index % 9 == 0)
    assert "weak in 'thin' (" in res.cace(by=np.where(thin, "thin", "rest")).note


def test_subgroups_that_show_no_compliers_leave_the_others_their_answers(two_sided):
    data, res = two_sided
    refusers = data.index.isin(data.index[data.stratum == "never"][:40])
    by = np.where(refusers, "refusers", "rest")
    by[np.flatnonzero(~refusers & (data.assigned == 1))[:5]] = "one arm"
    effects, rest = res.cace(by=by), data[by == "rest"]
    assert effects.to_frame().source.tolist() == ["model", "model", "design"]
    assert "no rise in take-up" in effects.note
    estimate, se = two_stage(rest.y, rest.took, rest.assigned, [rest.x])
    assert abs(effects.mean["rest"] - estimate) < 0.3 * se

    shares = res.strata(by=by)
    assert shares.to_frame().source.tolist() == 3 * ["model"] + 6 * ["design"]
    np.testing.assert_allclose(shares.draws.sum("stratum"), 1)
    always = stats.beta(0.5, 0.5 + np.sum(refusers & (data.assigned == 0)))  # none of them took it
    found = shares.sel(group="refusers").sel(stratum="always")
    assert_moments(found.draws, always.mean(), always.std())


def test_poor_overlap_is_noted_on_the_cace_too():
    rng = np.random.default_rng(7)
    data = trial(rng, 300)
    data["assigned"] = (3 * data.x + rng.normal(size=300) > 0).astype(int)
    data["took"] = data.assigned * (data.stratum == "complier")
    res = ci.Model("y ~ assigned + x", data, received="took", propensity=True).fit(random_seed=1)
    assert "overlap poorly" in res.cace().note


def test_skew_misleads_the_mixture_and_not_the_design():
    scenario = Noncompliance("", 0.3, 3000, skewed=True)
    data = scenario.draw(np.random.default_rng(3))
    res = ci.Model("y ~ assigned * x", data, received="took").fit(400, 4, random_seed=1)
    assert abs(res.cace().mean - scenario.truth) < 3 * res.cace().sd
    with pytest.warns(ci.MisfitWarning, match="complier effect"):
        modelled = res.cace("conditional")
    assert abs(modelled.mean - scenario.truth) > 4 * modelled.sd


def test_without_exclusion_a_contradicted_mixture_warns_too():
    data = Noncompliance("", 0.3, 3000, skewed=True).draw(np.random.default_rng(3))
    model = ci.Model("y ~ assigned * x", data, received="took", exclusion=False)
    with pytest.warns(ci.MisfitWarning, match="Without exclusion.*contradict"):
        model.fit(400, 4, random_seed=1).cace()


def test_outcomes_that_go_missing_with_take_up():
    scenario = Noncompliance("", 0.5, 30_000, attrition=True)
    data = scenario.draw(np.random.default_rng(4))
    draws = design_based("y ~ assigned * x", data, missing="impute")
    assert abs(draws.mean() - scenario.truth) < 3.5 * draws.std()
    design = ci.Model("y ~ assigned * x", data, received="took", missing="impute")._spec.design
    (itt,) = overall_estimates(design, by_arm=False)
    assert abs(itt.effect - 0.5 * scenario.truth) < 3.5 * np.sqrt(itt.effect_variance)
    complete = data.dropna()
    naive, se = two_stage(complete.y, complete.took, complete.assigned, [complete.x])
    assert abs(naive - scenario.truth) > 4 * se


@pytest.mark.parametrize("name", ["20% comply, lognormal noise", "4% comply: a weak instrument"])
def test_coverage(name):
    (scenario,) = (s for s in POPULATION if s.name == name)
    assert_rate(population_coverage(scenario, 30)[0], 0.95)


def test_a_weak_instrument_gives_a_median_and_a_wide_interval():
    data = pd.DataFrame({"assigned": np.arange(300) % 2, "took": np.arange(300) % 3 == 0})
    data.loc[[1, 5, 7, 11, 13], "took"] = True
    data["y"] = np.random.default_rng(5).normal(size=300)
    res = ci.Model("y ~ assigned", data, received="took").fit(random_seed=1)
    frame = res.cace().to_frame()
    assert "median" in frame
    assert "weak" in frame["note"].item()
    for effect in (res.cace(), res.cace("conditional")):
        lower, upper = effect.interval()
        assert lower < -2 < 2 < upper


def test_full_compliance_gives_the_ate(nsw):
    res = ci.Model("re78 ~ treat * age", nsw.assign(took=nsw.treat), received="took").fit()
    np.testing.assert_array_equal(res.cace().values, res.ate().values)
    np.testing.assert_allclose(res.cace("conditional").values, res.ate("conditional").values)
    imp = res.thin(50).impute(0.5)
    np.testing.assert_allclose(imp.cace().values, imp.ate().values)
    assert res.strata().mean.tolist() == [1, 0, 0]


def test_with_no_events_in_an_arm_the_model_answers():
    data = VITAMIN_A.assign(n=[9, 300, 0, 100, 0, 200])
    res = ci.Model("survived ~ assigned", data, received="took", weights="n").fit(random_seed=1)
    assert "the model's" in res.cace().note
    np.testing.assert_array_equal(res.cace().values, res.cace("conditional").values)


@given(st.floats(-1e4, 1e4), st.floats(-50, 50), st.floats(1e-3, 1e3))
def test_it_follows_the_outcome_s_origin_and_units(origin, added, scale):
    data = trial(np.random.default_rng(6), 300, always=0.3)
    moved = data.assign(y=origin + scale * (data.y + added * data.took))
    before, after = (np.median(design_based("y ~ assigned", d)) for d in (data, moved))
    assert after / scale == pytest.approx(before + added, abs=0.01)
