"""Random mixtures of the other features with s() and flex() give finite numbers or our errors."""

import warnings
from contextlib import suppress

import numpy as np
import pytest

import causalimpute as ci
from tests import test_random_models as others

TERMS = [" * flex(x, kind)", " + flex(x, site)", " * s(x)", " + C(site) + s(x) + t:flex(x, kind)"]


@pytest.mark.parametrize("number", range(4, 7))
def test_numbers_are_finite_or_refused(number, monkeypatch):
    monkeypatch.setattr(others, "TERMS", TERMS)
    monkeypatch.setattr(others, "GROUPS", [""])  # these, and other families, would be compiled
    monkeypatch.setattr(others, "FAMILIES", ["bernoulli", "poisson", "hurdle_lognormal"])
    answered = 0
    for attempt in range(20):
        rng = np.random.default_rng([number, attempt])
        with warnings.catch_warnings(), suppress(ci.CausalImputeError):
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ci.CausalImputeWarning)
            res = others.random_model(rng).fit(60, 2, random_seed=number, sampler="gibbs")
            for ask in others.questions(res, rng):
                with suppress(ci.CausalImputeError):
                    assert np.isfinite(ask().select_dtypes("number")).all(axis=None)
                    answered += 1
            break
    assert answered > 5
