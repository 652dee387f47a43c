"""Every continuous PyMC distribution, as a prior, means one thing everywhere and in any units."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import causalimpute as ci
from causalimpute import priors
from causalimpute.inference.prior_draws import draw_prior
from tests.monte_carlo import assert_moments

Prior = ci.Prior


def catalogue(s):
    """Parameters that put mass near `s`, where the family has a scale, and SciPy's equivalent."""
    return {
        "AsymmetricLaplace": ({"kappa": 2, "mu": s, "b": 1 / s}, stats.laplace_asymmetric(2, s, s)),
        "Beta": ({"alpha": 2, "beta": 3}, stats.beta(2, 3)),
        "Cauchy": ({"alpha": s, "beta": s}, stats.cauchy(s, s)),
        "ChiSquared": ({"nu": 3}, stats.chi2(3)),
        "ExGaussian": ({"mu": 0, "sigma": s, "nu": s}, stats.exponnorm(1, 0, s)),
        "Exponential": ({"lam": 1 / s}, stats.expon(0, s)),
        "Gamma": ({"mu": s, "sigma": s / 2}, stats.gamma(4, 0, s / 4)),
        "Gumbel": ({"mu": 0, "beta": s}, stats.gumbel_r(0, s)),
        "HalfCauchy": ({"beta": s}, stats.halfcauchy(0, s)),
        "HalfNormal": ({"sigma": s}, stats.halfnorm(0, s)),
        "HalfStudentT": ({"nu": 1, "sigma": s}, stats.halfcauchy(0, s)),
        "InverseGamma": ({"alpha": 0.001, "beta": 0.001 * s}, stats.invgamma(0.001, 0, 0.001 * s)),
        "Kumaraswamy": ({"a": 1, "b": 3}, stats.beta(1, 3)),
        "Laplace": ({"mu": 0, "b": s}, stats.laplace(0, s)),
        "LogNormal": ({"mu": np.log(s), "sigma": 1}, stats.lognorm(1, 0, s)),
        "Logistic": ({"mu": 0, "s": s}, stats.logistic(0, s)),
        "LogitNormal": ({"mu": 0, "sigma": 1}, stats.johnsonsb(0, 1)),
        "Moyal": ({"mu": 0, "sigma": s}, stats.moyal(0, s)),
        "Normal": ({"mu": 0, "tau": s**-2}, stats.norm(0, s)),
        "Pareto": ({"alpha": 2, "m": s}, stats.pareto(2, 0, s)),
        "Rice": ({"nu": s, "sigma": s}, stats.rice(1, 0, s)),
        "SkewNormal": ({"mu": 0, "sigma": s, "alpha": 2}, stats.skewnorm(2, 0, s)),
        "SkewStudentT": ({"a": 3, "b": 2, "mu": 0, "sigma": s}, stats.jf_skew_t(3, 2, 0, s)),
        "StudentT": ({"nu": 3, "sigma": s}, stats.t(3, 0, s)),
        "Triangular": ({"lower": -s, "c": s, "upper": 3 * s}, stats.triang(0.5, -s, 4 * s)),
        "TruncatedNormal": ({"mu": 0, "sigma": s}, stats.norm(0, s)),
        "Uniform": ({"lower": -s, "upper": 2 * s}, stats.uniform(-s, 3 * s)),
        "VonMises": ({"mu": 0, "kappa": 2}, stats.vonmises_line(2)),
        "Wald": ({"mu": s, "lam": s, "alpha": s / 2}, stats.wald(s / 2, s)),
        "Weibull": ({"alpha": 2, "beta": s}, stats.weibull_min(2, 0, s)),
    }


def test_the_catalogue_is_whole_and_the_rest_are_refused(nsw):
    rest = set(pm.distributions.continuous.__all__) - {*catalogue(1), "Flat", "HalfFlat"}
    assert rest == {"Interpolated", "PolyaGamma"}
    for name in rest:
        with pytest.raises(ci.CausalImputeError, match=name):
            ci.Model("re78 ~ treat", nsw, priors={"sigma": Prior(name)})


@pytest.mark.parametrize("name", catalogue(1))
def test_on_a_scale_in_any_units(name):
    """The samplers' density and support, the direct sampler's draws, and the PyMC model."""
    for s in (1e-6, 1e6):
        params, theirs = catalogue(s)[name]
        prior = priors.checked(Prior(name, **params), "")
        np.testing.assert_allclose(priors.support(prior), theirs.support())
        unit = s if params != catalogue(1)[name][0] else 0.4
        y = unit * np.random.default_rng(0).standard_normal(8)
        data = pd.DataFrame({"y": y, "t": np.arange(8) % 2})
        given = {"Intercept": Prior("Flat"), "t": Prior("Flat"), "sigma": prior}
        model = ci.Model("y ~ t", data, variance="pooled", priors=given)

        lower, upper = np.clip(theirs.support(), unit / 100, unit * 100)
        sigma = np.geomspace(lower, upper, 8001)[1::2]
        squares = 4 * data.groupby("t").y.var(ddof=0).sum()
        with np.errstate(all="ignore"):
            mass = special.softmax(
                theirs.logpdf(sigma) - 5 * np.log(sigma) - squares / 2 / sigma**2
            )
        mean = mass @ np.log(sigma)
        draws = np.log(model.fit(2000, 1, random_seed=1).sigma.values).reshape(2, -1)
        assert_moments(draws, mean, np.sqrt(mass @ (np.log(sigma) - mean) ** 2))

        at = np.exp(np.quantile(draws, [0.01, 0.5, 0.99]))
        np.testing.assert_allclose(priors.log_density(prior, at), theirs.logpdf(at), atol=1e-6)
    graph = model.pymc_model
    found = pm.logp(graph["sigma"], at).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(found, theirs.logpdf(at) - theirs.logsf(0), atol=0.01)


def test_a_prior_without_a_cdf_is_drawn_from_above_its_bound(nsw):
    model = ci.Model("re78 ~ treat", nsw, priors={"sigma": Prior("SkewNormal", alpha=-1, sigma=9)})
    theirs, drawn = stats.skewnorm(-1, 0, 9), draw_prior(model._spec, 500, 1).run.values["sigma"]
    assert stats.kstest(drawn.ravel(), lambda x: 1 - theirs.sf(x) / theirs.sf(0)).pvalue > 1e-4


def test_correlations_have_pymcs_lkj_prior():
    data = ci.simulate(60, random_seed=0)
    data[["a", "b"]] = np.random.default_rng(0).standard_normal((60, 2))
    model = ci.Model("y ~ treat + (1 + treat + a + b | g)", data.assign(g=np.arange(60) % 5))
    ours = draw_prior(model._spec, 1000, seed=1).parameter_draws.filter(like="cor(").to_numpy()
    lkj = pm.LKJCholeskyCov.dist(
        n=4, eta=2, sd_dist=pm.Exponential.dist(1), compute_corr=False, size=1000
    )
    theirs = np.zeros((1000, 4, 4))
    theirs[:, *np.tril_indices(4)] = pm.draw(lkj, random_seed=1, mode="FAST_COMPILE")
    theirs /= np.linalg.norm(theirs, axis=2, keepdims=True)
    theirs, lower = theirs @ theirs.mT, np.tril_indices(4, -1)
    for mine, pymcs in zip(ours.T, theirs[:, *lower].T):
        assert stats.ks_2samp(mine, pymcs).pvalue > 1e-4
    matrices = np.tile(np.eye(4), (1000, 1, 1))
    matrices[:, *lower] = matrices[:, *lower[::-1]] = ours
    # The determinant is the sufficient statistic for the shape.
    assert stats.ks_2samp(np.linalg.det(matrices), np.linalg.det(theirs)).pvalue > 1e-4
