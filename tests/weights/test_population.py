"""Counted rows give the expanded frame's answers, and survey weights those of weighted OLS."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import causalimpute as ci
from causalimpute.design import Options, Weighting, read_design
from causalimpute.effects.design_based import estimate_means
from causalimpute.effects.domains import Domains
from tests.weights.frames import conversions, expand, scores, visitors

DESIGNS = [
    ("y ~ t", {}),
    ("y ~ t * x + tier", {}),
    ("y ~ t + bs(x, df=4)", {}),
    ("lost ~ t + x", {"missing": "impute"}),
    ("y ~ t + x", {"exposure": "days"}),
    ("y ~ t + x + (1 | site)", {}),
    ("lost ~ t + x + (1 | village)", {"missing": "impute"}),
    ("y ~ t + (1 | site) + (1 | village)", {}),
    ("y ~ t + x + (1 | tier)", {}),
]


@pytest.mark.parametrize("survey", [None, "w"])
@pytest.mark.parametrize(("formula", "options"), DESIGNS)
def test_design_based_estimates_are_exactly_the_expanded_frames(formula, options, survey):
    counted, found = scores(arms=3), []
    for data, n in ((counted, "n"), (expand(counted), None)):
        weighting = Weighting(n, None, survey)
        design = read_design(formula, data, Options("t", weighting=weighting, **options))
        subgroups = Domains.of(design, "tier", False).subgroups
        found.append(
            [*estimate_means(design, None, [None, 1]), *estimate_means(design, subgroups, [None])]
        )
    for ours, theirs in zip(*found):
        for name in ("mean", "effect_variance", "effect_dof", "skewness", "information"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, 1e-9)


@pytest.mark.filterwarnings("ignore::causalimpute.MisfitWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ t * scale(x)", {}),
        ("lost ~ t + x + (1 | village)", {"missing": "impute"}),
        ("y ~ t * x", {"family": "negative_binomial", "exposure": "days"}),
        ("y ~ t + x", {"family": "hurdle_lognormal"}),
        ("won ~ t * x", {"sampling_weights": "w"}),
    ],
)
def test_one_seed_gives_the_expanded_frames_effects(formula, options):
    counted = scores()
    ours, theirs = (
        ci.Model(formula, data, treatment="t", weights=n, **options).fit(random_seed=1)
        for data, n in ((counted, "n"), (expand(counted), None))
    )
    assert ours.nobs == theirs.nobs == counted.n.sum()
    for ask in (
        lambda res: res.ate(),
        lambda res: res.att(by="tier"),
        lambda res: res.ate("conditional", by="tier"),
        lambda res: res.qte([0.3, 0.8]),
    ):
        a, b = ask(ours).values, ask(theirs).values
        error = 4 * b.std(axis=0) * np.sqrt(2 / 1000)  # at 1,000 effective draws each
        assert (np.abs(a.mean(axis=0) - b.mean(axis=0)) <= error + 1e-9).all()
        assert (np.abs(a.std(axis=0) - b.std(axis=0)) <= error + 1e-9).all()
    assert (np.abs(ours.params - theirs.params) < 0.18 * theirs.bse).all()


def test_trials_give_the_two_proportion_interval():
    counts = conversions(scale=1000)
    res = ci.Model("bought ~ arm", counts, trials="visitors", control="A").fit(random_seed=1)
    totals = counts.groupby("arm")[["bought", "visitors"]].sum()
    rate = totals.bought / totals.visitors
    error = np.sqrt(np.sum(rate * (1 - rate) / totals.visitors))
    assert res.nobs == counts.visitors.sum()
    for target in ("population", "conditional"):
        assert res.ate(target).mean == pytest.approx(rate["B"] - rate["A"], abs=0.13 * error)
        assert res.ate(target).sd == pytest.approx(error, rel=0.09)


def test_trials_keep_the_users_rows():
    counts = conversions()
    res = ci.Model("bought ~ arm * os", counts, trials="visitors", control="A").fit(random_seed=1)
    assert res.predict().index.equals(counts.index)
    pd.testing.assert_frame_equal(res.predict(), res.predict(counts[["os"]]))
    pd.testing.assert_series_equal(
        res.fittedvalues + res.resid, 1.0 * counts.bought, check_names=False
    )
    assert (res.resid.abs() < 1).all()  # the model is saturated
    by_name = res.ate(by="os").values
    for labels in (counts.os, counts.os.tolist(), counts.os[::-1]):
        np.testing.assert_array_equal(res.ate(by=labels).values, by_name)
    units = ci.Model("bought ~ arm * os", visitors(counts), control="A").fit(random_seed=1)
    np.testing.assert_allclose(by_name.mean(0), units.ate(by="os").mean, atol=1e-9)


def survey(size=3000, seed=0):
    """Units with large effects are sampled seldom, for a reason that no covariate shows."""
    rng = np.random.default_rng(seed)
    rare, t, x = rng.random(size) < 0.2, rng.integers(0, 2, size), rng.normal(size=size)
    y = x + t * (1 + 2 * rare) + rng.normal(size=size) * (1 + rare)
    weights = np.where(rare, 6.0, 1.0) * rng.uniform(0.5, 1.5, size)
    return pd.DataFrame({"t": t, "x": x, "y": y, "won": 1 * (y > 1), "w": weights})


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ t * x", "won ~ t"])
def test_sampling_weights_give_weighted_least_squares(formula):
    data = survey()
    data["x"] -= np.average(data.x, weights=data.w)
    reference = smf.wls(formula, data, weights=data.w).fit(cov_type="HC2")
    res = ci.Model(formula, data, sampling_weights="w").fit(random_seed=1)
    assert res.ate().mean == pytest.approx(reference.params["t"], abs=0.02 * reference.bse["t"])
    assert res.ate().sd == pytest.approx(reference.bse["t"], rel=0.05)

    rescaled = ci.Model(formula, data.assign(w=data.w * 1e6), sampling_weights="w")
    np.testing.assert_allclose(rescaled.fit(random_seed=1).ate().values, res.ate().values)
    # The likelihood is left alone, and its answer for these units is no misfit.
    plain = ci.Model(formula, data).fit(random_seed=1)
    np.testing.assert_allclose(res.ate("conditional").values, plain.ate("conditional").values)
    np.testing.assert_allclose(res.impute(0.5).ate().values, plain.impute(0.5).ate().values)


def test_sampling_weights_define_the_quantiles_and_clustered_errors():
    data = survey().assign(village=lambda d: np.arange(len(d)) % 40 * 2 + d.t)
    data["y"] += np.random.default_rng(1).normal(0, 0.5, 80)[data.village]
    res = ci.Model("y ~ t + (1 | village)", data, sampling_weights="w").fit(random_seed=1)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": data.village}}
    reference = smf.wls("y ~ t", data, weights=data.w).fit(**clustered)
    assert res.ate().mean == pytest.approx(reference.params["t"], abs=0.02 * reference.bse["t"])
    assert res.ate().sd == pytest.approx(reference.bse["t"], rel=0.07)
    control, treated = (
        np.quantile(arm.y, 0.75, weights=arm.w, method="inverted_cdf")
        for _, arm in data.groupby("t")
    )
    assert res.qte(0.75).mean == pytest.approx(treated - control, abs=0.3 * res.qte(0.75).sd)


@pytest.mark.parametrize("rate", ["I(bought / visitors)", "np.round(bought / visitors, 3)"])
def test_a_rate_with_its_size_as_the_weight_is_sent_to_trials(rate):
    with pytest.raises(ci.CausalImputeError, match=r"looks like a rate.*trials="):
        ci.Model(f"{rate} ~ arm", conversions(), weights="visitors", control="A")
    shared = scores(most=1000).assign(y=lambda d: np.minimum(d.y, 4) / 4)
    assert ci.Model("y ~ t", shared, weights="n").fit(random_seed=1).nobs == shared.n.sum()


def test_the_summary_says_which_rows_the_sampling_weights_reach():
    res = ci.Model("y ~ t", scores(), sampling_weights="w").fit(random_seed=1)
    assert any("unweighted" in note for note in res.summary().notes)
