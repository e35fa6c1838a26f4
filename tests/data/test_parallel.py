import os
import subprocess
import sys
import time

import pytest

from retailkit import RetailkitError
from retailkit.data import parallel_map


def test_results_come_in_order_from_other_processes():
    told = []
    results = list(parallel_map(lambda n: (n, os.getpid()), range(300), workers=2, progress=lambda *n: told.append(n)))
    assert [number for number, _ in results] == list(range(300))
    assert os.getpid() not in {pid for _, pid in results}
    assert told[-1] == (300, 300)


def test_work_does_not_run_far_ahead_of_a_slow_reader(tmp_path):
    results = parallel_map(lambda n: (tmp_path / str(n)).touch(), range(5000), workers=2)
    next(results)
    time.sleep(0.5)
    assert len(os.listdir(tmp_path)) < 500
    results.close()


def test_a_workers_error_and_death_both_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda n: 1 / n, [2, 1, 0], workers=2))
    with pytest.raises(RetailkitError, match="worker was killed"):
        list(parallel_map(os._exit, [1, 1], workers=2))


CTRL_C_WHILE_QUEUEING = """
import queue, signal
from retailkit.data import parallel_map

def interrupted_put(self, item):
    queue.Queue.put = put
    signal.raise_signal(signal.SIGINT)
    put(self, item)

signal.signal(signal.SIGINT, signal.default_int_handler)
put = queue.Queue.put
try:
    for result in parallel_map(abs, range(1000), workers=2):
        queue.Queue.put = interrupted_put
except KeyboardInterrupt:
    print("stopped")
"""


def test_ctrl_c_in_the_midst_of_queueing_a_batch_stops_the_job():
    done = subprocess.run([sys.executable, "-c", CTRL_C_WHILE_QUEUEING], capture_output=True, text=True, timeout=60)
    assert done.stdout == "stopped\n", done.stderr
