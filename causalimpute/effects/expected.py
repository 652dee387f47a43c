"""Each arm's expected outcome, averaged over the units at hand or over their population."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from causalimpute.arrays import Array, Stream, generator, psd_root
from causalimpute.design import Units
from causalimpute.design.triangle import members_of, sizes, sums, triangle
from causalimpute.effects.contrasts import Sets
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import serial_blas


@serial_blas()
def expected_means(
    posterior: OutcomeModel, sets: Sets, population: bool, shift: Array | None
) -> Array:
    """(draws, sets, arms).

    The population's are those of new groups, except that subgroups defined by a grouping keep
    their own effects. They also carry the uncertainty about the distribution of covariates.
    """
    design = posterior.design
    own = [not population or _is_by(sets, g.name) for g in design.groupings]
    additive = posterior.linear is not None and not (population and any(own))

    def means(added: Array) -> Array:
        rng = generator(posterior.seed, Stream.BOOTSTRAP) if population else None
        if additive:
            return _additive(posterior, sets, own, rng) + added
        return _general(posterior, sets, own, rng, added)

    plain = means(np.zeros(len(design.arms)))
    if shift is None:
        return plain
    # Each subgroup has its own attrition, except in an arm where it has no unit.
    counts = sets.strata().repeat(sets.shape[1], axis=0)
    counts = np.where(counts.any(axis=1, keepdims=True), counts, design.counts)
    observed, missing = counts[:, 0], counts[:, 1]
    lost = missing / (observed + missing)
    if population:
        rng = generator(posterior.seed, Stream.BOOTSTRAP, 1)
        lost = rng.beta(missing + 1e-9, observed + 1e-9, (posterior.size, *lost.shape))
    return plain + lost * (means(shift) - plain)


def _is_by(sets: Sets, grouping: str) -> bool:
    return sets.labels is not None and sets.labels.name == grouping


def _clusters(sets: Sets, own: list[bool]) -> Array | None:
    """What was sampled from the population, if not single units: the coarsest new grouping."""
    new = [(len(g.levels), i) for i, g in enumerate(sets.design.groupings) if not own[i]]
    return sets.design.rows.units.groups[min(new)[1]] if new else None


def _bootstrap_scale(size: Array, clusters: Array | None) -> Array:
    """Times the root of the summed squares of the units' or clusters' totals, the mean's SD."""
    if clusters is None:
        return 1 / np.sqrt(np.maximum(size * (size + 1.0), 1))
    return np.sqrt(clusters / np.maximum(clusters - 1, 1)) / np.maximum(size, 1)


def _additive(
    posterior: OutcomeModel, sets: Sets, own: list[bool], rng: np.random.Generator | None
) -> Array:
    factors = sets.factors()
    means = posterior.linear.means(factors, sets.codes() if any(own) else None)
    if rng is None:
        return means
    size, cluster = sizes(factors), _clusters(sets, own)
    members = members_of(sets.codes(), sets.count) if cluster is not None else []
    for s in np.flatnonzero(size):
        spread, clusters = factors[s, 1:-1, 1:-1], None
        if cluster is not None:
            centred = (
                sets.design.rows.units.basis[members[s], 1:] - sums(factors[s])[1:-1] / size[s]
            )
            totals = pd.DataFrame(centred).groupby(cluster[members[s]]).sum().to_numpy()
            spread, clusters = triangle(totals) if totals.size else spread, np.array(len(totals))
        # The covariates' mean in the population, less that in the sample.
        error = rng.standard_normal((posterior.size, len(spread))) @ spread
        error *= _bootstrap_scale(size[s], clusters)
        means[:, s] += np.einsum("dq,kdq->dk", error, posterior.linear.coefficients[:, :, 1:])
    return means


def _general(
    posterior: OutcomeModel,
    sets: Sets,
    own: list[bool],
    rng: np.random.Generator | None,
    added: Array,
) -> Array:
    units, code, arms = sets.design.rows.units, sets.codes(), len(added)
    units = replace(units, groups=tuple(g if kept else None for g, kept in zip(units.groups, own)))
    first, cell = units.distinct(code)
    cells, size = units.take(first), sets.sizes()
    counts = np.bincount(cell)
    average = sparse.csr_array(
        (counts / size[code[first]], (code[first], np.arange(len(first)))), (len(size), len(first))
    )
    if rng is not None:
        draws_of, collect, scale = _sampling_units(cell, first, code, size, _clusters(sets, own))
        noise = rng.standard_normal((posterior.size, len(size), arms, 1))

    def work(block: slice) -> Array:
        expected = np.stack([arm_mean(posterior, cells, k, block, added[k]).T for k in range(arms)])
        means = np.stack([average @ values for values in expected])  # (arms, sets, draws)
        if rng is None:
            return means.T
        totals = [draws_of @ (values - mean[code[first]]) for values, mean in zip(expected, means)]
        covariance = np.empty((*means.T.shape, arms))
        for a, b in zip(*np.triu_indices(arms)):
            covariance[..., a, b] = covariance[..., b, a] = (collect @ (totals[a] * totals[b])).T
        error = (psd_root(covariance) @ noise[block])[..., 0] * scale[:, None]
        return posterior.family.nudge(means.T, error)

    return posterior.over_draws(len(first), work, "Averaging")


def _sampling_units(
    cell: Array, first: Array, code: Array, size: Array, cluster: Array | None
) -> tuple[sparse.csr_array, sparse.csr_array, Array]:
    """Matrices from cells to what was sampled, and from that to sets; and the bootstrap's scale."""
    if cluster is None:
        totals, owner = sparse.diags_array(np.sqrt(np.bincount(cell))).tocsr(), code[first]
    else:
        sampled, keys = pd.factorize(cluster * len(size) + code)
        totals, owner = sparse.csr_array((np.ones(len(cell)), (sampled, cell))), keys % len(size)
    collect = sparse.csr_array(
        (np.ones(len(owner)), (owner, np.arange(len(owner)))), (len(size), len(owner))
    )
    clusters = None if cluster is None else np.bincount(owner, minlength=len(size))
    return totals, collect, _bootstrap_scale(size, clusters)


def arm_mean(
    posterior: OutcomeModel, units: Units, arm: int, draws: slice = slice(None), added: float = 0.0
) -> Array:
    """The units' expected outcomes under one arm: (draws, units)."""
    p = posterior.parameters(units, arm, draws)
    return posterior.family.mean({**p, "eta": p["eta"] + added} if added else p)
