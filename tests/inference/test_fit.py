"""What `fit` does around any sampler: seeds, overflow, and places that cannot be written to."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causalimpute as ci
from causalimpute.inference.seeds import seed_for
from tests.experiments import experiment


def effect(formula, data, **options):
    res = ci.Model(formula, data, **options).fit(random_seed=1)
    return res.outcome_model.coefficient_draws["treat"]


def test_one_seed_gives_other_data_independent_noise_and_other_priors_the_same():
    data, other = experiment("gaussian"), experiment("gaussian", seed=1)
    first = effect("y ~ treat", data)
    for second in effect("x ~ treat", data), effect("y ~ treat", other.assign(treat=data.treat)):
        assert abs(first.corr(second)) < 4.5 / np.sqrt(4000)
    assert first.corr(effect("y ~ treat", data, priors="flat")) > 0.9


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.sampled_from(["gaussian", "poisson"]), st.integers(0, 999), st.integers(-9, 9))
def test_the_seed_ignores_order_dtype_and_units(family, seed, power):
    data = experiment(family, n=50, seed=seed)
    recoded = data.assign(y=(10.0**power * (data.y + 3)).astype("float32"))
    seeds = [
        seed_for(ci.Model("y ~ treat + x", d)._spec, 1)
        for d in (data, recoded.sample(frac=1, random_state=seed))
    ]
    assert seeds[0] == seeds[1]


@pytest.mark.parametrize(
    ("family", "code"),
    [("lognormal", 12345), ("lognormal", -12345), ("hurdle_gamma", 1234), ("poisson", 12345)],
)
def test_a_value_that_overflows_the_log_link_is_an_error_naming_the_unit(family, code):
    data = experiment(family).rename(index="id{}".format)
    data.loc["id7", ["x", "y"]] = code, np.nan
    with pytest.raises(ci.CausalImputeError, match="'id7'.*far from the others"):
        ci.Model("y ~ treat + x", data, family=family, missing="impute").fit(random_seed=1)


@pytest.mark.parametrize("family", ["lognormal", "hurdle_lognormal"])
@pytest.mark.parametrize("tiny", [5.4e-79, 0.1 + 0.2 - 0.3])
def test_zeros_stored_as_tiny_numbers_are_an_error_naming_the_unit(family, tiny):
    data = experiment(family).rename(index="id{}".format)
    data.loc["id7", "y"] = tiny
    with pytest.raises(ci.CausalImputeError, match="'id7'.*set it to 0"):
        ci.Model("y ~ treat", data, family=family)
    wide = data.drop("id7").assign(y=lambda d: d.y**8)  # 18 orders of magnitude, with no gap
    assert "Normal" in repr(ci.Model("y ~ treat", wide, family=family))


def test_with_nowhere_to_write_counts_work_and_compiling_is_a_clear_error(tmp_path):
    """A path below a file cannot be made by any user, root included."""
    (tmp_path / "file").touch()
    nowhere = tmp_path / "file" / "cache"
    script = (
        "import causalimpute as ci\n"
        "model = ci.Model('educ ~ treat', ci.load_dataset('nsw'), family='poisson')\n"
        "print(model.fit().thin(5).impute(0.5).y1.min().item() >= 0)\n"
        "try: model.fit(sampler='nuts')\n"
        "except ci.CausalImputeError as error: print(error)"
    )
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(nowhere),
        "PYTENSOR_FLAGS": f"base_compiledir={nowhere}",
    }
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.startswith("True")
    assert "base_compiledir=" in printed


@pytest.mark.parametrize("outcome", ["re78", "I(re78 > 0)"])
def test_a_fit_frees_its_rows_without_the_garbage_collector(nsw, outcome):
    """A loop over large fits would otherwise hold several copies of the data."""
    gc.disable()
    try:
        res = ci.Model(f"{outcome} ~ treat * age", nsw).fit(random_seed=1)
        assert res.ate().sd > 0 < res.impute(0.5).ate().sd
        basis = weakref.ref(res.outcome_model.design.rows.units.basis)
        del res
        assert basis() is None
    finally:
        gc.enable()
