"""Formula and Dask frame -> Design, by the steps and with the refusals of the in-memory path.

The first and last partitions give quick refusals, and a guess at arms and levels. One pass then
surveys every partition, and reduces it under that guess. The rows are read again only if the guess
was wrong, or if a transform had first to learn from them.
"""

from __future__ import annotations

import copy
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.design.arms import MAX_ARMS, settle_arms
from causalimpute.design.build import (
    Options,
    Screened,
    assemble,
    centre_basis,
    find_treatment,
    refuse_gaps,
    settle,
)
from causalimpute.design.coding import NotFiniteError
from causalimpute.design.containers import Design
from causalimpute.design.formula import Formula, parse_formula
from causalimpute.design.labels import refuse_text_numbers
from causalimpute.design.partitioned import graph
from causalimpute.design.partitioned.graph import DaskFrame, Delayed
from causalimpute.design.partitioned.partitions import Partitions
from causalimpute.design.partitioned.reduction import Reducer, Reduction, Screener, refuse_undefined
from causalimpute.design.partitioned.survey import MAX_LEVELS, Findings, Survey
from causalimpute.design.partitioned.transforms import find_scalings, probe_pooling
from causalimpute.design.triangle import sizes, sums
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import serial_blas

_ROWS_TO_GUESS_FROM = 100_000
_IN_MEMORY = "fit a sample that fits in memory: data.sample(frac=...).compute()"


def refuse_family(name: str, because: str = "") -> CausalImputeError:
    return CausalImputeError(
        f"{because}The {name} family needs every row at once, which a model of a Dask frame never "
        f'gathers. Pass family="gaussian", which estimates the same differences of means, or '
        f"{_IN_MEMORY}."
    )


@serial_blas()
def build_partitioned(text: str, data: DaskFrame, options: Options) -> Design:
    if options.sigma is not None:
        raise CausalImputeError(
            "sigma= needs every row at once, which a model of a Dask frame never gathers. "
            f"Leave it out, or {_IN_MEMORY}."
        )
    names = [str(name) for name in data.columns]
    index = data._meta.index.names
    formula = parse_formula(text, names, None, options.context, options.exposure, index)
    survey = _plan(formula, options)
    used = graph.project(data, formula.columns)
    if options.event is not None or _outcome_is_boolean(formula, used):
        _refuse_two_valued(formula, options)
    parts = graph.split(used)

    found = _run(survey, [graph.task(_head, part) for part in parts[:1] + parts[1:][-1:]])
    _refuse_early(survey, survey.screener(found.witness))
    while True:
        survey = replace(survey, guess=_guess(survey, found, options))
        found = _run(survey, parts)
        if found.blank and len(used.columns) < len(names):
            # Only the other columns can tell an empty line from a unit with missing values.
            recount = _run(replace(survey, guess=None), graph.split(data))
            found = replace(found, gaps=recount.gaps, dropped=recount.dropped)
        witness = _check(survey, found, options)
        if survey.complete:
            break
        arms = settle_arms(formula, witness.frame[survey.screener.treatment], options.control)
        survey = survey.learn(arms, found.moments)

    reducer = _settle(survey, witness, options)
    if reducer.reader.outcome_levels:
        _refuse_two_valued(formula, options)
    if found.reduction and survey.guess and _levels(survey.guess) == _levels(reducer):
        reducer, reduction = replace(reducer, origin=survey.guess.origin), found.reduction
    else:
        shared = graph.shared(reducer)
        reduction = graph.fold([graph.attempt(_reduce, shared, p) for p in parts], Reduction.merge)
    refuse_undefined(reduction.undefined)

    # Moving the origin to the mean changes only the first row of each factor.
    factors = reduction.factors
    step = np.r_[0.0, sums(factors)[:, 1:-1].sum(axis=0) / sizes(factors).sum()]
    factors[:, 0, :-1] -= factors[:, 0, :1] * step
    reducer = replace(reducer, origin=reducer.origin + step)
    design = assemble(
        reducer.reader,
        factors,
        reduction.counts.sum(axis=0),
        reducer.origin,
        witness,
        options,
        None,
    )
    return replace(design, partitions=Partitions(data, reducer, reduction.counts))


def _plan(formula: Formula, options: Options) -> Survey:
    """The first survey, or a refusal that the formula alone decides."""
    if formula.groups:
        name = formula.groups[0].by[0]
        raise CausalImputeError(
            f"A multilevel term needs every row at once, which a model of a Dask frame never "
            f"gathers. Write C({name}) for fixed effects, or {_IN_MEMORY}."
        )
    if formula.exposure is not None:
        raise CausalImputeError(
            f"exposure= is for counts, which cannot be fitted on a Dask frame. Model the rate, as "
            f"I({formula.outcome.text} / {formula.exposure}), or {_IN_MEMORY}."
        )
    infers = options.treatment is None and bool(formula.variables)
    # Inference takes the first variable or refuses, so the data need only confirm it.
    stand_in = pd.DataFrame([dict.fromkeys(formula.columns, 0)])
    treatment = formula.variables[0] if infers else find_treatment(formula, stand_in, options)
    screener = Screener(formula, treatment, options.missing)
    factors = [formula.outcome, *formula.factors]
    pending = tuple(scaling for factor in factors for scaling in find_scalings(factor))
    return Survey(screener, infers, pending, {factor.text: {} for factor in factors})


def _outcome_is_boolean(formula: Formula, data: DaskFrame) -> bool:
    kinds = {str(name): dtype.kind for name, dtype in data.dtypes.items()}
    return formula.outcome.code is None and kinds[formula.outcome.columns[0]] == "b"


def _refuse_two_valued(formula: Formula, options: Options) -> None:
    if options.binary is None:
        raise refuse_family("bernoulli", f"The outcome {formula.outcome.text} is two-valued. ")


def _run(survey: Survey, parts: list[Delayed]) -> Findings:
    shared = graph.shared(survey)
    return graph.fold([graph.attempt(Survey.look, shared, p) for p in parts], Survey.merge, shared)


def _head(part: pd.DataFrame) -> pd.DataFrame:
    return part.iloc[:_ROWS_TO_GUESS_FROM]


def _reduce(reducer: Reducer, part: pd.DataFrame) -> Reduction:
    return reducer.reduce(reducer.screener(part))


def _refuse_early(survey: Survey, witness: Screened) -> None:
    """The refusals that no further row could lift."""
    treatment = survey.screener.treatment
    if not survey.infers_treatment and witness.frame[treatment].nunique() > MAX_ARMS:
        raise CausalImputeError(
            f"The treatment {treatment!r} has more than {MAX_ARMS} distinct values, so it looks "
            f"continuous. Group it into at most {MAX_ARMS} arms, as with pd.cut."
        )
    if witness.frame[treatment].nunique() > MAX_ARMS:
        return  # `find_treatment` says what is wrong
    for factor, _, frame in survey.factors(witness):
        probe_pooling(factor, frame, survey.state(factor))
    for factor, labels in survey.labels(witness):
        if labels.nunique() > MAX_LEVELS:
            if factor.code is None:
                refuse_text_numbers(factor.text, labels, may_be_labels=True)
            raise CausalImputeError(
                f"{factor.text} is read as labels ({labels.dtype}), and has more than "
                f"{MAX_LEVELS - 1:,} of them, past the limit on a formula's columns. Leave out an "
                "ID column, and convert a date or a quantity to a number."
            )


def _check(survey: Survey, found: Findings, options: Options) -> Screened:
    """The witness with the whole data's gaps, if the data have no fault that a survey can find."""
    screener = survey.screener
    formula, treatment = screener.formula, screener.treatment
    find_treatment(formula, screener.clean(found.variety)[1], options)
    order = [*formula.outcome.columns, treatment, *formula.columns]
    gaps = Counter(dict(sorted(found.gaps.items(), key=lambda gap: order.index(gap[0][0]))))
    refuse_gaps(gaps, treatment, options.missing, formula)
    witness = replace(screener(found.witness), gaps=gaps, dropped=found.dropped)
    if not witness.observed.any():
        _settle(survey, witness, options)
    _refuse_early(survey, witness)
    refuse_undefined(found.undefined)
    return witness


def _settle(survey: Survey, witness: Screened, options: Options) -> Reducer:
    screener, states = survey.screener, copy.deepcopy(survey.states)
    reader, values = settle(screener.formula, witness, screener.treatment, options, states)
    origin = np.zeros(len(reader.encoder.products))
    with suppress(NotFiniteError):  # the reduction counts those rows
        origin = centre_basis(reader.read(witness, values).units.basis)
    return Reducer(screener, reader, witness, origin)


def _guess(survey: Survey, found: Findings, options: Options) -> Reducer | None:
    if survey.complete:
        with suppress(CausalImputeError):
            return _settle(survey, survey.screener(found.witness), options)
    return None


def _levels(reducer: Reducer) -> list[Any]:
    """All that decides how rows become arrays, given the transforms' states."""
    encoder = reducer.reader.encoder
    codings = [None if c.levels is None else list(c.levels) for c in encoder.codings.values()]
    return [encoder.arms.labels, reducer.reader.outcome_levels, codings]
