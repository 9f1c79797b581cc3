"""Spreading long numerical work over the machine's cores."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger(__name__)

CELLS_FOR_ONE_CORE = 500_000
"""About four seconds of recovery. Starting other processes takes one."""
_MOST_WORKERS = 8  # each needs up to 500 MB


def on_every_core(
    function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], count: int
) -> Iterator[T]:
    """The results of `count` calls, in order, with their progress logged.

    They run in processes, since SciPy's LAPACK wrappers hold the interpreter's lock.
    """
    for done, result in enumerate(_calls(function, arguments), 1):
        log.info("Solved %d of %d parts", done, count)
        yield result


@contextmanager
def workers_ready(module: str) -> Iterator[None]:
    """Have the other processes start and import `module` at once, and end with the block."""
    from joblib.externals.loky import get_reusable_executor

    calls = _calls(_import, [(module,)] * _MOST_WORKERS)
    try:
        yield
    finally:
        list(calls)
        get_reusable_executor(reuse=True).shutdown()  # what follows may need their memory


def _import(module: str) -> None:
    import_module(module)


def _calls(function: Callable[..., T], arguments: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    from joblib import Parallel, cpu_count, delayed  # a device has no need of it

    count = min(cpu_count(), _MOST_WORKERS)
    workers = Parallel(count, return_as="generator", batch_size=1, max_nbytes=None)
    results: Iterator[T] = workers(delayed(function)(*own) for own in arguments)
    return results
