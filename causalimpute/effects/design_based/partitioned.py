"""The design-based estimates of a Dask frame, where they take more or less than their one pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows, Units
from causalimpute.design.partitioned import Partitions
from causalimpute.design.r_factors import merge_strata
from causalimpute.design.source import Merge, Subgroups
from causalimpute.effects.design_based.estimator import Target, from_factors, overall_estimates
from causalimpute.effects.design_based.moments import MeanEstimates
from causalimpute.effects.design_based.sample import allow_predictions
from causalimpute.parallel import serial_blas


def sharing_a_pass[T](design: Design, work: Callable[[Rows], T], merge: Merge[T]) -> T:
    """Merge `work` on all the rows, and meanwhile find the estimates that `ate()` will want."""

    def estimate(source: Partitions) -> None:
        overall_estimates(replace(design, partitions=source), by_arm=False)

    return design.require_source().sharing(work, merge, estimate)


@serial_blas()
def aided_estimates(
    design: Design,
    subgroups: Subgroups | None,
    targets: Sequence[Target],
    predict: Callable[[Units], Array],
) -> list[MeanEstimates]:
    """With a model's predictions (units, arms) as one more covariate. This takes two passes."""
    arms, count = len(design.arms), 1 if subgroups is None else len(subgroups.labels)

    def widened(rows: Rows) -> Rows:
        columns = np.vstack([rows.units.basis.T, predict(rows.units).T])  # each one contiguous
        return replace(rows, units=Units(np.asfortranarray(columns.T)))

    def work(rows: Rows, subgroup: Array | None) -> Array:
        return np.concatenate(widened(rows).factors(arms, subgroup, count))

    factors = design.require_source().reduce(work, merge_strata, subgroups)
    factors = factors.reshape(count, -1, *factors.shape[1:])
    maps, allowed = allow_predictions(design.maps, np.ones(design.maps.shape[:2], bool))
    return from_factors(design, subgroups, targets, factors, maps, allowed, widened)
