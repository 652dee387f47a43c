"""Balance and extrapolation against pandas and statsmodels, and when the note fires."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import causalimpute as ci
from causalimpute.checks.overlap import _chance_beyond, extrapolation_note, overlap
from causalimpute.design import Options, build_design


def design(formula, data, treatment="t", **options):
    return build_design(formula, data, Options(treatment, **options))


def shifted(n=120, arms=2, shift=2.0, seed=0):
    rng = np.random.default_rng(seed)
    t = np.arange(n) % arms
    x = rng.normal(shift * t)
    columns = {"t": t, "x": x, "w": rng.normal(size=n), "site": rng.choice(list("abc"), n)}
    return pd.DataFrame(columns | {"y": x * (1 + t) + rng.normal(size=n)}, index=-np.arange(n))


def test_balance_table(nsw):
    table = overlap(design("re78 ~ treat * (age + nodegr)", nsw, "treat")).to_frame()
    arms = nsw.groupby("treat")[["age", "nodegr"]]
    means, variances = arms.mean(), arms.var()
    expected = {
        "mean_control": means.loc[0],
        "mean_treated": means.loc[1],
        "normalized_difference": (means.loc[1] - means.loc[0]) / np.sqrt(variances.mean()),
        "variance_ratio": variances.loc[1] / variances.loc[0],
    }
    pd.testing.assert_frame_equal(table[list(expected)], pd.DataFrame(expected), check_names=False)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_flags_with_any_arms_and_missing_outcomes(seed, arms):
    data = shifted(arms=arms, shift=0.7, seed=seed)
    data.loc[data.x.nlargest(5).index, "y"] = np.nan
    found = overlap(design("y ~ t * x + w", data, missing="impute"))
    x = data[["x", "w"]]
    seen = [x[(data.t == k) & data.y.notna()] for k in range(arms)]
    expected = pd.concat([((x < s.min()) | (x > s.max())).any(axis=1) for s in seen], axis=1)
    assert np.array_equal(found.extrapolated_by_arm, expected)
    assert found.extrapolated.equals(expected.any(axis=1))
    assert found.share == expected.to_numpy().sum() / (120 * (arms - 1) + 5)
    assert len(found.to_frame()) == 2 * (arms - 1)


def test_a_reference_level_that_an_arm_lacks_is_flagged():
    data = shifted().query("not (site == 'a' and t == 1)")
    found = overlap(design("y ~ t + site", data))
    assert found.extrapolated.equals(data.site == "a")
    assert found.to_frame().loc["site[a]", "outside_treated"] == (data.site == "a").sum()
    assert found.to_frame().loc["site[a]", ["mean_treated", "variance_ratio"]].tolist() == [0, 0]


@pytest.mark.parametrize(
    "formula",
    ["y ~ x * t", "y ~ 0 + C(t) + C(t):x", "y ~ t + x + I(t * x)", "y ~ t + (0 + x | site)"],
)
def test_covariates_are_named_without_the_treatment(formula):
    assert overlap(design(formula, shifted())).to_frame().index.tolist() == ["x"]


def test_note_fires_on_poor_overlap_and_names_the_covariate():
    poor = design("y ~ t * (x + w)", shifted())
    note = extrapolation_note(poor)
    assert note.startswith(f"{overlap(poor).share:.0%} of the imputations")
    assert "notably in 'x'." in note
    assert "overlap()" in note
    assert extrapolation_note(dataclasses.replace(poor, in_memory=None)) is None


def test_note_ignores_a_small_share_however_sure():
    data = shifted(5000, shift=0)
    data.loc[data.index[:200:2], "x"] += 20
    assert extrapolation_note(design("y ~ t + x", data)) is None


@pytest.mark.parametrize(("n", "treated", "width"), [(12, 6, 2), (60, 30, 25), (2000, 12, 6)])
def test_note_is_silent_on_experiments_that_extrapolate_by_chance(n, treated, width):
    formula, shares = "y ~ treat + " + " + ".join(f"x{j + 1}" for j in range(width)), []
    for seed in range(8):
        data = ci.simulate(n, n_treated=treated, covariates=width, random_seed=seed)
        randomized = design(formula, data, "treat")
        assert extrapolation_note(randomized) is None
        shares.append(overlap(randomized).share)
    assert np.mean(shares) > 0.25


def test_note_counts_groups_that_were_assigned_whole():
    school = np.arange(600) // 100
    data = shifted(600).assign(school=school, t=np.isin(school, [0, 1, 3]), x=school)
    assert extrapolation_note(design("y ~ t + x + (1 | school)", data)) is None
    assert extrapolation_note(design("y ~ t + x", data)) is not None


def test_chance_of_a_gap_is_that_of_enumeration():
    arms = list(itertools.combinations(range(9), 4))
    for beyond in range(6):
        expected = np.mean([min(arm) >= beyond for arm in arms])
        assert _chance_beyond(beyond, 4, 9) == pytest.approx(expected)


def test_picture_has_the_single_and_separate_regressions():
    data = shifted(arms=3)
    ax = overlap(design("y ~ t * (w + x)", data)).plot_outcome()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    single, separate = (smf.ols(f"y ~ C(t) {sign} x", data).fit() for sign in "+*")
    for k in range(3):
        for line, fit in zip(
            ax.lines[3 * k : 3 * k + 3], [single, separate, separate], strict=True
        ):
            expected = fit.predict(pd.DataFrame({"t": k, "x": line.get_xdata()}))
            assert line.get_ydata() == pytest.approx(expected.to_numpy())
        own = data.x[data.t == k]
        assert ax.lines[3 * k + 1].get_xdata() == pytest.approx([own.min(), own.max()])


def test_a_design_from_a_file_needs_no_encoder():
    whole = design("y ~ t + bs(x, df=4) + site", shifted())
    rows = dataclasses.replace(whole.rows, data=whole.rows.data[list(whole.columns)])
    loaded = dataclasses.replace(whole, encoder=None, in_memory=rows)
    assert repr(overlap(loaded)) == repr(overlap(whole))
    assert extrapolation_note(loaded) == extrapolation_note(whole)
    assert overlap(loaded).plot_outcome("x").get_xlabel() == "x"
    with pytest.raises(ci.CausalImputeError, match="Unknown covariate 'w'"):
        overlap(loaded).plot_outcome("w")


def test_no_covariates():
    plain = design("y ~ t", shifted())
    found = overlap(plain)
    assert (extrapolation_note(plain), found.share, len(found.to_frame())) == (None, 0, 0)
    assert "no covariates" in repr(found)
    for plot in (found.plot, found.plot_outcome):
        with pytest.raises(ci.CausalImputeError, match="no covariates"):
            plot()


def test_labels_stay_text():
    data = shifted().assign(t=lambda d: d.t.map({0: "control", 1: "<b>$a$"}))
    found = overlap(design("y ~ t + x", data))
    assert "<b>" not in found._repr_html_()
    ax = found.plot()
    assert ax.get_legend().get_texts()[0].get_text() == r"t = <b>\$a\$"
    assert ax.lines[-1].get_xdata() == found.to_frame().normalized_difference.to_numpy()


def test_summary_has_the_note_for_poor_overlap_and_not_for_nsw(nsw):
    def summary(model):
        return str(model.fit(draws=200, random_seed=0).summary())

    poor = ci.Model("y ~ t * (x + w)", shifted())
    assert poor.overlap().share > 0.2
    assert "overlap()" in summary(poor)
    everything = "age + educ + black + hisp + married + nodegr + re74 + re75 + u74 + u75"
    assert "overlap()" not in summary(ci.Model(f"re78 ~ treat * ({everything})", nsw))
