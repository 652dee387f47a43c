"""The mixture's posterior, against PyMC's density, quadrature and the published answers."""

import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

import causalimpute as ci
from causalimpute.compliance import modes
from causalimpute.compliance.cubic import fit_cubic
from causalimpute.compliance.density import Density
from causalimpute.compliance.routes import fit_of
from causalimpute.posterior import Run, Settings
from tests.compliance.trials import VITAMIN_A, complier_effect, trial
from tests.monte_carlo import assert_moments


def log_density_in_pymc(model, values):
    plain = remove_value_transforms(model.pymc_model)
    logp, size = plain.compile_logp(mode="FAST_COMPILE"), len(next(iter(values.values())))
    shaped = {v.name: values[v.name].reshape(size, *[-1] * v.ndim) for v in plain.value_vars}
    return np.array([logp({name: a[i] for name, a in shaped.items()}) for i in range(size)])


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gaussian", {"priors": {"never": {"sigma": ci.Prior("HalfNormal", sigma=2)}}}),
        ("bernoulli", {"exclusion": False}),
        ("negative_binomial", {"exposure": "days"}),
        ("hurdle_lognormal", {}),
    ],
)
def test_the_quick_density_is_the_pymc_model_s(family, options):
    rng = np.random.default_rng(1)
    data = trial(rng, 150, family, always=0.4)
    data = data.assign(n=rng.integers(1, 4, 150), days=rng.lognormal(size=150))
    data["y"] = data.y.mask(rng.random(150) < 0.2)
    options |= {"family": family, "weights": "n", "missing": "impute"}
    model = ci.Model("y ~ assigned * x", data, received="took", **options)
    density = Density(model._spec)
    position = 0.3 * rng.normal(size=(3, density.size))
    values = {name: density.point(position)[:, at] for name, at in density.places.items()}
    jacobian = sum(c.log_slope(position[:, j]) for j, c in density.held.items())
    height, gradient = density.evaluate(position)
    assert np.ptp(height - jacobian - log_density_in_pymc(model, values)) < 1e-8

    steps = 1e-5 * np.eye(density.size)
    slopes = [(density.height(position + s) - density.height(position - s)) / 2e-5 for s in steps]
    np.testing.assert_allclose(gradient, np.transpose(slopes), atol=2e-3)


def test_the_likelihood_is_the_textbook_s(two_sided):
    data, res = two_sided
    p, x = res.outcome_model.parameter_draws.iloc[0], data.x - data.x.mean()
    line = {n: p[f"{n}[Intercept]"] + p[f"{n}[x]"] * x for n in res.outcome_model.components}
    line["complier"] += data.assigned * (p["complier[assigned]"] + p["complier[assigned:x]"] * x)
    sigma = np.where(data.assigned, p["complier[sigma[1]]"], p["complier[sigma[0]]"])
    always, never = special.expit(line["share_always"]), special.expit(line["share_never"])
    complies = (1 - always) * (1 - never) * stats.norm.pdf(data.y, line["complier"], sigma)
    others = np.where(
        data.took,
        always * stats.norm.pdf(data.y, line["always"], p["always[sigma]"]),
        (1 - always) * never * stats.norm.pdf(data.y, line["never"], p["never[sigma]"]),
    )
    expected = np.log(others + complies * (data.took == data.assigned))
    found = res.thin(1).compute_log_likelihood()["log_likelihood"]["y"][0, 0]
    np.testing.assert_allclose(found, expected)
    assert res.outcome_model.log_likelihood()[0] == pytest.approx(expected.sum())


def vitamin_a_by_importance(model, size=200_000):
    """The CACE's posterior mean and SD under the model's priors, with no Markov chain."""
    rng, exclusion = np.random.default_rng(0), model._spec.exclusion
    # Under flat priors, three risks and the share are Beta. Control's risk mixes two more.
    never, c1, n1, control = (
        rng.beta(a + 1, b + 1, size) for a, b in [(2419, 9675), (12, 9663), (34, 2385), (74, 11514)]
    )
    n0 = n1 if exclusion else rng.random(size) * control / never
    c0 = (control - never * n0) / (1 - never)
    risks = np.array([c0, c1, n0, n1, 1 - never])[:, c0 > 0]
    weights = ((1 if exclusion else control / never) / (1 - never))[c0 > 0]
    free = np.delete(risks, 3, 0) if exclusion else risks
    weights /= np.prod(free * (1 - free), axis=0)
    c0, c1, n0, n1, share = -special.logit(risks)
    betas = [c0, c1 - c0], [n0] if exclusion else [n0, n1 - n0], [share]
    for regression, beta in zip(model._spec.regressions, betas):
        prior = regression.coefficients
        standard = (np.transpose(beta) - prior.mean) @ prior.scaled_root.T
        weights *= np.exp(-np.sum(standard**2, axis=1) / 2)
    effect = 1000 * (risks[0] - risks[1])
    return np.average(effect, weights=weights), np.sqrt(np.cov(effect, aweights=weights))


@pytest.mark.parametrize("exclusion", [True, False])
def test_vitamin_a_under_the_default_priors(exclusion):
    options = {"received": "took", "weights": "n", "exclusion": exclusion}
    model = ci.Model("survived ~ assigned", VITAMIN_A, **options)
    res = model.fit(random_seed=1)
    found = 1000 * res.cace("conditional").draws
    assert_moments(found, *vitamin_a_by_importance(model), rounding=0.02)
    for effect in (res.cace(), res.cace("conditional"), res.impute(0).cace()):
        assert ("rests on the model" in effect.note) == (not exclusion)


@pytest.mark.parametrize(("exclusion", "published"), [(True, (3.23, 1.14)), (False, (2.71, 1.99))])
def test_vitamin_a_under_the_published_priors(exclusion, published):
    beta = ci.Prior("Logistic", mu=0, s=0.5)  # for a risk near 0 or 1, this is Beta(2, 2)
    by_arm = {"C(assigned)": beta}
    priors = by_arm | {"never": {"Intercept": beta} if exclusion else by_arm}
    options = {"received": "took", "weights": "n", "exclusion": exclusion, "priors": priors}
    res = ci.Model("survived ~ 0 + C(assigned)", VITAMIN_A, **options).fit(random_seed=1)
    assert_moments(1000 * res.cace("conditional").draws, *published, reference_draws=4000)


def test_counts_give_what_their_units_give(vitamin_a):
    units = VITAMIN_A.loc[VITAMIN_A.index.repeat(VITAMIN_A.n)]
    res = ci.Model("survived ~ assigned", units, received="took").fit(random_seed=1)
    assert Density(res.outcome_model.spec).rows == 6
    for ask in (
        lambda r: r.cace(),
        lambda r: r.cace("conditional"),
        lambda r: r.impute(0.5).cace(),
    ):
        assert_moments(ask(res).draws, ask(vitamin_a).mean, ask(vitamin_a).sd, 1500)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "hurdle_gamma"])
def test_each_family_recovers_the_effect(family):
    data = trial(np.random.default_rng(2), 400, family)
    model = ci.Model("y ~ assigned + x", data, received="took", family=family)
    res = model.fit(400, 4, random_seed=1).thin(100)
    for effect in (res.cace(), res.cace("conditional"), res.impute(0.5).cace()):
        assert abs(effect.mean - complier_effect(data)) < 3.5 * effect.sd


def test_both_modes_are_sampled_where_the_strata_could_swap():
    """Control holds two equal lumps, and without exclusion either could be the compliers."""
    data = pd.DataFrame({"x": np.random.default_rng(3).normal(size=50).repeat(4)})
    complies = np.arange(200) % 4 < 2
    data["assigned"] = np.arange(200) % 2
    data["took"] = data.assigned * complies
    data["y"] = 0.2 * data.x + np.where(data.assigned, 0, np.where(complies, 1, -1))
    model = ci.Model("y ~ assigned", data, received="took", exclusion=False, variance="pooled")
    effect = model.fit(random_seed=1).cace()
    assert 0.45 < effect.prob_above(0) < 0.55
    assert effect.prob_between(-0.5, 0.5) == 0

    # Chains that each stayed in one mode, as those of NUTS would, are caught.
    density = Density(model._spec)
    with np.errstate(all="ignore"):
        found = modes.find_modes(density, rng := np.random.default_rng(1))
    z = rng.normal(size=(2, 1000, density.size))
    points = density.point(np.vstack(found.centres[:, None] + z @ found.spreads))
    values = {name: points[:, at] for name, at in density.places.items()}
    run = Run(values, {"diverging": np.zeros(2000, bool)}, "pymc", Settings(1000, 2, 1))
    assert "different modes" in " ".join(fit_of(model._spec, run).problems)


@np.errstate(all="ignore")
def test_a_mode_counts_once_and_its_spread_forgets_the_first_guess(monkeypatch):
    """A climb on heavy-tailed data can stall beyond a valley, and reach the mode when resumed."""
    data = trial(np.random.default_rng(6), 400)
    density = Density(ci.Model("y ~ assigned", data, received="took")._spec)
    found, climb = modes.find_modes(density, np.random.default_rng(1)), modes._climb
    centre, spread = found.centres[0], found.spreads[0]
    again = modes._laplace(density, centre, 100 * spread)
    np.testing.assert_allclose(np.linalg.svdvals(again @ np.linalg.inv(spread)), 1, atol=0.05)

    def stalling(density, positions, spread):
        if len(positions) == 1:
            return climb(density, positions, spread)
        return np.stack([centre, centre + spread[0]]), np.array([0.0, -1.0])

    valleys = iter([True])
    is_across = modes.are_separate
    monkeypatch.setattr(modes, "_climb", stalling)
    monkeypatch.setattr(modes, "are_separate", lambda *a: next(valleys, 0) or is_across(*a))
    assert len(modes.find_modes(density, np.random.default_rng(1)).centres) == 1


def test_the_cubic_s_error_falls_with_the_rows():
    errors = []
    for size in (1000, 120_000):
        data, rng = trial(np.random.default_rng(4), size), np.random.default_rng(1)
        density = Density(ci.Model("y ~ assigned + x", data, received="took")._spec)
        with np.errstate(all="ignore"):
            found = modes.find_modes(density, rng)
        centre, spread = found.centres[0], found.spreads[0]
        trials = centre + rng.normal(size=(24, density.size)) @ spread
        errors.append(fit_cubic(density, centre, spread, rng).error(density, trials))
    assert errors[1] < 0.004 < errors[0] < 0.2


def test_a_stratum_of_tied_outcomes_has_a_posterior():
    data = trial(np.random.default_rng(5), 300)
    data["y"] = data.y.where(data.stratum == "complier", 0)
    res = ci.Model("y ~ assigned + x", data, received="took").fit(random_seed=1)
    frame = res.impute(0.5).to_frame()
    assert np.mean((frame.prob_complier > 0.5) == (data.stratum == "complier")) > 0.99


def test_multilevel_terms_reach_no_one_else_through_the_treatment(tmp_path):
    data = trial(np.random.default_rng(6), 120, always=0.3).assign(site=np.arange(120) % 6)
    data.loc[:9, "y"] = np.nan
    formula = "y ~ assigned + x + (1 + assigned | site)"
    model = ci.Model(formula, data, received="took", missing="impute")
    assert np.isfinite(
        model.pymc_model.compile_logp(mode="FAST_COMPILE")(model.pymc_model.initial_point())
    )
    for name, spec in model._spec.components.items():
        for maps in (spec.design.maps, spec.design.groupings[0].maps):
            assert np.ptp(maps, axis=0).any() == (name == "complier")
