"""Units that were not in the fit, encoded as those that were."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.containers import Design
from causalimpute.design.encoder import Encoder
from causalimpute.design.expression import Expression
from causalimpute.design.frames import clean_columns, missing_rows
from causalimpute.design.rows import Units
from causalimpute.design.table import Table
from causalimpute.exceptions import CausalImputeError, listing

_PROBE_ROWS = 200


def encode_new(design: Design, data: Any) -> tuple[Units, pd.Index]:
    """Outcome and treatment are not needed. Without its grouping column, a unit's group is new."""
    encoder = design.encoder
    if encoder is None and design.in_memory is None:
        raise CausalImputeError(
            "A result saved from a Dask frame holds no rows to restore its formula from. "
            "Predict before saving, or fit the model again."
        )
    if encoder is None:
        raise CausalImputeError(
            "This evaluates the formula, and a formula can run any Python. If you trust the file, "
            "load it with ci.load(path, trust_formula=True)."
        )
    table, formula = Table.of(data), encoder.formula
    if not len(table.frame):
        raise CausalImputeError("The data have no rows.")
    covariates = [n for f in formula.factors for n in f.columns if n != design.treatment]
    plain = [n for n in formula.labels_and_exposure if n in table.columns or n == formula.exposure]
    needed = dict.fromkeys(covariates + plain)
    try:
        frame = encoder.arms.assign(clean_columns(table.having(needed), needed), 0)
    except CausalImputeError as error:
        if set(needed) <= set(table.columns):
            raise
        raise CausalImputeError(
            f"New data need the columns {listing(needed, 40)}. {error}"
        ) from None
    if gaps := missing_rows(frame, formula.factors, plain):
        counts = ", ".join(f"{name}: {rows.sum():,}" for name, rows in gaps.items())
        raise CausalImputeError(f"Missing values in {counts}. Fill them in or remove those rows.")
    basis = encoder.basis(frame) - design.origin
    if design.source is not None:
        _refuse_drift(design, encoder, frame)
    groups = encoder.group_codes(frame, [grouping.name for grouping in design.groupings])
    return Units(basis, encoder.offset(frame), groups), table.frame.index


def _refuse_drift(design: Design, encoder: Encoder, frame: pd.DataFrame) -> None:
    """Refuse a formula that no longer means on new rows what it meant in the fit."""
    computed = [coding for coding in encoder.codings.values() if coding.factor.code]
    if not computed:
        return
    rows = design.examples
    chosen = np.linspace(0, len(rows.y) - 1, min(_PROBE_ROWS, len(rows.y))).astype(int)
    probe = encoder.arms.assign(clean_columns(rows.data.iloc[chosen], design.columns), 0)
    for coding in computed:
        refuse_pooling(coding.factor, coding.evaluate, probe, frame)
    if not same_basis(encoder.basis(probe), rows.units.basis[chosen], design.origin):
        raise CausalImputeError(
            "The formula no longer gives the columns that were fitted: a function in it has "
            "changed, or uses other rows. Fit again, or compute the column beforehand."
        )


def same_basis(basis: Array, centred: Array, origin: Array) -> bool:
    """Whether `basis` is, to rounding, the one that was centred at `origin`."""
    if basis.shape != centred.shape:
        return False
    tolerance = 1e-9 * np.abs(centred).max(axis=0) + 1e-12 * np.abs(origin)
    return bool((np.abs(basis - origin - centred) <= tolerance).all())


def refuse_pooling(
    factor: Expression,
    evaluate: Callable[[pd.DataFrame], Array],
    first: pd.DataFrame,
    second: pd.DataFrame,
) -> None:
    """Refuse a factor whose value for a row depends on the other rows, as `x - x.mean()` does."""
    columns = list(factor.columns)
    together = evaluate(pd.concat([first[columns], second[columns]], ignore_index=True))
    apart = np.concatenate([evaluate(first), evaluate(second)])
    if not np.allclose(together, apart, rtol=1e-10, atol=1e-13 * np.abs(apart).max()):
        raise CausalImputeError(
            f"{factor.text} depends on other rows than a unit's own, so it changes with the rows "
            "at hand. Use center() or scale(), which remember the fitted data, or compute the "
            "column beforehand."
        )
