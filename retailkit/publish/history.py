"""How the published folders were made, from the records that their stages left. Paths go by their last part alone."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit._core.provenance import PROVENANCE, Provenance
from retailkit.errors import FileError
from retailkit.project.outputs import Outputs, examine
from retailkit.project.products import PRODUCTS_FILE
from retailkit.project.stages import sources_named, stage_of

_DEPTH = 3  # how far below an output's folder an input may lie, as `splits/test/hard/cola` does


class History:
    """`records` are those of the folders and of all that they were made from, the earliest first."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.records: list[Provenance] = []
        self._sources: list[Path] = []
        self._visited: set[Path] = set()
        self._names: dict[Path, str] = {}
        for folder in folders:
            self._trace(folder.resolve())

    def _trace(self, folder: Path) -> None:
        if folder in self._visited or folder.name == PRODUCTS_FILE or folder.suffix == ".py":
            return
        self._visited.add(folder)
        records = []
        with suppress(FileError):  # a damaged record leaves a gap in the card, and no more
            places = (each for each in (folder, *folder.parents[:_DEPTH]) if (each / f"{PROVENANCE}.json").is_file())
            place = next(places, None)
            records = [Provenance.read(place / f"{PROVENANCE}.json")] if place else Outputs(folder).records
        records = [record for record in records if record.arguments and not record.file]
        self._sources += [] if records else [folder]
        for record in records:
            for item in record.inputs:
                self._trace(item.path.resolve())
            self.records += [] if record in self.records else [record]

    def sources(self) -> list[str]:
        """The names of the folders that no stage made from another."""
        return list(map(self._name, self._sources))

    def outdated(self) -> Iterator[str]:
        for record in self.records:
            with suppress(FileError):
                if reasons := examine(record, (), record.folder.parent)[0]:
                    yield f"{record.folder.name} is outdated ({reasons[0]}); `retailkit build` makes it again"

    def recipes(self) -> dict[str, dict[str, Any]]:
        """The settings of each level, where they differ from the defaults."""
        return {r.folder.name: r.arguments["recipe"] for r in self.records if r.stage == "synth" and r.arguments}

    def commands(self, last: Provenance) -> Iterator[str]:
        """Those that make each folder again from the sources, and then the output of the `last` record."""
        for record in *self.records, last:
            words = self._with_boxes(record) if record.stage == "listed boxes" else _words(record)
            if words:
                yield shlex.join(self._name(word) if isinstance(word, Path) else str(word) for word in words)

    def _with_boxes(self, record: Provenance) -> list[object]:
        """Listed boxes have no command of their own: the one that made their datasets writes them, with a flag."""
        arguments = record.arguments or {}
        makers = [other for other in self.records if other.folder in map(Path.resolve, arguments["folders"])]
        if not makers:
            return []
        further_levels = [word for other in makers[1:] for word in _own_words(other)]
        return [*_words(makers[0]), *further_levels, "--labels", record.folder, "--to", arguments["to"]]

    def _name(self, path: Path) -> str:
        """What the commands call a path: its place in an output, or else its last part, numbered if that is taken."""
        real = path.resolve()
        for output in map(_out, self.records):
            if output.resolve() in real.parents and real not in self._sources:
                return f"{self._name(output)}/{real.relative_to(output.resolve()).as_posix()}"
        if real not in self._names:
            names = itertools.chain([real.name], (f"{real.name}-{number}" for number in itertools.count(2)))
            self._names[real] = next(name for name in names if name not in self._names.values())
        return self._names[real]


def _out(record: Provenance) -> Path:
    """What its command is given as the output."""
    return record.folder.parent if record.stage == "synth" else record.output


def _words(record: Provenance) -> list[object]:
    stage, arguments = stage_of(record), record.arguments or {}
    if not stage.positional:
        return []
    inputs = [path for key in stage.positional for path in sources_named(key, arguments)]
    words: list[object] = ["retailkit", *record.stage.split(), *inputs, "-o", _out(record), *_own_words(record)]
    for key in stage.settings:
        given = arguments.get(key)
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                words += [f"--{key.replace('_', '-')}", *([] if value is True else [value])]
    return words


def _own_words(record: Provenance) -> list[str | Path]:
    return stage_of(record).words(record.folder, record.arguments or {})
