"""Three generated FHD cameras: live over loopback, recorded under a slow detector, and as files against MOG2."""

import json
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

import cv2

from benchmarks.harness import DATA, RETAILKIT, Table, run
from benchmarks.mjpeg_server import Camera
from retailkit.capture import Rig
from retailkit.data import read_image
from retailkit.demo.footage import Footage
from retailkit.detect import MotionDetector
from retailkit.detect.motion import SIDE_PX
from retailkit.labels.boxes import overlaps
from retailkit.video.frames import Frame

FHD, FPS, SECONDS = (1920, 1080), 30, 8
PLAIN = """
import sys, cv2
for number, video in enumerate(sys.argv[2:]):
    capture, subtractor, frame_number = cv2.VideoCapture(video), cv2.createBackgroundSubtractorMOG2(), 0
    while (frame := capture.read()[1]) is not None:
        frame_number += 1
        mask = cv2.threshold(subtractor.apply(frame), 200, 255, cv2.THRESH_BINARY)[1]
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        x, y, w, h = max(map(cv2.boundingRect, contours), key=lambda box: box[2] * box[3], default=(0, 0, 0, 0))
        if w * h > 4000:
            cv2.imwrite(f"{sys.argv[1]}/{number}-{frame_number}.jpg", frame[y : y + h, x : x + w])
"""


class Slow:
    """A detector that keeps a core busy for a second."""

    classes = ("product",)

    def detect(self, image):
        end = time.monotonic() + 1
        while time.monotonic() < end:
            cv2.GaussianBlur(image, (15, 15), 0)
        return []


def film(footage: Footage, seconds: float) -> tuple[list[bytes], list]:
    frames, boxes = [], []
    for number in range(round(seconds * FPS)):
        image, box, _ = footage.shot(number / FPS)
        frames.append(cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
        boxes.append(box)
    return frames, boxes


def found_share(takes) -> float:
    hits = []
    for frames, boxes in takes:
        detector = MotionDetector()
        for data, box in zip(frames, boxes, strict=True):
            small = Frame(data).small(SIDE_PX)
            found = [[value * FHD[0] / small.shape[1] for value in b.corners] for b in detector.detect(small)]
            hits += [bool(found) and overlaps(found, [box]).max() >= 0.5] if box else []
    return sum(hits) / len(hits)


def live(table: Table, streams: list[list[bytes]], out: str) -> None:
    cameras, sizes_mb, done = [Camera(frames, FPS) for frames in streams], [], threading.Event()

    def sample_memory() -> None:
        while not done.wait(1):
            for child in Path(f"/proc/self/task/{threading.main_thread().native_id}/children").read_text().split():
                sizes_mb.append(int(Path(f"/proc/{child}/statm").read_text().split()[1]) / 256)

    threading.Thread(target=sample_memory).start()
    options = [part for camera in cameras for part in ("--camera", camera.address)]
    ran = run(
        [
            *RETAILKIT,
            "capture",
            "--detector",
            "motion",
            "--product",
            "p",
            *options,
            "-o",
            f"{out}/live",
            "--seconds",
            60,
            "--json",
        ]
    )
    done.set()
    result = json.loads(ran.output.splitlines()[-1])
    looked_at = sum(camera["frames"] - camera["dropped"] for camera in result["cameras"])
    table.figure("live: crops saved in 60 s", result["crops"])
    table.at_most("live: frames not looked at, of 3 × 30 × 60, %", 100 * max(0, 1 - looked_at / (3 * FPS * 60)), 1)
    table.at_most("live: peak memory, MB", max(sizes_mb), 600)
    table.at_most(
        "live: memory in the last 15 s against 10 to 25 s", median(sizes_mb[-16:-1]) / median(sizes_mb[10:25]), 1.1
    )

    with Rig([camera.address for camera in cameras], f"{out}/slow", detector=Slow(), record=True) as rig:
        take = rig.take("p", seconds=20)
    lost = 0
    for number, frames in enumerate(streams, 1):
        data, place = (
            (take.recording / f"cam{number}.mjpeg").read_bytes(),
            {frame: at for at, frame in enumerate(frames)},
        )
        rows = [row.split(",") for row in (take.recording / f"cam{number}.csv").read_text().split()[1:]]
        order = [place[data[int(offset) : int(offset) + int(length)]] for _, _, offset, length in rows]
        lost += sum((order[at] - order[at - 1] - 1) % len(frames) for at in range(1, len(order))) + max(
            0, 20 * FPS - 2 - len(order)
        )
    table.figure("--record, a detector of 1 s a frame: frames that it missed", sum(c.dropped for c in take.cameras))
    table.at_most("--record: frames missing from the recording", lost, 0)
    for camera in cameras:
        camera.close()


def faults(table: Table, streams: list[list[bytes]], out: str) -> None:
    for mode in "stall", "freeze", "close":
        cameras, told, stop = [Camera(frames, FPS) for frames in streams], [], threading.Event()

        def say(_, told=told, stop=stop):
            told.append(time.monotonic())
            stop.set()

        with Rig([camera.address for camera in cameras], f"{out}/faults", detector="motion", say=say) as rig:
            threading.Timer(1, setattr, (cameras[0], "mode", mode)).start()
            broken = time.monotonic() + 1
            rig.take("p", seconds=20, stop=stop)
        table.at_most(f"seconds until a camera's {mode} is reported", told[0] - broken, 3)
        for camera in cameras:
            camera.close()


def files(table: Table, streams: list[list[bytes]], out: str) -> None:
    for suffix, codec in ("avi", "MJPG"), ("mp4", "mp4v"):
        videos = [f"{out}/{number}.{suffix}" for number in range(3)]
        for video, frames in zip(videos, streams, strict=True):
            writer = cv2.VideoWriter(video, cv2.VideoWriter.fourcc(*codec), FPS, FHD)
            for data in frames:
                writer.write(Frame(data).pixels()[..., ::-1])
            writer.release()
        options = [part for video in videos for part in ("--camera", video)]
        ours = run(
            [*RETAILKIT, "capture", "--detector", "motion", "--product", "p", *options, "-o", f"{out}/{suffix}"]
        ).seconds
        table.figure(f"{codec} files: frames a second", 3 * SECONDS * FPS / ours)
        table.at_least(
            f"{codec} files: speed against MOG2", run([sys.executable, "-c", PLAIN, out, *videos]).seconds / ours, 2
        )


def main() -> None:
    table = Table()
    takes = [film(Footage(camera, 7, camera, FHD, SECONDS), SECONDS) for camera in range(3)]
    streams = [frames for frames, _ in takes]
    table.figure("kB a frame", median(map(len, streams[0])) / 1000)
    with tempfile.TemporaryDirectory() as out:
        live(table, streams, out)
        faults(table, streams, out)
        files(table, streams, out)
    drawn = (film(Footage(product, 8, product % 3, FHD, 3), 3) for product in range(6))
    table.at_least("drawn packs: frames in which the product is found (IoU 0.5)", found_share(drawn), 0.9)
    packs = [read_image(path)[20:-20, 60:-60] for path in sorted((DATA / "cartons" / "catalogue").glob("*/*"))[10:]]
    real = (film(Footage(number, 9, number % 3, FHD, 3, pack), 3) for number, pack in enumerate(packs))
    table.at_least("the last ten cartons' packshots: the same", found_share(real), 0.9)
    table.close()


if __name__ == "__main__":
    main()
