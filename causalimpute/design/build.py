"""Formula and data frame -> Design, or the refusal that says what is wrong with them."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from causalimpute.design.assembly import assemble, centre_basis
from causalimpute.design.containers import Design
from causalimpute.design.formula import parse_formula
from causalimpute.design.frames import clean_columns
from causalimpute.design.known_propensity import KnownPropensity, known_chances
from causalimpute.design.missing_codes import find_extremes, refuse_missing_codes
from causalimpute.design.names import aligned
from causalimpute.design.options import Options
from causalimpute.design.propensity import fit_propensity
from causalimpute.design.reader import find_treatment, settle
from causalimpute.design.screening import refuse_gaps, screen
from causalimpute.design.survival import check_surv, followed_up, is_survival
from causalimpute.design.table import Table, as_column, with_columns
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import serial_blas


@serial_blas()
def build_design(text: str, data: Any, options: Options) -> Design:
    check_survival(text, options)
    table = Table.of(data)
    columns, index = table.columns, table.frame.index
    formula = parse_formula(text, columns, len(index), options, index.names)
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
    index, count = screened.data.index, screened.count
    refuse_missing_codes(find_extremes(formula, treatment, screened.frame, index, count))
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
