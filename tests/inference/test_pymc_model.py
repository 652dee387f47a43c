"""`pymc_model` defines the posterior: it is an ordinary model, and our samplers draw from it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import causalimpute as ci
from causalimpute.families import NUMPY
from causalimpute.inference.coordinates import choose_coordinates, unpack
from causalimpute.inference.datatree import to_datatree
from causalimpute.inference.nuts import log_posterior, named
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
    assert set(ours.idata.posterior) == set(idata.posterior)
    for name in idata.posterior:
        np.testing.assert_allclose(theirs.idata.posterior[name], idata.posterior[name])
        assert_same_posterior(ours.idata.posterior[name], idata.posterior[name])
    assert_same_posterior(ours.impute(0.5).qte().draws, theirs.impute(0.5).qte().draws)
    assert "user" in str(theirs.summary())

    with pytest.raises(ci.CausalImputeError, match="own pymc_model"):
        ci.Model("re78 ~ treat * (age + re74)", nsw).results_from(idata)
    with pytest.raises(ci.CausalImputeError, match="other data"):
        ci.Model("re75 ~ treat * (age + educ)", nsw).results_from(idata)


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
