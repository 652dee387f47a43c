"""Observational studies with ten covariates, in which each unit's expected effect is known."""

import numpy as np
import pandas as pd
from scipy.special import expit

STUDIES = ("linear", "friedman", "index", "steps", "binary")


def study(name, size, seed):
    """The frame, with the treatment `z` and the outcome `y`, and the units' expected effects."""
    rng = np.random.default_rng([seed, STUDIES.index(name)])
    x = rng.normal(size=(size, 10))
    x[:, 1] = 0.5 * x[:, 0] + 0.87 * x[:, 1]
    if name == "friedman":
        x = rng.uniform(size=x.shape)
    a, b, c, d, e = x.T[:5]
    match name:
        case "linear":
            baseline, effect = x @ np.linspace(1, 0.1, 10), np.ones(size)
            log_odds = 0.6 * a - 0.5 * b + 0.4 * c
        case "friedman":  # units are treated for their prognosis
            baseline = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
            effect = 1 + 4 * expit(12 * (a - 0.5)) * expit(12 * (e - 0.5))
            log_odds = (baseline - 14) / 5
        case "index":  # curves in sums of many covariates, which no few products can make
            log_odds = x[:, :6].sum(axis=1) / 2.6
            baseline = 2 * np.sin(1.5 * log_odds) + np.abs(a - c)
            effect = 1 + np.tanh(x[:, 3:8].sum(axis=1) / 2)
        case "steps":
            baseline, effect = 2 * (a > 0.5) + 1.5 * b * c, 1 + 2.0 * (d > 0)
            log_odds = 1.2 * (a > 0.5) + 0.5 * b * c - 0.7
        case "binary":
            baseline, effect = np.sin(2 * a) + (b > 0) * c - 0.5, 0.5 + 0.8 * (d > 0)
            log_odds = 0.7 * np.abs(a) + 0.5 * c - 0.5
    z = 1 * (rng.random(size) < expit(log_odds))
    y = baseline + z * effect + rng.normal(size=size)
    if name == "binary":
        y = 1 * (rng.random(size) < expit(baseline + z * effect))
        effect = expit(baseline + effect) - expit(baseline)
    return pd.DataFrame(x, columns=list("abcdefghij")).assign(z=z, y=y), effect
