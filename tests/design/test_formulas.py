"""Formulas: the matrices that formulaic makes, odd names, the user's own code, and slips."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import formulaic
import numpy as np
import pytest
from matplotlib.text import Text

import causalimpute as ci
from causalimpute.design import own_rows
from tests.design.frames import B, D, design_of, effect, least_squares, refused


@pytest.mark.parametrize(
    "right",
    [
        "t",
        "t * (age + educ)",
        "t * site + age",
        "0 + C(t) + C(t):age",
        "t + t:age",
        "t + site:age",
        "t / site",
        "(t + age + educ)**2",
        "t * age * site",
        "t * age - t:age + np.log(days):educ",
        "center(t) * scale(age)",
        "t * poly(age, 3)",
        "t + bs(age, df=5):site",
        "0 + t + bs(age, df=5, include_intercept=True)",
        "t + cr(age, df=3, constraints='center')",
        "t * C(site, contr.sum) + C(school, contr.helmert)",
        "t + C(site, contr.treatment('north')):C(educ > 11)",
        "t + C(site, contr.poly) + C(school, levels=list('zyxwvu'))",
        "t + I(t * age) + {np.exp(t * days)} + I(age > 30)",
        "t + np.column_stack([age, days])",
        "arm * (age + site)",
        "0 + arm + arm:days",
        "C(arm, contr.sum) * age",
    ],
)
def test_matrices_equal_formulaics_under_every_arm(right):
    treatment = "arm" if "arm" in right else "t"
    design = design_of(f"y ~ {right}", B, treatment=treatment, center=False)
    expected, basis = formulaic.model_matrix(right, B), design.rows.units.basis
    assert list(design.coefs) == list(expected.columns)
    np.testing.assert_allclose(own_rows(basis, design.rows.arm, design.maps), expected, atol=1e-10)
    for label, maps in zip(design.arms, design.maps):
        under_arm = expected.model_spec.get_model_matrix(B.assign(**{treatment: label}))
        np.testing.assert_allclose(basis @ maps, under_arm, atol=1e-10)


NAMES = [
    "age in years",
    "âge",
    "µg",
    "a.b",
    "kg/m2",
    "class",
    "it's",
    "a~b|c",
    "x (%)",
    "2020",
    "1",
]
NAMES += ["center", "C", "np", "log", "Intercept", "sigma", "chain", "arm", "unit", "_column0"]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_works_as_covariate_outcome_or_treatment(name):
    for old, formula in {
        "age": "y ~ t * (`{0}` + np.log(`{0}`))",
        "y": "`{0}` ~ t * (age + np.log(age))",
        "t": "y ~ `{0}` * (age + np.log(age))",
    }.items():
        data = B[["y", "t", "age"]].rename(columns={old: name})
        model = ci.Model(formula.format(name), data)
        expected = effect("y ~ t * (age + np.log(age))", B)
        assert least_squares(model._spec.design) == pytest.approx(expected)
        res = model.fit(100, random_seed=1)
        assert res.params.index.is_unique
        np.testing.assert_allclose(res.predict(data.head(2)), res.predict().head(2))


@pytest.mark.parametrize("name", ["age-group", "age group", "age (years)", "kg/m2", "age:educ"])
def test_a_name_that_needs_backticks_says_so(name):
    with pytest.raises(ci.CausalImputeError, match="backticks") as raised:
        ci.Model(f"y ~ t + {name}", B.assign(**{name: B.days}))
    assert f"`{name}`" in str(raised.value)


def test_dots_and_keywords_need_no_backticks_as_terms():
    data = B.rename(columns={"age": "age.years", "site": "class"})
    expected = effect("y ~ t + np.log(age) + site", B)
    assert effect("y ~ t + np.log(age.years) + class", data) == pytest.approx(expected)


def test_a_dot_means_the_other_columns():
    assert effect("y ~ t * (. - site)", D, treatment="t") == pytest.approx(3.95)


def test_the_users_functions_and_variables_outlive_their_scope():
    def fit():
        def decades(age):
            return age / 10

        knots, power, weight = [30, 45], 2, B.days[::-1]  # noqa: F841
        model = ci.Model(
            "y ~ t * I(decades(age) ** power) + bs(age, knots=knots, degree=1) + weight", B
        )
        knots.clear()
        return model

    by_hand = B.assign(x=(B.age / 10) ** 2, weight=B.days)
    expected = ci.Model("y ~ t * x + bs(age, knots=[30, 45], degree=1) + weight", by_hand)
    found, expected = (model.fit(100, random_seed=1) for model in (fit(), expected))
    np.testing.assert_allclose(found.predict(by_hand.head()), expected.predict().head())


def test_a_lambda_in_the_formula_sees_the_users_names():
    power = 2  # noqa: F841
    model = ci.Model("y ~ t * I(age.map(lambda a: np.log(a) ** power))", B)
    assert least_squares(model._spec.design) == pytest.approx(
        effect("y ~ t * I(np.log(age)**2)", B)
    )


def test_exp10_is_a_power_of_ten():
    assert effect("y ~ t * exp10(days)", B) == pytest.approx(effect("y ~ t * I(10**days)", B))


@pytest.mark.parametrize("term", ["I(center(age) * center(age))", "I(age.pipe(center) ** 2)"])
def test_every_call_of_a_transform_remembers_the_fit(term):
    res = ci.Model(f"y ~ t * {term}", B).fit(100, random_seed=1)
    np.testing.assert_allclose(res.predict(B.head(3)), res.predict().head(3))


@pytest.mark.parametrize(
    "term", ["center(age)", "scale(age)", "scale(age, 3, ddof=0)", "standardize(age, center=False)"]
)
def test_scalings_are_formulaics(term):
    design = design_of(f"y ~ t + {term}", B)
    found = design.rows.units.basis[:, 1] + design.origin[1]
    np.testing.assert_allclose(found, formulaic.model_matrix(term, B)[term], atol=1e-12)


def test_a_double_bar_correlates_no_two_columns():
    design = design_of("y ~ t + (1 | school) + (site || school)", B)
    names = [("Intercept",), ("site[T.north]",), ("site[T.west]",)]
    assert [grouping.terms for grouping in design.groupings] == names
    assert len(design.rows.units.groups) == 3


def test_building_on_threads_mutes_no_warning():
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: design_of("y ~ t * (age + C(site))", B), range(50)))
    assert [f for f in warnings.filters if f[0] == "ignore" and f not in before] == []


def test_a_column_comes_before_a_variable_of_its_name():
    age = D.age[::-1].to_numpy()  # noqa: F841
    assert least_squares(ci.Model("y ~ t * age", D)._spec.design) == pytest.approx(3.95)


def test_a_series_that_does_not_line_up_is_refused():
    weight = B.days.set_axis(B.index + 50)  # noqa: F841
    with pytest.raises(ci.CausalImputeError, match="weight is a Series whose index"):
        ci.Model("y ~ t + weight", B)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ t + agee", "Did you mean 'age'"),
        ("y ~ t + np.log(Age)", "Did you mean 'age'"),
        ("y ~ t + centre(age)", "Did you mean 'center'"),
        ("y ~ t + . - dayz", "Did you mean 'days'"),
        ("y = t + age", "outcome ~ treatment"),
        ("~ t", "outcome ~ treatment"),
        ("y ~ t +", "Could not read"),
        ("y ~ t, age", "joined by"),
        ("y ~ t + log(age", "parentheses"),
        ("y ~ t + age^2", r"I\(age\*\*2\)"),
        ("y ~ t + age * age", r"I\(age\*\*2\)"),
        ("y ~ t + age:educ:age", r"I\(age\*\*2\)"),
        ("y ~ t * (log(age) * log(age))", r"I\(log\(age\)\*\*2\)"),
        ("y ~ t + I(age^2)", r"I\(age \*\* 2\)"),
        ("y - age ~ t", r"I\(y - age\)"),
        ("y + age ~ t", r"I\(y \+ age\)"),
        ("y ~ t + age - educ", "no educ to remove"),
        ("y ~ t + y", "also appears after"),
        ("y ~ t + factor(site)", r"write C\("),
        ("y ~ t + sqrt(age)", "write np.sqrt"),
        ("y ~ t + offset(days)", "exposure="),
        ("y ~ t + site.str", r"write I\(site.str\)"),
        ("y ~ t + np.log(site)", "'site' is str"),
        ("y ~ t + I(2)", "one value for each row"),
        ("y ~ t + C(site, contr.treatment('south'))", "Could not code the levels"),
        ("y ~ t + C(site, levels=['east', 'west'])", "'north'"),
        ("y ~ t + age | school", "own parentheses"),
        ("y ~ t + (1 | )", "not a multilevel term"),
        ("y ~ t + (0 | school)", "not a multilevel term"),
        ("y ~ t - (1 | school)", "not a multilevel term"),
        ("y ~ t * (1 | school)", "can only be added"),
        (B, "formula comes first"),
    ],
)
def test_a_slip_names_its_fix(formula, message):
    refused(message, formula, B, treatment="t")


@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"family": "gausian"}, "gaussian"),
        ({"missing": "dropp"}, "drop"),
        ({"variance": "pool"}, "pooled"),
        ({"priors": {"agee": ci.Prior("Normal", mu=0, sigma=1)}}, "age"),
        ({"priors": {"age": ci.Prior("Norml", mu=0, sigma=1)}}, "Normal"),
    ],
)
def test_a_misspelt_option_gives_the_nearest(options, nearest):
    refused(f"Did you mean '{nearest}'", "y ~ t * age", D, **options)


@pytest.mark.parametrize("rho", [1.5, -2, np.nan, "0.5", None])
def test_an_impossible_rho_is_refused(rho):
    res = ci.Model("y ~ t * age", D).fit(100, random_seed=1)
    with pytest.raises(ci.CausalImputeError, match="rho"):
        res.impute(rho)


@pytest.mark.parametrize("text", ["<b>", "$x$", r"$\nonsense$"])
def test_the_users_text_stays_text(text):
    data = B.assign(site=B.site.replace("east", text), t=B.t.map({0: "control", 1: text}))
    data = data.rename(columns={"y": f"y{text}"})
    res = ci.Model(f"`y{text}` ~ t * site", data).fit(100, random_seed=1)
    for report in (res.summary(), res.ate(by="site")):
        assert text in str(report)
        assert "<b>" not in report._repr_html_()
        assert text.replace("<", "&lt;").replace(">", "&gt;") in report._repr_html_()
    figure = res.ate(by="site").plot().figure
    figure.canvas.draw()
    shown = [t for t in figure.findobj(Text) if text in t.get_text().replace(r"\$", "$")]
    assert shown
    assert not any(t._preprocess_math(t.get_text())[1] for t in shown)
