"""The Footage task: crops of real clips by the default (open) detector, by a student that it taught, and by motion.

python -m benchmarks.footage FOLDER [motion] [open] [teach] [live]
"""

import json
import math
import shutil
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import DATA, RETAILKIT, Table, run, run_parts
from benchmarks.mjpeg_server import Camera
from retailkit._core.cache import clear_caches
from retailkit.data import Dataset
from retailkit.labels.boxes import overlaps

CLIPS = "can", "flask", "tub"


def read_clip(name: str) -> tuple[list[np.ndarray], float]:
    capture = cv2.VideoCapture(str(DATA / "video" / f"{name}.mp4"))
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames, capture.get(cv2.CAP_PROP_FPS)


def score(out: Path, name: str, first: int, seconds: float) -> tuple[float, float, int]:
    """Percent of crops that are right, percent of seconds with a right one, and the number of crops."""
    rows = np.loadtxt(DATA / "video" / f"{name}-boxes.csv", delimiter=",", skiprows=1)
    crops, right = Dataset.open(out).samples, []
    for crop in crops:
        truth = [np.interp(first + crop.fields["frame"], rows[:, 0], column) for column in rows.T[1:]]
        right += [int(crop.fields["time"])] if overlaps([crop.box], [truth])[0, 0] >= 0.5 else []
    return 100 * len(right) / max(len(crops), 1), 100 * len(set(right)) / math.ceil(seconds), len(crops)


def crop(video: Path, detector: object, out: Path):
    shutil.rmtree(out, ignore_errors=True)
    named = () if detector == "open" else ("--detector", detector)  # outside a project, open is the default
    options = "--product", "p", "--camera", video, *named, "-o", out, "--json"
    return run([*RETAILKIT, "capture", *options], cores=2, codes=(0, 1))


def whole_clips(work: Path, table: Table, detector: str) -> list[tuple[float, float, float]]:
    figures = []
    clear_caches("sightings")
    for name in CLIPS:
        frames, fps = read_clip(name)
        ran = crop(DATA / "video" / f"{name}.mp4", detector, work / f"{detector}-{name}")
        right, coverage, crops = score(work / f"{detector}-{name}", name, 0, len(frames) / fps)
        warned = ", with a warning" if json.loads(ran.output.splitlines()[-1])["warnings"] else ""
        figures.append((right, coverage, ran.seconds * fps / len(frames)))
        table.figure(
            f"{detector}, {name}: {crops} crops{warned}", "{:.0f}% right, {:.0f}% covered, {:.1f}×".format(*figures[-1])
        )
    return figures


def by_motion(work: Path, table: Table) -> None:
    whole_clips(work, table, "motion")


def by_open(work: Path, table: Table) -> None:
    right, coverage, times = np.transpose(whole_clips(work, table, "open"))
    table.at_least("open: right crops, %", right.mean(), 90)
    table.at_least("open: coverage, %", coverage.mean(), 80)
    table.at_least("open: right crops of can, %", right[0], 80)
    table.at_most("open: longest time against the clip's, start-up included", times.max(), 4)


def write_clip(path: Path, frames: list[np.ndarray], fps: float) -> Path:
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def teach(work: Path, table: Table) -> None:
    """With no packshots and no pretrained weights. The student is kept for `live`."""
    clips, student, right = {name: read_clip(name) for name in CLIPS}, work / "student", []
    cuts = {name: 2 * len(frames) // 3 for name, (frames, _) in clips.items()}
    seen = [write_clip(work / f"{name}.mkv", frames[: cuts[name]], fps) for name, (frames, fps) in clips.items()]
    for folder in student, work / "student-labels":
        shutil.rmtree(folder, ignore_errors=True)
    ran = run([*RETAILKIT, "detector", "teach", *seen, "-o", student, "--scratch", "--json"], cores=2)
    result = json.loads(ran.output.splitlines()[-1])
    table.at_most(f"teach: minutes, with {result['frames']} frames", ran.seconds / 60, 30)
    table.figure(
        f"teach: agreement on {', '.join(result['held_out'])}",
        "{precision:.0%}, {recall:.0%}".format(**result["agreement"]),
    )
    for name, (frames, fps) in clips.items():
        crop(write_clip(work / f"{name}-end.mkv", frames[cuts[name] :], fps), student, work / f"student-{name}")
        figures = score(work / f"student-{name}", name, cuts[name], (len(frames) - cuts[name]) / fps)
        table.figure(f"student, last third of {name}", "{:.0f}% right, {:.0f}% covered, {} crops".format(*figures))
        right.append(figures[0])
    table.at_least("teach: right crops in the last third, %", np.mean(right), 85)
    unseen = crop(DATA / "video" / "bottle-detection.mp4", student, work / "student-bottles")
    table.figure(
        "student, on the bottles that it never saw: crops", json.loads(unseen.output.splitlines()[-1])["crops"]
    )


def live(work: Path, table: Table) -> None:
    """The clips, stretched to FHD and played there and back, as three cameras on loopback."""
    cameras, out = [], work / "live"
    for name in CLIPS:
        large = (cv2.resize(frame, (1920, 1080)) for frame in read_clip(name)[0])
        jpegs = [cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes() for frame in large]
        cameras.append(Camera([*jpegs, *reversed(jpegs)]))
    shutil.rmtree(out, ignore_errors=True)
    options = [part for camera in cameras for part in ("--camera", camera.address)]
    options += ["--product", "p", "--detector", work / "student", "-o", out, "--seconds", 60, "--json"]
    ran = run([*RETAILKIT, "capture", *options], cores=2)
    counts = json.loads(ran.output.splitlines()[-1])["cameras"]
    frames, dropped, followed, crops = (
        sum(c[key] for c in counts) for key in ("frames", "dropped", "followed", "crops")
    )
    table.figure(f"live: frames tracked and not detected, %, with {crops} crops", 100 * followed / frames)
    table.at_most("live: frames neither, of 3 × 30 × 60, %", 100 * max(0, 1 - (frames - dropped) / 5400), 1)
    table.at_most("live: peak memory, MB", ran.peak_mb, 1000)
    for camera in cameras:
        camera.close()


def main() -> None:
    parts = {"motion": by_motion, "open": by_open, "teach": teach, "live": live}
    run_parts(parts, __doc__)


if __name__ == "__main__":
    main()
