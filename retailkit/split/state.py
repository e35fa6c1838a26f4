"""`split.jsonl`: the subset of every image that a split has ever seen. It is what keeps test sets frozen."""

import itertools
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from retailkit.data.decisions import DIFFICULTIES, Difficulty
from retailkit.errors import FileError
from retailkit.store.atomic import write_atomic
from retailkit.store.records import json_line, require_version

FILE, FORMAT, VERSION = "split.jsonl", "retailkit-split", 1

Subset = Literal["train", "val", "test"]
SUBSETS: tuple[Subset, ...] = ("test", "val", "train")
"""In order of protection: of two new images that leak, the one in the later subset is left out."""
_STORED_AS = {"subset": "side", "group_keys": "ties"}
_FIELDS = {stored: name for name, stored in _STORED_AS.items()}


@dataclass(slots=True)
class Entry:
    """An image is in the split while it is `used` and not `removed`; `removed` says why it is out.

    `used` and `subset` never go back. `cut` marks an image of a take that had to be cut by `time`. `slot` is
    the place in the test quotas that it first filled, which a later change of label or difficulty does not free.
    """

    file: str
    hash: str
    label: str
    difficulty: Difficulty
    group_keys: list[str]
    time: float | None = None
    subset: Subset | None = None
    used: bool = False
    removed: str | None = None
    cut: bool = False
    slot: str | None = None

    @property
    def placed(self) -> bool:
        return self.used and not self.removed

    @property
    def part(self) -> str:
        return f"test/{self.difficulty}" if self.subset == "test" else str(self.subset)


@dataclass
class State:
    """`classes` only grows, so that ids stay. `quotas` holds each class's train, val and test counts, as last used."""

    protocol: str
    layout: str
    classes: list[str] = field(default_factory=list)
    quotas: dict[str, list[int]] = field(default_factory=dict)
    mixes: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


def read_state(folder: Path) -> State | None:
    path = folder / FILE
    if not path.exists():
        return None
    state = None
    with path.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            try:
                fields: dict[str, Any] = dict(json.loads(line))
                if state is None:
                    if fields.pop("format", None) != FORMAT:
                        raise FileError(path, "is not a retailkit split's; move it away or choose another folder", 1)
                    require_version(path, fields.pop("version", None), VERSION)
                    state = State(**fields)
                else:
                    state.entries.append(
                        entry := Entry(**{_FIELDS.get(key, key): _shared(key, value) for key, value in fields.items()})
                    )
                    if entry.subset not in (None, *SUBSETS) or entry.difficulty not in DIFFICULTIES:
                        raise ValueError("no such subset or difficulty")
            except (ValueError, TypeError) as error:
                raise FileError(
                    path, f"damaged line ({error}); restore the file, which keeps the subsets apart", number
                ) from None
    if state is None:
        raise FileError(path, "is empty; restore the file, which keeps the subsets apart")
    return state


def _shared(key: str, value: Any) -> Any:
    """One copy of a text that many entries have."""
    if key == "ties":
        return list(map(sys.intern, value))
    return sys.intern(value) if isinstance(value, str) and key not in ("file", "hash") else value


def write_state(folder: Path, state: State) -> None:
    about = {key: getattr(state, key) for key in ("protocol", "layout", "classes", "quotas", "mixes")}
    ordered = sorted(state.entries, key=lambda entry: (entry.file, entry.hash))
    lines = (
        {
            _STORED_AS.get(key, key): value
            for key in Entry.__slots__
            if (value := getattr(e, key)) is not None and value is not False
        }
        for e in ordered
    )
    write_atomic(
        folder / FILE, map(json_line, itertools.chain([{"format": FORMAT, "version": VERSION, **about}], lines))
    )


def part_of_split(folder: Path, part: str) -> Path:
    """`folder/part` where the folder is a whole split; any other folder as it is."""
    return folder / part if (folder / FILE).is_file() and (folder / part).is_dir() else folder
