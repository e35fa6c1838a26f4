"""Records what a release stores. Run it for each release, and never change what an earlier one recorded.

python -m tests.compatibility.record

The archive holds no learnt weights: the classifier's are a short repeating pattern, and the detector's are left out.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from retailkit import __version__
from retailkit._core.hashing import file_hash
from retailkit.data import Dataset
from retailkit.data.decisions import Decisions
from retailkit.demo.products import draw_front
from tests.capture.samples import shots
from tests.labels.samples import make, xml
from tests.match.samples import in_shop, packshot
from tests.samples import photo

HERE = Path(__file__).resolve().parent
DETECTOR = "detector train frames --model yolov5n --scratch --size 64 --epochs 1"


def retailkit(line):
    return json.loads(
        subprocess.check_output(
            [sys.executable, "-m", "retailkit", *shlex.split(line), "--json"], stderr=subprocess.DEVNULL
        )
    )


def datasets():
    retailkit("init")
    Path("products.csv").write_text("name,barcode\nmilk,007\ncola,\n")
    Path("mine.toml").write_text('version = 1\nextends = "MP"\n[blur]\nlength = [2, 4]\n')
    for number in range(4):
        folder = Path("source", ("cola", "milk")[number % 2])
        folder.mkdir(exist_ok=True)
        Image.fromarray(photo(number, 16, 20)).save(folder / f"{number}.png")
        make(Path("frames"), {f"{'abcd'[number]}.xml": xml(("cola", (2, 2, 12, 16)), size=(16, 20))})
        shutil.copy(folder / f"{number}.png", f"frames/{'abcd'[number]}.png")
    retailkit("synth --recipe mine.toml --format png")
    Path("held.toml").write_text('version = 1\nextends = "scene"\n[scene]\nsize_px = 48\n')
    retailkit("synth --recipe held.toml --format png")
    retailkit("labels convert frames -o converted --to yolo")
    for take, flag in enumerate(["--record", "", ""]):
        Path("footage").mkdir()
        for number, shot in enumerate(shots(take, take, (128, 72), 10)):
            Image.fromarray(np.roll(shot.image, take, 2)).save(f"footage/{number}.png")
        retailkit(f"capture --detector motion --camera footage --product cola {flag}")
        shutil.rmtree("footage")
    first, second, *_ = Dataset.open("target")
    Decisions(Path("target")).add({"hash": first.hash, "file": first.file, "rejected": True})
    Decisions(Path("target")).add({"hash": second.hash, "file": second.file, "label": "milk", "difficulty": "hard"})
    Decisions(Path("target")).add({"thresholds": [7, 23]})
    split = retailkit("split")
    retailkit(DETECTOR)
    for name in "detector.pt", "detector.onnx", "train.log":
        Path("runs/detector", name).write_bytes(b"")
    return {"counts": split["counts"], "crops": len(Dataset.open("target", reviewed=False))}


def classifier():
    import torch

    from retailkit.adapt.run_files import read_tensors, write_tensors
    from tests.adapt.samples import RECIPE

    Path("tiny.toml").write_text(f"version = 1{RECIPE}")
    run = Path(retailkit("adapt --recipe tiny.toml --target target")["run"])
    parts = read_tensors(run / "model.safetensors")[0]
    weights, discriminant = parts["network"], parts["discriminant"]
    for key, tensor in weights.items():
        pattern = torch.tensor([3.0, -1, 2, -4, 1, -2, 2]).repeat(tensor.numel())[: tensor.numel()].view(tensor.shape)
        if tensor.ndim in (2, 4) and key not in ("backbone.mean", "backbone.std"):
            weights[key] = pattern / (4 * tensor[0].numel() ** 0.5)
        elif tensor.ndim == 1:
            weights[key] = torch.full_like(tensor, key.endswith(("weight", "running_var")))
    classes, width = discriminant["means"].shape
    discriminant["means"] = torch.arange(classes * width).view(classes, width) % 7 / 100
    discriminant |= {"whitening": torch.eye(width), "weight": torch.tensor(0.1), "unknown_cosine": torch.tensor(-0.1)}
    write_tensors(run / "model.safetensors", {"network": weights, "discriminant": discriminant}, {})
    shutil.rmtree(run / "tensorboard")
    retailkit(f"calibrate {run} target")
    retailkit(f"export {run}")
    retailkit(f"enrol {run}/model.onnx --remove milk --rename cola=zero -o regrouped.onnx")
    return {"predicted": retailkit(f"predict {run} source")["images"]}


def branch():
    """A second project, with a redesigned pack and a detection set. It merges the shop, and is published."""
    retailkit("init")
    for folder in "source/tea", "target/tea":
        Path(folder).mkdir()
    for name, front in ("front", draw_front(2)), ("spring", draw_front(3)):
        Image.fromarray(packshot(front)).save(f"source/tea/{name}.jpg", quality=40)
        for number in range(6):
            crop = in_shop(front, [*name.encode(), number], (240, 200))[0]
            Image.fromarray(crop).save(f"target/tea/{name}-{'abcdef'[number]}.jpg", quality=40)
        retailkit("split")
    retailkit("merge ../shop")
    retailkit("products rename cola Coke")
    retailkit("products retire milk")
    retailkit("clean --backbone none")
    split = retailkit("split")
    retailkit("publish -o published --to imagefolder --keep-faces")
    shutil.copytree("../shop/frames", "frames")
    boxes = {"boxes": [{"label": "tea", "box": [1, 1, 9, 9]}]}
    Decisions(Path("frames")).add({"hash": file_hash(Path("frames/a.png")), "file": "a.png", **boxes})
    frames = retailkit("split frames -o frame-splits --val 1 --test 1")
    return {"branch": {"counts": split["counts"], "designs": split["designs"], "frames": frames["counts"]}}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for folder in "shop", "branch":
            Path(scratch, folder).mkdir()
        os.chdir(Path(scratch, "shop"))
        expected = datasets() | classifier()
        os.chdir("../branch")
        Path("../shop/expected.json").write_text(json.dumps(expected | branch()))
        os.chdir(scratch)
        for pattern in "*-sheet.jpg", "*.html", ".retailkit.lock":
            for path in list(Path().rglob(pattern)):
                path.unlink()
        with tarfile.open(HERE / f"{__version__}.tar.xz", "w:xz") as archive:
            archive.add("shop")
            archive.add("branch")


if __name__ == "__main__":
    main()
