"""The one place that asks whether the data are in memory."""

from typing import Any

from causalimpute.design.build import build_design
from causalimpute.design.containers import Design
from causalimpute.design.partitioned.build import build_partitioned, refuse_family
from causalimpute.design.reader import Options
from causalimpute.design.survival import is_survival
from causalimpute.design.table import is_dask
from causalimpute.exceptions import CausalImputeError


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
    if options.received is not None:
        raise CausalImputeError(
            "received= needs a frame in memory. Pass data.compute(), or count the rows that are "
            "alike and pass weights=."
        )
    if options.propensity is not False or options.known_propensity is not None:
        raise CausalImputeError(
            "propensity= and known_propensity= need a frame in memory. Pass data.compute(), or a "
            "sample of it. If the chances were set by block, put C(block) in the formula instead."
        )
    if given := options.weighting.given:
        raise CausalImputeError(
            f"{next(iter(given))}= needs a frame in memory. Pass data.compute(); for counts, first "
            "add up the rows that are alike, as data.groupby([...]).sum().reset_index()."
        )
    if is_survival(text) or options.horizon is not None:
        raise CausalImputeError(
            "Surv() and horizon= need every row at once. Bring the columns into memory with "
            "data.compute(), or count identical rows and pass weights=."
        )
    if needs_rows is not None:
        raise refuse_family(needs_rows)
    return build_partitioned(text, data, options, sampled)
