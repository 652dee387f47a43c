"""Formula and Dask frame -> Design, by the steps and with the refusals of the in-memory path.

The first and last partitions give quick refusals. A survey of every partition then settles the arms
and levels, and reduces the rows. If the ends did not show every level, that takes a second pass.
"""

import copy
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from causalimpute.design.arms import MAX_ARMS, settle_arms
from causalimpute.design.assembly import assemble, centre_basis
from causalimpute.design.coding import NotFiniteError
from causalimpute.design.containers import Design
from causalimpute.design.formula import Formula, parse_formula
from causalimpute.design.missing_codes import refuse_missing_codes
from causalimpute.design.options import Options
from causalimpute.design.partitioned import graph
from causalimpute.design.partitioned.first_pass import FirstPass, Reduced, read_alike, reduction
from causalimpute.design.partitioned.graph import DaskFrame
from causalimpute.design.partitioned.partitions import Partitions, changed_error
from causalimpute.design.partitioned.reduction import Pass, Reducer, Screener
from causalimpute.design.partitioned.survey import Findings, Survey
from causalimpute.design.r_factors import sums
from causalimpute.design.reader import find_treatment, settle
from causalimpute.design.rows import Units
from causalimpute.design.screening import Screened, refuse_gaps
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import serial_blas

_ROWS_FOR_A_FIRST_LOOK = 100_000


def needs_rows_error(what: str, way_out: str) -> CausalImputeError:
    return CausalImputeError(
        f"{what} needs a frame in memory, and a model of a Dask frame never gathers the rows. "
        f"{way_out}, or fit a sample that fits in memory: data.sample(frac=...).compute()."
    )


@serial_blas()
def build_partitioned(
    text: str, data: DaskFrame, options: Options, sampled: bool | None = None
) -> Design:
    """`sampled` says whether the family needs a sample of the rows; None, the default family."""
    names = [str(name) for name in data.columns]
    formula = parse_formula(text, names, None, options, [data.index.name])
    survey = _plan(formula, options)
    used = graph.project(data, formula.columns)
    parts = graph.split(used)

    ends = [graph.task(_head, part) for part in parts[:1] + parts[1:][-1:]]
    first_look = FirstPass(survey).run(ends)[0]
    _refuse_early(survey, first_look)
    guess = _guess(survey, first_look, options, sampled, len(parts))
    while True:
        found, outcome = FirstPass(survey, guess).run(parts)
        if found.blank and len(used.columns) < len(names):
            # Only the other columns can tell an empty line from a unit with missing values.
            found, outcome = FirstPass(survey).run(graph.split(data))
        examples = _check(survey, found, options)
        if survey.is_last(found):
            break
        treatment = examples.frame[survey.screener.treatment]
        survey = survey.learn(settle_arms(formula, treatment, options.control), found)
        guess = None

    reducer = _settle(survey, examples, options)
    if guess is not None and outcome is not None and read_alike(guess.reducer, reducer):
        reducer = replace(reducer, origin=guess.reducer.origin)
    else:
        outcome = reduction(reducer, sampled, len(parts)).run(parts)
    merged, counts = outcome
    if not merged:
        raise changed_error()
    refuse_missing_codes(merged[0].extremes)

    # Moving the origin from the examples' mean to the data's changes only each factor's first row.
    factors, sample = merged[0].factors, merged[0].sample
    step = np.r_[0.0, sums(factors)[:, 1:-1].sum(axis=0) / counts.sum()]
    factors[:, 0, :-1] -= factors[:, 0, :1] * step
    reducer = replace(reducer, origin=reducer.origin + step)
    if sample is not None:
        units = Units(sample.rows.units.basis - step)
        sample = replace(sample, rows=replace(sample.rows, units=units))
    source = Partitions(data, reducer, counts, sample)
    design = assemble(
        reducer.reader,
        factors,
        counts.sum(axis=0),
        reducer.origin,
        examples,
        options,
        source.examples,
    )
    return replace(design, in_memory=None, partitions=source)


def _plan(formula: Formula, options: Options) -> Survey:
    """The first survey, or a refusal that the formula alone decides."""
    if formula.surfaces:
        raise needs_rows_error(formula.surfaces[0].name, "Write a fixed curve, as I(x**2)")
    if formula.groups:
        fixed = f"C({formula.groups[0].by[0]})"
        raise needs_rows_error("A multilevel term", f"Write {fixed} for fixed effects")
    if formula.exposure is not None:
        rate = f"I({formula.outcome.text} / {formula.exposure})"
        raise needs_rows_error("exposure=", f"Model the rate, as {rate}")
    infers = options.treatment is None and bool(formula.variables)
    # Inference takes the first variable or refuses, so the data need only confirm it.
    stand_in = pd.DataFrame([dict.fromkeys(formula.columns, 0)])
    treatment = formula.variables[0] if infers else find_treatment(formula, stand_in, options)
    return Survey(Screener(formula, treatment, options.missing), infers)


def _guess(
    survey: Survey, first_look: Findings, options: Options, sampled: bool | None, partitions: int
) -> Pass[Reduced] | None:
    """The reduction that would do if the rest of the frame were like its ends."""
    if survey.is_last(first_look):
        with suppress(CausalImputeError):  # only the whole frame can say what is wrong
            reducer = _settle(survey, _check(survey, first_look, options), options)
            return reduction(reducer, sampled, partitions)
    return None


def _head(part: pd.DataFrame) -> pd.DataFrame:
    return part.iloc[:_ROWS_FOR_A_FIRST_LOOK]


def _refuse_early(survey: Survey, found: Findings) -> None:
    """The refusals that no further row could lift."""
    treatment = survey.screener.treatment
    if survey.screener(found.examples).frame[treatment].nunique() <= MAX_ARMS:
        survey.refuse_pooling(found)
    elif not survey.infers_treatment:  # otherwise `find_treatment` says what is wrong
        raise CausalImputeError(
            f"The treatment {treatment!r} has more than {MAX_ARMS} distinct values, so it looks "
            f"continuous. Group it into at most {MAX_ARMS} arms, as with pd.cut."
        )


def _check(survey: Survey, found: Findings, options: Options) -> Screened:
    """The usable examples with the whole data's gaps, if the survey has found no fault."""
    screener = survey.screener
    formula, treatment = screener.formula, screener.treatment
    find_treatment(formula, screener.clean(found.examples)[1], options)
    order = [*formula.outcome.columns, treatment, *formula.columns]
    gaps = Counter(dict(sorted(found.gaps.items(), key=lambda gap: order.index(gap[0][0]))))
    refuse_gaps(gaps, treatment, options.missing, formula)
    examples = replace(screener(found.examples), gaps=gaps, dropped=found.dropped)
    if not examples.observed.any():
        _settle(survey, examples, options)  # which says so
    _refuse_early(survey, found)
    if found.undefined:
        (_, name), rows = min(found.undefined.items())
        raise NotFiniteError(name, rows)
    return examples


def _settle(survey: Survey, examples: Screened, options: Options) -> Reducer:
    screener, states = survey.screener, copy.deepcopy(survey.states)
    reader, values = settle(screener.formula, examples, screener.treatment, options, states)
    origin = centre_basis(reader.read(examples, values).units.basis)
    return Reducer(screener, reader, examples, origin)
