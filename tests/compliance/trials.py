"""Simulated experiments with noncompliance, whose strata and potential outcomes are known."""

import numpy as np
import pandas as pd
from scipy import special

from tests.experiments import quantile

# Sommer and Zeger (1991): the vitamin A trial in Indonesia.
VITAMIN_A = pd.DataFrame(
    [
        (0, 0, 0, 74),
        (0, 0, 1, 11514),
        (1, 0, 0, 34),
        (1, 0, 1, 2385),
        (1, 1, 0, 12),
        (1, 1, 1, 9663),
    ],
    columns=["assigned", "took", "survived", "n"],
)


def trial(rng, size=1000, family="gaussian", compliers=0.6, always=0.0, direct=0.0, rho=0.5):
    """`always` is the share of the others who always take it. The complier effect on eta is 0.6."""
    x = rng.normal(size=size)
    complies = rng.random(size) < special.expit(special.logit(compliers) + 0.5 * x)
    other = np.where(rng.random(size) < always, "always", "never")
    data = pd.DataFrame({"x": x, "stratum": np.where(complies, "complier", other)})
    data["assigned"] = rng.permutation(size) % 2
    data["took"] = np.where(complies, data.assigned, other == "always")
    eta = 0.5 * x + data.stratum.map({"complier": 0.0, "never": -0.8, "always": 1.0}).to_numpy()
    z0, noise = rng.normal(size=(2, size))
    z1 = np.where(complies | bool(direct), rho * z0 + np.sqrt(1 - rho**2) * noise, z0)
    for name, z, effect in (("y0", z0, 0), ("y1", z1, np.where(complies, 0.6, direct))):
        data[name] = quantile(family, special.ndtr(z), eta + effect, 0.7, gate=0.5 + eta + effect)
    return data.assign(y=np.where(data.assigned, data.y1, data.y0))


def complier_effect(data):
    return (data.y1 - data.y0)[data.stratum == "complier"].mean()
