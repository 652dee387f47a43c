"""The Gibbs sampler against enumeration, and against its own prior."""

import itertools

import numpy as np
from scipy import special, stats

from causalimpute.surfaces.chain import SLAB_DOF, Chain, Problem
from tests.monte_carlo import assert_moments


def lognormal(centre, sd):
    return lambda x: -(((x - np.log(centre)) / sd) ** 2) / 2


def sums_of(x, y):
    rows = np.column_stack([x, y])
    return rows.T @ rows


def test_features_are_used_as_often_as_enumeration_says():
    """Two of the three are near twins, and in different blocks, so that swaps matter."""
    rng = np.random.default_rng(1)
    u, v = rng.normal(size=(2, 40))
    x = np.column_stack([np.ones(40), u, u + 0.15 * rng.normal(size=40), v])
    y = 1 + 0.8 * u + 0.3 * v + rng.normal(size=40)
    log_odds, slabs, block = np.array([-1.0, -2.5, -1.0]), np.array([0.3, 1.0]), np.array([0, 1, 0])

    # Each model's evidence, with the Student t's variances integrated at their quantiles.
    local = SLAB_DOF / stats.chi2.ppf((np.arange(40) + 0.5) / 40, SLAB_DOF)
    variances = np.array(list(itertools.product(local, repeat=3))) * slabs[block] ** 2
    models, evidence = np.array(list(itertools.product([0, 1], repeat=3))), []
    for used in models:
        prior = np.column_stack([np.full(len(variances), 4.0), np.maximum(variances * used, 1e-12)])
        precision = x.T @ x + np.eye(4) / prior[:, None]
        fit = np.linalg.solve(precision, x.T @ y) @ (x.T @ y)
        size = np.linalg.slogdet(precision)[1] + np.log(prior).sum(axis=1)
        evidence.append(special.logsumexp((fit - size) / 2) + used @ log_odds)
    expected = special.softmax(evidence) @ models

    fixed_scales = [lognormal(slab, 1e-9) for slab in slabs]
    known = np.array([[0.5, 0.0]])
    problem = Problem(sums_of(x, y)[None], np.array([40]), [], known, block, log_odds, fixed_scales)
    chain = Chain(problem, np.ones(1), slabs, np.zeros(3), rng)
    used = np.vstack([chain.advance(10, 1)[0] for _ in range(300)])[:, 1:] != 0
    assert ((expected > 0.1) & (expected < 0.9)).all()
    for draws, chance in zip(used.T, expected):
        assert_moments(1.0 * draws[None], chance, np.sqrt(chance * (1 - chance)), rounding=0.003)


def test_redrawing_the_data_between_steps_leaves_the_prior():
    """Geweke's test of every step at once: two arms' noise, a dense block and a sparse one."""
    rng = np.random.default_rng(2)
    x = np.column_stack([np.ones(8), rng.normal(size=(8, 5))])
    x[:, 5] = x[:, 4] + 0.2 * x[:, 5]
    arms, log_odds = (slice(4), slice(4, 8)), np.array([0.0, -1.0, -1.0])
    coefficients, noise, scales, found = np.zeros(6), np.ones(2), np.full(2, 0.4), []
    for _ in range(1500):
        y = x @ coefficients + np.repeat(noise, 4) * rng.normal(size=8)
        problem = Problem(
            np.stack([sums_of(x[own], y[own]) for own in arms]),
            np.array([4, 4]),
            [lognormal(1.0, 0.4)] * 2,
            np.array([[2.0, 1.0]]),
            np.array([0, 0, 1, 1, 1]),
            log_odds,
            [lognormal(0.4, 0.5)] * 2,
        )
        chain = Chain(problem, noise, scales, coefficients[3:], rng)
        chain.advance(1, 1)
        coefficients, noise, scales = (draws[0] for draws in chain.advance(1, 1))
        found.append([*np.log(noise), *np.log(scales / 0.4), coefficients[0], *coefficients[3:]])
    found = np.array(found).T[:, None]
    for draws, mean, sd in zip(found, [0, 0, 0, 0, 0.5], [0.4, 0.4, 0.5, 0.5, 0.5]):
        assert_moments(draws, mean, sd)
    for draws, chance in zip(found[5:], special.expit(log_odds)):
        assert_moments(1.0 * (draws != 0), chance, np.sqrt(chance * (1 - chance)), rounding=0.003)
