"""Live cameras. Takes end on counts and events, so that a busy machine only makes these tests slower."""

import os
import pty
import re
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from retailkit._core.hashing import file_hash
from retailkit.capture import Rig
from retailkit.capture.live import LiveReader
from retailkit.data import Dataset, read_image
from retailkit.data.manifest import read_lines
from retailkit.labels.boxes import Box, overlaps
from retailkit.video.recording import read_frames
from retailkit.video.sources import find_sources
from tests.capture.samples import h264, jpegs, shots
from tests.samples import contents, difference, wait_for

ENDLESS = 10**9


def crops(folder, camera=""):
    return sum(camera in path.name for path in folder.glob("cola/*.jpg"))


@pytest.mark.parametrize(("mode", "word"), [("stall", "stalled"), ("freeze", "frozen"), ("close", "disconnected")])
def test_a_failing_camera_is_reported_and_reconnected_while_the_other_goes_on(camera, tmp_path, mode, word):
    bad, good, said, stop = camera(0), camera(1), [], Event()

    def reports():
        return [line for line in said if line.startswith(f"camera cam1 ({bad.address})")]

    def wait_for_a_crop(name):
        before = crops(tmp_path / "t", name)
        wait_for(lambda: crops(tmp_path / "t", name) > before)

    with (
        Rig([bad.address, good.address], tmp_path / "t", detector="motion", say=said.append) as rig,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(rig.take, "cola", count=ENDLESS, stop=stop)
        try:
            wait_for_a_crop("cam1")
            bad.mode = mode
            wait_for(lambda: any(word in line for line in reports()) and bad.connections > 1)
            wait_for_a_crop("cam2")
            bad.mode = "run"
            wait_for(lambda: "working again" in reports()[-1])
            wait_for_a_crop("cam1")
        finally:
            stop.set()
        assert reports()[0] in map(str, running.result().problems)


def test_half_sent_frames_are_counted_and_never_cropped(camera, tmp_path):
    server = camera()
    server.mode = "halves"
    with Rig([server.address], tmp_path / "t", detector="motion", record=True) as rig:
        result = rig.take("cola", count=20)
    assert result.cameras[0].damaged and result.cameras[0].crops == 20
    assert {frame.data for frame in read_frames(result.recording / "cam1.mjpeg", pytest.fail)} <= set(jpegs())


def test_a_slow_detector_drops_frames_but_the_recording_does_not(camera, tmp_path):
    server, stop = camera(), Event()

    class Stuck:
        classes = ("product",)

        def detect(self, image):
            # Two rounds of the camera's frames are more than the queue holds.
            [recording] = tmp_path.glob("t-recordings/*/cam1.mjpeg")
            wait_for(lambda: recording.stat().st_size > 2 * sum(map(len, jpegs())))
            stop.set()
            return []

    with Rig([server.address], tmp_path / "t", detector=Stuck(), record=True) as rig:
        result = rig.take("cola", count=ENDLESS, stop=stop)
    frames = list(read_frames(result.recording / "cam1.mjpeg", pytest.fail))
    order = [jpegs().index(frame.data) for frame in frames]
    assert result.cameras[0].dropped > 20 and len(frames) == result.cameras[0].frames
    assert sum((order[at] - order[at - 1] - 1) % 60 for at in range(1, len(order))) <= server.skipped
    with Rig([result.recording], tmp_path / "t", detector="motion") as rig:
        later = rig.take()
    assert (later.take, later.product) == (result.take, "cola") and later.crops > 5
    assert {sample.fields["time"] for sample in Dataset.open(tmp_path / "t")} <= {frame.time_s for frame in frames}


def test_passwords_reach_no_message_and_no_file(camera, spawn, tmp_path):
    server = camera()
    address = server.address.replace("//", "//admin:hunter2@") + "?token=hunter2"
    options = ["--camera", address, "--json", "--debug"]
    said = spawn(
        "capture", "--detector", "motion", "--product", "cola", "-o", "t", "--record", "--count", 2, *options
    ).communicate()
    assert crops(tmp_path / "t")
    server.mode = "close"
    said += (
        spawn("capture", "--detector", "motion", "-o", "t", *options).communicate()
        + spawn("cameras", *options).communicate()
    )
    (tmp_path / "p").mkdir()
    (tmp_path / "retailkit.toml").write_text(f'cameras = ["{address}"]')
    said += spawn("cameras").communicate()
    (tmp_path / "retailkit.toml").unlink()
    assert "gives no picture" in said[3] and "gives no picture" in said[5] and "cameras[1] cannot be" in said[7]
    assert "hunter2" not in "".join(said) and not any(b"hunter2" in data for data in contents(tmp_path).values())


def test_ctrl_c_ends_the_take_and_a_second_writer_is_refused(camera, spawn, cli, tmp_path):
    command = ["capture", "--detector", "motion", "--product", "cola", "--camera", camera().address, "-o", "t"]
    process = spawn(*command)
    wait_for(lambda: crops(tmp_path / "t") > 3)
    assert "another retailkit is writing here" in cli(*command, code=2).stderr
    os.killpg(process.pid, signal.SIGINT)
    assert "then stopped" in process.communicate()[0] and process.returncode == 0
    cli("check", "t")


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_after_a_kill_or_a_full_disk_all_listed_is_whole_and_the_next_run_goes_on(camera, spawn, cli, tmp_path, fault):
    command = [
        "capture",
        "--detector",
        "motion",
        "--product",
        "cola",
        "--camera",
        camera().address,
        "-o",
        "t",
        "--record",
    ]
    if fault == "kill":
        process = spawn(*command)
        wait_for(lambda: crops(tmp_path / "t") > 10)
        process.kill()
        process.wait()
    else:
        limit = sum(map(len, jpegs()))
        process = spawn(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
        assert "cam1.mjpeg: File too large" in process.communicate()[1] and process.returncode == 2
    listed = {sample.file: sample.hash for sample, _ in read_lines(tmp_path / "t/manifest.jsonl")}
    assert listed and all(file_hash(tmp_path / "t" / file) == digest for file, digest in listed.items())
    [recording] = (tmp_path / "t-recordings").iterdir()
    assert {frame.data for frame in read_frames(recording / "cam1.mjpeg", pytest.fail)} <= set(jpegs())
    cli(*command, "--count", 3)
    cli("check", "t")
    assert listed.keys() < {sample.file for sample in Dataset.open("t")}


def test_the_product_list_goes_on_where_it_stopped(camera, cli, tmp_path):
    (tmp_path / "products.csv").write_text("name,barcode\ncola,0012\nmilk,\ntea,77\n")
    (tmp_path / "retailkit.toml").write_text(
        f'takes_per_product = 2\n[[cameras]]\nname = "top"\nsource = "{camera().address}"'
    )

    def prompts(typed):
        return re.findall(
            r"\] (\w+: take \d)", cli("capture", "--detector", "motion", "--all", "--count", 2, input=typed).stderr
        )

    assert prompts("\n\n\nw\nr\nq\n") == [
        f"{name}: take {n}"
        for name, n in (("cola", 1), ("cola", 2), ("milk", 1), ("milk", 2), ("milk", 1), ("milk", 2))
    ]
    assert prompts("99\ns\n12\n\n") == ["milk: take 2", "milk: take 2", "tea: take 1", "cola: take 3", "tea: take 1"]
    dataset = Dataset.open("target")
    assert (
        dataset.classes == ("cola", "milk", "tea")
        and [sample.label for sample in dataset] == ["cola"] * 6 + ["milk"] * 2
    )
    assert (
        cli("capture", "--detector", "motion", "--product", "077", "--camera", "top", "--count", 1, "--json").json[
            "product"
        ]
        == "tea"
    )


def test_a_terminal_shows_rates_quota_and_phase(camera, spawn):
    ours, theirs = pty.openpty()
    options = ["--camera", camera().address, "-o", "t", "--count", 60, "--no-preview"]
    spawn(
        "capture",
        "--detector",
        "motion",
        "--product",
        "[b]cola",
        *options,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:
        while True:
            shown += terminal.read(4096)
    assert all(word in shown for word in (b"[b]cola", b"fps", b"dropped", b"of 60 crops", b"HOLD STILL", b"SHAKE"))


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb")
def test_the_window_opens_only_where_there_is_a_screen(camera, spawn):
    command = ["capture", "--detector", "motion", "--camera", camera().address, "-o", "t", "--count", 10, "--preview"]
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as screen:
        environment = os.environ | {"DISPLAY": f":{screen.stdout.readline().strip()}"}
        process = spawn(*command, env=environment)
        said = process.communicate()[1]
        screen.terminate()
    assert "no window" not in said and process.returncode == 0, said
    process = spawn(*command, env=environment)
    assert "no window can be opened" in process.communicate()[1] and process.returncode == 0


def test_cameras_reports_what_is_delivered(camera, cli, tmp_path):
    slow, tables = camera(), '[[cameras]]\nname = "{}"\nsource = "{}"\n'
    slow.fps = 10
    (tmp_path / "retailkit.toml").write_text(
        tables.format("a", camera().address) + tables.format("b", slow.address) + "fps = 240\nsize = [1920, 1080]"
    )
    first, second = cli("cameras", "--seconds", 1.5, "--json", code=1).json["cameras"]
    assert (first["size_wh"], first["format"], first["shortfalls"]) == ([480, 270], "MJPG", [])
    assert read_image(first["snapshot"]).shape == (270, 480, 3)
    assert [cause[:14] for cause in second["shortfalls"]] == [
        "gives 480×270,",
        f"gives {second['fps']:.1f} frames"[:14],
    ]


def test_an_h264_camera_on_a_still_shelf_is_not_frozen(camera, tmp_path, monkeypatch):
    monkeypatch.setattr("retailkit.capture.live._FROZEN_S", 0)
    data, server = h264(tmp_path / "still.ts", [shots()[0].image[:96, :128]] * 900).read_bytes(), camera()
    server.frames, server.mode = [data[at : at + 376] for at in range(0, len(data), 376)], "stream"
    server.fps = 90
    reader, seen = LiveReader(*find_sources([server.address])), []
    try:
        reader.sink = seen.append
        wait_for(lambda: len(seen) > 200)
        assert seen[-1].repeats(seen[len(seen) // 4]) and server.connections == 1
    finally:
        reader.stop()


def test_a_model_that_falls_behind_is_helped_by_tracking(camera, tmp_path):
    server = camera()

    class Slow:
        classes = ("product",)

        def detect(self, image):
            sent = server.sent
            wait_for(lambda: server.sent >= sent + 3)
            shot = min(shots(), key=lambda shot: difference(shot.image[::9, ::9], image[::9, ::9]).sum())
            return [Box("product", shot.box, 0.9)] if shot.box else []

    with Rig([server.address], tmp_path / "t", detector=Slow(), record=True) as rig:
        result = rig.take("cola", count=40)
    numbers = [jpegs().index(frame.data) for frame in read_frames(result.recording / "cam1.mjpeg", pytest.fail)]
    pairs = [(crop.box, shots()[numbers[crop.fields["frame"]]].box) for crop in Dataset.open(tmp_path / "t")]
    assert result.cameras[0].followed
    assert np.mean([overlaps(box, true)[0, 0] > 0.5 for box, true in pairs if true]) > 0.85
