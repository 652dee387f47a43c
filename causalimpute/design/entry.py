"""The one place that asks whether the data are in memory."""

from typing import Any

from causalimpute.design.build import build_design
from causalimpute.design.containers import Design
from causalimpute.design.options import Options
from causalimpute.design.partitioned.build import build_partitioned, needs_rows_error
from causalimpute.design.survival import is_survival
from causalimpute.design.table import is_dask


def read_design(
    text: str,
    data: Any,
    options: Options,
    needs_rows: str | None = None,
    sampled: bool | None = None,
) -> Design:
    """For a Dask frame, `needs_rows` names a family that cannot be fitted there.

    `sampled` says whether it needs more than the R factors; None leaves that to the outcome's type.
    """
    if not is_dask(data):
        return build_design(text, data, options)
    counted = "Count the rows that are alike and pass weights= with data.compute()"
    if options.received is not None:
        raise needs_rows_error("received=", counted)
    if is_survival(text) or options.horizon is not None:
        raise needs_rows_error("Surv() or horizon=", counted)
    if options.propensity is not False or options.known_propensity is not None:
        way_out = "If the chances were set by block, put C(block) in the formula instead"
        raise needs_rows_error("propensity= or known_propensity=", way_out)
    if given := options.weighting.given:
        way_out = "For counts, add up the rows that are alike and pass data.compute()"
        raise needs_rows_error(f"{next(iter(given))}=", way_out)
    if options.sigma is not None:
        raise needs_rows_error("sigma=", "Leave it out")
    if needs_rows is not None:
        way_out = 'Pass family="gaussian", which estimates the same differences of means'
        raise needs_rows_error(f"The {needs_rows} family", way_out)
    return build_partitioned(text, data, options, sampled)
