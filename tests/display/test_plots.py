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
