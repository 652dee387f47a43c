"""Work on all cores, with a progress bar when it turns out to be long."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

import cloudpickle
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from causalimpute.exceptions import CausalImputeError

_PATIENCE = 2.0  # seconds of work before a bar appears
_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
# PyTensor sets its process-wide mode while it makes or copies a function, and then restores it.
# Two threads at once would leave the user's own `pm.sample` in our interpreted, slow mode.
pytensor_lock = threading.RLock()
_limits: list[Any] = []
_confined = ContextVar("confined", default=False)


class serial_blas:
    """Hold BLAS to one thread: its threads fight ours, and change results in the last digit."""

    # The limit is global, so callers on several threads must undo theirs in stack order.
    def __enter__(self) -> None:
        thread_count()  # a bad setting is refused at once, however small the work
        with _lock:
            _limits.append(_controller().limit(limits=1, user_api="blas"))

    def __exit__(self, *error: object) -> None:
        with _lock:
            _limits.pop().restore_original_limits()

    def __call__[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        # With contextlib's decorator, a warning would point at contextlib and not at the user.
        @functools.wraps(function)
        def serial(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                return function(*args, **kwargs)

        return serial


@contextmanager
def one_thread() -> Iterator[None]:
    """Start no threads and show no bar: for work that another scheduler has already spread."""
    token = _confined.set(True)
    try:
        with serial_blas():
            yield
    finally:
        _confined.reset(token)


def thread_count() -> int:
    setting = os.environ.get("CAUSALIMPUTE_THREADS", "").strip() or str(os.process_cpu_count() or 1)
    if not setting.isdecimal() or not int(setting):
        raise CausalImputeError(
            f"CAUSALIMPUTE_THREADS is a whole number, 1 or more, not {setting!r}. "
            "Unset it to use every core."
        )
    return int(setting)


def interactive() -> bool:
    """Whether stderr is a terminal or a notebook. In a log, every frame of a bar would stay."""
    stream = sys.stderr
    return stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)


def progress(total: int, label: str | None) -> tqdm:
    """A bar that stays hidden for short work, and always when `label` is None."""
    hidden = {} if label and interactive() else {"disable": True}  # unset, TQDM_DISABLE decides
    return tqdm(total=total, desc=label, delay=_PATIENCE, leave=False, **hidden)


def map_threads[T, R](work: Callable[[T], R], items: Sequence[T], label: str | None) -> list[R]:
    """`work` on every item, in order. Few are queued at a time, so Ctrl-C stops it at once."""
    threads, context = thread_count(), copy_context()

    def in_context(item: T) -> R:  # the caller's, which holds NumPy's errstate
        return context.copy().run(work, item)

    with serial_blas():
        if len(items) <= 1 or _confined.get():
            return [work(item) for item in items]
        done = []
        with ThreadPoolExecutor(threads) as pool, progress(len(items), label) as bar:
            for result in pool.map(in_context, items, buffersize=2 * threads):
                done.append(result)
                bar.update()
        return done


def by_cloudpickle(make: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for an object whose arguments may hold lambdas, as graphs do."""
    return _unpickle, (make, cloudpickle.dumps(arguments))


def _unpickle(make: Callable[..., Any], arguments: bytes) -> Any:
    return make(*cloudpickle.loads(arguments))
