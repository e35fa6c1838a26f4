"""An ordered map over processes, with a bounded number of results in flight."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any, TypeVar

from retailkit.data.opencv import cv2, single_threaded
from retailkit.errors import RetailkitError

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[int, int], None]
"""Told how many items are done, and of how many."""

_BATCH_S = 0.1
_MAX_BATCH = 64
_WORKER_START_S = 0.5
_function: Callable[[Any], Any]


def parallel_map(
    function: Callable[[T], R], items: Sequence[T], *, workers: int | None = None, progress: Progress | None = None
) -> Iterator[R]:
    """Yield `function(item)` for each item, in order.

    `function` is pickled once per worker, and the calling script needs no `__main__` guard. `workers=None` uses every
    core, unless the job is too short to repay starting them; `workers=1` stays in this process.
    """
    for batch in map_batches(function, items, workers=workers, progress=progress):
        yield from batch


def map_batches(
    function: Callable[[T], R], items: Sequence[T], *, workers: int | None = None, progress: Progress | None = None
) -> Generator[list[R], None, None]:
    """As `parallel_map`, in lists of about a tenth of a second's work. Closing the generator stops the workers."""
    if workers is not None and workers < 1:
        raise RetailkitError(f"workers must be 1 or more, not {workers}")
    done, size = 0, 1
    started = time.perf_counter()
    while done < len(items):
        spent = time.perf_counter() - started
        if (
            workers is None
            and spent > 2 * _BATCH_S
            and spent / max(done, 1) * (len(items) - done) > 3 * _WORKER_START_S
        ):
            from loky import cpu_count

            workers = cpu_count()
        if workers is not None and workers > 1 and len(items) - done > 1:
            yield from _map_in_workers(function, items, done, min(workers, len(items) - done), progress)
            return
        with single_threaded():
            results, seconds = _timed(function, items[done : done + size])
        done, size = done + len(results), _next_size(len(results), seconds)
        yield results
        if progress:
            progress(done, len(items))


def _map_in_workers(
    function: Callable[[T], R], items: Sequence[T], done: int, workers: int, progress: Progress | None
) -> Iterator[list[R]]:
    from loky import ProcessPoolExecutor

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(function, os.getpid()), env=one_thread)
    flying: deque[Future[tuple[list[R], float]]] = deque()
    sent, size = done, 1
    try:
        while done < len(items):
            while sent < len(items) and len(flying) < 3 * workers:
                # Batches shrink towards the end, so that the workers finish together.
                batch = items[sent : sent + max(1, min(size, (len(items) - sent) // (2 * workers)))]
                flying.append(pool.submit(_run_batch, batch))
                sent += len(batch)
            results, seconds = flying.popleft().result()
            done, size = done + len(results), _next_size(len(results), seconds)
            yield results
            if progress:
                progress(done, len(items))
    except BrokenExecutor as error:
        raise RetailkitError("a worker was killed, perhaps for lack of memory; run again with fewer workers") from error
    finally:
        pool.shutdown(wait=True)


def _next_size(size: int, seconds: float) -> int:
    return max(1, min(_MAX_BATCH, 4 * size, int(size * _BATCH_S / max(seconds, 1e-6))))


def _timed(function: Callable[[T], R], batch: Sequence[T]) -> tuple[list[R], float]:
    started = time.perf_counter()
    return [function(item) for item in batch], time.perf_counter() - started


def _run_batch(batch: Sequence[Any]) -> tuple[list[Any], float]:
    return _timed(_function, batch)


def _start_worker(function: Callable[[Any], Any], parent: int) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    cv2.setNumThreads(1)
    if os.name == "posix":
        threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
