"""How the published folders were made, from the records that their stages left. Paths go by their last part alone."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit.errors import FileError
from retailkit.pipeline.outputs import examine, find_outputs
from retailkit.store.provenance import PROVENANCE, Provenance
from retailkit.synth.provenance import recipe_table
from retailkit.synth.recipe import LEVELS, load_recipe

_POSITIONAL = {"split": ("folder",), "synth": ("source",), "match": ("catalogue", "images")}
_FLAGS = {
    "split": ("train", "val", "test", "thirds", "protocol", "layout", "source", "synth", "seed"),
    "synth": ("copies", "seed", "format", "hands", "backgrounds", "masks"),
    "match": ("min_confidence",),
    "labels crop": ("margin",),
    "labels convert": ("to",),
}


class History:
    """`records` are those of the folders and of all that they were made from, the earliest first."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.records: list[Provenance] = []
        self._sources: dict[Path, None] = {}
        self._visited: set[Path] = set()
        for folder in folders:
            self._trace(folder.resolve())

    def _trace(self, folder: Path) -> None:
        if folder in self._visited:
            return
        self._visited.add(folder)
        records = []
        with suppress(FileError):  # a damaged record leaves a gap in the card, and no more
            made = next(
                (each for each in (folder, *folder.parents[:2]) if (each / f"{PROVENANCE}.json").is_file()), None
            )
            records = [Provenance.read(made / f"{PROVENANCE}.json")] if made else find_outputs(folder, [])
        self._sources |= {} if records else {folder: None}
        for record in records:
            for item in record.inputs:
                self._trace(item.path.resolve())
            self.records += [] if record in self.records else [record]

    def sources(self) -> list[str]:
        """The names of the folders that no stage made from another."""
        return list(dict.fromkeys(path.name for path in self._sources))

    def name_of(self, folder: Path) -> str:
        """As the commands have it."""
        real = folder.resolve()
        is_level = any(record.stage == "synth" and record.folder == real for record in self.records)
        return f"{real.parent.name}/{real.name}" if is_level else real.name

    def outdated(self) -> Iterator[str]:
        for record in self.records:
            with suppress(FileError):
                if reasons := examine(record, (), record.folder.parent)[0]:
                    yield f"{record.folder.name} is outdated ({reasons[0]}); `retailkit build` makes it again"

    def recipes(self) -> dict[str, dict[str, Any]]:
        """The settings of each level, where they differ from the defaults."""
        return {r.folder.name: r.arguments["recipe"] for r in self.records if r.stage == "synth" and r.arguments}

    def commands(self) -> Iterator[str]:
        for record in self.records:
            if record.arguments and record.stage in _FLAGS:
                yield shlex.join(["retailkit", *record.stage.split(), *_words(record, record.arguments)])


def _words(record: Provenance, arguments: dict[str, Any]) -> Iterator[str]:
    def word(value: object) -> str:
        return value.resolve().name if isinstance(value, Path) else str(value)

    if record.stage in _POSITIONAL:
        yield from (word(arguments[key]) for key in _POSITIONAL[record.stage])
    else:
        yield word(arguments["labels"]["folder"])
    name = record.folder.name
    if record.stage == "synth":
        is_level = name in LEVELS and recipe_table(load_recipe(name)) == arguments["recipe"]
        yield from (
            "-o",
            record.folder.parent.name,
            *(("--level", name) if is_level else ("--recipe", f"recipes/{name}.toml")),
        )
    else:
        yield from ("-o", name)
    for key in _FLAGS[record.stage]:
        if (value := arguments.get(key)) is not None and value is not False:
            yield from (f"--{key.replace('_', '-')}", *([] if value is True else [word(value)]))
    yield from (part for mix in arguments.get("mixes", ()) for part in ("--mix", mix))
