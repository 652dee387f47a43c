"""`pymc_model` defines the posterior: it is an ordinary model, and our samplers draw from it."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import causalimpute as ci
from causalimpute.families import NUMPY
from causalimpute.inference.coordinates import choose_coordinates, unpack
from causalimpute.inference.datatree import to_datatree
from causalimpute.inference.nuts import log_posterior, named
from causalimpute.inference.prior_draws import draw_prior
from causalimpute.inference.pymc_priors import Whitening
from causalimpute.posterior import Posterior, Run, Settings
from tests.experiments import FAMILIES, experiment
from tests.monte_carlo import assert_same_posterior

Prior = ci.Prior
MIXED = {
    "treat": Prior("HalfNormal", sigma=2),
    "x": Prior("StudentT", nu=3, sigma=1),
    "treat:x": Prior("Uniform", lower=-1, upper=2),
    "sigma[0]": Prior("Normal", mu=1, sigma=2),
    "sigma[1]": Prior("Uniform", lower=0.1, upper=3),
}
QUICK = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
CASES = [(f, "y ~ treat * x", {}) for f in FAMILIES] + [
    ("gaussian", "y ~ treat * x", {"priors": MIXED}),
    ("gaussian", "y ~ treat * x", {"priors": "flat", "variance": "pooled"}),
    ("gaussian", "y ~ treat * x", {"priors": {"x": Prior("Normal", mu=1)}, "center": False}),
    ("gaussian", "y ~ treat + (1 + treat + x | g) + (1 | h)", {}),
    ("gamma", "y ~ treat + (1 + x | whole)", {"priors": {"sd(x | whole)": Prior("HalfNormal")}}),
    ("poisson", "y ~ treat + (1 + x | g)", {"exposure": "days"}),
]


def test_pm_sample_and_results_from(nsw):
    model = ci.Model(
        "re78 ~ treat * (age + educ)", nsw, priors={"treat": Prior("Normal", sigma=900)}
    )
    with model.pymc_model:
        idata = pm.sample(2000, tune=500, chains=4, random_seed=1, progressbar=False)
        prior = pm.sample_prior_predictive(
            20, random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"}
        )
    assert prior.prior_predictive["y"].dims == ("chain", "draw", "unit")
    assert "beta" in pm.model_to_graphviz(model.pymc_model).source
    theirs, ours = model.results_from(idata), model.fit(2000, random_seed=1)
    assert set(ours.idata.posterior) == {*idata.posterior, "ate"}
    for name in idata.posterior:
        np.testing.assert_allclose(theirs.idata.posterior[name], idata.posterior[name])
        assert_same_posterior(ours.idata.posterior[name], idata.posterior[name])
    assert_same_posterior(ours.impute(0.5).qte().draws, theirs.impute(0.5).qte().draws)
    assert theirs.sampler == "user"
    assert not theirs.outcome_model.changed_model

    with pytest.raises(ci.CausalImputeError, match="own pymc_model"):
        ci.Model("re78 ~ treat * (age + re74)", nsw).results_from(idata)
    with pytest.raises(ci.CausalImputeError, match="other data"):
        ci.Model("re75 ~ treat * (age + educ)", nsw).results_from(idata)


def sample_uncompiled(graph, near, draws):
    """`pm.sample`, with nothing to compile or tune: the draws `near` shape its steps.

    They make it efficient, and cannot change the distribution that it draws from.
    """
    free = graph.free_RVs
    forward = [graph.rvs_to_transforms[rv].forward(rv, *rv.owner.inputs).ravel() for rv in free]
    unconstrain = pytensor.function(free, pt.concatenate(forward), "FAST_COMPILE")
    points = [[near[rv.name].values[0, i] for rv in free] for i in range(200)]
    shape = np.cov([unconstrain(*point) for point in points], rowvar=False)
    with graph:
        step = pm.HamiltonianMC(
            scaling=shape,
            is_cov=True,
            step_scale=0.9,
            path_length=1.6,
            adapt_step_size=False,
            **QUICK,
        )
        start = {rv.name: value for rv, value in zip(free, points[0])}
        options = {"random_seed": 1, "quiet": True, "compute_convergence_checks": False}
        return pm.sample(draws, tune=0, chains=1, step=step, initvals=start, **options, **QUICK)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_sampler_draws_what_pm_sample_does(family):
    model = ci.Model("y ~ treat * x", experiment(family, n=80), family=family)
    ours = [model.fit(sampler=s, random_seed=1) for s in ("auto", "nuts")]
    assert set(ours[0].sampler.split(" + ")) <= {"direct", "glm"}
    theirs = sample_uncompiled(model.pymc_model, ours[0].idata.posterior, 300).posterior
    for res in ours:
        for name in theirs:
            assert_same_posterior(res.idata.posterior[name], theirs[name])


@pytest.mark.filterwarnings("ignore::causalimpute.ConvergenceWarning")
def test_added_evidence_is_noticed_and_another_likelihood_is_refused(tmp_path):
    data = experiment("gaussian", n=40)
    model = ci.Model("y ~ treat", data)
    graph, near = model.pymc_model, model.fit(random_seed=1).idata.posterior
    before = sample_uncompiled(graph, near, 10)
    pm.Potential("review", -((graph["beta"][1] - 1) ** 2), model=graph)
    after = sample_uncompiled(graph, near, 10)
    assert not model.results_from(before).outcome_model.changed_model
    model.results_from(after).thin(5).save(tmp_path / "fit.nc")
    assert ci.load(tmp_path / "fit.nc").outcome_model.changed_model

    # The same names and data, but a Laplace likelihood: only the recorded density shows it.
    with pm.Model(coords=graph.coords) as other:
        beta = pm.Normal("beta", dims="coef", transform=Whitening(np.ones(2), elementwise=True))
        scale = pm.HalfNormal("sigma", dims="arm")[data.treat.to_numpy()]
        pm.Laplace("y", beta[0] + beta[1] * data.treat.to_numpy(), scale, observed=data.y)
    with pytest.raises(ci.CausalImputeError, match="another likelihood.*from_pymc"):
        ci.Model("y ~ treat", data).results_from(sample_uncompiled(other, near, 10))

    extra = after.copy()
    extra["posterior"]["kappa"] = extra["posterior"]["sigma"]
    with pytest.raises(ci.CausalImputeError, match="'kappa'.*from_pymc"):
        model.results_from(extra)
    pm.set_data({"assigned": 1 - data.treat.to_numpy()}, model=graph)
    with pytest.raises(ci.CausalImputeError, match="likelihood or its data.*from_pymc"):
        model.results_from(sample_uncompiled(graph, near, 10))
    with graph:
        pm.Laplace("again", graph["beta"][0], 1, observed=data.y)
    with pytest.raises(ci.CausalImputeError, match="'again'.*from_pymc"):
        model.results_from(sample_uncompiled(graph, near, 10))


def test_any_labels_serve_as_coordinates():
    data = experiment("gaussian", n=60).assign(a=np.arange(60) % 2, b=np.arange(60) % 3)
    data = data.assign(
        bin=pd.cut(data.x, 4), day=pd.Timestamp(0, tz="UTC") + pd.to_timedelta(data.b, "D")
    )
    data.index = pd.MultiIndex.from_product([list("abcdef"), pd.date_range("2020", periods=10)])
    model = ci.Model("y ~ treat + (1 | a:b) + (1 | bin) + (1 | day)", data)
    for labels in model.pymc_model.coords.values():
        assert {type(label) for label in labels} in ({str}, {int})
    idata = to_datatree(draw_prior(model._spec, 10, seed=1))
    assert "group1_effect[0:2, Intercept]" in az.summary(idata, kind="stats").index
    with model.pymc_model:
        predicted = pm.sample_posterior_predictive(idata, progressbar=False, **QUICK)
    assert predicted.posterior_predictive["y"].shape == (1, 10, 60)


@pytest.mark.parametrize(("family", "formula", "options"), CASES)
def test_nuts_density_is_the_pymc_models(family, formula, options):
    """At random points they differ by a constant, once a numerical Jacobian is allowed for."""
    data = experiment(family, n=80).assign(g=np.arange(80) % 4, h=np.arange(80) // 27, days=2.0)
    data["whole"] = 2 * data.h + data.treat
    model = ci.Model(formula, data, family=family, **options)
    spec, graph, rng = model._spec, model.pymc_model, np.random.default_rng(0)
    parts = [(r, *choose_coordinates(r)) for r in spec.regressions]
    ends = np.cumsum([r.size for r in spec.regressions])

    def variables(points):
        values = {}
        for (regression, layout, arrays), z in zip(parts, np.split(points, ends[:-1], axis=1)):
            for name, value in named(regression, unpack(z, layout, arrays, NUMPY)[0]).items():
                values[regression.part.prefix + name] = value
        tree = to_datatree(Posterior(spec, Run(values, {}, "", Settings(len(points), 1, 0))))
        return [tree.posterior[rv.name].values[0] for rv in graph.free_RVs]

    z = pt.dvector()
    density = sum(
        log_posterior(
            z[end - r.size : end],
            layout,
            r.part.likelihood,
            {k: pt.as_tensor(v) for k, v in arrays.items()},
            pt,
        )
        for (r, layout, arrays), end in zip(parts, ends)
    )
    ours = pytensor.function([z], density, mode="FAST_COMPILE")
    plain = pm.model.transform.conditioning.remove_value_transforms(graph)
    theirs = plain.compile_logp(mode="FAST_COMPILE")
    differences = []
    for point in rng.standard_normal((4, ends[-1])):
        steps = 1e-5 * np.eye(len(point))
        values = variables(np.vstack([point, point + steps, point - steps]))
        flat = np.hstack([v.reshape(len(v), -1) for v in values])[1:]
        jacobian = np.linalg.slogdet(np.subtract(*np.split(flat, 2)))[1]
        expected = theirs({rv.name: v[0] for rv, v in zip(graph.free_RVs, values)})
        differences.append(ours(point) - expected - jacobian)
    assert np.ptp(differences) < 1e-4
