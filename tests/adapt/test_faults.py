"""Kills, collapses, and several processes."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from retailkit.adapt import train_classifier
from retailkit.adapt.run_files import read_metrics
from retailkit.adapt.trainer import CollapseMonitor
from tests.adapt.samples import adapt, weights
from tests.samples import wait_for


def test_a_killed_run_goes_on_to_the_same_weights(cli, spawn, shop):
    changes = "checkpoint_s=0", "warm_up.steps=4", "training.steps=25", "training.batch=3", "training.frozen=0.5"
    flags = "--mix", "O+M", "--set=discriminant.images=4", *(f"--set={change}" for change in changes)
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(torch.get_num_threads()))
    process = spawn(*adapt(*flags), env=os.environ | threads)
    wait_for(lambda: len(read_metrics(shop / "run")) >= 2, 120)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert not (shop / "run/model.safetensors").exists()
    assert "Resuming from step" in cli(*adapt(*flags)).stderr
    cli(*adapt(*flags, out="calm"))
    assert weights(shop / "run") == weights(shop / "calm")
    assert read_metrics(shop / "run") == read_metrics(shop / "calm")
    assert not (shop / "run/checkpoint.safetensors").exists()


@pytest.mark.parametrize(("method", "optimiser"), [("dcc", "sgd"), ("source-only", "adamw")])
def test_a_run_interrupted_after_every_checkpoint_ends_the_same(shop, method, optimiser):
    settings = {
        "checkpoint_s": 0,
        "warm_up.steps": 10,
        "training.steps": 15,
        "training.optimiser": optimiser,
        "dcc.cluster_every": 4,
    }

    def train(out, progress=None):
        folders = shop / "photos", shop / "crops", shop / out
        train_classifier(*folders, method=method, recipe=shop / "tiny.toml", settings=settings, progress=progress)

    stops = [(10, 10), (10, 15), (15, 15)]

    def interrupt(*place):
        if place == stops[0]:
            raise KeyboardInterrupt

    while stops:
        with pytest.raises(KeyboardInterrupt):
            train("run", interrupt)
        stops.pop(0)
    train("run")
    train("calm")
    assert weights(shop / "run") == weights(shop / "calm")


def test_a_run_that_blows_up_stops_and_keeps_its_last_healthy_checkpoint(cli, shop):
    flags = [f"--set=training.{change}" for change in ("lr=1e4", "steps=90", "optimiser=sgd", "schedule=inverse")]
    message = cli(*adapt("--set", "checkpoint_s=0", *flags), code=2).stderr
    assert "NaN" in message and "last healthy checkpoint is kept" in message
    assert json.loads((shop / "run/run.json").read_text())["state"] == "stopped"
    scores = cli("evaluate", "run", "test", "--no-report", "--json").json
    assert scores["average"] > 0.85 and "not finished" in scores["notes"][0]


def window(health, accuracy, crowding):
    right = [number < 200 * accuracy for number in range(200)]
    return health.fault({"cross_entropy": 1.0}, right, [0 if n < 200 * crowding else n % 10 for n in range(200)])


def test_collapse_is_told_from_slow_learning_and_from_a_target_of_one_product():
    slow, single, fallen, crowded = (CollapseMonitor(10) for _ in range(4))
    assert not any(window(slow, accuracy, 0) for accuracy in (0.1, 0.2, 0.1, 0.9, 0.7))
    assert not any(window(single, 0.9, 1) for _ in range(3))
    assert not window(fallen, 0.9, 0) and "fell from 90% to 15%" in window(fallen, 0.15, 0)
    assert "diverged" in CollapseMonitor(10).fault({"cross_entropy": 40.0}, [False] * 200, [])
    assert not window(crowded, 0.9, 0) and "classified as one product" in window(crowded, 0.9, 1)


TWO_METHODS = """
import sys, torch
from contextlib import suppress
from retailkit.adapt.device import process_group
from retailkit.cli import main

command = sys.argv[:]
with process_group(torch.device("cpu")):
    for method in "sdat-nvc", "dcc":
        sys.argv = [*command, "--method", method, "-o", f"two-{method}"]
        with suppress(SystemExit):
            main()
"""


def test_two_processes_under_torchrun_train_what_one_does(cli, shop):
    """With a ViT, since a CNN's BatchNorm sees only its own process's images. The batch of 9 splits unevenly.
    The steps are few and small: large ones multiply rounding errors a hundredfold each."""
    changes = "warm_up.steps=0", "training.steps=4", "training.batch=9", "training.optimiser=sgd", "training.lr=0.002"
    flags = "--backbone", "test_vit", *(f"--set={change}" for change in changes), "--device", "cpu", "--json"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (shop / "both.py").write_text(TWO_METHODS)
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", *torchrun, "both.py", *adapt(*flags)]
    done = subprocess.run(
        command, cwd=shop, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True
    )
    assert [json.loads(line)["trained"] for line in done.stdout.splitlines()] == [True, True], done.stderr
    assert done.stderr.count("Training two-dcc") == 1
    cli(*adapt(*flags, "--method", "source-only", "--set", "training.lr=1e-9", out="still"))
    for method in "sdat-nvc", "dcc":
        cli(*adapt(*flags, "--method", method, out=method))
        one, two, still = (load_file(shop / name / "model.safetensors") for name in (method, f"two-{method}", "still"))
        key = "network.backbone.model.blocks.0.attn.qkv.weight"
        assert (one[key] - two[key]).norm() < 0.01 * (one[key] - still[key]).norm()
        torch.testing.assert_close(one, two, atol=2e-3, rtol=1e-2)
