"""The README's and the tutorial's commands, on the wheel as pip installs it. `.ci/run` runs the two that install."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from retailkit.demo.products import draw_front
from retailkit.predict import open_model
from tests.adapt.samples import RECIPE
from tests.capture.samples import take_video
from tests.match.samples import packshot, save
from tools.manual.tutorial import follow_tutorial

ROOT = Path(__file__).resolve().parents[1]
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "\nretailkit " in page.read_text()]
# Added so that training takes seconds, and downloads nothing.
TINY_NETWORK = "--backbone test_resnet --weights random --set images.size_px=32 --set training.steps=9"
SHORTER = {
    "clean": "--backbone none",
    "capture --product cola": "--detector motion",  # the footage is drawn
    "predict run/model.onnx till.avi": "--detector motion",
    "adapt": "--recipe tiny.toml",
    "adapt --source packshots -o run": f"--recipe packshots {TINY_NETWORK}",
    "detector teach target-recordings": "--model yolov5n --scratch --size 64 --minutes 0.02",
}


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    lines = (shlex.split(line, comments=True) for line in blocks.splitlines())
    return [words[1:] for words in lines if words[0] == "retailkit"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment in which `retailkit` is the wheel's."""
    site = tmp_path_factory.mktemp("site")
    options = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT], check=True)
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    where = [sys.executable, "-c", "import retailkit; print(retailkit.__file__)"]
    assert subprocess.check_output(where, cwd=site.parent, env=environment, text=True).startswith(str(site))
    return environment


def test_the_journeys_through_the_readme(installed, tmp_path):
    folder, shop = tmp_path, tmp_path / "shop"
    for number, file in enumerate(["packshots/cola.png", "packshots/milk.png", "new-packshots/tea.png"]):
        save(packshot(draw_front(number)), tmp_path / file)
    take_video(tmp_path / "till.avi")

    for words in commands(ROOT / "README.md"):
        line = " ".join(words)
        is_taught = (shop / "runs/detector/detector.onnx").exists()
        command = ["retailkit", *words, *([] if is_taught else SHORTER.get(line, "").split())]
        done = subprocess.run(command, cwd=folder, env=installed, capture_output=True, text=True)
        # The last capture uses the taught detector, which after one epoch finds nothing, and says so.
        assert done.returncode == (1 if is_taught and "gave no crop" in done.stderr else 0), f"{line}: {done.stderr}"
        if words[0] == "predict":
            assert len(done.stdout.splitlines()) == 1
        if words[0] == "init":
            folder = shop
            for number, name in enumerate(["cola", "milk"]):
                save(packshot(draw_front(number)), shop / "source" / name / "front.png")
            with (shop / "retailkit.toml").open("a") as settings:
                print('[[cameras]]\nname = "left"\nsource = "../till.avi"', file=settings)
            (shop / "tiny.toml").write_text(RECIPE)
    assert open_model(tmp_path / "model-2.onnx").card.classes == ("cola", "milk", "tea")
    assert (tmp_path / "dataset/README.md").exists() and list(shop.glob("runs/sdat-nvc/evaluation-*.html"))


def test_the_tutorial_does_what_it_says(installed, tmp_path):
    printed = dict(follow_tutorial(tmp_path, installed))
    [cleaning] = (text for block, text in printed.items() if "retailkit clean" in block)
    assert re.search(r"\b[1-9]\d* doubtful label", cleaning), cleaning
    assert (tmp_path / "shop-dataset/README.md").exists()
    [row] = (line for line in list(printed.values())[-1].splitlines() if "\t" in line)
    assert "oat-milk" in row.split("\t")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_every_page_exist(page, cli):
    for words in commands(page):
        cli(*words, "--help")  # which still refuses an unknown command or flag
