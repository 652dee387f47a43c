"""Models and results cross into other processes, with the user's own functions."""

import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from tests.design.frames import B


@pytest.fixture(scope="module")
def model():
    base = 10

    def decades(age):
        return age / base

    root = lambda x: np.sqrt(x)  # noqa: E731, F841
    formula = "y ~ t * (decades(age) + C(site, contr.sum)) + bs(root(days), df=4) + center(educ)"
    return ci.Model(formula, B)


def test_a_pickled_result_answers_the_same(model):
    res = model.fit(100, random_seed=1)
    assert "posterior" in res.idata.children  # what is cached must not get in the way
    again = pickle.loads(pickle.dumps(res))
    assert str(again.summary()) == str(res.summary())
    pd.testing.assert_frame_equal(again.predict(B.head()), res.predict(B.head()))
    np.testing.assert_array_equal(again.impute(0.3).effects, res.impute(0.3).effects)


def test_a_model_pickles_after_its_pymc_model_was_built():
    model = ci.Model("visits ~ t + (1 | school)", B, family="poisson", exposure="days")
    assert model.pymc_model.free_RVs
    assert str(pickle.loads(pickle.dumps(model))) == str(model)


def test_a_process_pool_fits_and_predicts(model):
    expected = model.fit(100, random_seed=1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        res = pool.submit(operator.methodcaller("fit", 100, random_seed=1), model).result()
        predicted = pool.submit(res.predict, B.head()).result()
        with pytest.raises(ci.CausalImputeError, match="days is infinite or undefined in 5 rows"):
            pool.submit(res.predict, B.head().assign(days=np.inf)).result()
    np.testing.assert_array_equal(res.ate().values, expected.ate().values)
    pd.testing.assert_frame_equal(predicted, expected.predict(B.head()))
