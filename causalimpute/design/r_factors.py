"""The small triangular factor that holds all that least squares needs from a set of rows.

For rows `[basis, y]`, whose first column is all ones, the factor R has `R'R` equal to their
cross-products. Its first row is `sqrt(n)` times the column means, and the rest is the factor of
the centred columns. Factors of disjoint sets of rows merge exactly.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import lapack

from causalimpute.arrays import Array, blocks
from causalimpute.parallel import map_threads, serial_blas

_CACHED_VALUES = 2**15
_VALUES_PER_TASK = 2**21


def r_factor(rows: Array, overwrite: bool = False) -> Array:
    """The square R of a QR decomposition, with no negative number on its diagonal."""
    width = rows.shape[1]
    factor = np.zeros((width, width))
    if len(rows):
        packed = lapack.dgeqrf(rows, lwork=64 * width, overwrite_a=overwrite)[0]
        factor[: len(rows)] = np.triu(packed[:width])
    return factor * np.where(np.diag(factor) < 0, -1.0, 1.0)[:, None]


def merge(factors: Iterable[Array]) -> Array:
    return r_factor(np.vstack(list(factors)))


def merge_strata(parts: Sequence[Array]) -> Array:
    """Merge each stratum's factors, given (strata, ...) from each of several sets of rows."""
    return np.stack([merge(stratum) for stratum in zip(*parts)])


def reduce_rows(basis: Array, y: Array, members: Array, count: Array | None) -> Array:
    """The factor of the rows at the positions `members`, each taken `count` times."""
    width = basis.shape[1] + 1
    origin = y[members[0]] if len(members) else 0.0  # a large offset would cost digits

    def reduce_task(task: slice) -> Array:
        chosen = members[task]
        rows = np.empty((len(chosen), width), order="F")
        for j, column in enumerate((*basis.T, y)):
            column.take(chosen, out=rows[:, j], mode="clip")
        rows[:, -1] -= origin
        if count is not None:
            rows *= np.sqrt(count[chosen])[:, None]
        pieces = blocks(len(chosen), max(_CACHED_VALUES // width, 16 * width))
        # Dask's workers hand freed memory straight back, so a copy for each piece is slow there.
        scratch, factors = np.empty(pieces[0].stop * width), []
        for piece in pieces:
            block = scratch[: rows[piece].size].reshape(-1, width, order="F")
            block[:] = rows[piece]
            factors.append(r_factor(block, overwrite=True))
        return merge(factors) if len(factors) > 1 else factors[0]

    tasks = blocks(len(members), max(_VALUES_PER_TASK // width, 8 * width))
    if len(tasks) > 1:
        factor = merge(map_threads(reduce_task, tasks, None))
    else:  # as for each of thousands of subgroups, where threads would cost more than the work
        factor = reduce_task(tasks[0]) if tasks else np.zeros((width, width))
    factor[0, -1] += factor[0, 0] * origin
    return factor


@serial_blas()
def reduce_strata(
    basis: Array, y: Array, stratum: Array, strata: int, count: Array | None = None
) -> Array:
    """One factor for each value of `stratum` below `strata`."""
    return np.stack([reduce_rows(basis, y, rows, count) for rows in members_of(stratum, strata)])


def members_of(code: Array, count: int) -> list[Array]:
    """The positions that hold each code below `count`, in order."""
    if count <= 4:  # two arms, for which a scan each is quicker than a sort
        return [np.flatnonzero(code == k) for k in range(count)]
    # NumPy sorts 16-bit integers in linear time.
    order = np.argsort(code.astype(np.int16) if count < 2**15 else code, kind="stable")
    return np.split(order, np.cumsum(np.bincount(code, minlength=count)[:count]))[:count]


def column_means(factors: Array) -> Array:
    """The column means behind each factor, or zeros if it has no rows."""
    root_size = factors[..., 0, :1]
    return factors[..., 0, :] / np.where(root_size != 0, root_size, 1)


def sums(factors: Array) -> Array:
    """The column sums behind each factor."""
    return factors[..., 0, :] * factors[..., 0, :1]
