"""The questions that read a Dask frame again: subgroups and the completed table."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.partitioned.frames import assert_same_fit, cut, fit

FORMULA = "y ~ treat * (x1 + site)"


@pytest.mark.parametrize("by", ["site", "dose", "treat", "ordered"])
def test_subgroups(data, by):
    data["ordered"] = pd.Categorical(data.dose, ["placebo", "unused", "low", "high"])
    found, expected = (fit(FORMULA, d) for d in (cut(data, 0, 300, 860), data))
    for ask in (found.ate, found.arm_means):
        pd.testing.assert_frame_equal(
            ask("conditional", by=by).to_frame(),
            getattr(expected, ask.__name__)("conditional", by=by).to_frame(),
        )


def test_subgroups_from_a_series(data):
    frame = dd.from_pandas(data, 3)
    found, expected = (fit("y ~ treat * x1", d).att(by=d.age > 40) for d in (frame, data))
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())


@pytest.mark.parametrize(
    ("rho", "options"),
    [(0.3, {}), (ci.Prior("Beta", alpha=2, beta=2), {}), (0, {"shift": {1: -2.0}})],
)
def test_every_estimand_comes_from_the_same_tables(data, rho, options):
    data.loc[::7, "y"] = np.nan
    imp = fit(FORMULA, cut(data, 300, 300, 600), missing="impute").impute(rho, **options)
    table = imp.to_frame().compute()
    assert table.effect.mean() == pytest.approx(imp.ate().mean, rel=1e-9)
    assert table.effect[data.treat == 1].mean() == pytest.approx(imp.att().mean, rel=1e-9)
    np.testing.assert_allclose(imp.ate(by="dose").mean, table.effect.groupby(data.dose).mean())
    np.testing.assert_allclose(
        imp.atc(by="site").mean, table.effect[data.treat == 0].groupby(data.site).mean()
    )


def test_the_table_without_noise_is_the_one_in_memory(data):
    data = data.set_axis(pd.Index([f"u{i:03}" for i in range(900)], name="user"))
    data.loc[["u003", "u500"], "x1"] = np.nan
    frame, options = dd.from_pandas(data, 3), {"control": "placebo", "missing": "drop"}
    lazy, expected = (
        fit("y ~ dose * x1", d, **options).impute(0.5, noise=False).to_frame(0.8)
        for d in (frame, data)
    )
    assert isinstance(lazy, dd.DataFrame)
    assert lazy.divisions == frame.divisions
    assert lazy.dtypes.equals(expected.dtypes)
    pd.testing.assert_frame_equal(lazy.compute(), expected, check_index_type=False)


def test_a_units_values_do_not_depend_on_the_order_in_which_rows_arrive(data):
    rng, pieces = np.random.default_rng(0), [data.iloc[:400], data.iloc[400:]]
    frame = dd.from_map(lambda i: pieces[i].sample(frac=1, random_state=rng), [0, 1], meta=data[:0])
    table = fit(FORMULA, frame).impute(0.5).to_frame()
    first, second = table.compute(), table.compute()
    assert not first.index.equals(second.index)
    pd.testing.assert_frame_equal(first.sort_index(), second.sort_index())
    np.testing.assert_array_equal(first.observed.sort_index(), data.y)


def test_the_noise_is_as_wide_as_in_memory(data):
    found, expected = (fit(FORMULA, d).impute(0.3) for d in (cut(data, 450), data))
    lazy, table = found.to_frame().compute(), expected.to_frame()
    widths = [(t.effect_upper - t.effect_lower).mean() for t in (lazy, table)]
    assert widths[0] == pytest.approx(widths[1], rel=0.005)  # 900 widths, each within 3%

    # The halves are partitions, so this spread is that of their shares of the total.
    frame = cut(data.assign(half=data.index < 450), 450)
    sds = [fit(FORMULA, d).impute(0.3).ate(by="half").sd for d in (frame, frame.compute())]
    np.testing.assert_allclose(*sds, rtol=4 / np.sqrt(1200))


def test_the_table_keeps_the_partitions_of_a_wide_file(data, tmp_path):
    dd.from_pandas(data, 6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path, calculate_divisions=True)
    imp = fit("y ~ treat", frame).impute(0)
    table = imp.to_frame()
    assert table.npartitions == 6
    joined = frame.join(table[["effect"]]).compute()
    np.testing.assert_allclose(joined.groupby("site").effect.mean(), imp.ate(by="site").mean)


def test_summary_and_prediction(data):
    formula = "y ~ treat * (center(age) + site)"
    found, expected = (fit(formula, d) for d in (cut(data, 400), data))
    pd.testing.assert_frame_equal(found.predict(data.tail()), expected.predict(data.tail()))
    lines = [" ".join(line.split()) for line in str(expected.summary()).splitlines()]
    rows = [" ".join(line.split()) for line in str(found.summary()).splitlines() if "ATE," in line]
    assert len(rows) == 2
    assert set(rows) <= set(lines)


def test_sensitivity(data):
    found, expected = (fit(FORMULA, d) for d in (cut(data, 300, 600), data))
    for ask in (
        lambda res: res.rho_sensitivity([-0.5, 0, 1], ["ate", "att"]),
        lambda res: res.power_sensitivity(),
    ):
        pd.testing.assert_frame_equal(ask(found).to_frame(), ask(expected).to_frame(), atol=1e-6)

    # Under a sceptical prior even the order of the rows in memory changes the random numbers.
    ours, theirs = (res.prior_sensitivity(rho=[0, 1]).to_frame() for res in (found, expected))
    assert ours.scenario.equals(theirs.scenario)
    error = 4 * np.sqrt(2 / 1200)  # four standard errors of a difference, in posterior SDs
    assert ((ours["mean"] - theirs["mean"]).abs() < error * theirs.sd).all()
    np.testing.assert_allclose(ours.sd, theirs.sd, rtol=error / np.sqrt(2))


def test_a_saved_result_keeps_its_average_effects(data, tmp_path):
    res = fit(FORMULA, cut(data, 400))
    res.save(tmp_path / "fit.nc")
    loaded = ci.load(tmp_path / "fit.nc")
    assert_same_fit(loaded, res)
    with pytest.raises(ci.CausalImputeError, match="saved from a Dask frame"):
        loaded.impute(0).to_frame()


def test_pickling(data):
    model = ci.Model("y ~ treat * (np.log(age) + C(site))", cut(data, 400))
    res = model.fit(draws=300, random_seed=1)
    assert_same_fit(pickle.loads(pickle.dumps(model)).fit(draws=300, random_seed=1), res)
    tables = (r.impute(0).to_frame().compute() for r in (res, pickle.loads(pickle.dumps(res))))
    pd.testing.assert_frame_equal(*tables)
