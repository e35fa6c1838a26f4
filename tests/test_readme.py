"""The README's commands, in its order, on the wheel as pip installs it. `.ci/run` runs the two that install."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from retailkit.data import Dataset
from retailkit.demo.products import draw_front
from tests.adapt.samples import RECIPE
from tests.capture.samples import take_video
from tests.match.samples import packshot, save

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Added so that training takes seconds, and downloads nothing.
TINY_NETWORK = (
    "--backbone test_resnet --weights random --set images.size_px=32 --set warm_up.steps=9 --set training.steps=2"
)
SHORTER = {
    "clean": "--backbone none",
    "adapt": "--recipe tiny.toml",
    "adapt --recipe packshots": TINY_NETWORK,
    "adapt --recipe packshots --target target": TINY_NETWORK,
    "detector teach target-recordings": "--model yolov5n --scratch --size 64 --minutes 0.02",
}


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    lines = (shlex.split(line, comments=True) for line in blocks.splitlines())
    return [words[1:] for words in lines if words[0] == "retailkit"]


def test_the_journey_through_the_readme(tmp_path):
    site, shop = tmp_path / "site", tmp_path / "shop"
    options = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT], check=True)
    environment = os.environ | {"PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "import retailkit; print(retailkit.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, env=environment, text=True).startswith(str(site))

    def as_a_user_would(line):
        if line == "cameras":
            for number, name in enumerate(["cola", "milk"]):
                save(packshot(draw_front(number)), shop / "source" / name / "front.png")
            with (shop / "retailkit.toml").open("a") as settings:
                print(f'[[cameras]]\nname = "left"\nsource = "{take_video(shop / "take.avi").name}"', file=settings)
            (shop / "tiny.toml").write_text(RECIPE)

    for words in commands(ROOT / "README.md"):
        as_a_user_would(line := " ".join(words))
        command = [sys.executable, site / "bin/retailkit", *words, *SHORTER.get(line, "").split()]
        folder = tmp_path if words[0] == "init" else shop
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        # A detector of one epoch finds nothing, and says so.
        assert done.returncode == 0 or (done.returncode == 1 and "gave no crop" in done.stderr), (
            f"{line}: {done.stderr}"
        )
        if words[0] == "predict":
            assert len(done.stdout.splitlines()) == len(Dataset.open(shop / "splits/test")) > 0
    assert all((shop / "runs" / name / "model.safetensors").exists() for name in ("source-only", "packshots"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_links_of_every_page_exist(page, cli):
    for words in commands(page):
        cli(*words, "--help")  # which still refuses an unknown command or flag
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
