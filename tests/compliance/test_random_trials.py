"""Small and awkward trials give finite numbers or one of our errors, and only our warnings."""

import warnings
from contextlib import suppress

import numpy as np

import causalimpute as ci
from tests.compliance.trials import trial
from tests.experiments import FAMILIES

MODELS = 5


def random_fit(rng):
    family, size = str(rng.choice(FAMILIES)), rng.choice([14, 40, 120])
    data = trial(rng, size, family, rng.choice([0.4, 0.9]), rng.choice([0, 0.5, 1]))
    data = data.assign(kind=rng.choice(["a", "b"], size), n=rng.integers(1, 4, size))
    options = {"family": family, "exclusion": bool(rng.random() < 0.7)}
    if rng.random() < 0.3:
        data["y"], options["missing"] = data.y.mask(rng.random(size) < 0.2), "impute"
    if rng.random() < 0.4:
        options[str(rng.choice(["weights", "sampling_weights"]))] = "n"
    formula = f"y ~ assigned{rng.choice(['', ' + kind', ' * x', ' + assigned:x'])}"
    return ci.Model(formula, data, received="took", **options).fit(60, 2, random_seed=rng)


def questions(res, by):
    imp = res.impute(0.5)
    yield from (lambda t=t: res.cace(t, by=by) for t in ("population", "conditional"))
    yield from (lambda: res.strata(by=by), lambda: imp.cace(by=by), lambda: imp.ate(by=by))
    yield from (res.compliers, res.exclusion_sensitivity, res.ate)


def test_numbers_are_finite_or_refused():
    answered = 0
    for number in range(MODELS):
        rng = np.random.default_rng(number)
        with warnings.catch_warnings(), suppress(ci.CausalImputeError):
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ci.CausalImputeWarning)
            res = random_fit(rng)
            for ask in questions(res, [None, "kind"][rng.integers(2)]):
                with suppress(ci.CausalImputeError):
                    assert np.isfinite(ask().to_frame().select_dtypes("number")).all(axis=None)
                    answered += 1
            assert "compliers" in repr(res.summary())
    assert answered > 3 * MODELS
