import tracemalloc

import arviz_stats
import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import causalimpute as ci
from causalimpute.checks.loo import loo


def fit(formula, data, draws=250, **options):
    return ci.Model(formula, data, **options).fit(draws, random_seed=1)


@pytest.fixture(scope="module")
def data():
    return ci.simulate(120, covariates=1, slope=0.4, random_seed=1)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # from the reference
def test_the_table_is_that_of_arviz_with_each_effect(data):
    fits = {"plain": fit("y ~ treat", data), "adjusted": fit("y ~ treat + x1", data)}
    ours = ci.compare(fits).to_frame().set_index("model")
    elpds = {
        name: arviz_stats.loo(res.compute_log_likelihood(), pointwise=True, reff=1.0)
        for name, res in fits.items()
    }
    theirs = arviz_stats.compare(elpds, round_to="none")
    assert ours.index.tolist() == theirs.index.tolist() == ["adjusted", "plain"]
    columns = ["rank", "elpd", "se", "p", "elpd_diff", "dse", "weight"]
    np.testing.assert_allclose(ours[columns], theirs[columns], atol=1e-3)
    assert ours["high_k"].to_dict() == {n: (e.pareto_k > e.good_k).sum() for n, e in elpds.items()}
    assert ours.loc["plain", "effect"] == pytest.approx(fits["plain"].ate().mean)


@pytest.mark.parametrize("size", [120, 30_000])
def test_matches_exact_leave_one_out_in_bounded_memory(size):
    """Under flat priors, a left-out unit's predictive distribution is a t."""
    data = ci.simulate(size, covariates=1, random_seed=1)
    influence = smf.ols("y ~ treat + x1", data).fit().get_influence()
    left, dof = 1 - influence.hat_matrix_diag, size - 4
    variance = (np.sum(influence.resid**2) - influence.resid**2 / left) / dof
    exact = stats.t.logpdf(influence.resid / left, dof, scale=np.sqrt(variance / left))
    res = fit("y ~ treat + x1", data, 1000, priors="flat", variance="pooled")
    tracemalloc.start()
    found = loo(res.outcome_model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The sum's Monte Carlo error is that of the mean log likelihood: sqrt(parameters / 2 / draws).
    assert found.elpd.sum() == pytest.approx(exact.sum(), abs=4 * np.sqrt(2 / found.draws))
    np.testing.assert_allclose(found.elpd, exact, atol=0.05)
    assert peak < 150e6  # the whole log likelihood would take 960 MB


@pytest.mark.parametrize("family", ["student_t", "lognormal", "hurdle_gamma", "poisson"])
def test_the_true_family_beats_a_gaussian_model(fitted, family):
    true = fitted(family)
    other = fit("y ~ treat", true.data, 50, family="gaussian")
    found = ci.compare({"other": other, "true": true.res.thin(50)})
    assert found.to_frame()["model"].tolist() == ["true", "other"]
    mixed = family in ("hurdle_gamma", "poisson")
    assert ("score the outcomes differently" in repr(found)) == mixed


def test_several_arms_groups_and_missing_outcomes(trial):
    dropped = fit("y ~ arm + x", trial.data, treatment="arm", missing="drop")
    found = ci.compare({"<b>$a^$": dropped, 2: trial.res.thin(250)})
    frame = found.to_frame()
    assert frame["model"].tolist() == [2, 2, "<b>$a^$", "<b>$a^$"]
    assert frame["contrast"].tolist() == ["a vs control", "b vs control"] * 2
    assert "&lt;b&gt;$a^$" in found._repr_html_()
    assert "No comparison can choose rho" in repr(found)
    found.plot().canvas.draw()


def test_an_outlier_is_reported_and_breaks_nothing():
    data = ci.simulate(5000, covariates=1, random_seed=1)
    data.loc[0, "y"] = 1e4
    found = ci.compare({"a": fit("y ~ treat", data), "b": fit("y ~ treat + x1", data)})
    frame = found.to_frame()
    assert frame["high_k"].tolist() == [1, 1]
    assert np.isfinite(frame[["elpd", "p", "dse"]]).all(axis=None)
    assert frame["weight"].sum() == pytest.approx(1)
    assert "Pareto k" in repr(found)


def test_refusals(data):
    data = data.assign(y=np.exp(data.y))
    res = fit("y ~ treat", data)
    for other, message in [
        (fit("y ~ treat", data[1:]), r"different rows \(120 and 119"),
        (fit("y ~ treat", data[::-1]), "one order"),
        (fit("np.log(y) ~ treat", data), "different outcomes.*lognormal"),
        (fit("y ~ treat", data.assign(y=data.y / 1000)), "different outcomes"),
        (res.impute(0.5), "choose rho"),
        (ci.Model("y ~ treat", data), "got Model"),
        (res.thin(5), "at least 100 draws"),
    ]:
        with pytest.raises(ci.CausalImputeError, match=message):
            ci.compare({"one": res, "other": other})
    for models in ({"one": res}, [res, res]):
        with pytest.raises(ci.CausalImputeError, match="two or more"):
            ci.compare(models)
