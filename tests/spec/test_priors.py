import numpy as np
import pandas as pd
import pymc as pm
import pytest

import causalimpute as ci
from causalimpute import priors

Prior = ci.Prior
FORMULA = "re78 ~ treat * (age + C(married))"


def in_force(model):
    return model._report().tables["Parameter"]["prior"]


def test_the_particular_key_wins_in_any_order(nsw):
    given = {
        "age:treat": Prior("Normal", sigma=1),
        "C(married)": Prior("Laplace", mu=0, b=2),
        "slopes": Prior("Normal", sigma=3),
        "sigma[1]": Prior("HalfNormal", sigma=4),
        "sigma": Prior("Normal", sigma=5),
    }
    shown = in_force(ci.Model(FORMULA, nsw, priors=given))
    assert shown.equals(in_force(ci.Model(FORMULA, nsw, priors=dict(reversed(given.items())))))
    assert list(shown)[2:] == [
        "Normal(sigma=3)",
        "Laplace(mu=0, b=2)",
        "Normal(sigma=1)",
        "Normal(sigma=3)",
        "Normal(sigma=5), above 0",
        "HalfNormal(sigma=4)",
    ]
    assert shown["treat"].endswith("default")


def test_slopes_yield_to_a_term_of_the_same_size(nsw):
    given = {"age": Prior("Normal", sigma=1), "slopes": Prior("Normal", sigma=3)}
    assert in_force(ci.Model("re78 ~ treat + age", nsw, priors=given))["age"] == "Normal(sigma=1)"


def test_defaults_scale_with_the_data(nsw):
    by_arm = nsw.groupby("treat").re78
    unit = np.sqrt(by_arm.var(ddof=0).mean() + by_arm.mean().var(ddof=0))
    draws = pm.draw(
        ci.Model("re78 ~ treat", nsw).pymc_model["beta"], 20_000, 1, mode="FAST_COMPILE"
    )
    arm_means = draws.cumsum(axis=1) - by_arm.mean().mean()
    np.testing.assert_allclose(
        arm_means.T @ arm_means / 20_000 / (2.5 * unit) ** 2, np.eye(2), atol=0.045
    )


def test_a_prior_on_the_treatment_is_one_on_the_average_effect(nsw):
    res = ci.Model(FORMULA, nsw, priors={"treat": Prior("Normal", mu=0, sigma=100)}).fit(
        random_seed=1
    )
    assert abs(res.ate("conditional").mean) < 60


def test_a_column_named_like_our_keys(nsw):
    data, prior = nsw.rename(columns={"age": "sigma"}), Prior("HalfNormal", sigma=7)
    with pytest.raises(ci.CausalImputeError, match="<sigma>"):
        ci.Model("re78 ~ treat + sigma", data, priors={"sigma": prior})
    for key, row in [("`sigma`", "sigma"), ("<sigma>", "sigma[0]")]:
        shown = in_force(ci.Model("re78 ~ treat + sigma", data, priors={key: prior}))
        assert shown[row] == repr(prior)
    pooled = ci.Model("re78 ~ treat + sigma", data, variance="pooled")
    assert len(in_force(pooled)) == len(pooled.fit().summary().tables["Parameter"]) == 4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"treatt": Prior("Normal")}, "Did you mean 'treat'.*'slopes'"),
        ({"treat": Prior("Nromal")}, "Did you mean 'Normal'"),
        ({"treat": Prior("Poisson", mu=1)}, "continuous"),
        ({"treat": Prior("Normal", sd=1)}, "Valid: .*'sigma'"),
        ({"treat": Prior("Normal", sigma=-1)}, "positive"),
        ({"treat": Prior("Gamma", alpha=-1, beta=1)}, "Gamma"),
        ({"treat": Prior("StudentT")}, "nu"),
        ({"treat": Prior("Normal", sigma="1")}, "number"),
        ({"treat": 500}, "must be a Prior"),
        ({"sigma": Prior("Uniform", lower=-2, upper=-1)}, "no mass"),
        ({"hurdle": {}}, "Unknown prior key"),
        ("flatt", '"flat"'),
    ],
)
def test_mistakes_are_explained(nsw, given, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model(FORMULA, nsw, priors=given)


@pytest.mark.parametrize(
    "prior",
    [
        Prior("Normal", mu=1, tau=4),
        Prior("HalfNormal", sigma=3),
        Prior("Exponential", lam=2),
        Prior("Exponential"),
        Prior("Gamma", alpha=2.5, beta=0.1),
    ],
)
def test_our_own_densities_are_pymcs(prior):
    x = np.array([-1.0, 0.5, 4.0])
    expected = pm.logp(getattr(pm, prior.name).dist(**prior.params), x).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(
        priors.log_density(priors.checked(prior, ""), x), expected, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("prior", "ends"),
    [
        (Prior("Beta", alpha=2, beta=3), (0, 1)),
        (Prior("Cauchy", alpha=0, beta=1), (-np.inf, np.inf)),
        (Prior("TruncatedNormal", mu=0, sigma=1, upper=2), (-np.inf, 2)),
        (Prior("Pareto", alpha=2, m=3), (3, np.inf)),
        (Prior("Triangular", lower=-1, c=0, upper=4), (-1, 4)),
        (Prior("InverseGamma", alpha=1, beta=0.01), (0, np.inf)),
        (Prior("HalfFlat"), (0, np.inf)),
    ],
)
def test_supports(prior, ends):
    assert priors.support(priors.checked(prior, "")) == ends


@pytest.mark.parametrize("columns", [2, 30])
@pytest.mark.parametrize(("family", "slopes"), [("bernoulli", 1.8), ("poisson", 1.0)])
def test_on_a_link_the_default_does_not_widen_with_the_columns(family, slopes, columns):
    x = np.random.default_rng(0).standard_normal((400, columns))
    data = pd.DataFrame(x).add_prefix("x").assign(t=np.arange(400) % 2, y=(x[:, 0] > 1) * 1)
    formula = f"y ~ t * ({' + '.join(data.columns[:columns])})"
    (regression,) = ci.Model(formula, data, treatment="t", family=family)._spec.regressions
    spread = np.linalg.solve(regression.coefficients.root.T, regression.matrix().T)
    assert np.sum(spread**2, axis=0).mean() == pytest.approx(2.5**2 + slopes**2)


@pytest.mark.filterwarnings("ignore::causalimpute.CausalImputeWarning")
def test_idle_covariates_do_not_inflate_the_effect_on_a_rare_event():
    """Risks of 2% and 4%. A prior that widened with the columns would add 0.012."""
    rng, t, gaps = np.random.default_rng(0), (np.arange(600) < 100) * 1, []
    for _ in range(12):
        data = pd.DataFrame(rng.standard_normal((600, 8))).add_prefix("x")
        formula = f"y ~ t * ({' + '.join(data)})"
        data = data.assign(t=t, y=rng.random(600) < 0.02 + 0.02 * t)
        res = ci.Model(formula, data, treatment="t").fit(250, random_seed=1)
        gaps.append(res.ate("conditional").mean - data.groupby("t").y.mean().diff()[1])
    assert abs(np.mean(gaps)) < 0.008  # the slopes' noise leaves 0.004, and the error is 0.001


def test_the_default_hurdle_expects_earnings_of_a_plausible_size(nsw):
    formula = "re78 ~ treat * (age + educ + black + hisp + married + nodegr + re74 + re75)"
    implied = ci.Model(formula, nsw, family="hurdle_lognormal").prior_predictive(random_seed=1)
    median, upper = np.quantile(implied.arm_means.values, [0.5, 0.975]) / nsw.re78.mean()
    assert 1 / 3 < median < 3
    assert upper < 1000


def test_nearly_collinear_columns_leave_the_prior_of_the_effect_as_it_was(nsw):
    noise = np.random.default_rng(0).standard_normal(len(nsw))
    sds = [
        ci.Model("re78 ~ treat * (age + z)", nsw.assign(z=nsw.age + size * noise))
        .prior_predictive(random_seed=1)
        .ate.sd
        for size in (1e-7, 1)
    ]
    assert sds[0] == pytest.approx(sds[1], rel=4.5 / np.sqrt(2000))


def test_a_fit_knows_whether_we_chose_its_family(nsw, tmp_path):
    for family in (None, "gaussian"):
        ci.Model("re78 ~ treat", nsw, family=family).fit(random_seed=1).save(tmp_path / "fit.nc")
        assert ci.load(tmp_path / "fit.nc").outcome_model.family_is_default == (family is None)


@pytest.mark.parametrize("formula", ["bought ~ treat * os", "bought ~ treat + os"])
def test_a_rare_level_with_no_events_may_still_have_some(formula):
    """No event in 40 units leaves risks of 1% well within reach, however many others there are."""
    counts = pd.DataFrame({"treat": [0, 1] * 3, "visitors": [300_000] * 4 + [40] * 2})
    counts["bought"], uppers = [9000, 9500, 12_000, 12_300, 0, 0], []
    for rare in ("a", "z"):  # as the reference level, and not
        data = counts.assign(os=np.repeat(["ios", "web", rare], 2))
        res = ci.Model(formula, data, trials="visitors").fit(random_seed=1)
        uppers.append(res.arm_means(by="os").sel(os=rare, arm=0).interval()[1])
        assert np.isfinite(res.lift(by="os").median).all()
    assert 0.008 < uppers[0] < 0.09  # Clopper and Pearson's limit for 0 in 40 is 0.088
    assert uppers[0] == pytest.approx(uppers[1], rel=0.3)
