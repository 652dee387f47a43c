import numpy as np
import pandas as pd
import pytest
from scipy import special

from tests.calibration.generative import DIRECT, GLM, NUTS, Generative
from tests.calibration.ranks import simulate_ranks, uniformity
from tests.monte_carlo import assert_rate

FALSE_ALARM = 0.001  # the chance that a correct sampler fails one model


@pytest.mark.parametrize(
    ("name", "replications"),
    [
        *((name, 40) for name in DIRECT),
        ("negative_binomial", 15),
        ("gamma, 60 units", 25),
        ("bernoulli, 500 units", 25),
    ],
)
def test_ranks_are_uniform(name, replications):
    ranks, _ = simulate_ranks(name, (DIRECT | GLM | NUTS)[name], replications)
    assert uniformity(ranks).min() > FALSE_ALARM


def test_a_wrong_rho_shows_in_the_imputations_alone():
    ranks, _ = simulate_ranks("wrong rho", Generative(), 100, rho=1)
    adjusted = uniformity(ranks)
    failed = set(adjusted.index[adjusted < FALSE_ALARM])
    assert (
        {"missing y0", "missing y1"} <= failed <= {"missing y0", "missing y1", "finite-sample ATE"}
    )


def test_uniform_ranks_are_rejected_at_the_stated_rate():
    ranks = pd.DataFrame(np.random.default_rng(0).random((100, 4000)))
    assert_rate(uniformity(ranks) / ranks.shape[1] < 0.05, 0.05)


@pytest.mark.parametrize(("bias", "width"), [(0.25, 1), (0, 0.8), (0, 1.25)])
def test_a_biased_narrow_or_wide_posterior_is_found(bias, width):
    truth = np.random.default_rng(0).standard_normal(1000)
    assert uniformity(pd.DataFrame(special.ndtr((truth - bias) / width))).item() < FALSE_ALARM
