"""The Shelves task: boxes and products for 18 frames of a real shop, from its catalogue and the unlabelled frames.

    python -m benchmarks.shelves FOLDER [label] [predict] [open] [supervised]

`predict` uses the models that `label` left in the folder. Settings were chosen on the first nine frames.

These were tried on those, in shorter trials, and left out:

- `match`'s placed packshots as further boxes include hidden parts, and lower F1 from 0.91 to 0.89.
- Stricter thresholds on the detector's confidence trade recall for precision, and change F1 by about a point.
- Averaging a box's confidence over the neighbouring frames gains nothing.
- SDAT on the real crops gives 99% top-1 accuracy, but names 83% of the packs of products that the catalogue lacks. A
  fine-tuning like `label`'s names about half of them, and none a fifth.
"""

import csv
import json
import shutil
import statistics
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import DATA, RETAILKIT, Table, run, run_parts
from retailkit import open_model, read_image, read_labels
from retailkit.detect import evaluate_detector, open_detector
from retailkit.labels import Box, LabelledImage, LabelSet
from retailkit.labels.boxes import UNKNOWN_PRODUCT
from retailkit.labels.formats import voc
from retailkit.predict import ProductDetector

SNACKS = DATA / "snacks"
FRAMES = sorted(path.name for path in (SNACKS / "frames").glob("*.jpg"))
HALVES = {"first half": FRAMES[:9], "second half": FRAMES[9:]}
ABSENT = "absent"


def write_truth(folder: Path, files: list[str]) -> LabelSet:
    """`absent` and `unsure` packs count as packs, and are not scored for their product."""
    with (SNACKS / "boxes.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in files:
        boxes = []
        for row in (row for row in rows if row["file"] == file):
            label = UNKNOWN_PRODUCT if row["product"] in (ABSENT, "unsure") else row["product"]
            boxes.append(Box(label, tuple(float(row[side]) for side in ("left", "top", "right", "bottom"))))
        shutil.copy(SNACKS / "frames" / file, folder)
        (folder / file).with_suffix(".xml").write_bytes(
            voc.write([LabelledImage(file, (1080, 1920), tuple(boxes))], {})
        )
    return read_labels(folder)


def scores(work: Path, detector, files: list[str]) -> str:
    if isinstance(detector, LabelSet):
        detector = replace(detector, images=tuple(image for image in detector.images if image.file in files))
    metrics = evaluate_detector(detector, write_truth(work / "truth", files))
    figures = [metrics.packs.recall, metrics.packs.precision]
    figures += [metrics.named.precision, metrics.named.recall] if metrics.named else []
    return " / ".join(f"{100 * figure:.1f}" for figure in figures)


def label(work: Path, table: Table) -> None:
    out = work / "labelled"
    for folder in out, work / "labelled-models":
        shutil.rmtree(folder, ignore_errors=True)
    command = [*RETAILKIT, "label", SNACKS / "frames", "--catalogue", SNACKS / "catalogue", "-o", out]
    ran = run(command, cores=2)
    (work / "label.log").write_text(ran.output)
    metrics = evaluate_detector(out, write_truth(work / "truth", FRAMES))
    table.at_least("label: packs found, recall %", 100 * metrics.packs.recall, 85)
    table.at_least("label: packs found, precision %", 100 * metrics.packs.precision, 85)
    table.at_least("label: named boxes that are right, %", 100 * metrics.named.precision, 90)
    table.at_least("label: catalogue packs found and rightly named, %", 100 * metrics.named.recall, 70)
    table.at_most("label: minutes", ran.seconds / 60, 60)
    table.figure("label: peak memory, MB", ran.peak_mb)
    table.figure("label: mAP50 of packs, and by product", f"{metrics.packs.map50:.3f}, {metrics.map50:.3f}")
    for half, files in HALVES.items():
        table.figure(f"label: those four figures, {half}", scores(work, read_labels(out), files))


def predict(work: Path, table: Table) -> None:
    models = work / "labelled-models"
    command = [*RETAILKIT, "predict", models / "classifier.onnx", "--boxes", "--json"]
    one, every = (run([*command, frames], cores=2) for frames in (SNACKS / "frames" / FRAMES[0], SNACKS / "frames"))
    packs = statistics.mean(len(image["boxes"]) for image in json.loads(every.output.splitlines()[-1])["images"])
    table.at_most(f"predict: seconds a frame of {packs:.0f} packs, start-up included", every.seconds / len(FRAMES), 1)
    table.figure("predict: seconds for a command on one frame", one.seconds)
    detector = ProductDetector(open_model(models / "classifier.onnx"), models / "detector.onnx")
    started = time.perf_counter()
    for file in FRAMES:
        detector.detect(read_image(SNACKS / "frames" / file))
    table.figure("predict: seconds a frame, with the models open", (time.perf_counter() - started) / len(FRAMES))
    table.figure("predict: the four figures, each frame by itself", scores(work, detector, FRAMES))


def open_alone(work: Path, table: Table) -> None:
    detector = open_detector("open", standing=True)
    for name, files in {"all frames": FRAMES, **HALVES}.items():
        table.figure(f"the open detector alone, {name}: recall / precision", scores(work, detector, files))


def supervised(work: Path, table: Table) -> None:
    """With the student's network and size. An epoch is one step."""
    truth, model = write_truth(work / "first-half", HALVES["first half"]), work / "supervised"
    shutil.rmtree(model, ignore_errors=True)
    options = ["--model", "yolov5n", "--scratch", "--size", 320, "--epochs", 400]
    run([*RETAILKIT, "detector", "train", truth.root, "-o", model, *options], cores=2)
    for confidence in 0.25, 0.5:
        figures = scores(work, open_detector(model, confidence=confidence), HALVES["second half"])
        table.figure(f"YOLOv5n on true boxes, second half, from {confidence}: recall / precision", figures)


def main() -> None:
    parts = {"label": label, "predict": predict, "open": open_alone, "supervised": supervised}
    run_parts(parts, __doc__)


if __name__ == "__main__":
    main()
