"""Summaries of an estimate against closed forms, and arithmetic against xarray's."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import causalimpute as ci
from causalimpute.arithmetic import OPERATORS


def normal(mean, sd, **options):
    return ci.Estimate(stats.norm(mean, sd).ppf((np.arange(4000) + 0.5) / 4000), 4, "e", **options)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(3), 3000
    frame = pd.DataFrame(
        {
            "arm": rng.choice(["control", "a", "b"], n),
            "sex": rng.choice(["f", "m"], n),
            "age": pd.Categorical(rng.choice(["young", "old"], n), ["young", "old"]),
        }
    )
    effect = (frame.arm == "a") * (frame.sex == "f") + (frame.arm == "b") * (frame.sex == "m")
    frame["y"] = 5 + effect + rng.normal(size=n)
    return frame.assign(won=(frame.y > 5.8).astype(int))


@pytest.fixture(scope="module")
def res(data):
    return ci.Model("y ~ arm * (sex + age)", data, treatment="arm").fit(random_seed=1)


def test_probabilities_and_loss_are_the_normal_distributions():
    effect, truth = normal(1, 2), stats.norm(1, 2)
    assert effect.median == pytest.approx(1)
    assert effect.prob_below(0.5) == pytest.approx(truth.cdf(0.5), abs=1e-3)
    assert effect.prob_between(-1, 2) == pytest.approx(truth.cdf(2) - truth.cdf(-1), abs=1e-3)
    loss = 2 * stats.norm.pdf(0.5) - stats.norm.sf(0.5)
    assert effect.expected_loss() == pytest.approx(loss, abs=1e-3)
    assert effect.expected_loss(higher_is_better=False) == pytest.approx(loss + 1, abs=1e-3)
    assert normal(2, 2, null=1.0).expected_loss() == pytest.approx(loss, abs=1e-3)


def test_three_probabilities_share_out_a_point_mass():
    effect = ci.Estimate(np.repeat([-1.0, 0, 1], [100, 200, 100]), 4, "QTE")
    assert (effect.prob_below(), effect.prob_between(0, 0), effect.prob_above()) == (
        0.25,
        0.5,
        0.25,
    )


def test_an_alpha_in_place_of_a_probability_warns(res):
    for slip in (res.ate().interval, res.ate().to_frame, lambda p: res.summary(prob=p)):
        with pytest.warns(ci.CausalImputeWarning, match="5% interval.*pass 0.95"):
            slip(0.05)
    with pytest.warns(ci.CausalImputeWarning, match="pass 0.05"):
        res.conf_int(0.95)
    assert normal(0, 1).interval(0.5) == pytest.approx(stats.norm.interval(0.5), abs=1e-3)


def test_a_difference_of_subgroups_is_the_interaction_of_least_squares(res, data):
    by = res.ate(by="sex")
    gap = by.sel(sex="m") - by.sel(group="f")
    ols = smf.ols("y ~ C(arm, Treatment('control')) * (sex + age)", data).fit(cov_type="HC2")
    names = [f"C(arm, Treatment('control'))[T.{arm}]:sex[T.m]" for arm in "ab"]
    np.testing.assert_allclose(gap.mean, ols.params[names], atol=0.02)
    np.testing.assert_allclose(gap.sd, ols.bse[names], rtol=0.05)
    assert gap.mean.index.tolist() == ["a", "b"]
    assert "[m] - Population ATE [f]: effect on y" in repr(gap)
    assert not gap.notes
    assert "approximate" in (by - res.ate()).to_frame()["note"].iloc[0]


@given(st.sampled_from(list(OPERATORS)), st.permutations(range(5)))
def test_arithmetic_broadcasts_as_xarray_does(res, sign, order):
    by = res.arm_means(by="sex")
    operands = [by, by.sel(arm="a"), by.sel(sex="f"), by.sel(arm="b", sex="m"), np.float64(2)]
    pair = [operands[i] for i in order[:2]]
    found = OPERATORS[sign](*pair)
    expected = OPERATORS[sign](*(getattr(operand, "draws", operand) for operand in pair))
    xr.testing.assert_allclose(found.draws, expected.transpose(*found.draws.dims))
    found.plot().figure.canvas.draw()


def test_arithmetic_knows_what_no_effect_is(res):
    means = res.arm_means()
    a, control = means.sel(arm="a"), means.sel(arm="control")
    standardised = res.ate() / res.sigma.sel(arm="control")
    cases = [
        a - control,
        a / control,
        1 - res.ratio(),
        100 * res.ratio(),
        standardised,
        a + control,
    ]
    assert [case.null for case in cases] == [0, 1, 0, 100, 0, None]
    np.testing.assert_allclose((a / control).values, res.ratio().sel(arm="a").values)
    np.testing.assert_allclose((-res.ate()).to_frame().prob_above, res.ate().prob_below())


def test_what_cannot_be_combined_is_refused(res, data):
    other = ci.Model("y ~ arm", data).fit(random_seed=1)
    refused = {
        "different fits": lambda: res.ate() - other.ate(),
        "Choose a label": lambda: res.ate(by="sex") - res.ate(by="age"),
        "by zero": lambda: res.ate() / (res.ate() - res.ate()),
        "needs a comparison": res.arm_means().expected_loss,
        "lower end first": lambda: res.ate().prob_between(1, 0),
        "two-valued": res.odds_ratio,
        "no column|Unknown": lambda: res.ate(by=["sex", "agee"]),
        "twice": lambda: res.ate(by=["sex", "sex"]),
    }
    for message, call in refused.items():
        with pytest.raises(ci.CausalImputeError, match=message):
            call()
    assert (pickle.loads(pickle.dumps(res.ate(by="sex"))) - res.ate(by="sex")).mean.eq(0).all()


def test_several_columns_are_their_combinations(res, data):
    data = data[(data.sex == "f") | (data.age == "old")]
    res = ci.Model("y ~ arm * (sex + age)", data, treatment="arm").fit(random_seed=1)
    effect = res.ate(by=["sex", "age"])
    cells = data.groupby(["arm", "sex", "age"]).y.mean()
    assert effect.mean.index.names == ["arm", "sex", "age"]
    assert effect.mean["a"].index.tolist() == [("f", "young"), ("f", "old"), ("m", "old")]
    np.testing.assert_allclose(effect.mean["b"], cells["b"] - cells["control"], atol=0.01)
    assert effect.sel(sex="f").mean["a"].index.tolist() == ["young", "old"]
    one = effect.sel(arm="a", sex="m", age="old")
    assert one.median == effect.sel(group=("m", "old")).median["a"]
    assert effect.draws.shape == (4, 1000, 2, 3)
    imp = res.impute(0.5)
    units = imp.to_frame()["effect[a]"].groupby([data.sex, data.age]).mean()
    np.testing.assert_allclose(imp.ate(by=["sex", "age"]).mean["a"], units, atol=1e-5)
    assert len(res.qte(0.5, by=("sex", "age")).to_frame()) == 6


def test_several_columns_of_a_dask_frame(res, data):
    import dask
    import dask.dataframe as dd

    with dask.config.set(scheduler="synchronous"):
        lazy = dd.from_pandas(data, npartitions=3)
        found = ci.Model("y ~ arm * (sex + age)", lazy, treatment="arm").fit(random_seed=1)
        ours, theirs = (r.ate("conditional", by=["sex", "age"]).mean for r in (found, res))
        imputed = found.impute(0.5).ate(by=["sex", "age"]).mean
    assert ours.index.tolist() == theirs.index.tolist() == imputed.index.tolist()
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_the_best_arm_of_each_subgroup(res):
    best = res.prob_best(by="sex")
    assert best.idxmax(axis=1).to_dict() == {"f": "a", "m": "b"}
    worst = res.prob_best(by="sex", higher_is_better=False)
    assert worst.loc["f", "control"] == pytest.approx(res.ate(by="sex").prob_above()["b", "f"])
    assert res.impute(0).prob_best(by="sex").loc["m", "b"] == 1


def test_the_odds_ratio_is_that_of_the_table(data):
    data = data[data.arm != "b"]
    res = ci.Model("won ~ arm", data).fit(random_seed=1)
    table = sm.stats.Table2x2(pd.crosstab(data.arm == "a", data.won).to_numpy())
    for ratio in (res.odds_ratio(), res.odds_ratio("conditional")):
        np.testing.assert_allclose(ratio.interval(), table.oddsratio_confint(), rtol=0.02)
    means = res.impute(0.5).arm_means().values
    odds = means / (1 - means)
    np.testing.assert_allclose(res.impute(0.5).odds_ratio().values, odds[:, 1] / odds[:, 0])


def test_a_fit_shows_its_effect_and_its_summary_the_means_and_lift(nsw, tmp_path):
    model = ci.Model("re78 ~ treat", nsw)
    res, means = model.fit(random_seed=1), nsw.groupby("treat").re78.mean()
    assert f"{means[1] - means[0]:,.0f}" in repr(res)
    summary = res.summary(prob=0.9)
    table = summary.tables["Population"]
    np.testing.assert_allclose(table["mean"].iloc[:2], means, rtol=1e-3)
    assert table.loc["Lift (%)", "mean"] == pytest.approx(100 * (means[1] / means[0] - 1), abs=1.5)
    assert summary.to_frame()["5%"].iloc[0] == res.ate().interval(0.9)[0]
    assert "97.5%" not in str(summary)
    assert "Lift" not in str(ci.Model("I(re78 - re75 - 5000) ~ treat", nsw).fit(100).summary())
    assert res.model is model
    res.save(tmp_path / "fit.nc")
    assert ci.load(tmp_path / "fit.nc").model.fit(random_seed=1).ate().mean == res.ate().mean


def test_a_frame_keeps_the_caveats(nsw):
    rng, treat = np.random.default_rng(1), np.arange(2000) % 2
    data = pd.DataFrame({"treat": treat, "y": rng.poisson(rng.exponential(4 + treat))})
    res = ci.Model("y ~ treat", data, family="poisson").fit(250, random_seed=1)
    with pytest.warns(ci.MisfitWarning):
        frames = [e.to_frame() for e in (res.ate("conditional"), 2 * res.impute(0).lift())]
    assert all("too certain" in frame["note"].item() for frame in frames)
    assert "note" not in res.ate().to_frame()
    few = ci.Model("re78 ~ treat", nsw.iloc[[0, 1, 2, -3, -2, -1]]).fit(random_seed=1)
    assert "leans on the model" in few.ate().to_frame()["note"].item()


def test_arithmetic_that_changes_what_no_effect_is_or_has_no_answer(nsw):
    res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    pd.testing.assert_frame_equal(
        (1 + res.lift()).table().set_axis([0]), res.ratio().table().set_axis([0])
    )
    by, weights = res.ate(by="married"), pd.Series([0.3, 0.7])
    assert (by - res.ate()).overall is None
    for left, right in [(by, weights), (weights, by), (weights.to_numpy(), by)]:
        with pytest.raises(ci.CausalImputeError, match="choose each"):
            left * right


def test_an_operand_with_no_mean_leaves_the_result_with_none():
    plain, wild = normal(1, 2, fit="one"), normal(3, 1, fit="one", long_tailed=True)
    for total in (plain + wild, wild + plain):
        assert total.to_frame()["median"].item() == pytest.approx(4)
