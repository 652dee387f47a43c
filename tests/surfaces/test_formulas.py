"""How s() and flex() are written, and what they refuse."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.design import Options, build_design

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": rng.normal(size=60),
        "a b": rng.uniform(size=60),
        "g": list("abc") * 20,
        "took": [0, 0, 0, 1] * 15,
        "treat": [0, 1] * 30,
        "y": rng.lognormal(size=60),
    }
)
PLAIN = DATA.drop(columns="took")


@pytest.mark.parametrize(
    ("right", "coefs", "covariates", "crossed"),
    [
        ("treat * flex(.)", ["treat"], ["x", "a b", "g"], True),
        ("treat:flex(. - g)", ["treat"], ["x", "a b"], True),
        ("flex(`a b`, C(g, levels=['c', 'a', 'b'])) + treat", ["treat"], ["a b", "C(g"], False),
        ("treat + flex(x, g) + treat:flex(g, x)", ["treat"], ["x", "g"], True),
        ("treat * s(x)", ["treat", "x", "treat:x"], ["x"], True),
        ("treat + x + s( x )", ["treat", "x"], ["x"], False),
        ("treat + s(np.exp(x))", ["treat", "np.exp(x)"], ["np.exp(x)"], False),
    ],
)
def test_spellings(right, coefs, covariates, crossed):
    design = build_design(f"y ~ {right}", PLAIN, Options())
    (surface,) = design.surfaces
    assert list(design.coefs[1:]) == coefs
    assert surface.crossed == crossed
    assert [name.split(",")[0] for name in dict.fromkeys(surface.covariates)] == covariates


def test_the_callers_own_function_called_s_is_still_used():
    design = build_design("y ~ treat + s(x)", PLAIN, Options(context={"s": np.sin}))
    assert design.coefs[-1] == "s(x)"
    assert not design.surfaces


@pytest.mark.parametrize(
    ("right", "options", "way_out"),
    [
        ("treat + s(x, k=5)", {}, "no options"),
        ("treat + s(x, g)", {}, "flex(a, b)"),
        ("treat + s(g)", {}, "Write g alone"),
        ("treat + s(I(1 * (x > 0)))", {}, "fewer than 4 values"),
        ("treat + g * s(x)", {}, "the treatment alone"),
        ("treat + s(x):s(`a b`)", {}, "one flex(...)"),
        ("treat + s(x)**2", {}, "s(x)**2 is just s(x)"),
        ("treat + s(y)", {}, "also appears"),
        ("treat + (s(x) | g)", {}, "main formula"),
        ("treat", {"sigma": "s(x)"}, "main formula"),
        ("treat + flex()", {}, "must list covariates"),
        ("treat + flex(x:g)", {}, "interactions itself"),
        ("treat + flex(treat, x)", {}, "treat * flex(...)"),
        ("treat + flex(x) + flex(g)", {}, "takes one flex"),
        ("treat + flex(x, C(x))", {}, "looks like an ID"),
        ("treat * flex(x) + (1 | g)", {}, "+ C(g)"),
        ("treat * flex(x)", {"sigma": "g"}, "s(age)"),
        ("treat * flex(x)", {"family": "gamma"}, "lognormal"),
        ("treat * s(x)", {"received": "took"}, "bs(x, df=4)"),
    ],
)
def test_refusals(right, options, way_out):
    with pytest.raises(ci.CausalImputeError, match=re.escape(way_out)):
        ci.Model(f"y ~ {right}", DATA, **options)


def test_what_flex_cannot_do_is_refused():
    with pytest.raises(ci.CausalImputeError, match="sample that fits in memory"):
        ci.Model("y ~ treat * flex(x)", dd.from_pandas(PLAIN, 2))
    with pytest.raises(ci.CausalImputeError, match="Only the Gibbs sampler"):
        ci.Model("y ~ treat * flex(x)", PLAIN).fit(sampler="pymc")
    heavy = {"treat": ci.Prior("Gamma", alpha=2, beta=1)}
    with pytest.raises(ci.CausalImputeError, match="neither normal nor flat"):
        ci.Model("y ~ treat * flex(x)", PLAIN, priors=heavy).fit()
    with pytest.raises(ci.CausalImputeError, match=r"flex\(\.\)"):
        ci.Model("y ~ treat", PLAIN).fit(random_seed=1).importance()
