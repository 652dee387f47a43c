"""The routes to ArviZ's plots that the manual gives."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import causalimpute as ci

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # ArviZ's own use of xarray


@pytest.fixture(scope="module")
def res():
    priors = {"ate": ci.Prior("Normal", mu=500, sigma=1000)}
    model = ci.Model("re78 ~ treat * age", ci.load_dataset("nsw"), priors=priors)
    return model.fit(250, random_seed=1)


def test_the_posterior_and_trace_of_the_effect(res):
    np.testing.assert_array_equal(res.idata.posterior["ate"], res.ate().draws)
    for plot in (az.plot_dist, az.plot_trace):
        assert plot(res.idata, var_names=["ate"]).viz["figure"].item().axes[0].lines
    assert res.model.results_from(res.idata).params.equals(res.params)


def test_the_prior_beside_the_posterior(res):
    tree = res.compute_prior()
    assert stats.kstest(tree.prior["ate"].values.ravel(), stats.norm(500, 1000).cdf).pvalue > 0.001
    figure = az.plot_prior_posterior(tree, var_names=["ate"]).viz["figure"].item()
    spans = sorted(np.ptp(line.get_xdata()) for line in figure.axes[0].lines)
    assert spans[-1] > 1.3 * spans[-2]


def test_replicated_outcomes_have_each_arms_mean_and_sd(res, nsw):
    tree = res.compute_posterior_predictive()
    for _, y in nsw.groupby("treat").re78:
        replicated = tree.posterior_predictive["y"].sel(unit=y.index)
        assert replicated.mean() == pytest.approx(y.mean(), abs=y.sem())
        assert replicated.std() == pytest.approx(y.std(), rel=0.03)
    assert az.plot_ppc_dist(tree, num_samples=5).viz["figure"].item().axes[0].lines


def test_several_arms_and_counts(nsw):
    data = nsw.assign(arm=np.arange(445) % 3, n=2)
    res = ci.Model("re78 ~ arm", data, control=0, weights="n").fit(100, random_seed=1)
    assert res.idata.posterior["ate"].treated_arm.values.tolist() == [1, 2]
    with pytest.raises(ci.CausalImputeError, match="check"):
        res.compute_posterior_predictive()
