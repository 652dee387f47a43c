"""Formula and data frame -> Design, or the refusal that says what is wrong with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import centring
from causalimpute.design.arms import choose_treatment, refuse_typos, settle_arms
from causalimpute.design.coding import learn_from_units, refuse_infinite
from causalimpute.design.containers import Design, Grouping, ScaleTerms
from causalimpute.design.encoder import Encoder, Values
from causalimpute.design.formula import Formula, parse_formula
from causalimpute.design.frames import (
    clean_columns,
    describe_gaps,
    refuse_lost_arms,
    single_precision,
)
from causalimpute.design.identify import TOLERANCE, dependent_columns, rounding_noise, stacked
from causalimpute.design.known_propensity import KnownPropensity, known_chances
from causalimpute.design.labels import is_numeric, not_numbers
from causalimpute.design.names import aligned
from causalimpute.design.outcome import as_outcome, ordered_scores, outcome_values, settle_event
from causalimpute.design.post_treatment import refuse_post_treatment
from causalimpute.design.propensity import fit_propensity
from causalimpute.design.received import read_received
from causalimpute.design.rows import Rows, Units
from causalimpute.design.screening import Screened, refuse_gaps, screen
from causalimpute.design.surfaces import find_inputs
from causalimpute.design.survival import check_surv, followed_up, is_survival, restricted_name
from causalimpute.design.table import Table, as_column, with_columns
from causalimpute.design.transforms import State
from causalimpute.design.triangle import merge
from causalimpute.design.weights import UNWEIGHTED, Weighting
from causalimpute.exceptions import CausalImputeError, RedundantColumnWarning, listing, warn
from causalimpute.parallel import serial_blas

MAX_GROUP_EFFECTS = 50_000

type States = dict[str, State]  # by factor


@dataclass(frozen=True)
class Options:
    treatment: str | None = None
    control: Any = None
    missing: str = "raise"
    center: bool = True
    event: Any = None
    exposure: str | None = None
    binary: bool | None = None  # whether the family wants a two-valued outcome; None to decide
    context: Mapping[str, Any] = field(default_factory=dict)
    caller: str = "Model"  # what the user called, so that errors offer only what it takes
    sigma: str | None = None  # the terms of the regression for the scale
    randomized: bool = True  # False if, unknown to the formula, units were not assigned singly
    weighting: Weighting = UNWEIGHTED
    propensity: bool | str = False
    known_propensity: str | None = None
    received: str | None = None
    horizon: float | None = None


@dataclass(frozen=True)
class Reader:
    """All that was settled from the data, with which any screened rows become arrays."""

    encoder: Encoder
    outcome_levels: tuple[Any, ...]
    outcome_state: State
    outcome_scores: dict[Any, float]

    def read(self, screened: Screened, values: Values | None = None) -> Rows:
        encoder, frame = self.encoder, screened.frame
        outcome = encoder.formula.outcome
        column = _known_outcomes(encoder.formula, screened, self.outcome_state)
        known = outcome_values(outcome.text, column, self.outcome_levels)
        refuse_infinite(outcome.text, known)
        y = np.full(len(frame), np.nan)
        y[screened.observed] = known
        arm = encoder.arms.codes(frame[encoder.arms.treatment])
        basis = encoder.basis(frame, arm, values)
        groups = encoder.group_codes(frame, [name for name, _ in encoder.group_columns])
        units = Units(basis, encoder.offset(frame), groups)
        if (received := encoder.formula.received) is not None:
            took = read_received(frame[received], encoder.arms.treatment, encoder.arms.labels)
            units = replace(units, received=took)
        count, survey = screened.count, encoder.formula.weighting.survey(frame, screened.count)
        return Rows(
            units,
            y,
            arm,
            screened.data,
            count=count,
            source=screened.source,
            sampling_weight=survey,
        )


@serial_blas()
def build_design(text: str, data: Any, options: Options) -> Design:
    check_survival(text, options)
    table = Table.of(data)
    columns, index = table.columns, table.frame.index
    formula = parse_formula(
        text,
        columns,
        len(index),
        options.context,
        options.exposure,
        index.names,
        sigma=options.sigma,
        weighting=options.weighting,
        propensity=options.propensity,
        known_propensity=options.known_propensity,
        received=options.received,
    )
    check_surv(formula)
    data = table.having(name for name in formula.columns if name in columns)
    callers_arrays = {
        name: aligned(name, as_column(name, options.context[name]), index)
        for name in formula.columns
        if name not in columns
    }
    data = with_columns(data, callers_arrays)
    frame = clean_columns(data, formula.columns)
    treatment = find_treatment(formula, frame, options)
    screened = screen(formula, Table(data, table.native), frame, treatment, options.missing)
    refuse_gaps(screened.gaps, treatment, options.missing, formula, options.caller)
    reader, values = settle(formula, screened, treatment, options, defaultdict(dict))
    rows = replace(reader.read(screened, values), native=table.native)
    if is_survival(text):
        found = formula.outcome.evaluate(screened.frame[screened.observed], {})
        rows = followed_up(
            rows, found, screened, formula.outcome.text, options.event, options.horizon
        )
    origin = centre_basis(rows.units.basis, rows.count)
    arms = len(reader.encoder.arms.labels)
    factors, counts = rows.factors(arms)[0], rows.counts(arms)[0]
    design = assemble(reader, factors, counts, origin, screened, options, rows)
    if (known := formula.known_propensity) is not None:
        rows = replace(rows, chance=known_chances(rows, known))
        return replace(design, in_memory=rows, propensity=KnownPropensity(known))
    if options.propensity is not False:
        return replace(design, propensity=fit_propensity(reader.encoder, rows, options.propensity))
    return design


def check_survival(text: str, options: Options) -> None:
    if not is_survival(text):
        if options.horizon is not None:
            raise CausalImputeError(
                'horizon= is for a time to an event: "Surv(time, status) ~ ...".'
            )
    elif options.caller != "Model":
        raise CausalImputeError(f"{options.caller} takes no censored outcome. Use ci.Model.")
    elif options.weighting.trials is not None or options.received is not None:
        raise CausalImputeError(
            "Surv() takes neither trials= nor received=. For rows that stand for several units use "
            "weights=; without received=, the effects are those of assignment."
        )


def find_treatment(formula: Formula, frame: pd.DataFrame, options: Options) -> str:
    if frame.empty:
        raise CausalImputeError("The data have no rows.")
    treatment = choose_treatment(formula, frame, options.treatment, options.control, options.caller)
    if treatment in (*formula.outcome.columns, *formula.labels_and_exposure):
        raise CausalImputeError(
            f"The treatment {treatment!r} cannot also be the outcome, a grouping or the exposure."
        )
    for argument, name in formula.weighting.given.items():
        if name == treatment or name == formula.outcome.text:
            raise CausalImputeError(
                f"{name!r} cannot be both {argument}= and the treatment or the outcome."
            )
    if any(treatment in factor.columns for term in formula.scale for factor in term):
        raise CausalImputeError(
            f'Remove the treatment {treatment!r} from sigma=: under variance="separate", each arm '
            "has its own scale already."
        )
    if any(treatment in factor.columns for term in formula.confounders for factor in term):
        raise CausalImputeError(
            f"Remove the treatment {treatment!r} from propensity=, whose terms are to predict it."
        )
    return treatment


def _known_outcomes(formula: Formula, screened: Screened, state: State) -> pd.Series:
    seen, outcome = screened.observed, formula.outcome
    if screened.event is not None:
        return pd.Series(screened.event[seen])
    frame = screened.frame if seen.all() else screened.frame[seen]
    if screened.count is not None and not state:
        learn_from_units(outcome, frame, screened.count[seen], state)
    return as_outcome(outcome.text, outcome.evaluate(frame, state))


def settle(
    formula: Formula, screened: Screened, treatment: str, options: Options, states: States
) -> tuple[Reader, Values]:
    """Decide arms, event, levels and transforms from rows that show every level."""
    if not screened.observed.any():
        raise CausalImputeError(
            f"No row has all the values that the formula needs. "
            f"Missing: {describe_gaps(screened.gaps, treatment) or formula.outcome.text}."
        )
    frame, outcome = screened.frame, formula.outcome
    refuse_lost_arms(screened.gaps, frame[treatment])
    arms = settle_arms(formula, frame[treatment], options.control)
    column = _known_outcomes(formula, screened, states[outcome.text])
    if column.dtype.kind == "f":
        refuse_infinite(outcome.text, column.to_numpy())
        if screened.count is not None:
            count = screened.count[screened.observed]
            formula.weighting.refuse_rates(outcome.text, column.to_numpy(float), count)
    if screened.event is not None and (options.binary is False or options.event is not None):
        raise CausalImputeError(
            "With trials=, the outcome counts events and each unit has one or none. Leave out "
            "family= and event=. For a total over the units' visits or time, use exposure=."
        )
    levels: tuple[Any, ...] = ()
    if not is_survival(formula.text):
        levels = settle_event(outcome.text, column, options.event, options.binary)
    elif not is_numeric(column):
        raise not_numbers(f"The time in {outcome.text}", column)
    scores = {} if levels else ordered_scores(outcome.text, column)
    encoder = Encoder(formula, arms)
    values = encoder.fit(frame, arms.codes(frame[treatment]), states, screened.count)
    return Reader(encoder, levels, states[outcome.text], scores), values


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
