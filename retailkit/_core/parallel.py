"""An ordered map over local processes or a cluster, with a bounded number of results in flight."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from retailkit._core.cluster import Cluster, ClusterPool
from retailkit._core.opencv import cv2, single_threaded
from retailkit._core.types import Progress, StrPath
from retailkit.errors import RetailkitError

T = TypeVar("T")
R = TypeVar("R")

Workers = int | Cluster | None

_BATCH_S = 0.1  # long enough to repay sending a batch, and short enough for a smooth progress bar
_MAX_BATCH = 64  # items
_WORKER_START_S = 0.5
_run_batch: Callable[[Sequence[Any]], Any]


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
        spent_s = time.perf_counter() - started
        left = len(items) - done
        if workers is None and spent_s > 2 * _BATCH_S and spent_s / max(done, 1) * left > 3 * _WORKER_START_S:
            from loky import cpu_count

            workers = int(cpu_count())
        if workers is not None and workers > 1 and left > 1:
            yield from _map_in(_LocalPool(min(workers, left), run_batch), items, done, progress)
            return
        with single_threaded():
            results, seconds = run_batch(items[done : done + size])
        done += len(results)
        size = _next_size(len(results), seconds)
        yield results
        if progress:
            progress(done, len(items))


class _LocalPool:
    """`run_batch` is pickled once for each of the `width` processes."""

    def __init__(self, width: int, run_batch: Callable[[Sequence[Any]], Any]) -> None:
        from loky import ProcessPoolExecutor

        self.width = width
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        self._pool = ProcessPoolExecutor(width, initializer=_start, initargs=(run_batch, os.getpid()), env=one_thread)

    def submit(self, batch: Sequence[Any]) -> Future[Any]:
        with _in_the_executor():
            return self._pool.submit(_run, batch)

    def result(self, future: Future[Any]) -> Any:
        with _in_the_executor():
            return future.result()

    def close(self) -> None:
        self._pool.shutdown(wait=True)


@contextmanager
def _in_the_executor() -> Iterator[None]:
    """Ctrl-C waits for the end of the block, unless it is pressed twice. Raised in the midst of the executor's
    bookkeeping, it could leave a lock held or a batch half queued, for which shutting down would wait for ever."""
    usual_handler = signal.getsignal(signal.SIGINT)
    can_defer = callable(usual_handler) and threading.current_thread() is threading.main_thread()
    pressed = threading.Event()

    def defer(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual_handler)

    if can_defer:
        signal.signal(signal.SIGINT, defer)
    try:
        yield
    except BrokenExecutor as error:
        raise RetailkitError("a worker was killed, perhaps for lack of memory; run again with fewer workers") from error
    finally:
        if can_defer:
            signal.signal(signal.SIGINT, usual_handler)
        if pressed.is_set():
            signal.raise_signal(signal.SIGINT)


def _map_in(pool: _LocalPool | ClusterPool, items: Sequence[T], done: int, progress: Progress | None) -> Iterator[Any]:
    in_flight: deque[Any] = deque()
    sent, size = done, 1
    with closing(pool):
        while done < len(items):
            while sent < len(items) and len(in_flight) < 3 * pool.width:
                # Batches shrink towards the end, so that the workers finish together.
                batch = items[sent : sent + max(1, min(size, (len(items) - sent) // (2 * pool.width)))]
                in_flight.append(pool.submit(batch))
                sent += len(batch)
            results, seconds = pool.result(in_flight.popleft())
            done += len(results)
            size = _next_size(len(results), seconds)
            yield results
            if progress:
                progress(done, len(items))


def _next_size(size: int, seconds: float) -> int:
    return max(1, min(_MAX_BATCH, 4 * size, int(size * _BATCH_S / max(seconds, 1e-6))))


def _timed(function: Callable[[T], R], batch: Sequence[T]) -> tuple[list[R], float]:
    started = time.perf_counter()
    return [function(item) for item in batch], time.perf_counter() - started


def _start(run_batch: Callable[[Sequence[Any]], Any], parent: int) -> None:
    global _run_batch
    _run_batch = run_batch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    cv2.setNumThreads(1)
    if os.name == "posix":
        threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _run(batch: Sequence[Any]) -> Any:
    return _run_batch(batch)


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
