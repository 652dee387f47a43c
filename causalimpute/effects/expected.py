"""Each arm's expected outcome by the model, averaged over the units or over their population."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from causalimpute.arrays import Array, Stream, generator, psd_root
from causalimpute.design import Units
from causalimpute.design.r_factors import members_of, r_factor, sums
from causalimpute.effects.binning import binned_means
from causalimpute.effects.domains import Domains
from causalimpute.effects.expansion import expanded_means
from causalimpute.effects.links import MeanLink
from causalimpute.effects.partitioned import for_workers, on_a_sample, over_partitions, saved_means
from causalimpute.effects.surfaces import surface_means
from causalimpute.outcome_model import LinearMean, OutcomeModel, require
from causalimpute.parallel import serial_blas
from causalimpute.posterior import Posterior

_UNITS_FOR_ERROR = 300  # in each domain
_MANY_ROWS = 10_000
UNITS_FOR_THE_PRIOR = 5000  # which is so wide that a sample's error does not show


@serial_blas()
@np.errstate(over="ignore", invalid="ignore")  # what overflows is refused as an estimate
def expected_means(
    model: OutcomeModel,
    domains: Domains,
    population: bool,
    added: Array | None = None,
    most: int | None = None,
) -> Array:
    """(draws, domains, arms), with `added` to each arm's linear predictor.

    The population's are those of new groups, except that subgroups within a group keep its effect.
    They also carry the uncertainty about the distribution of covariates. Where the cost follows
    the units, a sample of `most` from each domain may stand for it.
    """
    own = [within or not population for within in domains.within_groups()]
    added = np.zeros(len(model.design.arms)) if added is None else added
    rng = generator(model.seed, Stream.BOOTSTRAP) if population else None
    domains = domains if population else domains.unsurveyed()
    surveyed = domains.design is not domains.design.unsurveyed
    if model.linear is not None and not (population and any(own)) and not surveyed:
        return _linear(model.linear, domains, own, rng) + added
    if domains.design.source is None:
        return saved_means(require(Posterior, model, "A file"), domains, population, added)
    if not population and most is None:
        return _over_all_units(model, domains, own, added)
    some = domains if domains.design.in_memory is not None else on_a_sample(domains)
    many = most is None and (some is not domains or len(domains.design.rows.y) > _MANY_ROWS)
    if population and (many or model.design.surfaces) and not own:
        # The centre is quick over all units, so a sample need only show the bootstrap's error.
        drawn, plain = (_general(model, some, own, r, added, _UNITS_FOR_ERROR) for r in (rng, None))
        link = MeanLink.of(model.family, model.design.horizon)
        return link.add(_over_all_units(model, domains, own, added), drawn - plain)
    return _general(model, some, own, rng, added, most)


def _over_all_units(model: OutcomeModel, domains: Domains, own: list[bool], added: Array) -> Array:
    if domains.design.in_memory is not None:
        return _general(model, domains, own, None, added, None)
    bare = for_workers(require(Posterior, model, "A Dask frame"))
    return over_partitions(partial(expected_means, bare, population=False, added=added), domains)


def shifted(
    model: OutcomeModel, domains: Domains, plain: Array, shift: Array, population: bool
) -> Array:
    """The `plain` expected means, with `shift` added to the predictors of missing outcomes."""
    # Each subgroup has its own attrition, except in an arm where it has no unit.
    counts = domains.population_strata() if population else domains.strata()
    counts = counts.repeat(domains.shape[1], axis=0)
    counts = np.where(counts.any(axis=1, keepdims=True), counts, model.design.counts)
    observed, missing = counts[:, 0], counts[:, 1]
    lost = missing / (observed + missing)
    if population:
        rng = generator(model.seed, Stream.BOOTSTRAP, 1)
        lost = rng.beta(missing + 1e-9, observed + 1e-9, (model.size, *lost.shape))
    return plain + lost * (expected_means(model, domains, population, shift) - plain)


def _clusters(domains: Domains, own: list[bool]) -> Array | None:
    """What was sampled from the population, if not single units: the coarsest new grouping."""
    new = [(len(g.levels), i) for i, g in enumerate(domains.design.groupings) if not own[i]]
    return domains.design.rows.units.groups[min(new)[1]] if new else None


def _bootstrap_scale(size: Array, clusters: Array | None) -> Array:
    """Times the root of the summed squares of the units' or clusters' totals, the mean's SD."""
    if clusters is None:
        return 1 / np.sqrt(np.maximum(size * (size + 1.0), 1))
    return np.sqrt(clusters / np.maximum(clusters - 1, 1)) / np.maximum(size, 1)


def _linear(
    linear: LinearMean, domains: Domains, own: list[bool], rng: np.random.Generator | None
) -> Array:
    factors = domains.factors()
    means = linear.means(factors, domains.codes() if any(own) else None)
    if rng is None:
        return means
    size, cluster = domains.sizes(), _clusters(domains, own)
    members = members_of(domains.codes(), domains.count) if cluster is not None else []
    for s in np.flatnonzero(size):
        spread, clusters = factors[s, 1:-1, 1:-1], None
        if cluster is not None:
            basis = domains.design.rows.units.basis[members[s], 1:]
            count = domains.design.rows.sizes[members[s], None]
            centred = count * (basis - sums(factors[s])[1:-1] / size[s])
            totals = pd.DataFrame(centred).groupby(cluster[members[s]]).sum().to_numpy()
            spread, clusters = r_factor(totals) if totals.size else spread, np.array(len(totals))
        # The covariates' mean in the population, less that in the sample.
        error = rng.standard_normal((len(means), len(spread))) @ spread
        error *= _bootstrap_scale(size[s], clusters)
        means[:, s] += np.einsum("dq,kdq->dk", error, linear.coefficients[:, :, 1:])
    return means


def _general(
    model: OutcomeModel,
    domains: Domains,
    own: list[bool],
    rng: np.random.Generator | None,
    added: Array,
    most: int | None,
) -> Array:
    rows, code, arms = domains.design.rows, domains.codes(), len(added)
    groups = tuple(g if kept else None for g, kept in zip(rows.units.groups, own))
    units = replace(rows.units, groups=groups)
    cluster, size = _clusters(domains, own), domains.sizes()
    survey = rows.survey_weights
    mass = rows.sizes * survey
    total = np.bincount(code, mass, len(size))
    if most is not None and cluster is None and np.bincount(code).max() > most:
        # Rows are sampled in proportion to their mass, and weighted back (Horvitz and Thompson).
        chance = np.minimum(most * mass / total[code], 1)
        chosen = generator(0).random(len(code)) < chance
        units, code, survey = units.take(chosen), code[chosen], survey[chosen]
        mass = mass[chosen] / chance[chosen]
        mass *= total[code] / np.bincount(code, mass)[code]
    first, cell = units.distinct(code)
    cells, shares = units.take(first), np.bincount(cell, mass) / total[code[first]]
    average = sparse.csr_array(
        (shares, (code[first], np.arange(len(first)))), (len(size), len(first))
    )
    if rng is None:
        if isinstance(model, Posterior) and model.design.surfaces:
            return surface_means(model, cells, code[first], shares, len(size), added)
        averaged = cells, code[first], shares, len(size), added
        if isinstance(model, Posterior) and model.family.ranks and not model.design.groupings:
            quick = binned_means(model, *averaged)
        else:
            quick = expanded_means(model, *averaged)
        if quick is not None:
            return quick
    else:
        draws_of, collect, scale = _sampling_units(cell, first, code, size, cluster, mass, survey)
        scale *= size / (total + (total == 0))
        noise = rng.standard_normal((model.size, len(size), arms, 1))
        link = MeanLink.of(model.family, model.design.horizon)

    def work(block: slice) -> Array:
        expected = np.stack([arm_mean(model, cells, k, block, added[k]).T for k in range(arms)])
        means = np.stack([average @ values for values in expected])  # (arms, domains, draws)
        if rng is None:
            return means.T
        totals = [draws_of @ (values - mean[code[first]]) for values, mean in zip(expected, means)]
        covariance = np.empty((*means.T.shape, arms))
        for a, b in zip(*np.triu_indices(arms)):
            covariance[..., a, b] = covariance[..., b, a] = (collect @ (totals[a] * totals[b])).T
        error = (psd_root(covariance) @ noise[block])[..., 0] * scale[:, None]
        return link.add(means.T, error)

    return model.over_draws(len(first), work, "Averaging")


def _sampling_units(
    cell: Array,
    first: Array,
    code: Array,
    size: Array,
    cluster: Array | None,
    mass: Array,
    survey: Array,
) -> tuple[sparse.csr_array, sparse.csr_array, Array]:
    """Matrices from cells to what was sampled, and on to domains; and the bootstrap's scale."""
    if cluster is None:
        totals = sparse.diags_array(np.sqrt(np.bincount(cell, mass * survey))).tocsr()
        owner = code[first]
    else:
        sampled, keys = pd.factorize(cluster * len(size) + code)
        totals, owner = sparse.csr_array((mass, (sampled, cell))), keys % len(size)
    collect = sparse.csr_array(
        (np.ones(len(owner)), (owner, np.arange(len(owner)))), (len(size), len(owner))
    )
    clusters = None if cluster is None else np.bincount(owner, minlength=len(size))
    return totals, collect, _bootstrap_scale(size, clusters)


def arm_mean(
    model: OutcomeModel,
    units: Units,
    arm: int,
    draws: slice | Array = slice(None),
    added: float = 0.0,
) -> Array:
    """The units' expected outcomes under one arm: (draws, units)."""
    p = model.parameters(units, arm, draws)
    return model.family.mean({**p, "eta": p["eta"] + added} if added else p)
