"""From the basis to a Design: the model's columns, centred, without those that add nothing."""

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import centring
from causalimpute.design.arms import refuse_typos
from causalimpute.design.containers import Design, Grouping, ScaleTerms
from causalimpute.design.encoder import Encoder
from causalimpute.design.frames import single_precision
from causalimpute.design.identify import TOLERANCE, dependent_columns, rounding_noise, stacked
from causalimpute.design.options import Options
from causalimpute.design.post_treatment import refuse_post_treatment
from causalimpute.design.r_factors import merge
from causalimpute.design.reader import Reader
from causalimpute.design.rows import Rows
from causalimpute.design.screening import Screened
from causalimpute.design.surfaces import find_inputs
from causalimpute.design.survival import restricted_name
from causalimpute.exceptions import CausalImputeError, RedundantColumnWarning, listing, warn

MAX_GROUP_EFFECTS = 50_000


def centre_basis(basis: Array, count: Array | None = None) -> Array:
    """Subtract the covariates' means in place, and return them."""
    origin = np.array([0.0, *(np.average(column, weights=count) for column in basis.T[1:])])
    basis -= origin
    return origin


def assemble(
    reader: Reader,
    factors: Array,
    counts: Array,
    origin: Array,
    screened: Screened,
    options: Options,
    rows: Rows,
) -> Design:
    """Choose the model's columns from the factors of a basis centred at `origin`.

    `rows` are all the rows, or examples of them.
    """
    encoder = reader.encoder
    formula, arms = encoder.formula, encoder.arms
    counts = counts.reshape(2, -1)
    refuse_typos(arms, counts.sum(axis=0))
    _refuse_tiny(encoder, factors)
    fixed = encoder.columns
    written = fixed.maps(len(arms.labels), len(origin))
    if (written == written[0]).all():
        raise CausalImputeError(
            f"No term changes with the treatment. Add {arms.treatment} to the formula."
        )
    maps, roles = centring.shift_origin(written, origin), centring.find_roles(written)

    randomized = options.randomized and options.propensity is False
    refuse_post_treatment(encoder, factors, counts, rows, randomized)
    single = any(
        single_precision(screened.data[name]) for f in formula.factors for name in f.columns
    )
    tolerance = 5e-7 if single else TOLERANCE
    keep = _useful_columns(maps, roles, factors, tolerance)
    redundant = [name for j, name in enumerate(fixed.names) if j not in keep]
    redundant += [
        n for n, c in encoder.codings.items() if c.levels is not None and len(c.levels) < 2
    ]
    if redundant:
        warn(
            f"Left out {listing(redundant)}: constant, or determined by the other columns. "
            "The effects are the same without.",
            RedundantColumnWarning,
        )
    maps, roles = maps[:, :, keep], [roles[j] for j in keep]
    names = [fixed.names[j] for j in keep]
    centered = options.center and centring.can_centre(roles, len(arms.labels))
    if centered:
        effects = [j for j, role in enumerate(roles) if role == "treatment"]
        if "[" in names[effects[0]] and (maps[:, 0, effects] != np.eye(len(maps))[:, 1:]).any():
            for j, label in zip(effects, arms.labels[1:]):
                names[j] = f"{arms.treatment}[T.{label}]"
        maps = centring.centre(maps, roles)

    groupings = []
    for name, columns in encoder.group_columns:
        written = columns.maps(len(arms.labels), len(origin))
        group_maps, kinds = centring.shift_origin(written, origin), centring.find_roles(written)
        if options.center and "intercept" in kinds:
            group_maps = centring.centre_slopes(group_maps, kinds)
        groupings.append(Grouping(name, encoder.group_levels[name], columns.names, group_maps))
        _check_grouping(groupings[-1], factors, int(counts.sum()))

    return Design(
        formula=formula.text,
        outcome=restricted_name(formula.outcome.text, rows.follow_up),
        outcome_scores=reader.outcome_scores,
        treatment=arms.treatment,
        arms=arms.labels,
        outcome_levels=reader.outcome_levels,
        exposure=formula.exposure,
        weighting=formula.weighting,
        sources=encoder.sources,
        other_names=encoder.other_names,
        received=formula.received,
        columns=tuple(formula.columns),
        coefs=tuple(names),
        terms=tuple(fixed.terms[j] for j in keep),
        roles=tuple(roles),
        centered=centered,
        maps=maps,
        origin=origin,
        factors=factors,
        counts=counts,
        groupings=tuple(groupings),
        gaps=screened.gaps,
        dropped=screened.dropped,
        in_memory=rows,
        encoder=encoder,
        surfaces=find_inputs(encoder, rows),
        scale_terms=_scale_terms(encoder, factors, origin, tolerance),
    )


def _refuse_tiny(encoder: Encoder, factors: Array) -> None:
    names = [":".join(atom[0] for atom in product) for product in encoder.products]
    for name, size in zip([*names, encoder.formula.outcome.text], np.abs(factors).max(axis=(0, 1))):
        if 0 < size < 1e-100:
            raise CausalImputeError(
                f"{name} varies by less than 1e-100, so that its squares would round to zero. "
                "Multiply it by a constant, or take its logarithm."
            )


def _scale_terms(
    encoder: Encoder, factors: Array, origin: Array, tolerance: float
) -> ScaleTerms | None:
    columns, text = encoder.scale_columns, encoder.formula.sigma
    if columns is None or text is None:
        return None
    written = columns.maps(len(encoder.arms.labels), len(origin))[:1]
    maps, roles = centring.shift_origin(written, origin), centring.find_roles(written)
    intercept, *keep = _useful_columns(maps, roles, factors, tolerance)
    if not keep:
        raise CausalImputeError(f"No term of sigma={text!r} varies between units. Leave it out.")
    if redundant := [name for j, name in enumerate(columns.names) if j not in (intercept, *keep)]:
        warn(
            f"Left {listing(redundant)} out of sigma=: constant, or determined by its other terms.",
            RedundantColumnWarning,
        )
    names, terms = (tuple(labels[j] for j in keep) for labels in (columns.names, columns.terms))
    return ScaleTerms(text, names, terms, centring.centre_slopes(maps, roles)[0][:, keep])


def _useful_columns(maps: Array, roles: list[str], factors: Array, tolerance: float) -> list[int]:
    """The columns that change some prediction, for some unit under some arm."""
    whole = merge(factors[:, :-1, :-1])
    order = sorted(
        range(len(roles)), key=lambda j: ("intercept", "treatment", "slope").index(roles[j])
    )
    noise = rounding_noise(whole, maps, maps[:, 0], tolerance)
    spanned = dependent_columns(stacked(whole, maps)[:, order], noise[order])
    return sorted(set(order) - {order[j] for j in spanned})


def _check_grouping(grouping: Grouping, factors: Array, units: int) -> None:
    groups = len(grouping.levels)
    if not 2 <= groups < units or groups * len(grouping.terms) > MAX_GROUP_EFFECTS:
        raise CausalImputeError(
            f"{grouping.name!r} has {groups:,} groups in {units:,} rows. A multilevel term needs "
            f"two groups or more, fewer groups than rows, and at most {MAX_GROUP_EFFECTS:,} "
            "group effects. Remove the term, or group by a coarser column."
        )
    spread = np.linalg.norm(stacked(merge(factors[:, :-1, :-1]), grouping.maps), axis=0)
    if not spread.all():
        raise CausalImputeError(
            f"{grouping.terms[spread.argmin()]!r} is constant, so it cannot vary by "
            f"{grouping.name!r}. Remove it from the multilevel term."
        )
