"""One experiment with three arms, groups and missing outcomes, for features that must take all."""

import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd

import causalimpute as ci


@functools.cache
def fitted_trial():
    rng = np.random.default_rng(0)
    arm, school, x = rng.integers(3, size=360), np.arange(360) % 12, rng.standard_normal(360)
    y = 0.5 * arm + x + rng.standard_normal(12)[school] + rng.standard_normal(360)
    data = pd.DataFrame({"arm": np.array(["control", "a", "b"])[arm], "school": school, "x": x})
    data["y"] = np.where(rng.random(360) < 0.1, np.nan, y)
    model = ci.Model("y ~ arm * x + (1 | school)", data, treatment="arm", missing="impute")
    return SimpleNamespace(data=data, model=model, res=model.fit(random_seed=1))
