import numpy as np
import pytest

import causalimpute as ci


@pytest.mark.parametrize(
    ("formula", "family", "suggestion"),
    [
        ("re78 ~ treat", "lognormal", "hurdle_lognormal"),
        ("re78 ~ treat", "poisson", "hurdle_gamma"),
        ("educ ~ treat", "bernoulli", "negative_binomial"),
        ("I(re78 - re75) ~ treat", "hurdle_gamma", "gaussian"),
    ],
)
def test_an_outcome_outside_the_support_suggests_a_family(nsw, formula, family, suggestion):
    with pytest.raises(ci.CausalImputeError, match=suggestion):
        ci.Model(formula, nsw, family=family)


def test_a_hurdle_needs_positive_outcomes_at_every_level(nsw):
    nsw["site"] = np.where((nsw.re78 == 0) & (nsw.age < 20), "closed", "open")
    with pytest.raises(ci.CausalImputeError, match="above zero"):
        ci.Model("re78 ~ treat * site", nsw, treatment="treat", family="hurdle_lognormal")


def test_exposure_needs_a_log_link(nsw):
    with pytest.raises(ci.CausalImputeError, match="poisson"):
        ci.Model("re78 ~ treat", nsw, exposure="age")


def test_samplers_and_scales(fitted):
    assert fitted("lognormal").res.sampler == "direct"
    assert fitted("hurdle_lognormal").res.sampler == "direct + glm"
    with pytest.raises(ci.CausalImputeError, match="no sigma"):
        _ = fitted("poisson").res.sigma


def test_shares_helped_and_harmed(fitted):
    res = fitted("bernoulli").res.thin(100)
    imp = res.impute(0.3)
    shares = imp.shares(event_is_good=True)
    np.testing.assert_allclose(shares.draws.sum("share"), 1)
    np.testing.assert_allclose(shares.sel(share="helped").draws, (imp.effects == 1).mean("unit"))
    assert imp.shares(event_is_good=False).mean["helped"] == shares.mean["harmed"]
    assert res.impute(1).shares(event_is_good=True).mean["harmed"] < shares.mean["harmed"]
    with pytest.raises(ci.CausalImputeError, match="binary"):
        fitted("gaussian").res.impute(0).shares(event_is_good=True)


@pytest.mark.parametrize("family", ["poisson", "hurdle_lognormal"])
def test_shares_of_any_outcome_with_ties(fitted, family):
    imp = fitted(family).res.thin(10).impute(0.3)
    for label, sign in {"higher": 1, "lower": -1, "unchanged": 0}.items():
        counted = (np.sign(imp.effects) == sign).mean("unit")
        np.testing.assert_allclose(imp.shares().sel(share=label).draws, counted)
