"""Plots that would mislead if every estimand were drawn alike."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci


def test_a_point_mass_is_a_stem_and_not_part_of_the_density():
    rng = np.random.default_rng(1)
    draws = np.concatenate([np.zeros(1600), rng.normal(5, 1, 2400)])
    ax = ci.Estimate(draws, 4, "QTE").plot()
    x, density = ax.lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(0.6, abs=0.01)
    assert [(text.get_position()[0], text.get_text()) for text in ax.texts[:-1]] == [(0, "40%")]


def test_a_constant_is_one_stem():
    ax = ci.Estimate(np.full(400, 3.0), 4, "QTE").plot()
    assert [text.get_text() for text in ax.texts[:-1]] == ["100%"]
    assert ax.get_xlim()[0] < 3 < ax.get_xlim()[1]


def test_units_are_ranked_within_each_arm():
    rng = np.random.default_rng(1)
    arm = np.tile([0, 1, 2], 30)
    data = pd.DataFrame({"arm": arm, "y": 10 * arm + rng.normal(size=90)})
    ax = ci.Model("y ~ arm", data, control=0).fit(random_seed=1).impute(0.5).plot_units()
    for line, effect in zip(ax.lines, [10, 20]):
        assert len(line.get_xdata()) == 90
        assert np.mean(line.get_xdata()) == pytest.approx(effect, abs=1)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["1", "2"]


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_a_forest_has_the_sizes_and_the_overall_effect(nsw):
    res = ci.Model("re78 ~ treat * married", nsw).fit(random_seed=1)
    ax, (low, high) = res.ate(by="married").plot(), res.ate().interval()
    assert texts(ax.get_yticklabels()) == ["0  (n = 370)", "1  (n = 75)", "All  (n = 445)"]
    printed = f"{res.ate().mean:,.0f} ({low:,.0f}, {high:,.0f})"
    assert texts(ax.child_axes[0].get_yticklabels())[-1] == printed
    assert printed in res.ate().plot().get_title()
    imp = res.impute(0.5)
    treated = imp.att(by="married")
    assert treated.sizes.tolist() == nsw.groupby("married").treat.sum().tolist()
    np.testing.assert_allclose(treated.overall.mean, imp.att().mean, rtol=1e-6)

    means = res.arm_means(by="married")
    dots = [line for line in means.plot().lines if line.get_marker() == "o"]
    assert dots[0].get_color() != dots[1].get_color()
    np.testing.assert_allclose(dots[1].get_xdata(), means.mean[1])
    assert res.ratio().plot().get_xscale() == res.ratio(by="married").plot().get_xscale() == "log"
    assert "Shaded: 80% interval" in res.lift().plot(prob=0.8).texts[-1].get_text()


def test_quantile_plots_of_a_sparse_outcome_show_where_it_varies():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"treat": np.arange(20_000) % 2, "y": rng.lognormal(size=20_000)})
    data["y"] *= rng.random(20_000) < 0.03
    levels = ci.Model("y ~ treat", data).fit(random_seed=1).plot_qte().lines[0].get_xdata()
    assert 0.96 < levels[0] < 0.97 < 0.998 < levels[-1] < 1


def test_the_matching_plots_labels_keep_apart(nsw):
    data = nsw.rename(columns={"re74": "earnings_in_the_year_before_the_programme"})
    ax = ci.match("re78 ~ treat + age + earnings_in_the_year_before_the_programme", data).plot()
    ax.figure.canvas.draw()
    parts = [*ax.get_xticklabels(), ax.xaxis.label, ax.get_legend(), *ax.texts]
    boxes = [part.get_window_extent() for part in parts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_one_wide_interval_does_not_hide_the_others():
    draws = np.random.default_rng(0).normal(1, [0.1, 0.2, 0.1, 0.2, 0.1, 500], (1000, 6))
    ax = ci.Estimate(draws, 1, "effect", {"group": pd.RangeIndex(6)}).plot()
    assert -1 < ax.get_xlim()[0] < 0
    assert 1.3 < ax.get_xlim()[1] < 2


@pytest.mark.parametrize("by", [None, "Household income in $ before the campaign"])
def test_long_labels_stay_on_the_figure_and_leave_room_for_the_data(nsw, by):
    arms = ["control", "$5 off when the basket is under $50", "Free shipping and a $10 voucher"]
    outcome = "Revenue per customer in $ (within 30 days, net of refunds)"
    data = pd.DataFrame({outcome: nsw.re78, "arm": np.resize(arms, len(nsw))})
    data[by] = np.where(nsw.married, "$25,000 to $75,000 a year, with a mortgage", "the others")
    ax = ci.Model(f"`{outcome}` ~ arm", data).fit(100, random_seed=1).ate(by=by).plot()
    ax.figure.draw_without_rendering()
    drawn = ax.get_tightbbox()
    assert drawn.min.min() >= 0
    assert (drawn.max <= ax.figure.bbox.max).all()
    assert ax.bbox.width > 3 * ax.figure.dpi


def test_ratios_can_be_overlaid_on_a_log_axis():
    draws = np.random.default_rng(0).lognormal(size=(400, 2))
    ratios = ci.Estimate(draws, 1, "ratio", {"group": pd.RangeIndex(2)}, null=1)
    assert ratios.plot(ratios.plot()).get_xscale() == "log"
