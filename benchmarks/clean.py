"""`clean` on the store photos with planted faults, beside cleanlab and CleanVision.

python -m benchmarks.clean [faults] [shaken] [scale]
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, RETAILKIT, Table, peer_python, run
from benchmarks.leaks import EDITS
from benchmarks.mosaics import mosaics
from retailkit.clean.appearance import backbone_features
from retailkit.data import Dataset, read_image
from retailkit.data.opening import open_input
from retailkit.imaging.images import encode_image, shrink

STORE = Dataset.open(DATA / "cartons" / "store")


def junk(number: int, rng: np.random.Generator) -> np.ndarray:
    """In turn: a shop with no carton, another object, a bare hand, a blank, and a tiny scrap."""
    folders = (
        "backgrounds/*.jpg",
        "office/webcam/*/*.jpg",
        "hands/green-screen/*",
        "backgrounds/*.jpg",
        "cartons/store/*/*",
    )
    paths = sorted(DATA.glob(folders[number % 5]))
    image = shrink(read_image(paths[rng.integers(len(paths))]), 348)
    if number % 5 == 3:
        return rng.normal(image.mean(axis=(0, 1)), 2, image.shape).clip(0, 255).astype(np.uint8)
    return shrink(image, int(rng.integers(6, 20))) if number % 5 == 4 else image


def plant(root: Path, products: tuple[str, ...], seed: int) -> dict[str, tuple[str, set[str]]]:
    """Write the photos with 5% wrong labels, 3% junk and 3% duplicates, under names that give nothing away. Returns
    each fault's kind, and the files of which flagging one finds it."""
    rng, faults = np.random.default_rng(seed), {}
    samples = [sample for sample in STORE if sample.label in products]
    brands = {name: [other for other in products if other != name and other[:4] == name[:4]] for name in products}

    def write(label: str, data: bytes) -> str:
        (root / label).mkdir(parents=True, exist_ok=True)
        (root / (file := f"{label}/{rng.bytes(8).hex()}x.jpg")).write_bytes(data)
        return file

    wrong, extra, order = round(0.05 * len(samples)), round(0.03 * len(samples)), rng.permutation(len(samples))
    copies = [
        np.copy,
        *(EDITS[name] for name in ("mirrored", "cropped by 10% on two sides")),
        partial(shrink, side_px=200),
    ]
    mislabelled = copied = 0
    for sample in (samples[index] for index in order):
        data, siblings = STORE.path(sample).read_bytes(), brands[sample.label]
        others = siblings if mislabelled % 2 else [name for name in products if name not in (sample.label, *siblings)]
        if mislabelled < wrong and others:
            file = write(others[rng.integers(len(others))], data)
            faults[file] = "label", {file}
            mislabelled += 1
        elif (file := write(sample.label, data)) and copied < extra:
            faults[file] = (
                "duplicate",
                {file, write(sample.label, encode_image(copies[copied % 4](STORE.read(sample))))},
            )
            copied += 1
    for number in range(extra):
        file = write(products[rng.integers(len(products))], encode_image(junk(number, rng)))
        faults[file] = "junk", {file}
    return faults


def scores(flagged: set[str], faults: dict) -> tuple[float, float, str]:
    found = [kind for kind, files in faults.values() if files & flagged]
    kinds = [kind for kind, _ in faults.values()]
    by_kind = ", ".join(f"{kind} {found.count(kind)}/{kinds.count(kind)}" for kind in sorted(set(kinds)))
    return len(found) / len(faults), len(found) / max(len(flagged), 1), by_kind


def flagged_by(folder: Path, *options) -> set[str]:
    images = json.loads(run([*RETAILKIT, "clean", folder, "--json", *options]).output.splitlines()[-1])["images"]
    return {image["file"] for image in images if image["suspect"]}


def flagged_by_peers(folder: Path) -> set[str]:
    """They get the same DINOv2 features."""
    dataset = open_input(folder, required=False)
    features = backbone_features(dataset, "facebook/dinov2-small", None)
    np.savez(given := folder.with_suffix(".npz"), features=features, files=[sample.file for sample in dataset])
    peers = Path(__file__).with_name("clean_peers.py")
    return set(json.loads(run([peer_python("cleanlab"), "-P", peers, folder, given]).output.splitlines()[-1]))


def with_faults(table: Table, work: Path) -> None:
    faults, shown = plant(folder := work / "faults", STORE.classes, 1), "{:.0%} found, {:.0%} right; {}".format
    ours = scores(flagged := flagged_by(folder), faults)
    table.figure("retailkit", shown(*ours))
    last = {file: fault for file, fault in faults.items() if file.startswith(STORE.classes[10:])}
    table.figure(
        "  the last ten", shown(*scores({file for file in flagged if file.startswith(STORE.classes[10:])}, last))
    )
    table.figure("  with no backbone", shown(*scores(flagged_by(folder, "--backbone", "none"), faults)))
    table.at_least("recall", ours[0], 0.9)
    table.at_least("precision", ours[1], 0.8)
    table.figure("cleanlab and CleanVision", shown(*(peers := scores(flagged_by_peers(folder), faults))))
    table.at_least("F1 against theirs", *(2 * recall * right / (recall + right) for recall, right, _ in (ours, peers)))


def shaken(table: Table, work: Path) -> None:
    folder = DATA / "cartons" / "shaken"
    for options in (), ("--backbone", "none"):
        flagged = len(flagged_by(folder, *options)) / len(Dataset.open(folder))
        table.at_most(f"clean shaken photos that are flagged {' '.join(options)}", flagged, 0.03)


def scale(table: Table, work: Path, images: int = 71_000) -> None:
    """With no backbone, whose time for each image is fixed."""
    ms = []
    for count in images // 10, images:
        ran = run([*RETAILKIT, "clean", mosaics(count), "--backbone", "none"], cores=2)
        ms.append(1000 * ran.seconds / count)
        table.figure(f"{count:,} images: ms for each; MB", f"{ms[-1]:.2f}; {ran.peak_mb:.0f}")
    table.at_most("time for each image, against a tenth as many", ms[1] / ms[0], 1.2)


def main() -> None:
    parts, table = {"faults": with_faults, "shaken": shaken, "scale": scale}, Table()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().parts:
            parts[name](table, Path(scratch))
    table.close()


if __name__ == "__main__":
    main()
