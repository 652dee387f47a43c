"""The tables that stand for SciPy's functions in large experiments."""

import numpy as np
import pytest
from scipy import special

from causalimpute.families import FAMILIES, tabulated

Z = np.concatenate([np.linspace(-37, 37, 20_001), [-8, 8, 0, np.inf, -np.inf, np.nan]])
P = np.concatenate([special.ndtr(Z), [0.5, np.nextafter(0.5, 1), 2.0**-40, -1, 2]])


@pytest.mark.parametrize(
    ("quick", "exact", "x"),
    [
        (tabulated.ndtr, special.ndtr, Z),
        (tabulated.expit, special.expit, Z),
        (tabulated.ndtri, special.ndtri, P),
        (tabulated.logit_to_probit, lambda eta: special.ndtri_exp(special.log_expit(eta)), Z),
    ],
)
def test_agrees_with_scipy(quick, exact, x):
    odd = quick in (tabulated.ndtri, tabulated.logit_to_probit)
    np.testing.assert_allclose(quick(x), exact(x), rtol=1e-10, atol=1e-13 * odd)


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.jumps])
def test_families_give_what_they_do_without_the_tables(name, monkeypatch):
    rng, family = np.random.default_rng(0), FAMILIES[name]
    z, eta, gate = rng.normal(0, [[[3]], [[1]], [[2]]], (3, 1, 3000))
    p = {"eta": eta, "hurdle_eta": gate, "sigma": np.array([[0.7]])}
    uniform = rng.random(z.shape)
    y = family.from_score(z, p)
    score = family.to_score(y[0], p, uniform)
    monkeypatch.setattr(tabulated, "_LEAST_UNITS", np.inf)
    np.testing.assert_allclose(y, family.from_score(z, p), rtol=1e-7)
    np.testing.assert_allclose(score, family.to_score(y[0], p, uniform), atol=1e-7)
