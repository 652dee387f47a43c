import html

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.display.report import format_number


@pytest.fixture(scope="module")
def res():
    return ci.Model("re78 ~ treat * (age + educ)", ci.load_dataset("nsw")).fit(random_seed=1)


def test_summary_shows_what_the_calls_give(res):
    text = str(res.summary())
    order = [
        "re78",
        "0 (control): 260; 1: 185",
        "direct",
        "Population ATE",
        "ATE, rho = 0",
        "ATE, rho = 1",
        "r_hat",
        "sigma[1]",
    ]
    assert sorted(order, key=text.index) == order
    assert f"{res.ate().mean:,.0f}" in text
    assert f"{res.qte(0.75).interval()[1]:,.0f}" in text
    assert f"{res.impute(1).qte(0.75).interval()[1]:,.0f}" in str(res.summary(rho=1))
    assert "Report the population rows" in text
    chosen = res.summary(rho=0.3)
    assert "rho = 0.3" in chosen._repr_html_()
    assert "rho = 1" not in str(chosen)


def test_arviz_accepts_idata(res):
    table = az.summary(res.idata, var_names=["~ate"], ci_prob=0.95, round_to="none")
    ours = res.summary().tables["Parameter"]
    np.testing.assert_allclose(table[["mean", "ess_bulk", "r_hat"]], ours[["mean", "ess", "r_hat"]])
    assert az.plot_dist(res.idata).viz["figure"].item().axes


def test_estimate(res):
    effect = res.ate()
    assert effect.interval(0.5) == pytest.approx(np.quantile(effect.draws, [0.25, 0.75]))
    assert effect.prob_above(1000) == (effect.draws > 1000).mean()
    assert list(effect.to_frame().iloc[0]) == pytest.approx(
        [effect.mean, effect.sd, *effect.interval(), effect.prob_above()]
    )
    before = effect.mean
    effect.draws[:] = 0
    assert res.ate().mean == effect.mean == before


def test_plots_draw_the_estimates_on_the_given_axes(res):
    imp, ax = res.impute(0.5), plt.subplots()[1]
    assert imp.plot_qte([0.2, 0.8], ax) is ax
    np.testing.assert_allclose(ax.lines[0].get_ydata(), imp.qte([0.2, 0.8]).mean)
    np.testing.assert_allclose(
        imp.plot_units([3, 400]).lines[0].get_xdata(), imp.to_frame().effect[[3, 400]]
    )
    assert (np.diff(imp.plot_units().lines[0].get_xdata()) >= 0).all()
    x, density = res.ate().plot().lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
    assert len(imp.plot_missing([3, 400]).patches) == 2


def test_users_text_stays_text(nsw):
    odd = "_<b>$x^$"
    data = nsw.assign(arm=np.where(nsw.treat, odd, "control")).rename(columns={"re78": odd})
    model = ci.Model(f"`{odd}` ~ arm", data.set_axis([f"{odd}{i}" for i in nsw.index]))
    res = model.fit(100, random_seed=1)
    for shown in (model, res, res.summary(), res.sigma, res.ate(), res.impute(0)):
        assert odd in repr(shown)
        assert html.escape(odd) in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
    imp = res.impute(0)
    for ax in (res.sigma.plot(), imp.plot_missing(), imp.plot_units([f"{odd}1"]), imp.plot_qte()):
        ax.figure.canvas.draw()  # as mathematics, this label would not parse
        assert any(odd in t.get_text().replace(r"\$", "$") for t in ax.findobj(plt.Text))


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (1636.4, 670, "1,636"),
        (0.01234, 0.005, "0.01234"),
        (-1e-9, 1.0, "0.00"),
        (1e9 + 0.25, 0.5, "1,000,000,000.250"),
        (3.21e-7, 1e-7, "3.21e-07"),
    ],
)
def test_numbers_show_the_digits_that_their_sd_supports(value, unit, shown):
    assert format_number(value, unit) == shown


def test_estimates_say_what_they_leave_out(res):
    assert "no imputation noise" in repr(res.impute(0, noise=False).ate())
    assert "against 1" in repr(res.ate(versus=1))
    assert "Where the source is the model" in repr(res.ate(by="educ"))
    assert "source" not in repr(res.ate(by="married"))


@pytest.mark.parametrize(
    ("rows", "shown", "note"),
    [(4000, "QTE 0.50", "use 3,000 draws"), (100_000, "Conditional ATE", "effects are left out")],
)
def test_summaries_of_other_families_keep_to_a_budget(rows, shown, note):
    data = ci.simulate(rows, covariates=1, random_seed=0)
    model = ci.Model("np.exp(y) ~ treat * x1", data, family="lognormal")
    summary = str(model.fit(random_seed=1).summary())
    assert shown in summary
    assert note in summary


def test_a_summary_of_counts_names_them_and_keeps_its_finite_sample_rows():
    data = pd.DataFrame({"treat": [0, 1], "bought": [20_000, 21_000], "visitors": 500_000})
    summary = str(ci.Model("bought ~ treat", data, trials="visitors").fit(random_seed=1).summary())
    assert "out of visitors" in summary
    assert "ATE, rho = 1" in summary
    assert "draws here" not in summary
