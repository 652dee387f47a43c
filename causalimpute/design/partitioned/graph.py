"""Work on a Dask frame's partitions. Dask is imported only once the user has passed one."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import blocks
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import one_thread

type DaskFrame = Any
type Delayed = Any

_FAN_IN = 8
_HOLE, _SMALL_BLOCK = 48_000_000, 120_000  # bytes. A larger block would not come from the heap


def project(data: DaskFrame, names: Sequence[str]) -> DaskFrame:
    """The columns whose names, as text, are `names`. A file's others are never read."""
    columns = [column for column in dict.fromkeys(data.columns) if str(column) in names]
    # Dask reads chosen columns in sorted order, and would copy them into any other.
    return data if len(columns) == len(data.columns) else data[sorted(columns, key=str)]


def split(data: DaskFrame) -> list[Delayed]:
    """The user's own partitions. Dask's optimizer would join them, by how many columns are read."""
    return list(data.simplify().to_delayed(optimize_graph=False))


def shared(value: Any) -> Delayed:
    """A value that travels to each worker once, however many tasks use it."""
    import dask

    return dask.delayed(value, traverse=False)


def task(work: Callable[..., Any], *arguments: Any) -> Delayed:
    import dask

    return dask.delayed(_run)(work, *arguments, dask_key_name=_key(work))


def fold(leaves: Sequence[Delayed], merge: Callable[..., Any], *arguments: Any) -> Any:
    """Compute `merge(*arguments, results)` as a tree, in order. Only its root reaches the client.

    `leaves` come from `attempt`. The first of their refusals is raised here.
    """
    level = list(leaves)
    while len(level) > 1:
        groups = blocks(len(level), _FAN_IN)
        level = [attempt(merge, *arguments, level[group]) for group in groups]
    result = level[0].compute()
    if isinstance(result, CausalImputeError):
        raise result
    return result


def attempt(work: Callable[..., Any], *arguments: Any) -> Delayed:
    """A task whose result may be a refusal: raised, a cluster would log it as a crash."""
    import dask

    return dask.delayed(_try)(work, *arguments, dask_key_name=_key(work))


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join rows as `compute` would, which unites categories."""
    from dask.dataframe.dispatch import concat

    # An empty partition's dtypes mean nothing.
    filled = [frame for frame in frames if len(frame)] or [frames[0]]
    return concat([frame.copy(deep=False) for frame in filled], uniform=True).reset_index(drop=True)


def _key(work: Callable[..., Any]) -> str:
    """What the dashboard calls a task."""
    return f"causalimpute-{work.__name__.strip('_')}-{uuid.uuid4().hex}"


@contextmanager
def _reused_memory() -> Iterator[None]:
    """Leave a hole in the heap for temporary arrays.

    Dask's workers tell malloc to hand freed memory straight back, so that every temporary would
    cost more in page faults than in arithmetic. What lies under a block in use cannot go back.
    """
    small_blocks = [np.empty(_SMALL_BLOCK, np.uint8) for _ in range(_HOLE // _SMALL_BLOCK)]
    del small_blocks[:-1]
    yield


def _run(work: Callable[..., Any], *arguments: Any) -> Any:
    with one_thread(), _reused_memory():  # the scheduler already keeps every core busy
        return work(*arguments)


def _try(work: Callable[..., Any], *arguments: Any) -> Any:
    for earlier in arguments[-1] if isinstance(arguments[-1], list) else ():
        if isinstance(earlier, CausalImputeError):
            return earlier
    try:
        return _run(work, *arguments)
    except CausalImputeError as error:
        return error.with_traceback(None)  # which would keep the partition alive
