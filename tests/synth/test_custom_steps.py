"""Users' own steps are seeded, recorded and replayed as ours are, and are imported only with consent."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from retailkit import RetailkitError
from retailkit.data import Dataset
from retailkit.synth import replay, synthesise, synthesise_dataset
from tests.samples import contents, photo
from tests.synth.test_levels import packshot

MODULE = """
from dataclasses import dataclass
from pathlib import Path

Path("imported").touch()

@dataclass
class Stripe:
    grey: int = 0

    def draw(self, picture, rng):
        return int(rng.random() * picture.size_wh[0])

    def render(self, picture, column):
        picture.image = picture.image.copy()
        picture.image[:, column] = self.grey
"""


@dataclass
class Dim:
    most: float

    def draw(self, picture, rng):
        return {"gain": 1 - self.most * rng.random()}

    def render(self, picture, params):
        picture.image = (picture.image * params["gain"]).astype(np.uint8)


def replays(level, **options):
    dataset = Dataset.open(level)
    return all(np.array_equal(replay(level, sample, **options), dataset.read(sample)) for sample in dataset)


def test_a_table_is_a_recipe():
    assert np.array_equal(synthesise(photo(), {"extends": "E"}, rng=1), synthesise(photo(), "E", rng=1))
    with pytest.raises(RetailkitError, match="did you mean blur"):
        synthesise(photo(), {"blurr": {}})


def test_a_step_that_a_recipe_names_is_imported_only_with_consent(cli, source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_steps", raising=False)
    Path("my_steps.py").write_text(MODULE)
    Path("mine.toml").write_text('extends = "MP"\n[[steps]]\nuse = "my_steps:Stripe"\nsettings = {grey = 200}\n')
    cli("init")
    command = "synth", "--recipe", "mine.toml", "--format", "png"
    assert "--allow-import my_steps" in cli(*command, "--allow-import", "my", code=2).stderr
    assert not Path("imported").exists()
    cli(*command, "--allow-import", "my_steps")
    assert len({sample.fields["params"]["steps"][0]["params"] for sample in Dataset.open("synth/mine")}) > 3
    assert replays("synth/mine", allow_imports=["my_steps"])
    with pytest.raises(RetailkitError, match="allow_imports='my_steps'"):
        replays("synth/mine")

    Path("mine.toml").write_text(Path("mine.toml").read_text().replace("200", "100"))
    assert "--allow-import my_steps" in cli("build", code=1).stderr
    assert cli("build", "--allow-import", "my_steps", "--json").json["steps"][0]["action"] == "remade"

    before = [sample.hash for sample in Dataset.open("synth/mine")]
    Path("my_steps.py").write_text(MODULE.replace("[:, column]", "[:, : column + 9]"))
    del sys.modules["my_steps"]
    assert "my_steps.py changed" in cli("status").stdout and "my_steps" not in sys.modules
    cli("build", "--allow-import", "my_steps")
    assert all(sample.hash not in before for sample in Dataset.open("synth/mine"))
    assert "OUTDATED" not in cli("status").stdout


def test_a_step_from_python_needs_no_consent_and_its_settings_count(source, tmp_path):
    def make(out, step):
        return synthesise_dataset(source, tmp_path / out, "E", steps=[step], format="png")

    make("one", Dim(0.5)), make("two", Dim(0.5))
    assert contents(tmp_path / "one") == contents(tmp_path / "two") and replays(tmp_path / "one/E", steps=[Dim(0.5)])
    assert (make("one", Dim(0.5)).written, make("one", Dim(0.9)).written) == (0, 6)
    with pytest.raises(RetailkitError, match="is not a step"):
        make("three", print)


def test_an_albumentations_transform_is_seeded_replayed_and_moves_the_box(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    peer = pytest.importorskip("albumentations", reason="needs Albumentations, which .ci/run installs")
    (tmp_path / "source").mkdir()
    Image.fromarray(packshot()).save(tmp_path / "source/a.png")
    named = {"steps": [{"use": "albumentations:HorizontalFlip", "settings": {"p": 1}}]}
    given = peer.Compose([peer.RandomBrightnessContrast(p=1), peer.GaussNoise(p=1)])
    options = {"steps": [given], "allow_imports": ["albumentations"], "format": "png", "copies": 3}
    level = synthesise_dataset(tmp_path / "source", tmp_path / "out", named, **options).datasets["custom"]
    assert len({sample.hash for sample in Dataset.open(level)}) == 3 and replays(
        level, allow_imports=["albumentations"]
    )
    assert Dataset.open(level)[0].box == pytest.approx((40, 30, 100, 150), abs=2)
