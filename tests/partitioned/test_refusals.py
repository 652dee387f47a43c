"""Bad input reads as it does in memory, and what partitions cannot do exactly is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.partitioned.frames import cut, experiment, fit, refusal, unreadable

SCATTERED = [3, 250, 251, 420, 590, 899]


def spoil(column, value, rows=SCATTERED):
    return lambda data: data.assign(**{column: data[column].mask(data.index.isin(rows), value)})


FAULTS = {
    "gaps": (
        "y ~ treat * x1",
        lambda d: spoil("y", np.nan, [500, 890])(spoil("x1", np.nan)(d)),
        {},
    ),
    "no arm": ("y ~ treat", spoil("treat", np.nan), {}),
    "no boolean arm": (
        "y ~ treat",
        lambda d: spoil("y", np.nan)(spoil("treat", None, [400])(d.astype({"treat": "boolean"}))),
        {},
    ),
    "gaps under impute": ("y ~ treat + center(x1)", spoil("x1", np.nan), {"missing": "impute"}),
    "nothing left": ("y ~ treat", lambda d: d.assign(y=np.nan), {"missing": "drop"}),
    "no rows": ("y ~ treat", lambda d: d.iloc[:0], {}),
    "a missing-value code": ("y ~ treat + age", spoil("age", 999, [250, 420]), {}),
    "infinite outcome": ("y ~ treat", spoil("y", np.inf), {}),
    "infinite covariate": ("y ~ treat + x1", spoil("x1", np.inf), {}),
    "infinite under center": ("y ~ treat + center(x1)", spoil("x1", -np.inf), {}),
    "two faults": (
        "y ~ treat + x1 + x2",
        lambda d: spoil("x2", np.inf, [0])(spoil("x1", np.inf, [400, 899])(d)),
        {},
    ),
    "log of a negative": ("np.log(y) ~ treat", None, {}),
    "infinite under a comparison": ("y ~ treat + I(x1 > 0)", spoil("x1", np.inf, [250, 420]), {}),
    "log of the arm": ("y ~ np.log(treat)", None, {}),
    "overflow": ("y ~ treat + x1:x2", lambda d: spoil("x2", 1e90, [3])(spoil("x1", 1e90)(d)), {}),
    "a product": ("y ~ treat + x1 + x2", lambda d: d.assign(x2=d.treat * d.x1), {}),
    "take-up": ("y ~ treat + x2", lambda d: d.assign(x2=d.treat * (d.index > 800)), {}),
    "outside the bins": ("y ~ treat + pd.cut(age, [20, 40, 70])", None, {}),
    "one arm": ("y ~ treat", lambda d: d.assign(treat=1), {}),
    "no control": ("y ~ treat", lambda d: d.assign(treat=d.treat + 1), {}),
    "two candidates": ("y ~ t + x2", lambda d: d.assign(t=d.treat, x2=d.index == 400), {}),
    "three values": ("y ~ t", lambda d: d.assign(t=d.treat.mask(d.index == 400, 2)), {}),
    "continuous": ("y ~ x1 + x2", None, {}),
    "not in the formula": ("y ~ x1", None, {"treatment": "treat"}),
    "near duplicates": ("y ~ treat + site", spoil("site", "North ", [400]), {}),
    "numbers as text": ("y ~ treat + age", lambda d: d.assign(age=(d.age // 20).astype(str)), {}),
    "a misspelt arm": ("y ~ dose", spoil("dose", "placbo", [250, 590]), {"control": "placebo"}),
    "a lost arm": (
        "y ~ dose",
        lambda d: d.assign(y=d.y.mask(d.dose == "low")),
        {"control": "placebo", "missing": "drop"},
    ),
    "misspelt": ("y ~ treat + agee", None, {}),
    "empty cell": (
        "y ~ treat * site",
        lambda d: d.assign(site=d.site.mask((d.index // 20 == 20) & (d.treat == 1), "west")),
        {},
    ),
    "cell without an outcome": (
        "y ~ treat * site",
        lambda d: d.assign(y=d.y.mask((d.site == "east") & (d.treat == 0))),
        {"missing": "impute"},
    ),
    "not identified": ("y ~ treat + got", lambda d: d.assign(got=d.treat), {"treatment": "treat"}),
    "constant arm": ("y ~ treat", lambda d: d.assign(y=d.y * d.treat), {}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_same_error_as_in_memory(data, name):
    formula, change, options = FAULTS[name]
    data = change(data) if change else data
    assert refusal(formula, cut(data, 200, 200, 300, 600), **options) == refusal(
        formula, data, **options
    )


@pytest.mark.parametrize(
    ("formula", "options", "way_out"),
    [
        ("y ~ treat + (1 | site)", {}, "C(site)"),
        ("y ~ treat", {"family": "semiparametric"}, 'family="gaussian"'),
        ("y ~ treat", {"exposure": "age"}, "I(y / age)"),
    ],
)
def test_refused_without_reading(data, formula, options, way_out):
    message = refusal(formula, unreadable(data), **options)
    assert "Dask" in message
    assert way_out in message


def only_the_ends(data):
    pieces = {0: data, 4: data}
    return dd.from_map(lambda i: pieces[i], range(5), meta=data.iloc[:0])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ treat + I(age - age.mean())",
        "y ~ treat + I(age > age.median())",
        "y ~ treat + I(x1.rank())",
        "y ~ treat + pd.qcut(x1, 4)",
        "y ~ treat + I(x2.fillna(x2.median()))",
        "I(y / y.std()) ~ treat",
        "y ~ treat + bs(age, df=4)",
        "y ~ treat + bs(age, knots=[40])",
        "y ~ treat + cr(age, knots=[age.median()], lower_bound=0, upper_bound=99)",
        "y ~ treat + bs(age, knots=[40], lower_bound=0, upper_bound=None)",
        "y ~ treat + poly(age, 2)",
        "y ~ treat + scale(age, center=age.median())",
    ],
)
def test_a_factor_that_uses_other_rows(data, formula):
    data["x2"] = (data.age // 20).mask(data.index == 700)
    frame = cut(data, 300, 600) if "scale" in formula else only_the_ends(data)
    assert "depends on other rows" in refusal(formula, frame)


def test_a_factor_that_uses_other_rows_only_in_a_large_partition(data):
    def trimmed(x):
        return x.clip(upper=x.quantile(0.9)) if len(x) > 500 else x

    with pytest.raises(ci.CausalImputeError, match="depends on other rows"):
        ci.Model("y ~ treat + trimmed(x1)", cut(data, 100, 800))


def test_an_id_column_is_refused_from_the_ends():
    data = experiment(3000).assign(user=lambda d: "u" + d.index.astype(str))
    assert "more than 2,000" in refusal("y ~ treat + user", only_the_ends(data))
    assert "looks continuous" in refusal("y ~ x1", only_the_ends(data), treatment="x1")
    assert "more than 2,000" in refusal("y ~ treat + user", dd.from_pandas(data, 10))


@pytest.mark.parametrize(
    "ask",
    [
        lambda model, res: res.impute(0).qte(0.5),
        lambda model, res: res.impute(0).share_above(),
        lambda model, res: res.impute(0).estimand(lambda y0, y1: y1.max(axis=-1)),
        lambda model, res: res.impute(0).y0,
        lambda model, res: res.impute(0).plot_units(),
        lambda model, res: res.resid,
        lambda model, res: res.predict(),
        lambda model, res: res.effect_curve("x1"),
        lambda model, res: model.pymc_model,
        lambda model, res: model.overlap(),
        lambda model, res: res.check(),
        lambda model, res: res.predict(cut(experiment())),
    ],
)
def test_what_needs_the_rows(data, ask):
    model = ci.Model("y ~ treat * x1", cut(data, 400))
    with pytest.raises(ci.CausalImputeError, match="Dask"):
        ask(model, model.fit(draws=300, random_seed=1))


def test_bad_subgroups(data):
    res = fit("y ~ treat", cut(spoil("site", None)(data), 300, 600))
    for by, message in [
        ("site", "missing for 6 of"),
        ("sit", "Did you mean"),
        (data.age, "Dask"),
    ]:
        with pytest.raises(ci.CausalImputeError, match=message):
            res.ate(by=by)


def test_files_that_changed_after_the_fit(data):
    pieces = [data.iloc[:400], data.iloc[400:]]
    res = fit("y ~ treat", dd.from_map(lambda i: pieces[i], range(2), meta=pd.DataFrame(data[:0])))
    pieces[1] = pieces[1].iloc[1:]
    for ask in (lambda: res.ate(by="site"), res.impute(0).to_frame().compute):
        with pytest.raises(ci.CausalImputeError, match="no longer"):
            ask()
