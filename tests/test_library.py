"""What a program that imports retailkit can expect, and what it takes to extend it."""

import importlib
import inspect
import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import retailkit
from retailkit._core.settings import Settings
from retailkit.adapt import train_classifier
from retailkit.adapt.recipes import FullRecipe
from retailkit.synth import Recipe
from tests.adapt.samples import adapt, write_shop
from tests.labels.samples import make, xml

ROOT = Path(__file__).resolve().parents[1]

TSV_FORMAT = """
from retailkit.labels.boxes import Box
from retailkit.labels.formats.base import LabelEntry, Format

def parse(source):
    rows = [line.split("\\t") for line in source.data.decode().splitlines()]
    return [LabelEntry(boxes=[(Box(name, tuple(map(float, corners))), None) for name, *corners in rows])]

def write(images, ids):
    return "".join("\\t".join(map(str, (box.label, *box.corners))) + "\\n" for box in images[0].boxes).encode()

FORMAT = Format("TSV", ".tsv", parse, write)
"""
SMOOTHED_METHOD = """
from torch.nn.functional import cross_entropy
from retailkit.adapt.methods.baselines import SourceOnly
from retailkit.adapt.methods.method import StepResult
from retailkit._core.settings import Settings

class SmoothingSettings(Settings):
    amount: float = 0.1

class Smoothed(SourceOnly):
    tables = {"smoothing": SmoothingSettings}

    def backward(self, batch, step):
        network = self.setup.network
        logits = network(batch["images"]).logits
        loss = cross_entropy(logits, batch["labels"], label_smoothing=self.settings(SmoothingSettings).amount)
        network.context.backward([loss], network.parameters())
        return StepResult({"cross_entropy": loss}, logits)
"""


def public_objects():
    for package in ["retailkit", *re.findall(r"::: (retailkit\.\w+)", (ROOT / "docs/api.md").read_text())]:
        module = importlib.import_module(package)
        yield from ((f"{package}.{name}", getattr(module, name)) for name in module.__all__)


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def extend(folder, file, code, registry_line, with_ours, registry="__init__.py"):
    """Copy the package into a folder, with one more file, and one more entry in the registry beside or below it."""
    for name in "retailkit", "recipes", "assets":
        shutil.copytree(ROOT / name, folder / name)
    (folder / file).write_text(code)
    registry = (folder / file).parent / registry
    assert registry_line in registry.read_text()
    registry.write_text(registry.read_text().replace(registry_line, with_ours))


def test_subpackages_are_imported_on_first_use(tmp_path):
    check = "print(sorted({'numpy', 'torch'} & sys.modules.keys()))"
    code = (
        f"import sys, retailkit; {check}; retailkit.synth.load_recipe('M'); retailkit.pipeline.build_project; {check}"
    )
    assert python("-c", code, cwd=tmp_path).splitlines() == ["[]", "['numpy']"]


def test_every_name_on_the_library_page_can_be_imported_and_every_public_one_is_there():
    page, shown, package = (ROOT / "docs/library.md").read_text(), set(), None
    for named, call in re.findall(r"^\| (?:`(\w+)` )?\| (\**`.*?) \|", page, re.MULTILINE):
        package = named or package
        shown |= {f"retailkit.{package}.{name}" for name in re.findall(r"`(\w+)[(.]", call)}
    public = {name for name, _ in public_objects()}
    assert len(shown) > 40 and shown - public == set()
    assert [name for name in public if f"`{name.rpartition('.')[2]}" not in page] == []


def test_importing_adapt_without_torch_is_an_import_error(tmp_path):
    code = "import sys\nsys.modules['torch'] = None\ntry: import retailkit.adapt\nexcept ImportError as e: print(e)"
    assert "needs the adapt extra" in python("-c", code, cwd=tmp_path)


def test_each_public_call_documents_its_arguments_and_result():
    lacking = []
    for name, value in public_objects():
        if inspect.isfunction(value) or inspect.isclass(value):
            text = inspect.getdoc(value) or ""
            lacking += [name] * (not text or text.startswith(f"{value.__name__}("))  # a dataclass's own
        if inspect.isfunction(value):
            arguments = [argument for argument in inspect.signature(value).parameters if argument[0] != "_"]
            lacking += [f"{name}: {word}" for word in (*arguments, "Returns", "Raises") if f"{word}:" not in text]
    assert lacking == []


def test_the_library_names_arguments_and_the_command_names_flags(cli, tmp_path):
    write_shop(tmp_path)
    with pytest.raises(retailkit.RetailkitError, match="give `target`, or `method='source-only'`"):
        train_classifier("photos", recipe="tiny.toml")
    assert (
        "give --target, or --method source-only"
        in cli("adapt", "--source", "photos", "--method", "sdat", code=2).stderr
    )
    library = (path for path in (ROOT / "retailkit").rglob("*.py") if path.parent.name != "cli")
    lines = (line for path in library for line in path.read_text().splitlines())
    assert [line for line in lines if re.search(r"(give|with|add|use|another) --?[a-z]", line)] == []


def test_a_label_format_is_one_file_and_one_line(tmp_path):
    extend(tmp_path, "retailkit/labels/formats/tsv.py", TSV_FORMAT, '"coco")', '"coco", "tsv")')
    make(tmp_path / "voc", {"a.jpg": None, "a.xml": xml(("milk", (10, 20, 50, 60)))})
    python("-m", "retailkit", "labels", "convert", "voc", "-o", "tsv", "--to", "tsv", cwd=tmp_path)
    python("-m", "retailkit", "labels", "convert", "tsv", "-o", "back", "--to", "voc", cwd=tmp_path)
    assert (
        retailkit.labels.read_labels(tmp_path / "back").images == retailkit.labels.read_labels(tmp_path / "voc").images
    )


def test_a_method_with_its_settings_is_one_file_and_one_line(tmp_path):
    extend(
        tmp_path,
        "retailkit/adapt/methods/smoothed.py",
        SMOOTHED_METHOD,
        '"dcc": ',
        '"ls": "smoothed:Smoothed", "dcc": ',
    )
    write_shop(tmp_path)
    said = python("-m", "retailkit", *adapt("--method", "ls", "--set", "smoothing.amount=0.3"), cwd=tmp_path)
    assert "ls: 6 steps" in said and '"amount": 0.3' in (tmp_path / "run/run.json").read_text()


def test_a_stage_is_one_file_and_one_line(source, tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    registry = "STAGES = {", 'STAGES = {"shrink": "shrinking:STAGE",', "project/stages.py"
    extend(tmp_path, "retailkit/shrinking.py", code, *registry)
    retailkit.Project.create(tmp_path / "shop")
    shutil.copytree(source, tmp_path / "shop/source", dirs_exist_ok=True)
    script = """
import os, retailkit as rk
from retailkit.shrinking import shrink_dataset
assert len(shrink_dataset("shop/source", "shop/small", side_px=40).dataset) == 6
os.remove("shop/source/cola/0.jpg")
print(*(f"{part.name}: {part.outdated}" for part in rk.project_status("shop").parts if part.outdated))
print(*(step.action for step in rk.build_project("shop").steps))
"""
    said = python("-c", script, cwd=tmp_path).splitlines()
    assert said == ["small/: in source, images were added, removed, changed or rejected", "remade"]
    small = retailkit.Dataset.open(tmp_path / "shop/small")
    assert [max(small.read(sample).shape) for sample in small] == [40] * 5


@pytest.mark.parametrize("recipe", [Recipe, FullRecipe])
def test_every_key_of_a_recipe_is_in_the_manual(recipe):
    tables = [field.annotation for field in recipe.model_fields.values() if isinstance(field.default, Settings)]
    keys = {key for table in (recipe, *tables) for key in table.model_fields}
    shown = " ".join(re.findall(r"`(.+?)`", (ROOT / "docs/recipes.md").read_text("utf-8")))
    assert len(keys) > 50 and keys <= set(re.findall(r"\w+", shown))


def test_the_names_in_bold_are_those_at_the_top_level():
    bold = set(re.findall(r"\*\*`(\w+)", (ROOT / "docs/library.md").read_text()))
    found = {name for name in dir(retailkit) if name[0] != "_" and not inspect.ismodule(getattr(retailkit, name))}
    assert found == bold | {"Problem", "RetailkitError"}


def test_messages_go_to_the_logger_and_to_say(source, tmp_path, caplog):
    retailkit.synthesise_dataset(source, tmp_path / "synth", "E")
    (source / "cola/0.jpg").unlink()
    said = []
    retailkit.build_project(tmp_path / "synth", say=said.append)
    assert said[0].startswith("Making E/ again") and caplog.messages == said
    assert logging.getLogger("retailkit").handlers == [] and logging.getLogger("retailkit").level == logging.NOTSET
