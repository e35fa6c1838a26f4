"""Trains YOLOv5n from scratch on the boards, scores it on their test photos, and holds our code to ultralytics'."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import DATA, RETAILKIT, Table, run
from benchmarks.ultralytics_reference import ask
from retailkit.data import read_image
from retailkit.detect import evaluate_detector, open_detector
from retailkit.labels import convert_labels, read_labels
from retailkit.labels.boxes import overlaps

BOARDS, SIDE = DATA / "labelimg" / "boards", 320


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the training; one that is finished there is not repeated")
    folder, table = parser.parse_args().folder.absolute(), Table()
    onnx, weights = folder / "detector.onnx", folder / "detector.pt"
    if not folder.exists():
        options = ["--model", "yolov5n", "--scratch", "--size", SIDE, "--minutes", 27]
        table.at_most(
            "training, minutes",
            run([*RETAILKIT, "detector", "train", BOARDS / "train", "-o", folder, *options]).seconds / 60,
            30,
        )

    with tempfile.TemporaryDirectory() as scratch:
        convert_labels(read_labels(BOARDS / "test").renamed({"*": "product"}), scratch, "yolo")
        for model in onnx, weights:
            ours, theirs = evaluate_detector(model, BOARDS / "test"), ask("validate", model, scratch, SIDE)
            table.at_least(f"{model.name}: mAP50 on the test photos", ours.map50, 0.85)
            table.figure(f"{model.name}: mAP50-95", ours.map50_95)
            table.at_most(f"{model.name}: mAP50, from ultralytics' figure", abs(ours.map50 - theirs[0]), 0.02)
            table.at_most(f"{model.name}: mAP50-95, from ultralytics' figure", abs(ours.map50_95 - theirs[1]), 0.02)

    photos = sorted(BOARDS.glob("*/*.jpg"))
    frames, detector = [read_image(photo) for photo in photos], open_detector(onnx)
    seconds, answers = {"retailkit": [], onnx.name: [], weights.name: []}, {}
    for _ in range(3):
        for model in onnx, weights:
            answers[model] = ask("predict", model, photos, SIDE, 0.25, 3)
            seconds[model.name] += answers[model]["seconds"][1:]
        for _ in range(2):
            started = time.perf_counter()
            found = [detector.detect(frame) for frame in frames]
            seconds["retailkit"].append(time.perf_counter() - started)
    table.figure("retailkit on the ONNX file, ms per photo", 1000 * median(seconds["retailkit"]) / len(photos))
    for model, answer in answers.items():
        pairs = list(zip(found, answer["boxes"], strict=True))
        table.at_most(
            f"ultralytics on {model.name}: photos with another box count", sum(len(a) != len(b) for a, b in pairs), 0
        )
        least = min(
            overlaps([box.corners for box in a], [row[:4] for row in b]).max(axis=1).min() for a, b in pairs if a and b
        )
        table.at_least(f"ultralytics on {model.name}: least IoU with our box", least, 0.99)
        table.at_least(
            f"ultralytics on {model.name}: our speed against it",
            median(seconds[model.name]) / median(seconds["retailkit"]),
            1,
        )
    table.close()


if __name__ == "__main__":
    main()
