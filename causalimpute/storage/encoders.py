"""The one step of loading that runs a saved formula, taken only when the user asks."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from causalimpute.design import Design, Options
from causalimpute.design.arms import settle_arms
from causalimpute.design.encoder import Encoder
from causalimpute.design.formula import parse_formula
from causalimpute.design.frames import clean_columns
from causalimpute.design.new_units import same_basis
from causalimpute.exceptions import CausalImputeError


def rebuild_encoder(design: Design, context: Mapping[str, Any]) -> Encoder:
    """Fit the formula to the saved columns again, and see that it gives the saved basis."""
    try:
        return _refit(design, context)
    except CausalImputeError as error:
        raise CausalImputeError(
            f"The saved formula {design.formula!r} cannot be restored here. {error} Define its "
            "functions and variables as they were in the fit, or load without trust_formula=True."
        ) from error


def _refit(design: Design, context: Mapping[str, Any]) -> Encoder:
    rows = design.rows
    columns = [name for name in rows.data.columns if name in design.columns]
    options = Options(
        context=context,
        exposure=design.exposure,
        sigma=None if design.scale_terms is None else design.scale_terms.formula,
        weighting=design.weighting,
        received=design.received,
        **({} if design.propensity is None else design.propensity.argument),
    )
    formula = parse_formula(design.formula, columns, None, options, only_used=True)
    frame = clean_columns(rows.data, formula.columns)
    encoder = Encoder(formula, settle_arms(formula, frame[design.treatment], design.arms[0]))
    values = encoder.fit(frame, rows.arm, defaultdict(dict), rows.count)
    if not same_basis(encoder.basis(frame, rows.arm, values), rows.units.basis, design.origin):
        raise CausalImputeError("It no longer gives the columns that were fitted.")
    return encoder
