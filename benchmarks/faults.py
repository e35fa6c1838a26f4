"""Kills every command that writes at random moments, runs it again, and compares with an undisturbed run.

python -m benchmarks.faults [--kills 100] [--small-disk FOLDER] [COMMAND]...
"""

import argparse
import os
import random
import shutil
import tempfile
from pathlib import Path

from benchmarks.harness import DATA, Table
from benchmarks.mjpeg_server import Camera
from retailkit._core.hashing import file_hash
from retailkit.data import Dataset
from retailkit.data.manifest import read_lines
from tests.capture.samples import clip, jpegs, video
from tests.faults.scenarios import BASE, WITH_EXTRAS, Scenario, run, watch, write_inputs

DETECTOR = "detector train frames -o out --model yolov5n --scratch --size 64 --epochs 6"
TEACH = "detector teach tub.avi -o out --model yolov5n --scratch --size 64 --minutes 0.02"
COMMANDS = BASE | WITH_EXTRAS
COMMANDS |= {
    "demo": "demo out --no-training",
    "capture --detector open": "capture --detector open --camera tub.avi --product tub -o out",
    "capture --source-photos": "capture --source-photos --camera tub.avi --product tub -o out",
}
SLOW = [name for name in (*COMMANDS, "detector train", "detector teach") if name not in BASE]
"""These get two kills each, and the others share the rest."""
ALSO_FILLED = "adapt", "export", "detector prelabel", "enrol", "predict --annotated", "capture --source-photos"


def live_capture(folder: Path, rng: random.Random) -> list[str]:
    """Every crop that was listed at the kill is whole, and is still there after the next take."""
    camera = Camera(jpegs(0))
    try:
        line = f"capture --detector motion --camera {camera.address} --product cola -o live --record"
        assert watch(f"{line} --seconds 60", folder, rng.uniform(0.5, 3))
        manifest = folder / "live/manifest.jsonl"
        listed = [sample for sample, _ in read_lines(manifest)] if manifest.exists() else []
        done = run(f"{line} --count 3", folder)
    finally:
        camera.close()
    kept = {sample.file: sample.hash for sample in Dataset.open(folder / "live")}
    lost = [s.file for s in listed if not s.hash == kept.get(s.file) == file_hash(folder / "live" / s.file)]
    return lost + [file for file, digest in kept.items() if not digest] + [done.stderr] * bool(done.returncode)


def detector_resumes(scenario: Scenario, rng: random.Random) -> list[str]:
    folder = scenario.killed(rng)
    had_an_epoch = (folder / "out/.retailkit-training/last.pt").exists()
    done = run(DETECTOR, folder)
    if done.returncode or not (folder / "out/detector.onnx").exists():
        return [done.stderr]
    # A training that starts afresh says so once more in the log.
    log = (folder / "out/train.log").read_text()
    return ["it began again"] * (had_an_epoch and log.count("Starting training") > 1 and "Resuming" not in log)


def teaching_resumes(scenario: Scenario, rng: random.Random) -> list[str]:
    """Its training goes by the clock, so only the labels must be those of an undisturbed run."""
    files = scenario.finish(folder := scenario.killed(rng))
    return [file for file in files if not file.startswith("out/")] + ["no model"] * (
        not (folder / "out/detector.onnx").exists()
    )


def full_disk(line: str, inputs: Path, disk: Path, rng: random.Random) -> list[str]:
    """With room for only part of the output, the command fails cleanly; given room, it finishes."""
    scenario = Scenario(line, inputs, disk)
    with_output = shutil.disk_usage(disk).free
    folder = scenario.fresh()
    room = int((shutil.disk_usage(disk).free - with_output) * rng.uniform(0.1, 0.8))
    with open(disk / "ballast", "wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk).free - room)
    done = run(line, folder)
    (disk / "ballast").unlink()
    clean = done.returncode == 2 and "free some space" in done.stderr and "Traceback" not in done.stderr
    return [f"exit {done.returncode}: {done.stderr}"] * (not clean) + scenario.finish(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=[*COMMANDS, "detector train", "detector teach", "live capture"])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--small-disk", type=Path, help="an empty disk of about 50 MB, which gets filled")
    arguments, table, rng = parser.parse_args(), Table(), random.Random(0)
    os.environ["no_proxy"] = "127.0.0.1"
    kills = {name: 2 for name in arguments.commands if name in SLOW and arguments.kills}
    quick = [name for name in arguments.commands if name not in SLOW]
    for turn in range(arguments.kills - sum(kills.values())):
        kills[quick[turn % len(quick)]] = 1 + turn // len(quick)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = write_inputs(Path(scratch, "inputs"), extras=bool(set(arguments.commands) & set(WITH_EXTRAS)))
        video(inputs / "tub.avi", clip(DATA / "video/tub.mp4", 150, 181))
        for name, times in kills.items():
            if name == "live capture":
                faults = [live_capture(inputs, rng) for _ in range(times)]
            elif name == "detector train":
                scenario = Scenario(DETECTOR, inputs, scratch)
                faults = [detector_resumes(scenario, rng) for _ in range(times)]
            elif name == "detector teach":
                scenario = Scenario(TEACH, inputs, scratch)
                faults = [teaching_resumes(scenario, rng) for _ in range(times)]
            else:
                scenario = Scenario(COMMANDS[name], inputs, scratch)
                faults = [scenario.finish(scenario.killed(rng)) for _ in range(times)]
            table.at_most(f"{name}: wrong results after {times} kills", sum(map(bool, faults)), 0)
            for files in filter(None, faults):
                print("   ", files[:5])
        table.figure("Kills in all", sum(kills.values()))
        filled = (name for name in arguments.commands if name in BASE or name in ALSO_FILLED)
        for name in filled if arguments.small_disk else ():
            if name != "capture --withdraw":  # it needs hardly any more room in the end
                faults = full_disk(COMMANDS[name], inputs, arguments.small_disk, rng)
                table.at_most(f"{name}: faults with a full disk", len(faults), 0)
                print(*faults[:5], sep="\n", end="\n" * bool(faults))
    table.close()


if __name__ == "__main__":
    main()
