import os
import re
import shlex

import click
import pytest

from retailkit.cli import app
from tests.labels.samples import xml


def imported_by(spawn, *arguments):
    process = spawn(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    return {line.split("|")[-1].strip().split(".")[0] for line in errors.splitlines()}


def test_help_imports_nothing_heavy(spawn):
    modules = imported_by(spawn, "--help")
    assert "click" in modules and not modules & {"numpy", "cv2", "pydantic", "rich", "torch"}


@pytest.mark.parametrize("command", [["synth"], ["split"], ["labels", "crop"]])
def test_the_dataset_tools_import_no_torch(spawn, source, command):
    for photo in source.glob("*/*.jpg"):
        photo.with_suffix(".xml").write_text(xml(("cola", (1, 1, 50, 50)), size=(80, 100)))
    modules = imported_by(spawn, *command, source, "-o", "out")
    assert "cv2" in modules and "torch" not in modules


@pytest.mark.parametrize("debug", [[], ["--debug"]])
def test_a_missing_system_library_comes_with_its_remedy(spawn, tmp_path, debug):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file: No such file')")
    process = spawn(*debug, "demo")
    _, errors = process.communicate()
    assert process.returncode == 2 and "apt-get install libgl1" in errors
    assert ("Traceback" in errors) == bool(debug)


def test_help_groups_every_command_by_stage_in_lines_that_fit(cli):
    sections = [section.splitlines() for section in cli("--help").output.split("\n\n")[3:]]
    listed = {line.split()[0]: title for title, *lines in sections for line in lines}
    assert listed.keys() == app.commands.keys()
    assert listed["split"] == listed["publish"] != listed["synth"]


def commands_of(group, *path):
    for name, command in group.commands.items():
        yield from commands_of(command, *path, name) if isinstance(command, click.Group) else [((*path, name), command)]


COMMANDS = {" ".join(path): command for path, command in commands_of(app)}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse_and_their_options_come_first(cli, name):
    path, command = name.split(), COMMANDS[name]
    text = cli(*path, "--help").output
    examples = text.partition("Examples:\n")[2].partition("\n\n")[0].splitlines()
    first = text.partition("\nOptions:\n")[2].partition("\nMore options:\n")[0]
    assert examples
    for example in examples:
        words = shlex.split(example)[1 + len(path) :]
        command.make_context(path[-1], list(words))
        assert all(word in first for word in words if word.startswith("-"))
    assert len(re.findall(r"^  -", first, re.MULTILINE)) <= 7
