"""An ordered map over processes or a cluster, with a bounded number of results in flight."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from retailkit.errors import RetailkitError
from retailkit.files import StrPath
from retailkit.imaging.opencv import single_threaded
from retailkit.parallel.cluster import Cluster, ClusterPool
from retailkit.parallel.local import LocalPool

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[int, int], None]
"""Told how many items are done, and of how many."""
Workers = int | Cluster | None

_BATCH_S = 0.1
_MAX_BATCH = 64
_WORKER_START_S = 0.5


def choose_workers(workers: int | None, scheduler: str | None, *folders: StrPath) -> Workers:
    """From a job's two options. `folders` are those that its workers read or write."""
    if scheduler is None:
        return workers
    if workers is not None or not scheduler.strip():
        raise RetailkitError("give either a number of workers or a scheduler's address, such as tcp://HOST:8786")
    return Cluster(scheduler, tuple(map(Path, folders)))


def parallel_map(
    function: Callable[[T], R], items: Sequence[T], *, workers: Workers = None, progress: Progress | None = None
) -> Iterator[R]:
    """Apply a function to items in several processes. The calling script needs no `__main__` guard.

    Args:
        function: It is pickled once for each worker.
        items: Its arguments.
        workers: The number of processes; 1 stays in this one. The default is one for each core, unless the job is
            too short to repay starting them.
        progress: Receives the number of items done, and their total.

    Returns:
        An iterator over the results, in order.

    Raises:
        RetailkitError: `workers` is below 1, or a worker was killed. The function's own errors are raised as they
            are.
    """
    for batch in map_batches(function, items, workers=workers, progress=progress):
        yield from batch


def map_batches(
    function: Callable[[T], R], items: Sequence[T], *, workers: Workers = None, progress: Progress | None = None
) -> Generator[list[R], None, None]:
    """As `parallel_map`, in lists of about a tenth of a second's work. Closing the generator stops the workers."""
    run_batch = partial(_timed, function)
    if isinstance(workers, Cluster):
        if len(items):
            yield from _map_in(ClusterPool(workers, run_batch), items, 0, progress)
        return
    if workers is not None and workers < 1:
        raise RetailkitError(f"workers must be 1 or more, not {workers}")
    done, size = 0, 1
    started = time.perf_counter()
    while done < len(items):
        spent, left = time.perf_counter() - started, len(items) - done
        if workers is None and spent > 2 * _BATCH_S and spent / max(done, 1) * left > 3 * _WORKER_START_S:
            from loky import cpu_count

            workers = int(cpu_count())
        if workers is not None and workers > 1 and left > 1:
            yield from _map_in(LocalPool(min(workers, left), run_batch), items, done, progress)
            return
        with single_threaded():
            results, seconds = _timed(function, items[done : done + size])
        done, size = done + len(results), _next_size(len(results), seconds)
        yield results
        if progress:
            progress(done, len(items))


def _map_in(pool: LocalPool | ClusterPool, items: Sequence[T], done: int, progress: Progress | None) -> Iterator[Any]:
    flying: deque[Any] = deque()
    sent, size = done, 1
    with closing(pool):
        while done < len(items):
            while sent < len(items) and len(flying) < 3 * pool.width:
                # Batches shrink towards the end, so that the workers finish together.
                batch = items[sent : sent + max(1, min(size, (len(items) - sent) // (2 * pool.width)))]
                flying.append(pool.submit(batch))
                sent += len(batch)
            results, seconds = pool.result(flying.popleft())
            done, size = done + len(results), _next_size(len(results), seconds)
            yield results
            if progress:
                progress(done, len(items))


def _next_size(size: int, seconds: float) -> int:
    return max(1, min(_MAX_BATCH, 4 * size, int(size * _BATCH_S / max(seconds, 1e-6))))


def _timed(function: Callable[[T], R], batch: Sequence[T]) -> tuple[list[R], float]:
    started = time.perf_counter()
    return [function(item) for item in batch], time.perf_counter() - started
