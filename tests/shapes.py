"""Experiments whose outcomes follow no family, with both potential outcomes known."""

import numpy as np
import pandas as pd
from scipy import special, stats

LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])


def _bimodal(score, arm):
    """A mixture of two normals four SDs apart, whose upper mode moves with the arm."""
    grid = np.linspace(-8, 16, 4001)
    cdf = 0.55 * special.ndtr(grid / 0.7) + 0.45 * special.ndtr(grid - 4 - arm)
    return np.interp(special.ndtr(score), cdf, grid)


# Each maps a score with an SD near 1, and the arm, to an outcome.
SHAPES = {
    "normal": lambda score, arm: 10 + 2 * score,
    "skewed": lambda score, arm: np.exp((1 + 0.3 * arm) * score),
    "bimodal": _bimodal,
    "90% zeros": lambda score, arm: np.where(score > 1.4, np.exp(2 * score), 0.0),
    "three values": lambda score, arm: np.array([5.0, 20, 99])[
        np.digitize(score, [0, 1 + arm / 2])
    ],
    "heavy tails": lambda score, arm: stats.t.ppf(special.ndtr(score), 2),
    "bounded": lambda score, arm: stats.beta.ppf(special.ndtr(score), 0.5, 0.5 + arm),
}


def scores(rng, n, rho, explained=0.36):
    data = pd.DataFrame({"treat": rng.permutation(n) % 2, "x": rng.normal(size=n)})
    noise = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], n).T * np.sqrt(1 - explained)
    return data, np.sqrt(explained) * data.x.to_numpy() + noise + [[0], [0.25]]


def shaped(name, n=400, rho=0.5, seed=0, explained=0.36):
    data, (zero, one) = scores(np.random.default_rng(seed), n, rho, explained)
    data["y0"], data["y1"] = SHAPES[name](zero, 0), SHAPES[name](one, 1)
    return data.assign(y=np.where(data.treat, data.y1, data.y0))


# Weibull shapes and scales by arm. Where hazards cross, treatment harms early and helps late.
HAZARDS = {"proportional": [(1.2, 5), (1.2, 7)], "crossing": [(2.5, 5), (0.7, 7)]}


def weibull(name, arm):
    shape, scale = HAZARDS[name][arm]
    return stats.weibull_min(shape, scale=scale)


def survival_times(name, n=400, rho=0.5, seed=0, follow_up=(14, 14)):
    """Each arm's times are Weibull over all units. Censoring is uniform up to `follow_up`."""
    rng = np.random.default_rng(seed)
    data, (zero, one) = scores(rng, n, rho)
    data["y0"] = weibull(name, 0).ppf(special.ndtr(zero))
    data["y1"] = weibull(name, 1).ppf(special.ndtr(one - 0.25))
    time = np.where(data.treat, data.y1, data.y0)
    lost = rng.random(n) * np.array(follow_up)[data.treat]
    return data.assign(time=np.minimum(time, lost), status=(time <= lost).astype(int))


def restricted_mean(name, arm, horizon):
    times = (np.arange(10_000) + 0.5) / 10_000 * horizon
    return weibull(name, arm).sf(times).mean() * horizon
