import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import causalimpute as ci
from causalimpute.imputation.quantiles import row_quantiles

Prior = ci.Prior


@pytest.fixture(scope="module")
def data():
    frame = ci.simulate(60, sigma=(1, 2), covariates=1, interaction=0.5, random_seed=0)
    return frame.set_axis([f"u{i}" for i in range(60)])


@pytest.fixture(scope="module")
def res(data):
    return ci.Model("y ~ treat * x1", data, center=False).fit(random_seed=1)


@pytest.fixture(scope="module")
def large():
    """Several chunks of units in each arm, and several blocks of draws."""
    data = ci.simulate(9000, sigma=(1, 2), covariates=1, random_seed=0)
    return data, ci.Model("y ~ treat * x1", data).fit(25, random_seed=1)


@pytest.mark.parametrize("rho", [-1, -0.6, 0, 0.5, 0.999, 1])
def test_imputations_follow_the_bivariate_normal_conditional(data, res, rho):
    b, sigma = (res.idata.posterior[name].values.reshape(4000, -1) for name in ("beta", "sigma"))
    t, x = data.treat.values, data.x1.values
    own, other = (b @ [np.ones(60), arm, x, arm * x] for arm in (t, 1 - t))
    mean = other + rho * sigma[:, 1 - t] / sigma[:, t] * (data.y.values - own)
    for noise in (False, True):
        imp = res.impute(rho, noise=noise)
        assert (np.where(t, imp.y1, imp.y0) == data.y.values).all()
        error = (np.where(t, imp.y0, imp.y1).reshape(4000, 60) - mean) / sigma[:, 1 - t]
        if not noise or abs(rho) == 1:
            np.testing.assert_allclose(error, 0, atol=1e-10)
            continue
        error /= np.sqrt(1 - rho**2)
        # Independent standard normals, although they were drawn given their sum.
        assert np.abs(error.mean(axis=0)).max() < 4.5 / np.sqrt(4000)
        assert abs(error.var() - 1) < 4.5 * np.sqrt(2 / error.size)
        assert abs(error.sum(axis=1).var() / 60 - 1) < 4.5 * np.sqrt(2 / 4000)


def test_all_estimands_come_from_the_same_tables(large):
    data, res = large
    imp, treated = res.impute(0.3), data.treat.values == 1
    y0, y1, effects = imp.y0.values, imp.y1.values, imp.effects.values
    q = [0, 0.1, 0.5, 0.5001, 1]
    pairs = [
        (imp.ate(), effects.mean(-1)),
        (imp.att(), effects[..., treated].mean(-1)),
        (imp.atc(), effects[..., ~treated].mean(-1)),
        (imp.qte(q), np.moveaxis(np.quantile(y1, q, axis=-1) - np.quantile(y0, q, axis=-1), 0, -1)),
        (imp.qte(0.5), np.median(y1, axis=-1) - np.median(y0, axis=-1)),
        (imp.share_above(1), (effects > 1).mean(-1)),
        (imp.estimand(lambda a, b: (b - a) @ data.x1.values), effects @ data.x1.values),
        (imp.estimand(lambda a, b: b[..., :3]), y1[..., :3]),
        (imp.ate(by=data.x1 > 0).sel(group=True), effects[..., data.x1 > 0].mean(-1)),
        (imp.att(by=data.x1 > 0).sel(group=True), effects[..., treated & (data.x1 > 0)].mean(-1)),
        (imp.share_above(by="treat").sel(group=1), (effects[..., treated] > 0).mean(-1)),
    ]
    for estimate, expected in pairs:
        np.testing.assert_allclose(estimate.draws, expected, atol=1e-9)
    frame = imp.to_frame(prob=0.8)
    for name, draws in [("y0", y0), ("y1", y1), ("effect", effects)]:
        expected = [draws.mean((0, 1)), *np.quantile(draws, [0.1, 0.9], axis=(0, 1))]
        np.testing.assert_allclose(
            frame[[name, f"{name}_lower", f"{name}_upper"]].T, expected, atol=1e-9
        )
    part = imp.select(units=[8000, 3, 4500], draws=5)
    assert part.equals(imp.potential_outcomes.sel(unit=[8000, 3, 4500], draw=part.draw))


def test_threads_and_order_of_calls_change_nothing(large, monkeypatch):
    _, res = large
    first = res.impute(0.3)
    expected = first.qte().values, first.ate().values, first.effects
    monkeypatch.setenv("CAUSALIMPUTE_THREADS", "5")
    second = res.impute(0.3)
    assert second.effects.equals(expected[2])
    assert (second.ate().values == expected[1]).all()
    assert (second.qte().values == expected[0]).all()
    assert not res.impute(0.3, random_seed=5).effects.equals(expected[2])


def test_a_sweep_over_rho_is_smooth(res):
    near, far = (res.impute(rho).qte(0.5).values for rho in (0.5, 0.501))
    assert np.abs(near - far).max() < 0.02


def test_a_prior_on_rho_mixes_over_it(res):
    mixed = res.impute(Prior("Uniform", lower=-1, upper=1)).effects.var(("chain", "draw")).mean()
    nodes, weights = np.polynomial.legendre.leggauss(5)
    effects = np.array([res.impute(rho).effects.values.reshape(4000, 60) for rho in nodes])
    mean = weights / 2 @ effects.mean(axis=1)
    expected = (weights / 2 @ (effects**2).mean(axis=1) - mean**2).mean()
    assert mixed == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    "rho",
    [
        1.5,
        np.nan,
        "0.5",
        None,
        True,
        [0, 1],
        Prior("Normal", sigma=0.1),
        Prior("Uniform", upper=1.1),
    ],
)
def test_bad_rho_is_refused(res, rho):
    with pytest.raises(ci.CausalImputeError, match="rho"):
        res.impute(rho)


def test_frame_and_idata_carry_the_users_labels(data, res):
    imp = res.impute(0.5)
    frame = imp.to_frame()
    pd.testing.assert_index_equal(frame.index, data.index)
    assert (frame.observed == data.y).all()
    assert (frame.arm == data.treat).all()
    assert (frame.y1[data.treat == 1] == data.y[data.treat == 1]).all()
    assert imp.idata.posterior_predictive["effects"].dims == ("chain", "draw", "unit")
    assert list(imp.y0.unit.values) == list(data.index)


def test_mistakes_are_explained(res):
    imp = res.impute(0)
    for call, hint in [
        (lambda: imp.estimand(lambda y0, y1: np.mean(y1 - y0)), "axis=-1"),
        (lambda: imp.estimand(lambda y0, y1: (y1 - y0).mean(axis=0)), "axis=-1"),
        (lambda: imp.qte(50), "between 0 and 1"),
        (lambda: imp.select(units=["nobody"]), "nobody"),
        (lambda: imp.ate().interval(95), "0.95"),
        (lambda: imp.ratio(), "positive mean"),
    ]:
        with pytest.raises(ci.CausalImputeError, match=hint):
            call()


def test_large_tables_are_refused_and_summaries_stay_small():
    res = ci.Model("y ~ treat", ci.simulate(200_000, random_seed=0)).fit(random_seed=1)
    with pytest.raises(ci.CausalImputeError, match=r"select\(units=.*select\(draws="):
        _ = res.impute(0).effects
    assert res.impute(0).select(units=[7]).shape == (4, 1000, 2, 1)
    summary = str(res.summary())
    assert "ATE, rho = 1" in summary
    assert "QTE 0.50, rho" not in summary
    assert "qte(" in str(res.summary(rho=0.5))


def test_an_interrupt_stops_the_walk(large):
    data, _ = large
    calls = []

    def interrupted(y0, y1):
        calls.append(len(y0))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ci.Model("y ~ treat", data).fit(5000).impute(0).estimand(interrupted)
    assert sum(calls) < 10_000


@given(
    arrays(float, st.integers(1, 8), elements=st.floats(0, 1)),
    st.sampled_from([3, 20_000, 30_001]),
    st.sampled_from([0, 1, 12]),
)
def test_row_quantiles_are_numpys(q, size, decimals):
    table = np.random.default_rng(size).standard_normal((2, 6, size))
    table[:, 4] += 1  # a draw that leaves the brackets
    table, constant = table.round(decimals), [slice(0, size // 3), slice(size // 3, size // 2)]
    for rows, same in zip(table, constant):
        rows[:, same] = rows[0, same]
    expected = np.moveaxis(np.quantile(table, q, axis=-1), 0, -1)
    np.testing.assert_allclose(row_quantiles(table, q, constant), expected, atol=1e-12)


def test_quantile_effects_of_a_large_experiment():
    data = ci.simulate(25_000, covariates=1, random_seed=0)
    data.loc[:999, "y"] = np.nan
    imp = ci.Model("y ~ treat * x1", data, missing="impute").fit(10, random_seed=1).impute(0.5)
    expected = imp.y1.quantile([0.1, 0.5], "unit") - imp.y0.quantile([0.1, 0.5], "unit")
    np.testing.assert_allclose(imp.qte([0.1, 0.5]).draws, expected.transpose(..., "quantile"))


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object])
def test_a_mask_chooses_units_by_label(data, res, dtype):
    imp, mask = res.thin(5).impute(0), (data.x1 > 1).astype(dtype).sort_values()
    chosen = data.index[data.x1 > 1].tolist()
    assert imp.select(mask).unit.values.tolist() == chosen
    assert imp.select(mask.where(mask.index != chosen[0])).unit.values.tolist() == chosen[1:]
    with pytest.raises(ci.CausalImputeError, match="repeated labels"):
        imp.select(pd.concat([mask, mask]))


def test_eight_units_are_plotted_with_any_number_of_arms(data):
    res = ci.Model("y ~ arm", data.assign(arm=np.arange(60) % 3), control=0).fit(50, random_seed=1)
    assert len(res.impute(0).plot_missing().get_yticks()) == 8
