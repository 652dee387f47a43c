"""Experiments that a default model misdescribes, each with the true value of what is asked."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import methodcaller

import numpy as np
import pandas as pd
from scipy import special, stats

from tests.calibration.populations import Binary, Clustered, Continuous

ATE = methodcaller("ate")


@dataclass(frozen=True)
class Trial:
    name: str  # of the data, which it seeds
    draw: Callable
    formula: str
    truth: float
    options: dict = field(default_factory=dict)
    ask: Callable = ATE


def within(group, shares, rng):
    """Treat a fixed share of each group's members, at random."""
    frame = pd.DataFrame({"group": group, "key": rng.random(len(group))}).groupby("group").key
    return (frame.rank() <= np.round(frame.transform("size") * shares)).to_numpy().astype(int)


def frame(t, y, **columns):
    return pd.DataFrame({"t": t, "y": y, **columns})


def blocks(sd=1.0, size=200):
    def draw(rng):
        b = np.arange(4).repeat(size)
        t = within(b, np.where(b < 2, 0.5, 0.1), rng)
        return frame(t, t * (b >= 2) + np.where(b < 2, 1, sd) * rng.normal(size=len(b)), b=b)

    return draw


def sites(count=20, size=50, effect_sd=0.5, level_sd=1.0):
    def draw(rng):
        s = np.arange(count).repeat(size)
        t, (level, effect) = within(s, 0.5, rng), rng.normal(size=(2, count))[:, s]
        y = level_sd * level + t * (0.5 + effect_sd * effect) + rng.normal(size=len(s))
        return frame(t, y, s=s)

    return draw


def clusters(count=40, treated=8, sds=(0.3, 1.0)):
    def draw(rng):
        g, t = np.arange(count).repeat(20), (np.arange(count) < treated).astype(int)
        level = rng.normal(0.5 * t, np.take(sds, t))
        return frame(t[g], level[g] + rng.normal(size=len(g)), g=g)

    return draw


def telling_sizes(rng):
    large = rng.random(60) < 0.3
    g = np.arange(60).repeat(np.where(large, 100, 10))
    t = rng.permutation(np.arange(60) % 2)
    return frame(t[g], (t * large + rng.normal(0, 0.3, 60))[g] + rng.normal(size=len(g)), g=g)


def a_fifth(gain=0.0, sd=1.0):
    def draw(rng):
        grp, t = (rng.random(600) < 0.2).astype(int), rng.permutation(np.arange(600) % 2)
        return frame(
            t, t * (0.2 + gain * grp) + np.where(grp, sd, 1) * rng.normal(size=600), grp=grp
        )

    return draw


def two_arms(outcome, n=400, share=0.5, covariates=1):
    def draw(rng):
        t = (rng.permutation(n) < share * n).astype(int)
        x = rng.normal(size=(covariates, n))
        others = {f"x{j}": column for j, column in enumerate(x[1:], 1)}
        return frame(t, outcome(t, x[0], rng), x=x[0], **others)

    return draw


def attrition(t, x, rng):
    y = x + t * (0.5 + x) + rng.normal(size=len(t))
    return np.where(rng.random(len(t)) < t * special.expit(2 * x - 1), np.nan, y)


def curved_attrition(t, x, rng):
    """The chance of leaving follows the formula's column, and the outcome does not."""
    y = x**2 + 0.5 * t + rng.normal(size=len(t))
    return np.where(rng.random(len(t)) < t * special.expit(x - 1), np.nan, y)


def heavy_users(rng):
    """Visits are 2 or 30. Treatment raises light users' rate by 10%, and cuts the others' by 5%."""
    t, heavy = rng.permutation(np.arange(2000) % 2), rng.random(2000) < 0.25
    visits = np.where(heavy, 30, 2)
    rate = 0.5 * np.where(heavy, 0.95, 1.1) ** t * rng.gamma(4, 1 / 4, 2000)
    return frame(t, rng.poisson(visits * rate), visits=visits)


def tiers(rng):
    t, tier = rng.permutation(np.arange(8000) % 2), (rng.random(8000) < 0.1).astype(int)
    return frame(t, (rng.random(8000) < 0.05) * rng.lognormal(1 + 3 * tier, 0.7), tier=tier)


def uneven_sites(rng):
    """Sites differ in size and share treated, large ones gain more, and two lack an arm."""
    large = rng.random(30) < 0.5
    s = np.arange(30).repeat(np.where(large, 60, 20))
    share = np.where(np.arange(30) < 2, 0, np.where(large, 0.25, 0.5))
    t, x = within(s, share[s], rng), rng.normal(size=len(s))
    effect = large + rng.normal(0, 0.3, 30)
    y = rng.normal(0, 2, 30)[s] + x + t * (effect[s] + x) + rng.exponential(size=len(s))
    return frame(t, y, s=s, x=x)


def clusters_in_blocks(rng):
    block = np.arange(60) // 20
    t, g = within(block, np.take([0.5, 0.5, 0.25], block), rng), np.arange(60).repeat(15)
    chance = np.take([0.2, 0.3, 0.4], block) + t * 0.3 * (block == 2) + rng.uniform(-0.15, 0.15, 60)
    return frame(t[g], (rng.random(len(g)) < chance[g]) * 1, g=g, b=block[g])


def households(rng):
    """People are assigned one by one, and those in larger households gain more."""
    size = rng.integers(1, 5, 200)
    h = np.arange(200).repeat(size)
    t = rng.integers(2, size=len(h))
    return frame(t, rng.normal(0, 1.5, 200)[h] + 0.3 * t * size[h] + rng.normal(size=len(h)), h=h)


def pairs_with_subgroups(rng):
    s, grp = np.arange(150).repeat(2), rng.integers(2, size=300)
    t = within(s, 0.5, rng)
    return frame(t, rng.normal(0, 2, 150)[s] + t * grp + rng.normal(size=300), s=s, grp=grp)


def small_blocks(rng):
    """Triples and pairs, so that no block can show the variance of its treated units."""
    b = np.arange(60).repeat(np.where(np.arange(60) < 30, 2, 5))
    t = within(b, np.where(b < 30, 0.5, 0.2), rng)
    return frame(t, rng.normal(size=60)[b] + t * (b >= 30) + rng.normal(size=len(b)), b=b)


def three_arms(rng):
    b = np.arange(3).repeat(200)
    chances = np.array([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5], [0.4, 0.4, 0.2]])[b]
    t = (rng.random(600)[:, None] > chances.cumsum(axis=1)).sum(axis=1)
    y = rng.poisson(rng.gamma(2, (2 + b + 2 * (t == 2) * (b == 0)) / 2))
    return frame(t, np.where(rng.random(600) < 0.1 * (1 + b * (t == 2)), np.nan, y), b=b)


def ramp_up(rng):
    """Later waves treat more units and have higher outcomes, in sites that cross the waves."""
    w, s = rng.integers(8, size=800), rng.integers(20, size=800)
    t = within(w, np.linspace(0.15, 0.85, 8)[w], rng)
    return frame(t, 0.5 * t + 0.3 * w + rng.normal(size=20)[s] + rng.normal(size=800), w=w, s=s)


def stepped_wedge(rng):
    c, period = np.arange(24).repeat(35), np.tile(np.arange(7).repeat(5), 24)
    t = (period > c % 6).astype(int)
    y = 0.5 * t + 0.2 * period + rng.normal(0, 0.7, 24)[c] + rng.normal(size=len(c))
    return frame(t, y, c=c, period=period)


def leaving_clusters(rng):
    """Under treatment, more units leave the clusters that do badly."""
    g = np.arange(60).repeat(20)
    t, level = g % 2, rng.normal(0, 0.5, 60)[g]
    leaves = rng.random(len(g)) < t * special.expit(-2 * level - 1)
    return frame(t, np.where(leaves, np.nan, level + 0.5 * t + rng.normal(size=len(g))), g=g)


def leaving_counts(t, x, rng):
    y = rng.poisson(np.exp(0.7 * x + 0.2 * t))
    return np.where(rng.random(len(t)) < t * special.expit(x - 1), np.nan, y)


def clusters_with_subgroups(rng):
    data = clusters(40, 20, (0.7, 0.7))(rng)
    return data.assign(grp=rng.integers(2, size=len(data)))


def renamed(population):
    return lambda rng: population.draw(rng).rename(columns={"treat": "t"})


def subgroup(by, label):
    return lambda res: res.ate(by=by).sel(group=label)


def gap_between_subgroups(res):
    effects = res.ate(by="grp")
    return replace(effects, values=np.diff(effects.values)[:, 0], coords={}, modelled=None)


def qte(q):
    return methodcaller("qte", q)


def family(name, **options):
    return {"family": name, **options}


_counts = two_arms(lambda t, x, rng: rng.poisson(rng.exponential(4 + t)))
_gamma = two_arms(lambda t, x, rng: rng.gamma(1 + t, (1 + 0.2 * t) / (1 + t)))
_lognormal = two_arms(lambda t, x, rng: rng.lognormal(0.2 * t, 1.0))
_opposite = Binary(treated=0.2, slopes=(2, -1))
_IDLE = "y ~ t * (x + x1 + x2 + x3 + x4 + x5 + x6 + x7)"
_rare = two_arms(lambda t, x, rng: rng.random(600) < 0.02 + 0.02 * t, 600, 1 / 6, 8)

MISDESCRIBED = [
    Trial("4 blocks, unequal shares and effects", blocks(), "y ~ t + C(b)", 0.5),
    Trial("4 blocks, unequal shares and effects", blocks(), "y ~ t + (1 | b)", 0.5),
    Trial("The same, with SD 3 in two", blocks(3), "y ~ t * C(b)", 0.5),
    Trial("20 sites, effects vary", sites(), "y ~ t + (1 | s)", 0.5),
    Trial("8 of 40 clusters treated, and more varied", clusters(), "y ~ t + (1 | g)", 0.5),
    Trial("60 clusters, large ones gain", telling_sizes, "y ~ t + (1 | g)", 30 / 37),
    Trial(
        "A fifth gain more: their effect", a_fifth(0.6), "y ~ t + grp", 0.8, {}, subgroup("grp", 1)
    ),
    Trial(
        "A fifth vary more: their effect", a_fifth(0, 3), "y ~ t * grp", 0.2, {}, subgroup("grp", 1)
    ),
    Trial("Overdispersed counts", _counts, "y ~ t", 1.0, family("poisson")),
    Trial("Gamma outcomes", _gamma, "y ~ t", 0.2, family("lognormal")),
    Trial("Gamma outcomes", _gamma, "y ~ t", 0.2, family("student_t")),
    Trial("Lognormal outcomes", _lognormal, "y ~ t", np.exp(0.7) - np.exp(0.5), family("gamma")),
    Trial(
        "Attrition with x in one arm", two_arms(attrition), "y ~ t + x", 0.5, {"missing": "impute"}
    ),
    Trial(
        "5 of 20 clusters treated, effects vary",
        renamed(Clustered(20, 0.25, effect_sd=0.7)),
        "y ~ t + (1 | cluster)",
        0.5,
    ),
    Trial("Skewed, 40 treated", renamed(Continuous(treated=0.2, skewed=True)), "y ~ t * x", 0.5),
    Trial("Binary, opposite slopes, 40 treated", renamed(_opposite), "y ~ t + x", _opposite.ate),
    Trial(
        "Heavy users are hurt: lift per visit",
        heavy_users,
        "y ~ t",
        (7.5 * 0.95 + 1.5 * 1.1) / 9 - 1,
        family("negative_binomial", exposure="visits"),
        methodcaller("lift"),
    ),
    Trial("95% zeros, no effect: the top tier", tiers, "y ~ t * tier", 0, {}, subgroup("tier", 1)),
]

MIXED = [
    Trial("Uneven sites, skew and a missed slope", uneven_sites, "y ~ t + x + (1 | s)", 0.75),
    Trial(
        "Binary, clusters within unequal blocks",
        clusters_in_blocks,
        "y ~ t + C(b) + (1 | g)",
        0.1,
        family("gaussian"),
    ),
    Trial("Households, large ones gain", households, "y ~ t + (1 | h)", 0.9),
    Trial(
        "Pairs: a subgroup's effect",
        pairs_with_subgroups,
        "y ~ t + (1 | s)",
        1.0,
        {"variance": "pooled"},
        subgroup("grp", 1),
    ),
    Trial("Blocks of 2 and of 5", small_blocks, "y ~ t + C(b)", 5 / 7, {"variance": "pooled"}),
    Trial("Blocks of 2 and of 5", small_blocks, "y ~ t + (1 | b)", 5 / 7, {"variance": "pooled"}),
    Trial("Stepped wedge", stepped_wedge, "y ~ t + C(period) + (1 | c)", 0.5),
    Trial("Attrition by cluster", leaving_clusters, "y ~ t + (1 | g)", 0.5, {"missing": "impute"}),
    Trial(
        "Attrition with x, and a missed curve",
        two_arms(curved_attrition, 1000),
        "y ~ t + x",
        0.5,
        {"missing": "impute"},
    ),
    Trial(
        "Counts, attrition with x",
        two_arms(leaving_counts, 1000),
        "y ~ t + x",
        np.exp(0.245) * np.expm1(0.2),
        family("poisson", missing="impute"),
    ),
    Trial(
        "Clusters: the gap between subgroups",
        clusters_with_subgroups,
        "y ~ t + (1 | g)",
        0,
        {},
        gap_between_subgroups,
    ),
    Trial("8 sites, effects vary", sites(8, 50, 0.4), "y ~ t + (1 | s)", 0.5),
    Trial(
        "Three arms, blocks, counts and attrition",
        three_arms,
        "y ~ t + C(b)",
        2 / 3,
        family("poisson", missing="impute"),
        lambda res: res.contrast(2, 1),
    ),
    Trial(
        "Unequal blocks: the effect on the treated",
        blocks(),
        "y ~ t + C(b)",
        1 / 6,
        {},
        methodcaller("att"),
    ),
]

SMALL = [
    Trial("2% against 4% events, 100 of 600 treated", _rare, "y ~ t", 0.02),
    Trial("2% against 4% events, 100 of 600 treated", _rare, _IDLE, 0.02),
    Trial("Arms of six", renamed(Continuous(12)), "y ~ t", 0.5),
    Trial("Arms of six", renamed(Continuous(12)), "y ~ t + x", 0.5),
    Trial("4 of 8 clusters treated", renamed(Clustered(8)), "y ~ t + (1 | cluster)", 0.5),
    Trial("4 of 24 clusters treated", clusters(24, 4, (0.5, 0.5)), "y ~ t + (1 | g)", 0.5),
]

_ten = two_arms(lambda t, x, rng: x + 0.5 * t + rng.normal(size=100), 100, 0.3, 8)
_logistic = Binary(units=100)
_log_linear = two_arms(lambda t, x, rng: rng.lognormal(0.2 * t + x, 0.5))
RIGHT = [
    Trial("100 units", renamed(Continuous(100)), "y ~ t * x", 0.5),
    Trial("100 units, 8 covariates", _ten, _IDLE.replace("*", "+"), 0.5),
    Trial("100 units, 8 covariates", _ten, _IDLE, 0.5),
    Trial("20 sites", sites(effect_sd=0), "y ~ t + (1 | s)", 0.5),
    Trial("8 sites", sites(8, effect_sd=0), "y ~ t + (1 | s)", 0.5),
    Trial("50 pairs", sites(50, 2, 0, 2), "y ~ t + (1 | s)", 0.5, {"variance": "pooled"}),
    Trial("40 clusters", renamed(Clustered(40)), "y ~ t + (1 | cluster)", 0.5),
    Trial("Binary, 100 units", renamed(_logistic), "y ~ t * x", _logistic.ate),
    Trial(
        "Poisson",
        two_arms(lambda t, x, rng: rng.poisson(np.exp(x / 2 + 0.2 * t))),
        "y ~ t + x",
        np.exp(0.125) * np.expm1(0.2),
        family("poisson"),
    ),
    Trial(
        "Lognormal with a covariate",
        _log_linear,
        "y ~ t * x",
        np.exp(0.625) * np.expm1(0.2),
        family("lognormal"),
    ),
    Trial(
        "Lognormal outcomes", _lognormal, "y ~ t", np.exp(0.7) - np.exp(0.5), family("lognormal")
    ),
]

_zeros = two_arms(lambda t, x, rng: (rng.random(400) < 0.3 + 0.1 * t) * rng.exponential(size=400))
QUANTILES = [
    *(
        Trial(
            f"Lognormal outcomes: QTE {q}",
            _lognormal,
            "y ~ t",
            stats.lognorm.ppf(q, 1) * np.expm1(0.2),
            {},
            qte(q),
        )
        for q in (0.1, 0.5, 0.9)
    ),
    Trial("Mostly zeros: QTE 0.85", _zeros, "y ~ t", np.log(0.4 / 0.3), {}, qte(0.85)),
    Trial(
        "A strong covariate: QTE 0.75",
        renamed(Continuous(interaction=3.0)),
        "y ~ t + x",
        0.5 + stats.norm.ppf(0.75) * (np.hypot(4, 1.3) - np.sqrt(2)),
        {},
        qte(0.75),
    ),
    Trial(
        "Attrition with x: QTE 0.5",
        two_arms(attrition, 1000),
        "y ~ t * x",
        0.5,
        {"missing": "impute"},
        qte(0.5),
    ),
    Trial("30 units: QTE 0.5", renamed(Continuous(30)), "y ~ t * x", 0.5, {}, qte(0.5)),
    Trial(
        "4 blocks, unequal shares and effects: QTE 0.5", blocks(), "y ~ t + C(b)", 0.5, {}, qte(0.5)
    ),
    Trial("20 sites, effects vary: QTE 0.5", sites(), "y ~ t + (1 | s)", 0.5, {}, qte(0.5)),
    Trial("8 of 40 clusters treated: QTE 0.5", clusters(), "y ~ t + (1 | g)", 0.5, {}, qte(0.5)),
]
