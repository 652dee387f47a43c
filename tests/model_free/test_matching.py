"""Matching against a search by brute force, another package, and simulations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

import causalimpute as ci
from causalimpute.model_free import neighbours

SIX = pd.DataFrame({"y": [1, 4, 3, 10, 1, 5], "t": [1, 1, 1, 0, 0, 0], "pair": list("abcabc")})
NSW = "re78 ~ treat + age + educ + black + hisp + married + nodegr + re74 + re75 + u74 + u75"


def study(n=80, width=2, seed=0, discrete=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width))
    x = x.round() if discrete else x
    t = (x[:, 0] + 2 * rng.normal(size=n) > 0.5).astype(int)
    y = x.sum(axis=1) + t * (1 + x[:, 0]) + rng.normal(size=n) * (1 + t)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, t=t, g=rng.integers(3, size=n))
    return data, "y ~ t + " + " + ".join(data.columns[:width])


def weights_by_brute_force(data, wanted, caliper=np.inf, exact=None, own_arm=False):
    """(units, units): each row holds the weights of that unit's matches."""
    x, t = data.filter(regex="^x").to_numpy(), data.t.to_numpy()
    covariance = sum(np.atleast_2d(np.cov(x[t == k].T, ddof=0)) for k in (0, 1)) / 2
    distance = cdist(x, x, "mahalanobis", VI=np.linalg.inv(covariance))
    distance[(t[:, None] == t) != own_arm] = np.inf
    np.fill_diagonal(distance, np.inf)
    if exact:
        distance[data[[exact]].to_numpy() != data[exact].to_numpy()] = np.inf
    radius = np.sort(distance)[:, [wanted - 1]].clip(max=min(caliper, 1e9))
    chosen = distance <= radius + 1e-9
    return chosen / chosen.sum(axis=1, keepdims=True).clip(1)


def imputed(result):
    table = result.to_frame()
    return np.where(table.arm, table.y0, table.y1)


def figures(result):
    return [v for e in (result.ate, result.att, result.atc) for v in (e.estimate, e.se)]


def test_moores_pairs():
    result = ci.match("y ~ t", SIX.set_axis(list("uvwxyz")), pairs="pair")
    table = result.to_frame()
    assert table.y1.tolist() == pytest.approx([1, 4, 3, 1, 4, 3])
    assert table.y0.tolist() == pytest.approx([10, 1, 5, 10, 1, 5])
    assert list(table) == ["arm", "observed", "y0", "y1", "effect"]
    assert list(table.index) == list("uvwxyz")
    paired = stats.ttest_rel([1, 4, 3], [10, 1, 5]).confidence_interval(0.9)
    for effect in (result.ate, result.att, result.atc):
        assert effect.estimate == pytest.approx(-8 / 3)
        assert effect.interval(0.9) == pytest.approx(tuple(paired))


def test_a_broken_pair_is_left_out_and_reported():
    data = pd.concat([SIX, pd.DataFrame({"y": [50, np.nan], "t": [1, 0], "pair": "d"})])
    result = ci.match("y ~ t", data, pairs="pair", missing="drop")
    assert figures(result) == pytest.approx(figures(ci.match("y ~ t", SIX, pairs="pair")))
    assert result.matched.tolist() == [True] * 6 + [False]
    assert "1 treated and 0 control" in repr(result)


@pytest.mark.parametrize(
    ("wanted", "expected"),
    # causalinference 0.1.3: est_via_matching("maha", matches); ATE, ATT and ATC.
    [(1, [2225.8656, 1782.8398, 2541.0956]), (4, [1720.1103, 1881.9229, 1604.9744])],
)
def test_nsw_agrees_with_causalinference(nsw, wanted, expected):
    result = ci.match(NSW, nsw, treatment="treat", neighbours=wanted, bias_correction=False)
    assert figures(result)[::2] == pytest.approx(expected, abs=1e-4)


def test_bias_correction_agrees_with_causalinference_without_ties(nsw):
    # The same call with bias_adj=True. Given ties, it counts each tied match in full in its fit.
    data = nsw.assign(age=nsw.age + np.sin(np.arange(445) ** 2) / 100)
    result = ci.match(NSW, data, treatment="treat", neighbours=4, bias_correction=True)
    assert figures(result)[::2] == pytest.approx([1703.8665, 1749.3832, 1671.4796], abs=1e-4)


@pytest.mark.parametrize("width", [1, 3, 11])  # the widest is searched without a tree
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(
    ("wanted", "limited", "exact"), [(1, False, None), (3, True, None), (12, False, "g")]
)
def test_imputations_are_those_of_brute_force(width, discrete, wanted, limited, exact):
    data, formula = study(width=width, discrete=discrete)
    caliper = 0.02 + 0.3 * (width - 1) if limited else np.inf
    weights = weights_by_brute_force(data, wanted, caliper, exact)
    expected = np.where(weights.any(axis=1), weights @ data.y, np.nan)
    result = ci.match(
        formula, data, neighbours=wanted, caliper=caliper, exact=exact, bias_correction=False
    )
    np.testing.assert_allclose(imputed(result), expected, atol=1e-10)
    assert result.att.estimate == pytest.approx((data.y - expected)[data.t == 1].mean())


@pytest.mark.parametrize("discrete", [False, True])
def test_standard_errors_follow_abadie_and_imbens(discrete):
    data, formula = study(discrete=discrete)
    y, t = data.y.to_numpy(), data.t.to_numpy()
    across, own = weights_by_brute_force(data, 2), weights_by_brute_force(data, 2, own_arm=True)
    near = (own > 0).sum(axis=1)
    variances = near / (near + 1) * (y - own @ y) ** 2
    effects = (2 * t - 1) * (y - across @ y)
    result = ci.match(formula, data, neighbours=2, bias_correction=False)
    for effect, among in [(result.ate, t >= 0), (result.att, t == 1), (result.atc, t == 0)]:
        # The estimate is linear in the outcomes. Add the variance of the units' expected effects.
        noise = (among + across[among].sum(axis=0)) ** 2 @ variances
        spread = np.var(effects[among]) * among.sum()
        spread -= (variances + across**2 @ variances)[among].sum()
        assert effect.se == pytest.approx(np.sqrt(noise + spread) / among.sum())


@pytest.mark.parametrize(("n", "width"), [(300, 1), (100, 6)])
def test_default_standard_errors_match_the_error_over_studies(n, width):
    runs, found = 150, []
    for seed in range(runs):
        data, formula = study(n, width, seed)
        ate = ci.match(formula, data).ate
        found.append((ate.estimate - 1) / ate.se)
    assert abs(np.mean(found)) < 3.5 / np.sqrt(runs)
    assert abs(np.std(found) - 1) < 3.5 / np.sqrt(2 * runs)


def test_the_correction_is_the_default_where_it_can_be_fitted():
    data, formula = study()
    assert figures(ci.match(formula, data)) == figures(
        ci.match(formula, data, bias_correction=True)
    )
    small = SIX.assign(x=[1, 3, 5, 2, 4, 7])
    for options in ({}, {"pairs": "pair"}):
        plain = ci.match("y ~ t + x", small, bias_correction=False, **options)
        assert figures(ci.match("y ~ t + x", small, **options)) == figures(plain)
    assert "too few to correct" in repr(ci.match("y ~ t + x", small))


def test_bias_correction_is_a_weighted_regression_on_the_matches():
    data, formula = study(discrete=True)
    weights, x = weights_by_brute_force(data, 2), sm.add_constant(data[["x0", "x1"]])
    expected = weights @ data.y
    for k in (0, 1):
        fit = sm.WLS(data.y, x, weights.sum(axis=0) * (data.t == k)).fit().fittedvalues
        expected += (fit - weights @ fit) * (data.t != k)
    result = ci.match(formula, data, neighbours=2, bias_correction=True)
    assert imputed(result) == pytest.approx(expected.to_numpy())


def test_bias_correction_recovers_a_linear_outcome_from_any_pairs():
    data = study()[0].assign(t=[0, 1] * 40, pair=np.arange(80) // 2)
    data["y"] = 3 * data.x0 - data.x1 + 2 * data.t
    result = ci.match("y ~ t + x0 + x1", data, pairs="pair", bias_correction=True)
    assert result.to_frame().effect.to_numpy() == pytest.approx(2)


@given(st.integers(0, 1000), st.sampled_from([1e-6, 0.1, 365.25]), st.booleans())
def test_row_order_and_units_change_nothing(seed, scale, corrected):
    data, formula = study(seed=seed, discrete=True)
    changed = data.assign(x0=(data.x0 + 1e7) * scale, x1=32 - 1.8 * data.x1, y=data.y + 1e6)
    first, second = (
        ci.match(formula, frame, neighbours=2, bias_correction=corrected)
        for frame in (data, changed.sample(frac=1, random_state=seed))
    )
    assert figures(second) == pytest.approx(figures(first), abs=1e-6)


def test_single_precision_ties_where_double_does():
    data, formula = study(discrete=True)
    data[["x0", "x1"]] = (data[["x0", "x1"]] + 73) / 10
    single = data.astype({"x0": "float32", "x1": "float32"})
    assert figures(ci.match(formula, single)) == pytest.approx(figures(ci.match(formula, data)))


def test_the_formulas_spelling_changes_nothing():
    data = study()[0].assign(other=lambda d: d.g.map({0: "z", 1: "a", 2: "m"}))
    expected = figures(ci.match("y ~ t + x0 + C(g)", data))
    for formula in [
        "y ~ t * (x0 + other)",
        "y ~ t + x0 + I(t * x0) + C(g)",
        "y ~ t:x0 + t + other",
    ]:
        assert figures(ci.match(formula, data)) == pytest.approx(expected)


def test_many_tied_rows_reduce_to_cell_means():
    data, formula = study(100_000, 2)
    data[["x0", "x1"]] = np.sign(data[["x0", "x1"]].round())
    cells = data.groupby(["x0", "x1", "t"]).y.agg(["mean", "size"]).unstack()
    expected = np.average(cells["mean", 1] - cells["mean", 0], weights=cells["size"].sum(axis=1))
    assert ci.match(formula, data).ate.estimate == pytest.approx(expected)
    assert ci.match("y ~ t", data, exact=["x0", "x1"]).ate.estimate == pytest.approx(expected)


def test_balance_before_and_after():
    data, formula = study()
    result, treated = ci.match(formula, data), data.t == 1
    x, weights = data[["x0", "x1"]], weights_by_brute_force(data, 1)
    scale = np.sqrt((x[treated].var() + x[~treated].var()) / 2)
    gaps = (x - weights @ x.to_numpy()).mul(2 * data.t - 1, axis=0) / scale
    table = result.balance("att")
    before = (x[treated].mean() - x[~treated].mean()) / scale
    assert table.difference_before.tolist() == pytest.approx(before.tolist())
    assert table.difference_after.tolist() == pytest.approx(gaps[treated].mean().tolist())
    assert result.balance().difference_after.tolist() == pytest.approx(gaps.mean().tolist())
    matched = np.cov(x.x0, aweights=weights[treated].sum(axis=0))
    assert table.variance_ratio_after["x0"] == pytest.approx(x.x0[treated].var() / matched)
    drawn = result.plot(estimand="att").lines[-1].get_xdata()
    assert sorted(drawn) == sorted(table.difference_after)


def test_names_stay_text_and_data_are_untouched():
    data = study()[0].rename(columns={"x0": "<b>$x$"})
    before, result = data.copy(), ci.match("y ~ t + `<b>$x$`", data)
    assert "<b>" not in result._repr_html_()
    assert "<b>$x$" in repr(result)
    assert "ATT" in repr(result.att)
    assert result.plot().get_yticklabels()[0].get_text() == r"<b>\$x\$"
    assert data.equals(before)


def test_too_many_matches_are_refused(monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_LINKS", 100)
    data, formula = study()
    with pytest.raises(ci.CausalImputeError, match="fewer neighbours"):
        ci.match(formula, data, neighbours=10)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ t", {}, "no covariates"),
        ("y ~ t", {"pairs": "pair", "bias_correction": True}, "no covariates"),
        ("y ~ t", {"pairs": "pair", "neighbours": 2}, "fixes the matches"),
        ("y ~ t", {"pairs": "got"}, "several units of one arm"),
        ("y ~ t", {"pairs": "gap"}, "'gap', named in pairs=, is missing"),
        ("y ~ t", {"pairs": "x"}, "No unit has a match"),
        ("y ~ t + x", {"exact": ["pair", "gap"]}, "'gap', named in exact=, is missing"),
        ("y ~ t + x", {"exact": "got"}, "No unit has a match"),
        ("y ~ t + x", {"caliper": 1e-3}, "No unit has a match"),
        ("y ~ t + x", {"caliper": -1}, "0 or more"),
        ("y ~ t + x", {"neighbours": 0}, "whole number"),
        ("y ~ t + x", {"neighbours": 4}, "only 3 units"),
        ("y ~ t + x", {"bias_correction": "no"}, "True or False"),
        ("y ~ t + x + I(x**2)", {"bias_correction": True}, "in use as matches"),
        ("y ~ t + x + got", {"treatment": "t"}, "'got' separates the arms"),
        ("y ~ t + x + (1 | pair)", {}, "exact= or pairs="),
    ],
)
def test_refusals(formula, options, message):
    data = SIX.assign(x=[1, 3, 5, 2, 4, 7], got=SIX.t, gap=[1, 2, 3, 1, 2, None])
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.match(formula, data, **options)
