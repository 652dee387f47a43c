"""Tables for papers. Markdown is read back by a parser, and LaTeX cell by cell."""

import html
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import causalimpute as ci
from causalimpute.display.report import Report

TEXT = st.text(r"ab1\`*_[]()<>|$~&#%^{}!-+", min_size=1, max_size=8)


@pytest.fixture(scope="module")
def fits():
    nsw = ci.load_dataset("nsw").assign(employed=lambda data: data.re78 > 0)
    formulas = {"Earnings": "re78 ~ treat", "Employed": "employed ~ treat"}
    return {name: ci.Model(f, nsw).fit(random_seed=1) for name, f in formulas.items()}


def report_of(text):
    return Report(f"a{text}a", {}, {"": pd.DataFrame({text: [1.5]}, [text])}, [f"a {text}"])


@given(TEXT)
@example("__a__|<b>")
def test_markdown_renders_as_the_text_typed(text):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(report_of(text).to_markdown())
    shown = re.findall(r"<(?:strong|t[dh]|li)\b[^>]*>([^<]*)</", page)
    assert list(map(html.unescape, shown)) == [f"a{text}a", "", text, text, "1.5", f"a {text}"]


@given(TEXT)
@example("[0,1)--*")
def test_latex_has_no_command_of_the_users(text):
    row = report_of(text).to_latex(bare=True).splitlines()[-3]
    cell = row.removesuffix(r" & 1.5 \\").replace(r"\ensuremath{-}", "-")
    assert not re.search(
        r"[\\&%$#_^~<>|`]|--|^[\[*]", re.sub(r"\\text\w+\{\}|\\[&%$#_{}]", "x", cell)
    )
    assert len(re.sub(r"\\text\w+\{\}|\\.|\{.\}", "x", cell.replace("-{}", "-"))) == len(text)


def test_latex_sets_signs_and_greek_letters_as_mathematics():
    table = pd.DataFrame({"TNF-α ≥ 5 µg": [-1.5], "Δλ": ["(-2, 1e-07)"]}, ["Zürich"])
    latex = Report("", {}, {"": table}).to_latex(bare=True).replace(r"\ensuremath", "")
    assert r"TNF-{\alpha} {\geq} 5 {\mu}g & {\Delta}{\lambda}" in latex
    assert "Zürich & {-}1.5 & ({-}2, 1e-07)" in latex


def test_every_report_goes_to_latex_markdown_and_a_frame(fits, nsw):
    res = fits["Earnings"].thin(100)
    matched = ci.match("re78 ~ treat + age", nsw)
    curve, overlap = res.rho_sensitivity([0, 1]), ci.Model("re78 ~ treat + age", nsw).overlap(0.4)
    reports = [res, res.model, res.summary(), res.ate(by="married"), res.impute(0), res.check(100)]
    reports += [curve, curve.tipping_point(), res.power_sensitivity(), overlap]
    reports += [matched, matched.ate, ci.table(fits), res.plan(1000)]
    for report in reports:
        numbers = set(re.findall(r"\d[\d,.]*\d", repr(report)))
        latex = report.to_latex()
        assert latex.count(r"\begin{") == latex.count(r"\end{") > 1
        for text in (latex, report.to_markdown()):
            assert numbers <= set(re.findall(r"\d[\d,.]*\d", text))
        assert len(report.to_frame())


def test_an_export_has_every_row():
    long = ci.Estimate(np.zeros((8, 200)), 2, "e", {"group": pd.RangeIndex(200)})
    assert "120 more" in repr(long)
    assert "\n199 &" in long.to_latex()


def test_a_table_has_the_estimates_of_least_squares(fits, nsw):
    frame = ci.table(fits, prob=0.9).to_frame().set_index("model")
    for name, formula in {"Earnings": "re78", "Employed": "I(1.0 * (re78 > 0))"}.items():
        ols = smf.ols(f"{formula} ~ treat", nsw).fit(cov_type="HC2")
        expected = [ols.params.iloc[0], *ols.conf_int(0.1).iloc[1]]
        found = frame.loc[name, ["control_mean", "lower", "upper"]].astype(float)
        np.testing.assert_allclose(found, expected, atol=0.2 * ols.bse.iloc[1])
    assert frame["units"].tolist() == [445, 445]
    assert len(ci.table(fits).plot().axes) == 2
    assert isinstance(ci.table(fits, "lift").plot(), plt.Axes)
    assert f"{fits['Employed'].lift().mean:.2%}" in repr(ci.table(fits, "lift"))


def test_a_table_takes_any_estimand_and_keeps_its_caveats(fits):
    res = fits["Earnings"]
    mixed = ci.table({1: res.impute(0), 2: res.qte(0.5), 3: res}, lambda fit: fit.att())
    assert mixed.to_frame()["mean"].tolist() == pytest.approx(
        [res.impute(0).att().mean, res.qte(0.5).mean, res.att().mean]
    )
    small = ci.table({"By education": res.ate(by="educ")})
    assert "By education: Where the source is the model" in small.to_latex()
    assert "(model)" in repr(small)
    with pytest.raises(ci.CausalImputeError, match="For 'Earnings': An odds ratio"):
        ci.table(fits, "odds_ratio")
    with pytest.raises(ci.CausalImputeError, match="got Model"):
        ci.table({"unfitted": res.model})
