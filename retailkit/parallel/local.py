"""Runs the batches of a parallel map in processes on this machine."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from retailkit.errors import RetailkitError
from retailkit.imaging.opencv import cv2

_KILLED = "a worker was killed, perhaps for lack of memory; run again with fewer workers"
_run_batch: Callable[[Sequence[Any]], Any]


class LocalPool:
    """`run_batch` is pickled once for each of the `width` processes."""

    def __init__(self, width: int, run_batch: Callable[[Sequence[Any]], Any]) -> None:
        from loky import ProcessPoolExecutor

        self.width = width
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        self._pool = ProcessPoolExecutor(width, initializer=_start, initargs=(run_batch, os.getpid()), env=one_thread)

    def submit(self, batch: Sequence[Any]) -> Future[Any]:
        try:
            return self._pool.submit(_run, batch)
        except BrokenExecutor as error:
            raise RetailkitError(_KILLED) from error

    def result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except BrokenExecutor as error:
            raise RetailkitError(_KILLED) from error

    def close(self) -> None:
        self._pool.shutdown(wait=True)


def _run(batch: Sequence[Any]) -> Any:
    return _run_batch(batch)


def _start(run_batch: Callable[[Sequence[Any]], Any], parent: int) -> None:
    global _run_batch
    _run_batch = run_batch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    cv2.setNumThreads(1)
    if os.name == "posix":
        threading.Thread(target=_die_with, args=(parent,), daemon=True).start()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
