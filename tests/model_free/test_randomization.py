"""The randomization test against enumeration by hand, SciPy and statsmodels."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import causalimpute as ci
from causalimpute.model_free.assignments import _subsets

SIX = pd.DataFrame({"y": [1, 4, 3, 10, 1, 5], "t": [1, 1, 1, 0, 0, 0]}, index=list("abcdef"))
STATISTICS = ["difference", "studentized", "rank"]


def experiment(n=12, treated=5, seed=0):
    rng = np.random.default_rng(seed)
    t, x = rng.permutation(np.arange(n) < treated).astype(int), rng.normal(size=n)
    return pd.DataFrame({"y": x + t + rng.exponential(size=n), "t": t, "x": x})


def difference(y, treated):
    return y[treated].mean() - y[~treated].mean()


def every_assignment(data, block, cluster):
    """Found the slow way: all assignments of clusters, kept if each block's count is right."""
    codes, heads = pd.factorize(data[cluster])[0], data.drop_duplicates(cluster)
    blocks = pd.factorize(heads[block])[0]
    for made in itertools.product([False, True], repeat=len(heads)):
        if (np.bincount(blocks, made) == np.bincount(blocks, heads.t)).all():
            yield np.array(made)[codes]


def test_moores_six_units():
    test = ci.randomization_test("y ~ t", SIX)
    assert (test.pvalue, test.exact, len(test.null_distribution)) == (0.5, True, 20)
    assert test.estimate == pytest.approx(-8 / 3)
    assert test.interval() == (-np.inf, np.inf)  # the least p-value is 2 / 20
    # Only the most extreme assignment is rejected, so the ends are the extreme differences.
    assert test.interval(0.9) == (1 - 10, 4 - 1)


def test_the_default_holds_its_level_when_the_small_arm_is_the_noisy_one():
    runs, kept = 200, 0
    for seed in range(runs):
        t = np.arange(200) < 30
        y = t + np.random.default_rng(seed).normal(size=200) * (1 + 2 * t)
        options = {"effect": 1, "draws": 199, "random_seed": seed}
        kept += ci.randomization_test("y ~ t", {"y": y, "t": t}, **options).pvalue > 0.05
    # The plain difference keeps the true average effect in three of four.
    assert abs(kept / runs - 0.95) < 3 * np.sqrt(0.95 * 0.05 / runs)


def test_an_arm_of_one_unit_falls_back_on_the_difference():
    test = ci.randomization_test("y ~ t", SIX.iloc[2:])
    assert (test.statistic, test.pvalue) == pytest.approx((3 - 16 / 3, 1))


def test_table_is_completed_by_the_null():
    labelled = SIX.assign(t=SIX.t.map({0: "placebo", 1: "drug"}))
    table = ci.randomization_test("y ~ t", labelled, control="placebo", effect=2).to_frame()
    assert table.to_dict("list") == {
        "arm": ["drug"] * 3 + ["placebo"] * 3,
        "observed": [1, 4, 3, 10, 1, 5],
        "y0": [-1, 2, 1, 10, 1, 5],
        "y1": [1, 4, 3, 12, 3, 7],
        "effect": [2] * 6,
    }
    assert table.index.equals(SIX.index)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("treated", [5, 8])
def test_exact_p_values_are_scipys(statistic, alternative, treated):
    data = experiment(treated=treated).round()  # with ties
    reference = {
        "difference": lambda a, b, axis: a.mean(axis) - b.mean(axis),
        "studentized": lambda a, b, axis: stats.ttest_ind(a, b, axis=axis, equal_var=False)[0],
        "rank": lambda a, b, axis: stats.mannwhitneyu(a, b, axis=axis, method="asymptotic")[0],
    }[statistic]
    samples = data.y[data.t == 1] + 1, data.y[data.t == 0]
    expected = stats.permutation_test(samples, reference, alternative=alternative)
    test = ci.randomization_test(
        "y ~ t", data, statistic=statistic, alternative=alternative, effect=-1
    )
    assert test.pvalue == pytest.approx(expected.pvalue)
    if statistic != "rank":
        assert test.statistic == pytest.approx(expected.statistic)


def test_covariates_are_regressed_out():
    data = experiment()
    test = ci.randomization_test("y ~ t * x", data, effect=0.3, statistic="difference")
    residuals = smf.ols("I(y - 0.3 * t) ~ x", data).fit().resid
    expected = ci.randomization_test("y ~ t", data.assign(y=residuals), statistic=difference)
    assert test.null_distribution == pytest.approx(expected.null_distribution)
    assert test.estimate == pytest.approx(smf.ols("y ~ t + x", data).fit().params["t"])
    own = ci.randomization_test("y ~ t + x", data, effect=0.3, statistic=difference)
    assert own.pvalue == test.pvalue


def test_blocks_are_weighted_by_size():
    data = experiment(11).assign(b=list("abbaccbacbb"), t=[1, 1, 0, 0, 1, 0, 1, 0, 0, 1, 0])
    masks, y = [(data.b == b).to_numpy() for b in "abc"], data.y.to_numpy()
    expected = [
        sum(m.mean() * difference(y[m], made[m]) for m in masks)
        for made in every_assignment(data, "b", "x")
    ]
    test = ci.randomization_test("y ~ t", data, blocks="b", statistic="difference")
    assert np.sort(test.null_distribution) == pytest.approx(np.sort(expected))


def test_pairs_give_the_signed_rank_and_sign_flip_tests():
    data = experiment(20, 10).assign(pair=lambda d: d.groupby("t").cumcount())
    gaps = data.y[data.t == 1].to_numpy() - data.y[data.t == 0].to_numpy()
    flips = stats.permutation_test([gaps], np.mean, permutation_type="samples").pvalue
    for statistic, expected in zip(STATISTICS, [flips, flips, stats.wilcoxon(gaps).pvalue]):
        test = ci.randomization_test("y ~ t", data, blocks="pair", statistic=statistic)
        assert test.pvalue == pytest.approx(expected)


@pytest.fixture
def classes():
    room = np.repeat(np.arange(9), [1, 3, 2, 4, 2, 3, 1, 2, 5])
    data = experiment(len(room)).assign(room=room, school=room % 2, t=np.isin(room, [0, 1, 3, 4]))
    return data.sample(frac=1, random_state=0)


def test_clusters_within_blocks_are_assigned_whole(classes):
    options = {"blocks": "school", "clusters": "room", "statistic": difference}
    test, y = ci.randomization_test("y ~ t", classes, **options), classes.y.to_numpy()
    expected = [difference(y, made) for made in every_assignment(classes, "school", "room")]
    assert np.sort(test.null_distribution) == pytest.approx(np.sort(expected))


def test_clusters_are_studentized_by_robust_errors(classes):
    arms = [arm for _, arm in classes.groupby("t")]
    fits = [
        smf.ols("y ~ 1", arm).fit(cov_type="cluster", cov_kwds={"groups": arm.room}) for arm in arms
    ]
    gap = fits[1].params.iloc[0] - fits[0].params.iloc[0]
    test = ci.randomization_test("y ~ t", classes, clusters="room", statistic="studentized")
    assert test.statistic == pytest.approx(gap / np.hypot(*(fit.bse.iloc[0] for fit in fits)))


def test_blocks_with_one_arm_add_nothing():
    extra = pd.DataFrame({"y": [50, 70, -9], "t": [1, 1, 0], "b": [1, 1, 2]})
    test = ci.randomization_test("y ~ t", pd.concat([SIX.assign(b=0), extra]), blocks="b")
    assert (test.pvalue, test.estimate) == pytest.approx((0.5, -8 / 3))
    assert "2 of 3" in repr(test)


def test_sampled_assignments_are_uniform_over_the_design():
    data = pd.DataFrame({"b": list("aaaabbccd"), "t": [1, 1, 0, 0, 1, 0, 0, 1, 0], "y": range(9)})
    options = {"blocks": "b", "statistic": lambda y, t: 2**y @ t, "random_seed": 0}
    scheme = ci.randomization_test("y ~ t", data, **options)._prepared.scheme
    made = scheme._sample(slice(0, 24_000))[:, scheme.cluster]
    seen, counts = np.unique(made, axis=0, return_counts=True)
    assert np.array_equal(seen, list(every_assignment(data, "b", "y")))
    assert stats.chisquare(counts).pvalue > 0.001


def test_equal_random_keys_are_drawn_again():
    class Coarse:
        bit_generator = property(lambda self: self)
        rng = np.random.default_rng(0)

        def random_raw(self, size):
            return self.rng.integers(4, size=2 * size, dtype=np.uint32).view(np.uint64)

    marked = _subsets(Coarse(), 6000, 4, 2)
    assert (marked.sum(axis=1) == 2).all()
    assert stats.chisquare(np.unique(marked, axis=0, return_counts=True)[1]).pvalue > 0.001


def test_monte_carlo_agrees_with_exact_and_is_never_zero():
    data = experiment(18, 8).assign(y=lambda d: d.y - 0.7 * d.t)
    exact = ci.randomization_test("y ~ t", data, draws=50_000, alternative="greater")
    drawn = ci.randomization_test("y ~ t", data, random_seed=0, alternative="greater")
    assert (exact.exact, drawn.exact) == (True, False)
    assert abs(drawn.pvalue - exact.pvalue) < 4 * np.sqrt(exact.pvalue * (1 - exact.pvalue) / 1e4)
    huge = ci.randomization_test("y ~ t", experiment(60, 30), effect=-99, draws=199, random_seed=0)
    assert huge.pvalue == 2 / 200


def test_binary_outcome_gives_fishers_exact_test():
    data = pd.DataFrame({"y": list("yyyyynnnynnnnn"), "t": [1] * 6 + [0] * 8})
    test = ci.randomization_test("y ~ t", data, event="y", alternative="greater")
    assert test.pvalue == pytest.approx(stats.fisher_exact([[5, 1], [1, 7]], "greater").pvalue)
    with pytest.raises(ci.CausalImputeError, match="0 or 1"):
        test.interval()


@pytest.mark.parametrize("statistic", STATISTICS)
def test_constant_arms(statistic):
    flat = ci.randomization_test("y ~ t", SIX.assign(y=0.3), statistic=statistic)
    apart = ci.randomization_test("y ~ t", SIX.assign(y=0.1 + 0.2 * SIX.t), statistic=statistic)
    assert (flat.pvalue, apart.pvalue) == (1, 0.1)
    assert apart.interval(0.8) == pytest.approx((0.2, 0.2))


@given(
    st.lists(st.integers(0, 6), min_size=9, max_size=9),
    st.sampled_from([*STATISTICS, difference]),
)
def test_units_origin_and_row_order_change_nothing(values, statistic):
    data = pd.DataFrame({"y": values, "t": [1] * 4 + [0] * 5})

    def pvalue(frame, effect):
        return ci.randomization_test("y ~ t", frame, statistic=statistic, effect=effect).pvalue

    data.y += 2
    expected = pvalue(data, 1)
    assert pvalue(data.assign(y=data.y / 10 + 1e9), 0.1) == expected
    assert pvalue(data.assign(y=data.y * 1e-6)[::-1], 1e-6) == expected


@pytest.mark.parametrize("statistic", [*STATISTICS, difference])
def test_interval_ends_are_where_the_test_turns(statistic):
    def run(effect):
        options = {"statistic": statistic, "draws": 199, "random_seed": 3, "effect": effect}
        return ci.randomization_test("y ~ t + x", experiment(30, 12), **options)

    lower, upper = run(0).interval(0.9)
    nudge = 0.005 * (upper - lower)
    assert min(run(lower + nudge).pvalue, run(upper - nudge).pvalue) > 0.1
    assert max(run(lower - nudge).pvalue, run(upper + nudge).pvalue) <= 0.1


def test_rank_interval_is_hodges_lehmanns_despite_an_outlier():
    data = experiment(12, 6)
    data.loc[data.t.idxmax(), "y"] = 1e4
    gaps = np.sort(np.subtract.outer(*(data.y[data.t == k].to_numpy() for k in (1, 0))), axis=None)
    # With six and six, P(U <= 5) = 19 / 924 is the last tail within 2.5%.
    interval = ci.randomization_test("y ~ t", data, statistic="rank").interval()
    assert interval == pytest.approx((gaps[5], gaps[-6]), abs=1e-5)
    greater = ci.randomization_test("y ~ t", data, statistic="rank", alternative="greater")
    assert greater.interval(0.975) == pytest.approx((gaps[5], np.inf), abs=1e-5)


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "float16"])
def test_single_precision_ties_where_double_does(statistic, dtype):
    y = [1.2, 0.5, 1.2, 1, 1.2, 0.1, 0.9, 0.2, 0.4, 0.8]
    data = pd.DataFrame({"y": y, "t": [1] * 5 + [0] * 5})
    for effect in (0, 0.3):
        found, expected = (
            ci.randomization_test("y ~ t", frame, statistic=statistic, effect=effect).pvalue
            for frame in (data.astype({"y": dtype}), data)
        )
        assert found == expected
    assert ci.randomization_test("y ~ t", data, statistic="difference").pvalue == 14 / 252


def test_threads_change_nothing_and_memory_is_bounded(monkeypatch):
    data, found = experiment(20_000, 7_000), []
    for threads in "13":
        monkeypatch.setenv("CAUSALIMPUTE_THREADS", threads)
        tracemalloc.start()
        found.append(ci.randomization_test("y ~ t", data, draws=3000, random_seed=5))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 60e6  # all the assignments at once, as floats, are 480 MB
    assert np.array_equal(*(test.null_distribution for test in found))
    assert found[0].null_distribution.std() == pytest.approx(1, rel=4 / np.sqrt(6000))


def test_callers_functions_work_and_data_are_untouched():
    def halve(values):
        return values / 2

    def sorts_in_place(y, treated):
        found = difference(y, treated)
        y.sort()
        return found

    data = pd.concat([SIX, pd.DataFrame({"y": [np.nan], "t": [1]})])
    before = data.copy()
    test = ci.randomization_test("halve(y) ~ t", data, missing="drop", statistic=sorts_in_place)
    assert (test.pvalue, test.estimate) == pytest.approx((0.5, -4 / 3))
    assert data.equals(before)
    assert "Dropped" in repr(test)


def test_report_and_plot():
    test = ci.randomization_test("`<b>` ~ t", SIX.rename(columns={"y": "<b>"}))
    assert "0.5 (two-sided)" in repr(test)
    assert "&lt;b&gt;" in test._repr_html_()
    ax = test.plot()
    assert ax.lines[0].get_xdata()[0] == test.statistic
    assert sum(top[1] for _, top in ax.collections[0].get_segments()) == pytest.approx(1)
    drawn = ci.randomization_test("y ~ t", experiment(40, 20), random_seed=0).plot()
    assert drawn.patches[0].get_data().values.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ t", {"statistic": "ranks"}, "Did you mean 'rank'"),
        ("y ~ t", {"statistic": lambda y, t: np.nan}, "one number"),
        ("y ~ t", {"alternative": "larger"}, "Unknown alternative"),
        ("y ~ t", {"effect": np.inf}, "finite"),
        ("y ~ t", {"draws": 10**9}, "limit"),
        ("y ~ t", {"missing": "impute"}, "Valid: 'raise', 'drop'"),
        ("y ~ t", {"blocks": "gap"}, "'gap', named in blocks=, is missing in 1"),
        ("y ~ t", {"blocks": "pari"}, "Did you mean 'pair'"),
        ("y ~ t", {"blocks": SIX.t}, "column's name"),
        ("y ~ t", {"blocks": "got"}, "clusters="),
        ("y ~ t", {"clusters": "pair"}, "both arms"),
        ("y ~ t", {"clusters": "got", "blocks": "pair"}, "more than one block"),
        ("y ~ t", {"clusters": "got", "statistic": "studentized"}, "two units or clusters"),
        ("y ~ t + got", {"treatment": "t"}, "determine the treatment"),
        ("y ~ t + got", {}, r"randomization_test\('y ~ t \+ got', data, treatment='t'\)"),
        ("y ~ t + (1 | pair)", {}, "blocks= or clusters="),
        ("y ~ pair", {"treatment": "pair"}, r"isin\(\[0, 1\]\)"),
        ("gap ~ t", {}, r'missing="drop"\.$'),
        ("I(y > 3) ~ t", {"effect": 0.2}, "0 or 1"),
    ],
)
def test_refusals(formula, options, message):
    data = SIX.assign(pair=[0, 1, 2] * 2, got=SIX.t, gap=[1, 2, 3, 1, 2, None])
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.randomization_test(formula, data, **options)


def test_blocks_named_in_the_formula_are_kept():
    gaps = np.array([1.2, -0.3, 0.8, 2.1, 0.4, -0.6, 1.5, 0.9])
    data = pd.DataFrame({"pair": np.repeat(np.arange(8), 2), "t": [1, 0] * 8})
    data["y"] = 3 * data.pair + data.t * gaps[data.pair]
    signs = stats.permutation_test((gaps,), np.mean, permutation_type="samples")
    assert ci.randomization_test("y ~ t + C(pair)", data).pvalue == pytest.approx(signs.pvalue)
    # Blocks hold whole clusters, so a factor that divides them is only a covariate.
    rooms = pd.concat([data.assign(room=data.index, seat=seat) for seat in "abcdefghi"])
    test = ci.randomization_test("y ~ t + seat + C(pair)", rooms, clusters="room")
    assert test.pvalue == pytest.approx(signs.pvalue)


def test_a_factor_that_was_no_block_can_be_a_covariate_alone():
    data = SIX.assign(kind=list("abcabc"))
    blocked = ci.randomization_test("y ~ t + kind", data)
    assert len(blocked.null_distribution) == 2**3
    assert "levels of kind" in str(blocked)
    free = ci.randomization_test("y ~ t + kind", data, blocks=[])
    assert len(free.null_distribution) == 20  # six choose three
