"""The GLM sampler on a Dask frame, usually in one pass over it.

A sample of the rows says roughly where the posterior is. The workers sum each row's log likelihood
as a polynomial over that region, and send back the few rows that no polynomial fits. The sample
then measures the polynomials' error at the draws. If it matters, the pass is made again about them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Rows
from causalimpute.design.partitioned.sample import SAMPLED_VALUES
from causalimpute.effects.design_based.partitioned import sharing_a_pass
from causalimpute.effects.expansion import negligible_error
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.glm.density import Density, Term
from causalimpute.inference.glm.draws import Points, draw_points, expansion_error, normal_points
from causalimpute.inference.glm.laplace import laplace
from causalimpute.inference.glm.modes import separate_modes
from causalimpute.inference.glm.polynomial import Basis, Polynomial, bases_about
from causalimpute.inference.glm.rows import Block, Layout, joined
from causalimpute.inference.sampler import Declined
from causalimpute.spec import Regression
from causalimpute.spec.cells import AllRows, Cells

_WIDTHS = (3.0, 1.5, 1.5)  # of the region in later passes, in posterior SDs
_KEPT_ROWS = (5_000, 100_000)  # of each arm: what is aimed for, and what is put up with
_ROWS_TO_PLAN_BY = 20_000
_MOST_MOMENTS = {2: math.inf, 3: 600_000, 4: 20_000, 5: 20_000, 6: 20_000}  # by degree


class _Plan(NamedTuple):
    """For one arm."""

    basis: Basis
    allowed: float  # a row with a larger error is kept


@dataclass(frozen=True)
class _Expansion:
    start: Array  # the point about which it was made
    of_all: list[Term]
    of_sample: list[Term]


def draw_partitioned(
    regression: Regression, rows: AllRows, size: int, rng: np.random.Generator, label: str | None
) -> tuple[Density, Points]:
    """Refits under other priors reuse the first fit's expansion, for as long as it is accurate."""
    rows.design.require_source()
    sample, tolerance = Density(regression), negligible_error(size)
    key = "expansion", regression.part.prefix
    if (found := rows.design.cache.get(key)) is None:
        modes = separate_modes(regression)
        centre, spread = laplace(sample, modes[0].point if modes else None)
        widths = (max(_sampling_error(sample, sample.point(centre)), _WIDTHS[0]), *_WIDTHS)
        found = _expand(rows, sample, sample, centre, spread, widths, tolerance)
    for attempt in range(len(_WIDTHS) + 1):
        density = Density(regression, found.of_all)
        centre, spread = laplace(density, found.start)
        trial = normal_points(density, centre, spread, rng)
        if expansion_error(sample, found.of_sample, trial, checks=8) <= tolerance:
            points = draw_points(density, centre, spread, size, rng, label)
            if expansion_error(sample, found.of_sample, points, checks=24) <= tolerance:
                rows.design.cache.setdefault(key, found)
                return density, points
        if later := _WIDTHS[attempt:]:
            found = _expand(rows, sample, density, centre, spread, later, tolerance)
    raise Declined("no polynomial stands for its rows accurately")


def _sampling_error(sample: Density, point: Array) -> float:
    """About how many posterior SDs the sample's mode is from that of all the rows."""
    variance = information = 0.0
    for block in sample.blocks:
        if isinstance(block, Block):
            own = {name: point[j] for name, j in sample.own(block.arm).items()}
            eta = block.predictor(sample.loadings[block.arm] @ point[: sample.width])
            score, curvature = block.likelihood.working(block.y, {"eta": eta, **own})
            variance += np.sum((block.weight * score) ** 2)
            information += np.sum(block.weight * curvature)
    return math.sqrt(variance / information)


def _expand(
    rows: AllRows,
    sample: Density,
    density: Density,
    centre: Array,
    spread: Array,
    widths: Sequence[float],
    tolerance: float,
) -> _Expansion:
    """Over the widest region about `centre`, in `density`'s coordinates, that can be fitted."""
    # Each later pass takes a higher degree, and so does a family with parameters of its own.
    lowest = 2 + (sample.size > sample.width) + (len(_WIDTHS) + 1 - len(widths))
    degrees = _degrees(max(map(len, sample.loadings)), lowest)
    for width in widths:
        bases = bases_about(density, centre, width * spread, degrees)
        by_arm = (_plan(own, sample.rows_of(k), tolerance * width) for k, own in enumerate(bases))
        if len(plans := [plan for plan in by_arm if plan is not None]) == len(bases):
            break
    else:
        raise Declined("too many of its rows are far from any polynomial")
    layout = sample.layout
    work = partial(_reduce_rows, layout, rows.response, plans)
    terms = sharing_a_pass(rows.design, work, _merge)
    of_sample = _reduce([block for k in range(len(plans)) for block in sample.rows_of(k)], plans)
    return _Expansion(density.point(centre), terms, of_sample)


def _degrees(columns: int, lowest: int) -> list[int]:
    """Those from `lowest` up that have few enough moments, or else the highest that has."""
    moments = {d: columns * math.comb(columns + d - 2, d - 1) for d in _MOST_MOMENTS}
    possible = [degree for degree, most in _MOST_MOMENTS.items() if moments[degree] <= most]
    return [degree for degree in possible if degree >= lowest] or possible[-1:]


def _plan(bases: list[Basis], sample: list[Block], tolerance: float) -> _Plan | None:
    """The lowest degree whose errors, bar those of a few rows, should add up to little."""
    size, columns = sum(len(block.y) for block in sample), len(sample[0].x)
    stride = 1 + size // _ROWS_TO_PLAN_BY
    few = joined([block.take(slice(None, None, stride)) for block in sample])
    weight = stride * np.concatenate([block.weight for block in few])
    tolerance *= (columns + 1) / 5  # the more directions the rows have, the more errors cancel
    for kept in _KEPT_ROWS:
        for basis in bases:
            error = np.concatenate([basis.fit(block)[2] for block in few])
            order = np.argsort(-np.nan_to_num(error, nan=np.inf))
            fitted = order[np.cumsum(weight[order]) > kept]
            if weight[fitted] @ error[fitted] <= tolerance:
                return _Plan(basis, max(error[fitted].max(initial=0), tolerance / weight.sum()))
    return None


@np.errstate(all="ignore")  # a row that overflows is kept
def _reduce_rows(
    layout: Layout, response: Callable[[Array], Array], plans: list[_Plan], rows: Rows
) -> list[Term]:
    y = response(rows.y)
    used = np.flatnonzero(~np.isnan(y)) if np.isnan(y).any() else slice(None)
    cells = Cells(rows.units.take(used), rows.arm[used], y[used], np.ones(len(y))[used])
    return _reduce(layout.blocks(cells), plans)


def _reduce(blocks: Iterable[Block], plans: list[_Plan]) -> list[Term]:
    pieces: list[list[Term]] = []
    for block in blocks:
        basis, allowed = plans[block.arm]
        moments, kept = basis.reduce(block, allowed)
        pieces.append([Polynomial(block.arm, basis, moments), kept])
    return _merge(pieces)


def _merge(parts: list[list[Term]]) -> list[Term]:
    """Each arm's polynomials as one, and its kept rows in full blocks."""
    terms, merged = [term for part in parts for term in part], list[Term]()
    for arm in sorted({term.arm for term in terms}):
        own = [term for term in terms if term.arm == arm]
        polynomials = [term for term in own if isinstance(term, Polynomial)]
        moments = [np.sum(level, axis=0) for level in zip(*(p.moments for p in polynomials))]
        merged.append(Polynomial(arm, polynomials[0].basis, moments))
        if kept := [term for term in own if isinstance(term, Block)]:
            if sum(block.x.size for block in kept) > 4 * SAMPLED_VALUES:
                raise CausalImputeError(
                    "Too many rows are far from the rest for this model to be fitted on a Dask "
                    "frame. Merge rare levels and transform far-out covariates, or pass "
                    'family="gaussian".'
                )
            merged += joined(kept)
    return merged
