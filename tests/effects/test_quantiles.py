import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalimpute as ci
from tests.calibration import designs


@pytest.fixture(scope="module")
def normal():
    data = ci.simulate(20_000, sigma=[1, 2], effect=1, random_seed=0)
    return data, ci.Model("y ~ treat", data).fit(random_seed=1)


def test_centre_and_spread_are_the_textbook_ones(normal):
    data, res = normal
    levels = np.array([0.1, 0.5, 0.9])
    effect, quantiles = res.qte(levels), data.groupby("treat").y.quantile(levels)
    error = np.sqrt(levels * (1 - levels) * 5 / 10_000) / stats.norm.pdf(stats.norm.ppf(levels))
    assert (np.abs(effect.mean - (quantiles[1] - quantiles[0]).values) < 0.4 * error).all()
    # The density comes from the hundred or so outcomes nearest each quantile.
    np.testing.assert_allclose(effect.sd, error, rtol=0.3)


def test_levels_are_correlated_as_sample_quantiles_are_whichever_are_asked_for(normal):
    _, res = normal
    lower, upper = res.qte(0.25).values, res.qte([0.6, 0.75]).sel(q=0.75).values
    assert np.corrcoef(lower, upper)[0, 1] == pytest.approx(1 / 3, abs=0.07)


def test_nsws_quartiles_and_its_zeros(nsw):
    res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    effect = res.qte()
    assert (np.abs(effect.median - [485, 1094, 2355]) < 0.5 * effect.sd).all()
    assert not res.qte(0.1).values.any()
    assert res.plot_qte().get_title() == "Population QTE"


def test_mostly_zeros_have_no_quartile_effect_in_the_summary():
    rng, t = np.random.default_rng(0), np.arange(2000) % 2
    data = pd.DataFrame(
        {"t": t, "y": (rng.random(2000) < 0.1 + 0.05 * t) * rng.lognormal(5, 1, 2000)}
    )
    tables = ci.Model("y ~ t", data).fit(random_seed=1).summary().tables
    assert not tables["Effect on y"].loc["Population QTE 0.75", ["mean", "2.5%", "97.5%"]].any()
    assert list(tables["Finite sample"].index) == ["ATE, rho = 0", "ATE, rho = 1"]


@pytest.mark.parametrize("term", ["C(b)", "(1 | b)"])
def test_blocks_are_weighted_by_their_sizes(term):
    data = designs.blocks(size=2000)(np.random.default_rng(0))
    res = ci.Model(f"y ~ t + {term}", data).fit(250, random_seed=1)
    assert abs(res.qte(0.5).mean - 0.5) < 3.5 * res.qte(0.5).sd < 0.2
    by_block = res.qte(0.5, by="b")
    assert (np.abs(by_block.mean - [0, 0, 1, 1]) < 3.5 * by_block.sd).all()


def test_what_the_data_cannot_show_is_refused(nsw):
    res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
    with pytest.raises(ci.CausalImputeError, match="too few units.* at 0.999"):
        res.qte(0.999)
    with pytest.raises(ci.CausalImputeError, match="in the subgroups 3, 4"):
        res.qte(0.5, by="educ")
    with pytest.raises(ci.CausalImputeError, match="1,000 levels"):
        res.qte(np.linspace(0, 1, 1_000_000))
