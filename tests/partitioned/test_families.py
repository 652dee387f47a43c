"""The families that no R factor sums up, against the same rows in memory."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.design.partitioned import sample
from causalimpute.inference.glm import partitioned
from causalimpute.inference.glm.density import Density
from tests.experiments import experiment
from tests.monte_carlo import assert_same_posterior
from tests.partitioned.frames import cut, from_pieces, refusal

FORMULA = "y ~ treat * x"
STATED = {"treat": ci.Prior("Normal", mu=0.47, sigma=0.03)}


@pytest.fixture(autouse=True)
def _small_samples(monkeypatch):
    """About 1,500 rows, so that frames of a few thousand are sampled as large ones are."""
    monkeypatch.setattr(sample, "SAMPLED_VALUES", 18_000)
    monkeypatch.setattr(partitioned, "_KEPT_ROWS", (100, 1000))


def trial(family, n=8000):
    return experiment(family, n)[["y", "treat", "x"]].assign(tier=np.arange(n) % 7 // 3)


def fits(data, formula=FORMULA, **options):
    frames = cut(data, 1000, 1000, len(data) // 2), data
    return [ci.Model(formula, frame, **options).fit(500, random_seed=1) for frame in frames]


def assert_agree(found, expected, *asks):
    def parameters(res):
        return res.outcome_model.parameter_draws.to_numpy()

    for ask in (parameters, *(lambda res, ask=ask: ask(res).columns for ask in asks)):
        with warnings.catch_warnings(action="ignore", category=ci.MisfitWarning):
            first, second = ask(found), ask(expected)
        assert_same_posterior(*(a.reshape(4, -1, a.shape[-1]) for a in (first, second)))


def counting(data, reads):
    def piece(i):
        reads.append(i)
        return data.iloc[i::5]

    return dd.from_map(piece, range(5), meta=data.iloc[:0])


@pytest.mark.parametrize("family", ["bernoulli", "student_t", "hurdle_lognormal", "hurdle_gamma"])
def test_the_posterior_and_its_effects_are_those_in_memory(family):
    found, expected = fits(trial(family), family=family)
    assert not found.outcome_model.design.partitions.sample.complete
    assert found.sampler == expected.sampler
    assert_agree(
        found,
        expected,
        lambda res: res.ate(),
        lambda res: res.att("conditional"),
        lambda res: res.lift(by="tier"),
        lambda res: res.ate("conditional", by="tier"),
    )


@pytest.mark.parametrize(
    "family", ["bernoulli", "poisson", "negative_binomial", "gamma", "student_t"]
)
def test_the_polynomials_are_the_likelihood_of_all_the_rows(family):
    data = trial(family)
    found = ci.Model(FORMULA, cut(data, 3000), family=family).fit(500, random_seed=1).outcome_model
    expected = ci.Model(FORMULA, data, family=family)._spec
    terms = found.design.cache["expansion", ""].of_all
    point = found.parameter_draws.to_numpy()[::20]
    ours, exact = Density(found.spec.regressions[0], terms), Density(expected.regressions[0])
    errors = ours.log_likelihood(terms, point)[0] - exact.log_likelihood(exact.blocks, point)[0]
    assert errors.std() < 0.25 / np.sqrt(2000)


def test_rare_events_and_a_rare_level_without_any():
    rng = np.random.default_rng(0)
    data = trial("bernoulli", 30_000)
    data["site"] = np.where(np.arange(len(data)) // 60 == 123, "rare", "usual")
    data["y"] = (data.y > 0) & (rng.random(len(data)) < 0.03) & (data.site == "usual")
    found, expected = fits(data, "y ~ treat * x + site")
    assert_agree(found, expected, lambda res: res.ate(), lambda res: res.ate(by="site"))


def test_a_sample_that_misleads_costs_only_a_pass(monkeypatch):
    monkeypatch.setattr(partitioned, "_sampling_error", lambda *_: 0.0)
    monkeypatch.setattr(sample, "SAMPLED_VALUES", 600)
    assert_agree(*fits(trial("poisson"), family="poisson"))


def test_attrition_and_stated_priors():
    data = trial("poisson")
    data["y"] = data.y.mask((data.x > 0.5) & (data.treat == 1) & (data.tier > 0))
    found, expected = fits(data, family="poisson", missing="impute", priors=STATED)
    assert_agree(
        found,
        expected,
        lambda res: res.ate(),
        lambda res: res.ate(by="tier"),
        lambda res: res.ate(shift={1: -0.2}),
    )


def test_finite_sample_effects_come_from_the_workers_tables():
    found, expected = (res.thin(50).impute(0.5) for res in fits(trial("bernoulli")))
    assert_same_posterior(*(imp.ate().values.reshape(4, -1) for imp in (found, expected)))
    assert found.to_frame()["effect"].mean().compute() == pytest.approx(found.ate().mean)


def test_a_conversion_needs_no_family_and_two_passes():
    data, reads = trial("bernoulli", 40_000), []
    res = ci.Model(FORMULA, counting(data, reads)).fit(random_seed=1)
    res.ate(), res.lift(), res.prior_sensitivity({"skeptical": {"x": ci.Prior("Normal", sigma=1)}})
    assert res.outcome_model.family.name == "bernoulli"
    assert reads.count(2) == 2


def test_rows_that_repeat_are_counted_in_the_first_pass():
    data, reads = trial("bernoulli").assign(y=lambda d: d.y.map({0: "no", 1: "yes"})), []
    found, expected = (
        ci.Model("y ~ treat * C(tier)", frame, event="yes").fit(random_seed=1)
        for frame in (counting(data, reads), data)
    )
    assert reads.count(2) == 1
    pd.testing.assert_series_equal(found.params, expected.params, rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "priors"),
    [("bernoulli", STATED), ("hurdle_gamma", None), ("student_t", STATED)],
)
def test_a_file_gives_the_same_average_effects_without_rows(family, priors, tmp_path):
    res = ci.Model(FORMULA, cut(trial(family), 3000), family=family, priors=priors).fit(250)
    res = res.noting([])
    res.save(tmp_path / "fit.nc")
    loaded = ci.load(tmp_path / "fit.nc").noting([])
    for ask in (lambda r: r.ate(), lambda r: r.att(), lambda r: r.ratio("conditional")):
        np.testing.assert_allclose(ask(loaded).values, ask(res).values)
    assert "Conditional ATE" in str(loaded.summary())
    assert set(loaded.idata.posterior) == set(res.idata.posterior)
    assert loaded.thin(100).ate().mean == pytest.approx(res.ate().mean, abs=0.3 * res.ate().sd)
    loaded.save(tmp_path / "again.nc")
    np.testing.assert_allclose(ci.load(tmp_path / "again.nc").ate().values, loaded.ate().values)
    for ask in (lambda: loaded.impute(0).ate(), lambda: loaded.ate(by="tier")):
        with pytest.raises(ci.CausalImputeError, match="holds none"):
            ask()


def test_outcomes_outside_the_support_are_counted_over_all_partitions():
    data = trial("poisson")
    data.loc[[5, 4000, 7000], "y"] = [-1, 0.5, 2.5]
    options = {"family": "poisson"}
    assert refusal(FORMULA, cut(data, 100, 5000), **options) == refusal(FORMULA, data, **options)


def test_a_far_out_unit_is_named():
    data = trial("gamma").set_axis(range(100, 8100))
    data.loc[4321, ["x", "y"]] = 12345, np.nan
    frame = from_pieces([data.iloc[:3000], data.iloc[3000:]])
    with pytest.raises(ci.CausalImputeError, match="4321"):
        ci.Model(FORMULA, frame, family="gamma", missing="impute").fit(random_seed=1)


def test_nothing_takes_the_sample_for_the_data():
    model = ci.Model(FORMULA, cut(trial("bernoulli"), 3000))
    with pytest.raises(ci.CausalImputeError, match="only the glm sampler"):
        model.fit(sampler="nuts")
    with pytest.raises(ci.CausalImputeError, match="prior_sensitivity"):
        model.fit(random_seed=1).power_sensitivity()
