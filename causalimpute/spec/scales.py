"""Whether the data can tell a regression's residual scales."""

import numpy as np
from scipy.linalg import orth

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.identify import TOLERANCE, dependent_columns, stacked
from causalimpute.design.r_factors import merge
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import Part


def only_joint_residuals(design: Design) -> bool:
    """Whether some arm has residuals only in contrast with another, as under `C(pair)`.

    The blocks' coefficients can then fit that arm exactly, and its own scale is not identified.
    """
    observed, factors = design.counts[0], design.factors[: len(design.arms)]
    if observed.min() > len(design.coefs):
        return False
    matrix = stacked(factors, design.maps)
    span = orth(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300))
    for size, rows in zip(observed, np.split(span, len(factors))):
        leverage = np.linalg.svd(rows, compute_uv=False) ** 2
        if np.count_nonzero(leverage > 1e-12) == size and size - leverage.sum() > 0.25:
            return True
    return False


def groups_leave_residuals(design: Design, used: Array) -> bool:
    """Whether the rows `used` surely outnumber the group effects and coefficients that fit them.

    If not, as for one arm of matched pairs, the likelihood stays positive as their scale goes to
    zero, and the prior 1/sigma leaves no posterior.
    """
    absorbed = len(design.coefs)
    for grouping, codes in zip(design.groupings, design.rows.units.groups):
        members = np.bincount(np.asarray(codes)[used])
        absorbed += np.minimum(members, len(grouping.terms)).sum()
    return bool(used.sum() > absorbed)  # rows, since identical units are fitted together


def check_scales(design: Design, part: Part, factors: Array, counts: Array, pooled: bool) -> None:
    """Refuse a scale that the data would drive to zero, or whose slopes they cannot tell."""
    for arms in [np.arange(len(factors))] if pooled else np.arange(len(factors))[:, None]:
        where = "" if pooled else f" in the arm {design.treatment}={design.arms[arms[0]]!r}"
        factor = merge(factors[arms])
        noise = 1e-11 * np.linalg.norm(factor[1:, -1]) + 1e-14 * abs(factor[0, -1])
        if _fitted_exactly(factors[arms], design.maps[arms], noise):
            constant = np.linalg.norm(factor[1:, -1]) <= noise
            exact = "is fitted exactly (no residual degrees of freedom)"
            pool = 'variance="pooled", ' if not pooled and factors[:, 1:, -1].any() else ""
            raise CausalImputeError(
                f"The outcome{part.among} {'is constant' if constant else exact}{where} "
                f"(n = {counts[arms].sum():,}), so its scale cannot be learnt. Use {pool}fewer "
                'terms, or another family such as "bernoulli".'
            )
        if (terms := design.scale_terms) is not None:
            spread = np.linalg.norm(design.whole @ terms.matrix, axis=0)
            if lost := dependent_columns(factor[1:, :-1] @ terms.matrix, TOLERANCE * spread):
                raise CausalImputeError(
                    f"sigma= has the column {terms.names[lost[0]]!r}, which is constant or "
                    f"determined by the others among the outcomes{part.among}{where}. Take it out "
                    "of sigma=, or merge its rare levels."
                )


def _fitted_exactly(factors: Array, maps: Array, noise: float) -> bool:
    if np.linalg.norm(factors[:, -1, -1]) > noise:
        return False  # not even the whole basis fits it
    matrix, y = stacked(factors, maps), factors[:, :, -1].ravel()
    matrix /= np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    residuals = y - matrix @ np.linalg.lstsq(matrix, y, rcond=1e-12)[0]
    return bool(np.linalg.norm(residuals) <= 10 * noise)
