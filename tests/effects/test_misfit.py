"""A model that the data contradict says so, and names what would mend it."""

import re

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.calibration import designs


def draw(make):
    return make(np.random.default_rng(0))


def notes(res, **options):
    return " ".join(res.summary(**options).notes)


@pytest.mark.parametrize(
    ("make", "formula", "options", "fault", "advice", "mended"),
    [
        (designs.blocks(size=800), "y ~ t + C(b)", {}, "off centre", "t * C(b)", "y ~ t * C(b)"),
        (designs.blocks(size=800), "y ~ t + (1 | b)", {}, "off centre", "t * C(b)", None),
        (designs.sites(40), "y ~ t + (1 | s)", {}, "too certain", "(1 + t | s)", None),
        (designs.telling_sizes, "y ~ t + (1 | g)", {}, "off centre", "size of a g", None),
        (designs.blocks(3, 800), "y ~ t * C(b)", {}, "too certain", "sigma=", None),
        (designs._counts, "y ~ t", {"family": "poisson"}, "too certain", "negative_binomial", None),
    ],
)
def test_a_contradicted_average_warns_and_is_noted(make, formula, options, fault, advice, mended):
    data = draw(make)
    model = ci.Model(formula, data, **options)
    pattern = f"{fault}.*{re.escape(advice)}"
    assert re.search(pattern, notes(model.fit(250, random_seed=1)))
    for ask in (lambda res: res.ate("conditional"), lambda res: res.impute(0.5).ate()):
        res = model.fit(250, random_seed=1)
        res.ate()
        with pytest.warns(ci.MisfitWarning, match=pattern) as caught:
            ask(res)
        assert [warning.filename for warning in caught] == [__file__]
    if mended:
        assert "contradict" not in notes(ci.Model(mended, data).fit(250, random_seed=1))


def test_a_prior_in_conflict_is_named_as_the_cause():
    data = ci.simulate(200, effect=20, random_seed=0)
    res = ci.Model("y ~ treat", data, priors={"treat": ci.Prior("Normal", sigma=0.1)}).fit(
        random_seed=1
    )
    assert "Your priors are far from the data" in notes(res)


def test_subgroups_are_compared_by_variable_and_never_by_name():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(2000) % 2, "wage": rng.normal(size=2000)})
    data["age"] = rng.integers(3, size=2000)
    data["y"] = data.t * data.age + rng.normal(size=2000)
    res = ci.Model("y ~ t * wage + age", data).fit(random_seed=1)
    with pytest.warns(ci.MisfitWarning, match=r"in 0, 2: it is off centre.*t \* C\(age\)"):
        res.ate("conditional", by="age")


@pytest.fixture(scope="module")
def spending():
    rng, t = np.random.default_rng(0), np.arange(12_000) % 2
    y = (rng.random(12_000) < 0.8) * rng.lognormal(5, 1.2 + 0.3 * t)
    return pd.DataFrame({"t": t, "y": y})


def test_our_own_choice_of_family_refuses_a_quantile_that_is_far_off(spending):
    res = ci.Model("y ~ t", spending).fit(250, random_seed=1)
    with pytest.raises(ci.CausalImputeError, match='res.qte.*"hurdle_lognormal"'):
        res.impute(1).qte()
    assert "contradict the model's quantile effect" in notes(res, rho=1)
    chosen = ci.Model("y ~ t", spending, family="gaussian").fit(250, random_seed=1)
    with pytest.warns(ci.MisfitWarning, match="quantile effect"):
        chosen.impute(1).qte()
    right = (
        ci.Model("y ~ t", spending[:3000], family="hurdle_lognormal").fit(random_seed=1).thin(100)
    )
    assert "contradict" not in notes(right, rho=1)


def test_a_share_that_no_pairing_of_the_outcomes_allows():
    rng, t = np.random.default_rng(0), np.arange(1000) % 2
    score = np.minimum(rng.integers(1, 9, 1000) + t, 6)
    res = ci.Model("y ~ t", {"t": t, "y": score}, variance="pooled").fit(250, random_seed=1)
    with pytest.warns(ci.MisfitWarning, match="it is 100.0%.* and 6"):
        res.impute(1).share_above(0)
    assert "contradict" in res.impute(0.999).share_above(0.5).note  # with no second warning


def test_a_right_model_that_beats_the_design_is_left_alone():
    rng, t = np.random.default_rng(0), np.arange(1000) % 2
    data = {"t": t, "y": t + rng.standard_t(2.5, 1000)}
    res = ci.Model("y ~ t", data, family="student_t").fit(random_seed=1)
    assert res.ate("conditional").sd < 0.8 * res.ate().sd
