"""Which columns add nothing, and whether the data can tell the rest apart."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from causalimpute.arrays import Array
from causalimpute.design.containers import Design
from causalimpute.design.encoder import Encoder
from causalimpute.design.r_factors import r_factor
from causalimpute.exceptions import CausalImputeError, listing

TOLERANCE = 1e-9


def dependent_columns(matrix: Array, noise: Array) -> list[int]:
    """The columns that the ones before them span, each to within its own `noise`."""
    empty = np.linalg.norm(matrix, axis=0) <= noise
    found, live = list(np.flatnonzero(empty)), np.flatnonzero(~empty)
    rest = matrix[:, live]
    while len(live):
        rest = r_factor(rest)
        small = np.flatnonzero(np.diag(rest) <= noise[live])
        if not len(small):
            break
        at = small[0]
        found.append(live[at])
        rest, live = rest[at:, at + 1 :], live[at + 1 :]
    return sorted(int(column) for column in found)


def stacked(factors: Array, maps: Array) -> Array:
    """Rows with the cross-products of the design, given a factor (or one for each arm)."""
    return (factors[..., : maps.shape[1]] @ maps).reshape(-1, maps.shape[2])


def rounding_noise(whole: Array, maps: Array, raw_means: Array, tolerance: float) -> Array:
    """How far from zero rounding can leave a column of which nothing remains."""
    spread = np.linalg.norm(stacked(whole[1:], maps), axis=0)
    return tolerance * spread + 1e-13 * whole[0, 0] * np.linalg.norm(raw_means, axis=0)


def check_identified(
    design: Design, factors: Array, counts: Array, used: Array | None, among: str
) -> None:
    """Refuse a design whose counterfactual rows the observed ones, `used`, say nothing about."""
    for label, size in zip(design.arms, counts):
        if size == 0:
            raise CausalImputeError(
                f"The arm {design.treatment}={label!r} has no observed outcome{among}, so the "
                "prior alone would decide its imputations. Remove the arm, or change the family."
            )
    observed = stacked(factors, design.maps)
    noise = rounding_noise(design.whole, design.maps, design.maps[:, 0], TOLERANCE)
    unidentified = dependent_columns(observed, noise)
    if not unidentified:
        return
    if design.in_memory is None:
        used = ~np.isnan(design.examples.y)
    if used is not None and design.encoder is not None:
        _refuse_empty_cells(design, design.encoder, int(counts.sum()), used, among)
    at = unidentified[0]
    factor = r_factor(observed[:, : at + 1])
    weights = solve_triangular(factor[:at, :at], factor[:at, at]) if at else np.empty(0)
    share = np.abs(weights) * np.linalg.norm(factor[:, :at], axis=0)
    others = [name for name, s in zip(design.coefs, share) if s > 1e-6 * share.max(initial=0)]
    cause = f"is determined by {listing(others)}" if others else "is always zero"
    raise CausalImputeError(
        f"The effect is not identified: in the observed rows{among}, {design.coefs[at]!r} {cause}, "
        "so the prior alone would decide the imputations. Remove any column that repeats the "
        "treatment or varies in one arm only; if whole groups were assigned, write (1 | group). "
        f"The model has {len(design.coefs):,} coefficients and {counts.sum():,} rows."
    )


def _refuse_empty_cells(
    design: Design, encoder: Encoder, size: int, used: Array, among: str
) -> None:
    """Name the commonest cause: a level, interacted with the treatment, that an arm lacks."""
    rows = design.examples
    frame = encoder.arms.assign(pd.DataFrame({n: rows.column(n) for n in design.columns}), rows.arm)
    for name, coding in encoder.codings.items():
        if coding.levels is not None and len(coding.levels) > max(0.75 * size, 4):
            raise CausalImputeError(
                f"{name} has {len(coding.levels):,} levels in {size:,} rows, so it looks "
                "like an ID, and leaves nothing to learn the effect from. Leave it out."
            )
    crossed = [t for t in encoder.formula.terms if any(design.treatment in f.columns for f in t)]
    for name in dict.fromkeys(factor.text for term in crossed for factor in term):
        coding = encoder.codings[name]
        if coding.levels is None or design.treatment in coding.factor.columns:
            continue
        table = np.zeros((len(design.arms), len(coding.levels)), bool)
        table[rows.arm[used], coding.evaluate(frame)[used]] = True
        refuse_absent_levels(design, name, list(coding.levels), table, among)


def refuse_absent_levels(
    design: Design, name: str, levels: Sequence[object], present: Array, among: str
) -> None:
    for label, seen in zip(design.arms, present):
        if not seen.all():
            absent = listing(level for level, there in zip(levels, seen) if not there)
            raise CausalImputeError(
                f"{name} = {absent} has no observed outcome{among} in the arm "
                f"{design.treatment}={label!r}, so the prior alone would decide those imputations. "
                f"Drop or merge the level, take {name} out of the interaction, or pool it "
                f"partially with (1 + {design.treatment} | group)."
            )
