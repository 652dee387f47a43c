import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute.inference import nuts
from tests.monte_carlo import assert_moments


def two_arms(events, sizes):
    y = np.concatenate([np.arange(n) < k for k, n in zip(events, sizes)])
    return pd.DataFrame({"y": y, "treat": np.repeat([0, 1], sizes)})


@pytest.mark.parametrize(
    ("events", "sizes"),
    [((6, 5), (6, 14)), ((3, 9), (50_000, 50_000)), ((0, 2), (10_000, 10_000))],
    ids=["separation", "rare", "rare and separated"],
)
def test_extreme_binary_data_match_quadrature(events, sizes):
    """The first is the malaria trial of OpenIntro Statistics: every control was infected."""
    res = ci.Model("y ~ treat", two_arms(events, sizes)).fit(4000, sampler="nuts", random_seed=1)
    centre = special.logit((np.array(events) + 0.5) / (np.array(sizes) + 1)).mean()
    eta = centre + np.linspace(-15, 15, 6001)
    for arm, (k, n) in enumerate(zip(events, sizes)):
        chance = special.expit(eta)
        mass = special.softmax(
            stats.norm(centre, 2.5).logpdf(eta) + stats.binom(n, chance).logpmf(k)
        )
        mean = mass @ chance
        assert abs(mean - k / n) < 1 / n  # within one event of the observed rate
        found = res.arm_means("conditional").sel(arm=arm).draws
        assert_moments(found, mean, np.sqrt(mass @ (chance - mean) ** 2))


def test_flat_priors_under_separation_are_refused():
    with pytest.raises(ci.CausalImputeError, match="separation"):
        ci.Model("y ~ treat", two_arms((6, 5), (6, 14)), priors="flat")
    assert "Flat()" in repr(ci.Model("y ~ treat", two_arms((1, 2), (9_000, 9_000)), priors="flat"))


def test_a_heavy_tailed_prior_far_from_the_data_gives_way():
    data = ci.simulate(2000, effect=50, random_seed=0)
    prior = ci.Prior("StudentT", nu=3, mu=0, sigma=0.001)
    effect = (
        ci.Model("y ~ treat", data, priors={"treat": prior})
        .fit(sampler="nuts", random_seed=1)
        .ate("conditional")
    )
    by_arm = data.groupby("treat").y
    assert abs(effect.mean - by_arm.mean().diff().iloc[1]) < 0.2 * effect.sd


def test_seeds_reproduce_and_compiled_code_is_reused(fitted, nsw, monkeypatch):
    def fit(model, seed):
        return model.fit(sampler="nuts", random_seed=seed).idata.posterior

    model = fitted("bernoulli").model
    monkeypatch.setenv("CAUSALIMPUTE_THREADS", "2")
    first, compiled = fit(model, 1), dict(nuts._compiled)
    monkeypatch.setenv("CAUSALIMPUTE_THREADS", "1")
    assert fit(model, 1).equals(first)
    assert not fit(model, 2).equals(first)
    fit(ci.Model("u75 ~ treat * (age + educ)", nsw, priors={"treat": ci.Prior("Normal")}), 1)
    assert nuts._compiled == compiled


def test_poor_draws_are_warned_about(fitted):
    with pytest.warns(ci.ConvergenceWarning) as caught:
        res = fitted("poisson").model.fit(
            40, sampler="nuts", random_seed=1, tune=10, target_accept=0.02
        )
    messages = " ".join(str(warning.message) for warning in caught)
    for word in ("diverged", "R-hat", "ESS"):
        assert word in messages
        assert word in str(res.summary())
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "arguments",
    [
        {"draws": 0},
        {"chains": 1.5},
        {"sampler": "gibbs"},
        {"random_seed": -1},
        {"target_accept": 2},
        {"draws": 10**9},
    ],
)
def test_bad_settings_are_refused(nsw, arguments):
    with pytest.raises(ci.CausalImputeError, match=next(iter(arguments))):
        ci.Model("re78 ~ treat", nsw).fit(**arguments)
