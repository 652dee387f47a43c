import warnings

import numpy as np
import pytest
from arviz_stats import psense_summary

import causalimpute as ci
from tests.experiments import FAMILIES

FORMULA = "re78 ~ treat * (age + educ)"


def diagnosed(nsw, priors, **arguments):
    res = ci.Model(FORMULA, nsw, priors=priors).fit(random_seed=1)
    return res.power_sensitivity(**arguments).to_frame().set_index("quantity")


def test_a_planted_conflict_is_found_in_the_effect_first(nsw):
    conflict = {"treat": ci.Prior("Normal", mu=-1500, sigma=500)}
    frame = diagnosed(nsw, conflict)
    assert frame.index[0] == "Population ATE"
    assert frame.loc["Population ATE", "diagnosis"] == "prior-data conflict"
    assert frame.loc["age", "diagnosis"] == "ok"
    finite = diagnosed(nsw, conflict, estimands="att", rho=1)
    assert finite.loc["ATT, rho = 1", "diagnosis"] == "prior-data conflict"


def test_a_prior_that_drowns_agreeing_data_is_told_from_a_conflict(nsw):
    frame = diagnosed(nsw, {"treat": ci.Prior("Normal", mu=1640, sigma=50)})
    assert frame.loc["treat", "diagnosis"] == "strong prior, weak likelihood"


def test_level_priors_have_no_sensitivity(nsw):
    flat = ci.Prior("Flat")
    frame = diagnosed(nsw, dict.fromkeys(["Intercept", "treat", "slopes", "sigma"], flat))
    assert (frame["prior"] == 0).all()
    assert (frame["diagnosis"] == "ok").all()


def test_agrees_with_arviz_on_the_pointwise_groups(nsw):
    priors = {"treat": ci.Prior("Normal", mu=-1500, sigma=500)}
    res = ci.Model(FORMULA, nsw, priors=priors).fit(250, random_seed=1)
    res.compute_log_likelihood()
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        theirs = psense_summary(res.compute_log_prior(), var_names=["beta", "sigma"], round_to=9)
    ours = res.power_sensitivity().to_frame().query("kind == 'parameter'")
    columns = ["prior", "likelihood"]
    np.testing.assert_allclose(ours[columns], theirs[columns], atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_default_priors_leave_the_effect_to_the_data(fitted, family):
    effect = fitted(family).res.thin(250).power_sensitivity().to_frame().iloc[0]
    assert effect["prior"] < 0.05 < effect["likelihood"]


def test_several_arms_groups_and_missing_outcomes(trial):
    found = trial.res.power_sensitivity()
    assert found.to_frame()["diagnosis"][:2].tolist() == ["ok", "ok"]
    labels = [label.get_text() for label in found.plot().get_yticklabels()]
    assert labels[:2] == ["Population ATE [a]", "Population ATE [b]"]
    assert "sd(1 | school)" in repr(found)
    with pytest.raises(ci.CausalImputeError, match="at least 100 draws"):
        trial.res.thin(5).power_sensitivity()
