"""Ordinal outcomes, and the estimands that compare the arms' distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalimpute as ci
from tests.shapes import shaped

# The streptomycin trial (Medical Research Council 1948): radiological outcome at six months.
LABELS = ["death", "much worse", "worse", "no change", "better", "much better"]
COUNTS = {"control": [14, 6, 12, 3, 13, 4], "streptomycin": [4, 6, 5, 2, 10, 28]}


def trial(labels=LABELS, counts=COUNTS):
    rows = [(arm, y) for arm, own in counts.items() for y, n in zip(labels, own) for _ in range(n)]
    data = pd.DataFrame(rows, columns=["arm", "y"])
    return data.assign(y=pd.Categorical(data.y, labels, ordered=True))


@pytest.fixture(scope="module")
def res():
    return ci.Model("y ~ arm", trial()).fit(random_seed=1)


def test_the_streptomycin_trial(res):
    assert "ordinal" in str(res)
    assert res.ate().mean == pytest.approx(1.538, abs=0.005)
    assert res.ate().sd == pytest.approx(0.335, rel=0.05)
    assert res.arm_means().mean["control"] == pytest.approx(111 / 52, abs=0.005)  # from 0 to 5
    assert res.prob_superior().mean == pytest.approx(0.749, abs=0.004)
    for rho in (0, 1):  # 4 of 55 treated units died, and so gained nothing
        assert res.impute(rho).share_above().mean < 0.925
    shares = res.impute(0).shares(higher_is_better=True).mean
    assert shares.sum() == pytest.approx(1)
    # With independent outcomes, a unit is as good as a pair of unrelated ones.
    assert shares["helped"] + shares["unaffected"] / 2 == pytest.approx(0.749, abs=0.015)
    assert res.impute(1).shares().mean["lower"] < 0.01


def test_superiority_has_brunner_and_munzels_error(res):
    scores = trial().assign(y=lambda d: d.y.cat.codes).groupby("arm").y
    statistic = stats.brunnermunzel(*(scores.get_group(arm) for arm in COUNTS)).statistic
    assert res.prob_superior().sd == pytest.approx((0.749 - 0.5) / statistic, rel=0.08)
    reverse = res.prob_superior(versus="streptomycin")
    assert reverse.mean == pytest.approx(0.251, abs=0.004)


def test_levels_have_multinomial_shares_and_errors(res):
    levels = res.distribution()
    np.testing.assert_allclose(levels.values.sum(axis=2), 1)
    for arm, counts in COUNTS.items():
        share, own = np.divide(counts, sum(counts)), levels.sel(arm=arm)
        assert own.mean.index.tolist() == LABELS
        np.testing.assert_allclose(own.mean, share, atol=0.012)
        np.testing.assert_allclose(own.sd, np.sqrt(share * (1 - share) / sum(counts)), rtol=0.1)
    worse = res.distribution("worse").difference
    assert worse.mean.item() == pytest.approx(15 / 55 - 32 / 52, abs=0.008)
    assert [tick.get_text() for tick in levels.plot().get_xticklabels()] == LABELS


def test_numbers_are_their_own_scores():
    numbered = ci.Model("y ~ arm", trial([0, 10, 20, 30, 40, 50])).fit(250, random_seed=1)
    assert numbered.ate().mean == pytest.approx(15.38, abs=0.05)
    gaussian = ci.Model("y ~ arm", trial(), family="gaussian").fit(250, random_seed=1)
    assert gaussian.ate().mean == pytest.approx(1.538, abs=0.005)


def test_lacking_levels_and_effects_that_are_no_shift():
    counts = {"control": [0, 100, 200, 100, 0, 0], "treated": [150, 50, 0, 50, 150, 0]}
    res = ci.Model("y ~ arm", trial(counts=counts)).fit(250, random_seed=1)
    lacking = res.distribution().sel(arm="control", level="death")
    assert lacking.interval()[1] == pytest.approx(stats.beta(0.5, 400.5).ppf(0.975), rel=0.3)
    imputed = res.impute(0.5).y1.values
    shares = [np.mean(imputed == score) for score in range(6)]
    np.testing.assert_allclose(shares, np.divide(counts["treated"], 400), atol=0.01)


def test_superiority_is_not_certain_when_the_arms_are_apart():
    counts = {"control": [5, 5, 0, 0, 0, 0], "treated": [0, 0, 0, 5, 5, 0]}
    lower, upper = ci.Model("y ~ arm", trial(counts=counts)).fit().prob_superior().interval()
    assert 0.6 < lower < 0.9 < upper < 1


def test_clusters_widen_and_subgroups_divide():
    data = shaped("normal", 120).assign(cluster=np.arange(120))
    alone = ci.Model("y ~ treat", data).fit(250, random_seed=1)
    copies = pd.concat([data] * 5, ignore_index=True)
    copies["y"] += np.random.default_rng(0).normal(0, 0.05, 600)
    clustered = ci.Model("y ~ treat + (1 | cluster)", copies).fit(250, random_seed=1)
    assert clustered.prob_superior().sd == pytest.approx(alone.prob_superior().sd, rel=0.15)
    np.testing.assert_allclose(clustered.distribution(10).sd, alone.distribution(10).sd, rtol=0.15)
    by = alone.prob_superior(by=(data.x > 0).rename("high")).mean
    for high, own in data.groupby(data.x > 0):
        one, zero = own.y[own.treat == 1], own.y[own.treat == 0]
        wins = stats.mannwhitneyu(one, zero).statistic / len(one) / len(zero)
        assert by[high] == pytest.approx(wins, abs=0.01)


def test_it_saves_its_labels(res, tmp_path):
    res.save(tmp_path / "fit.nc")
    loaded = ci.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.distribution().to_frame(), res.distribution().to_frame())
    assert loaded.impute(0.5).share_above().mean == res.impute(0.5).share_above().mean


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (trial().astype(str), r"pd.Categorical\(data\['y'\].*ordered=True"),
        (trial([6, 5, 4, 3, 2, 1]), "must rise"),
        (trial([1, 2, 3, 4, 5, "refused"]), "refused"),
        (trial([*LABELS[:5], "n/a"]), "missing value"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model("y ~ arm", data, family="ordinal")
