"""The lists that name YOLO's class ids: finding them, reading them, and holding them against each other."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from retailkit._core.files import read_text
from retailkit._core.hashing import file_hash
from retailkit._core.paths import name_key
from retailkit.data.classes import CLASSES, without_ids
from retailkit.data.manifest import LEDGER, read_lines
from retailkit.errors import FileError, Problem
from retailkit.labels.formats.base import ENCODING_REMEDY

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL = (CLASSES, "classes.names", "obj.names", "data.yaml", "data.yml", "dataset.yaml")


class ClassLists:
    """Those among a folder's `files`: the usual names, any `.names` or `.labels`, and any YAML that has `names`."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.files = sorted((file for file in files if _is_class_list(root, file)), key=_preference)
        self._root = root
        self._by_folder = defaultdict[str, list[str]](list)
        for file in self.files:
            self._by_folder[posixpath.dirname(file)].append(file)

    def serving(self, folder: str) -> list[str]:
        """The lists in a folder and above it, the nearest first."""
        return self._by_folder[folder] + (self.serving(posixpath.dirname(folder)) if folder else [])

    def for_file(self, label_file: str) -> str:
        """The list that names a YOLO file's ids, or "". That is the nearest, unless labelImg has rewritten it.

        It does so whenever it saves a file. The other files that retailkit wrote still go by retailkit's own list.
        """
        serving = self.serving(posixpath.dirname(label_file))
        if self.is_as_written(label_file) and self._has_corrections:
            serving = [file for file in serving if self.is_as_written(file)] or serving
        return next(iter(serving), "")

    def is_as_written(self, file: str) -> bool:
        """Whether retailkit wrote a file, and nobody has changed it."""
        return self._untouched.get(file, False)

    @cached_property
    def _untouched(self) -> dict[str, bool]:
        """For each text file that retailkit wrote into the folder, whether it is still as it was written."""
        ledger = self._root / LEDGER
        written = {entry.file: entry.hash for entry, _ in read_lines(ledger)} if ledger.is_file() else {}
        texts = (file for file in written if file.endswith((".txt", *YAML_SUFFIXES)))
        return {file: file_hash(self._root / file) == written[file] for file in texts}

    @cached_property
    def _has_corrections(self) -> bool:
        """With none, a changed list was edited on purpose."""
        return any(not same and file not in self.files for file, same in self._untouched.items())


def _is_class_list(root: Path, file: str) -> bool:
    name = posixpath.basename(file).lower()
    if name.endswith(YAML_SUFFIXES) and name not in _USUAL:
        with suppress(FileError):
            return bool(re.search(r"""(?m)^["']?names["']?\s*:""", read_text(root / file, "latin-1")))
    return name in _USUAL or name.endswith((".names", ".labels"))


def _preference(file: str) -> tuple[int, int]:
    name = posixpath.basename(file).lower()
    return file.count("/"), _USUAL.index(name) if name in _USUAL else len(_USUAL)


def read_class_list(path: Path, encoding: str | None, used_ids: Collection[int]) -> list[str]:
    """Names by id. labelImg counts a blank line as a class and people do not, so `used_ids` must settle it."""
    text = read_text(path, encoding, ENCODING_REMEDY)
    if path.suffix.lower() in YAML_SUFFIXES:
        return _names_in_yaml(text, path)
    lines = [name_key(line) for line in text.strip("\n").split("\n")]
    names = [name for name in lines if name]
    if numbered := without_ids(names, path):
        if used_ids and 0 not in numbered:
            raise FileError(path, "numbers its classes from 1, but YOLO's ids count from 0; remove the numbers")
        return list(numbered.values())
    first_blank = lines.index("") if "" in lines[: len(names)] else None
    later = [index for index in used_ids if first_blank is not None and index >= first_blank]
    if first_blank is None or not later or not all(index < len(lines) and lines[index] for index in later):
        return names
    if max(later) >= len(names):
        return lines
    cause = "a blank line leaves the later ids ambiguous; delete it or, if it holds an id, put a name on it"
    raise FileError(path, cause, first_blank + 1)


def _names_in_yaml(text: str, path: Path) -> list[str]:
    import yaml

    with suppress(yaml.YAMLError, KeyError, TypeError):
        document = yaml.load(text, yaml.BaseLoader)  # builds only text, so that `no` and `007` stay names
        if "kpt_shape" in document:
            raise FileError(path, "is that of a pose dataset, whose key points are not read; export its boxes alone")
        names = document["names"]
        listed = [names[str(index)] for index in range(len(names))] if isinstance(names, dict) else names
        if isinstance(listed, list):
            return [name_key(name) for name in listed]
    raise FileError(path, "has no `names` that list the classes from id 0; correct it or give `classes`")


def repeated_names(file: str, names: Sequence[str]) -> Iterator[Problem]:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if name and first.setdefault(name, index) != index:
            yield Problem(file, f"{name!r} is listed twice; both ids are read as that class", index + 1)


def conflict(file: str, names: Sequence[str], others: Mapping[str, Sequence[str]], outcome: str) -> Iterator[Problem]:
    """A list that only goes on where another ends is no conflict: labelImg adds names as they come."""
    for other, listed in others.items():
        for index, (ours, theirs) in enumerate(zip(names, listed, strict=False)):
            if ours != theirs:
                line = None if file.lower().endswith(YAML_SUFFIXES) else index + 1
                yield Problem(file, f"id {index} is {ours!r} here but {theirs!r} in {other}; {outcome}", line)
                return
