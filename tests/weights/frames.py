"""Tables of counts, and the same experiments with a row for each unit."""

import numpy as np
import pandas as pd


def expand(counted, by="n"):
    return counted.loc[counted.index.repeat(counted[by])].drop(columns=by)


def scores(arms=2, rows=240, most=12, seed=0):
    """The heavy rows differ from the light, so that any sum that forgets the counts is wrong."""
    rng = np.random.default_rng(seed)
    n, x = rng.integers(1, most + 1, rows), rng.integers(0, 5, rows)
    site, t = rng.integers(0, 12, rows), np.arange(rows) % arms
    village = rng.integers(0, 10, rows) * arms + t
    heavy = n > most / 2
    rate = np.exp(0.2 * x + 0.3 * (t > 0) * (1 + heavy) + 0.05 * site + 0.02 * village)
    frame = pd.DataFrame({"t": t, "x": x + heavy, "site": site, "village": village, "n": n})
    frame["y"], frame["days"] = rng.poisson(rate), rng.integers(1, 4, rows)
    frame["won"], frame["tier"] = (frame.y > 2).astype(int), np.where(x > 1, "high", "low")
    frame["lost"] = frame.y.mask(rng.random(rows) < 0.05 + 0.04 * x)
    frame["w"] = rng.integers(1, 5, rows) * (1 + frame.y // 2)
    return frame


def conversions(scale=1, arms="AB"):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        [(a, s) for s in ("ios", "web", "tv") for a in arms], columns=["arm", "os"]
    )
    frame["visitors"] = rng.integers(100, 400, len(frame)) * scale
    rate = 0.2 + 0.04 * (frame.arm != "A") + 0.1 * (frame.os == "web")
    frame["bought"] = rng.binomial(frame.visitors, rate)
    return frame.set_axis([f"row {i}" for i in frame.index])


def visitors(counts):
    units = expand(counts, "visitors")
    return units.assign(bought=(units.groupby(level=0).cumcount() < units.bought).astype(int))
