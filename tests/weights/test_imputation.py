"""The completed table of counted rows, against that of the expanded frame."""

import numpy as np
import pytest
from scipy import stats

import causalimpute as ci
from causalimpute.imputation import binary, tables
from tests.monte_carlo import assert_same_posterior
from tests.weights.frames import conversions, expand, scores, visitors

pytestmark = pytest.mark.filterwarnings("ignore::causalimpute.MisfitWarning")


def fit_trials(counts):
    return ci.Model("bought ~ arm", counts, trials="visitors", control="A").fit(random_seed=1)


@pytest.mark.parametrize(
    ("arms", "rho"),
    [("AB", -0.4), ("ABC", 0.6), ("ABC", 1), ("ABC", ci.Prior("Uniform", lower=0, upper=1))],
    ids=str,
)
def test_trials_are_imputed_as_visitors_are_one_by_one(arms, rho, monkeypatch):
    def estimands(res):
        imp = res.thin(400).impute(rho)
        found = (
            imp.ate(),
            imp.att(by="os"),
            imp.shares(),
            imp.contrast("B", "A" if arms == "AB" else "C"),
        )
        return [estimate.draws for estimate in found]

    counts = conversions(arms=arms)
    with monkeypatch.context() as patch:
        patch.delattr(tables.Tables, "__init__")
        counted = estimands(fit_trials(counts))
    monkeypatch.setattr(binary, "LEAST_UNITS", np.inf)
    units = ci.Model("bought ~ arm", visitors(counts), control="A").fit(random_seed=2)
    for ours, theirs in zip(counted, estimands(units)):
        assert_same_posterior(ours, theirs)


@pytest.mark.parametrize("rho", [0, 0.3, 0.9, 0.999])
def test_the_patterns_chances_are_normal_orthants(rho):
    risks = np.array([0.02, 0.3, 0.31])
    found = binary.pattern_chances(risks[None], np.array([rho]))[0]
    patterns, covariance = binary.all_patterns(3), rho + (1 - rho) * np.eye(3)
    np.testing.assert_allclose(patterns @ found, risks, atol=1e-8)
    for sign, chance in zip(np.where(patterns.T, 1, -1), found):
        normal = stats.multivariate_normal(cov=covariance * np.outer(sign, sign), seed=0)
        assert chance == pytest.approx(normal.cdf(sign * stats.norm.ppf(risks)), abs=3e-5)


CASES = {
    "light rows": ("y ~ t * x", {}, 4),
    "heavy rows": ("lost ~ t * x + (1 | site)", {"missing": "impute"}, 90),
    "counts": ("y ~ t + x", {"family": "poisson"}, 4),
    "binary, light": ("won ~ t", {}, 4),
    "binary, heavy": ("I(np.sign(lost)) ~ t", {"missing": "impute"}, 90),
}


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize(("formula", "options", "most"), CASES.values(), ids=CASES)
def test_every_estimand_sees_one_table_in_the_users_rows(formula, options, most, noise):
    data = scores(most=most, rows=120).set_axis(np.arange(120)[::-1] * 2)
    res = ci.Model(formula, data, treatment="t", weights="n", **options).fit(random_seed=1)
    imp = res.thin(5).impute(0.5, noise=noise)
    effects, n, high = imp.effects.to_numpy(), data.n.to_numpy(), (data.tier == "high").to_numpy()
    np.testing.assert_allclose(imp.ate().draws, effects @ n / n.sum(), atol=1e-6)
    within = effects @ (n * high) / (n @ high)
    np.testing.assert_allclose(imp.ate(by="tier").sel(group="high").draws, within, atol=1e-6)

    first = np.cumsum(n) - n
    by_row = imp.estimand(lambda y0, y1: np.add.reduceat(y1 - y0, first, axis=-1) / n)
    np.testing.assert_allclose(by_row.draws, effects, atol=1e-6)
    above = imp.estimand(lambda y0, y1: (y1 - y0 > 0.01).mean(axis=-1))
    np.testing.assert_allclose(imp.share_above(0.01).draws, above.draws)

    frame = imp.to_frame()
    assert frame.index.equals(data.index)
    np.testing.assert_allclose(frame.effect, effects.mean(axis=(0, 1)), atol=1e-9)
    chosen = imp.select([4, 238, 4], draws=2)
    np.testing.assert_allclose(
        chosen, imp.potential_outcomes.sel(unit=[4, 238, 4], draw=chosen.draw)
    )


@pytest.mark.parametrize(("family", "most"), [("gaussian", 70), ("negative_binomial", 8)])
def test_weights_are_imputed_as_the_expanded_frame_is(family, most):
    def estimands(data, weights, seed):
        model = ci.Model("y ~ t * x", data, weights=weights, family=family)
        imp = model.fit(400, random_seed=seed).impute(0.5)
        tail = imp.estimand(lambda y0, y1: np.mean(y1**2, axis=-1))
        return imp.ate(by="tier"), imp.share_above(), tail

    counted = scores(rows=60, most=most)
    for ours, theirs in zip(estimands(counted, "n", 1), estimands(expand(counted), None, 2)):
        assert_same_posterior(ours.draws, theirs.draws)


@pytest.mark.parametrize("scale", [1, 10**7])
def test_the_table_of_trials_counts_events_at_any_size(scale):
    counts = conversions(scale)
    counts.iloc[0, -1] = 0
    imp = fit_trials(counts).impute(0.5)
    frame = imp.to_frame()
    assert frame.index.equals(counts.index)
    assert frame.observed.tolist() == counts.bought.tolist()
    assert np.where(counts.arm == "A", frame.y0, frame.y1).tolist() == counts.bought.tolist()
    assert frame.effect.sum() / counts.visitors.sum() == pytest.approx(imp.ate().mean)
    assert len(imp.plot_units().get_yticklabels()) == len(counts)
    assert imp.plot_missing() is not None
    if scale > 1:
        with pytest.raises(ci.CausalImputeError, match="one by one"):
            imp.estimand(lambda y0, y1: y1.mean(axis=-1))


def test_binary_quantile_effects_are_the_tables_and_need_no_unit():
    imp = fit_trials(conversions()).thin(50).impute(0.3)
    levels = np.linspace(0.7, 0.8, 41)
    by_units = imp.estimand(
        lambda y0, y1: (np.quantile(y1, levels, 1) - np.quantile(y0, levels, 1)).T
    )
    np.testing.assert_allclose(imp.qte(levels).values, by_units.values, atol=1e-9)
    assert by_units.values.any()

    huge = fit_trials(conversions(10**8)).impute(1)  # past the 32 bits of some of SciPy's functions
    assert huge.qte([0.5, 0.79], by="os").sel(os="ios").mean.tolist() == [0, 1]
