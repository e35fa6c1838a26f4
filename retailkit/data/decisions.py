"""What a person decided about images in review. Decisions are appended to a log, and follow the image's pixels."""

import itertools
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from retailkit.data.lineage import lineage, log_to_write, logs_to_read
from retailkit.data.sample import DIFFICULTIES, NO_DECISION, Decision, Sample
from retailkit.errors import FileError, Problem
from retailkit.store.atomic import append
from retailkit.store.cache import Cache
from retailkit.store.fingerprint import file_status
from retailkit.store.hashing import pixel_hash, read_unchanged
from retailkit.store.lock import holding
from retailkit.store.records import RecordFormat, json_line

THRESHOLDS = (6.0, 22.0)
"""Where medium and hard begin, at the reference size: in the gaps between up to 4 px, 8 to 18, and 26 or more."""
_FORMAT = RecordFormat("review", "move it away")


class _Entry(NamedTuple):
    time: float
    log: Path
    values: dict[str, Any]


class Decisions:
    """The decisions that apply to the images in `folder`, from whichever dataset they were made in.

    `output` is what a job makes of the folder, where that may have been reviewed too. `path` is the log that gets new
    decisions.
    """

    def __init__(self, folder: Path, output: Path | None = None, subfolders: Iterable[Path] = ()) -> None:
        self._folder, self._pixel_hashes = folder, dict[str | None, str]()
        self._logs = logs_to_read([folder, *filter(None, [output])], subfolders)
        self._statuses: list[object] = []
        self._load()

    def __bool__(self) -> bool:
        return bool(self._by_image)

    @cached_property
    def path(self) -> Path:
        return log_to_write(self._folder)

    def identify(self, samples: Sequence[Sample]) -> None:
        """Find the pixel hashes of the folder's samples, which must have their present content hashes."""

        def compute(indices: list[int]) -> Iterator[bytes | None]:
            return (found.encode() if (found := self._pixel_hash(samples[index])) else None for index in indices)

        keys = [(sample.hash or "").encode() for sample in samples]
        for index, found in Cache("pixels1", self._folder).map(keys, compute):
            if found and found != keys[index]:
                self._pixel_hashes[samples[index].hash] = found.decode()

    def of(self, sample: Sample) -> Decision:
        """A synthetic image also inherits the label or rejection of the photo that it was made from."""
        if not self._by_image:
            return NO_DECISION
        inherited = self._merged(sample.origin_hash) if sample.fields.get("params") else {}
        own = self._merged(sample.hash, self._pixel_hashes.get(sample.hash))
        if not own and not inherited:
            return NO_DECISION
        rejected = own.get("rejected") or inherited.get("rejected", False)
        return Decision(own.get("label", inherited.get("label")), own.get("difficulty"), rejected)

    def lapsed(self, samples: Sequence[Sample]) -> tuple[Problem, ...]:
        """The decisions that fit none of the folder's samples. Only the origin of the images has them all."""
        if lineage(self._folder)[-1] != self._folder.resolve():
            return ()
        present = {sample.hash for sample in samples} | set(self._pixel_hashes.values())
        own = [entry.values for entry in self._entries if entry.log == self.path.resolve() and "hash" in entry.values]
        last = {str(values.get("file", values["hash"])): values for values in own}
        cause = "was reviewed, but its image has been changed or removed since, so the decision no longer applies"
        return tuple(Problem(file, cause) for file, values in last.items() if present.isdisjoint(_image_keys(values)))

    def thresholds(self) -> tuple[float, float]:
        recalibrated = (entry.values["thresholds"] for entry in reversed(self._entries) if "thresholds" in entry.values)
        medium, hard = next(recalibrated, THRESHOLDS)
        return medium, hard

    def about(self, sample: Sample) -> dict[str, Any]:
        """What a decision says to name an image."""
        if (pixels := self._pixel_hash(sample)) is None:
            raise ValueError(f"{sample.file} has been changed or removed; start the review again")
        self._pixel_hashes[sample.hash] = pixels
        return {"hash": sample.hash, "pixel_hash": pixels, "file": sample.file}

    def add(self, *step: dict[str, Any]) -> None:
        """Raises ValueError for what is no decision. They are on the disk when this returns, and are undone
        together."""
        with self._editing(log := self.path.resolve()):
            now = max([round(time.time(), 3), *(round(entry.time + 0.001, 3) for entry in self._entries[-1:])])
            stamped = [_checked(values) | {"time": now} for values in step]
            self._append(log, stamped)
            for values in stamped:
                self._entries.append(entry := _Entry(now, log, values))
                self._index(entry)

    def last_step(self) -> list[dict[str, Any]]:
        """The last decisions that stand and were made together, which gave them one `time`."""
        if not self._entries:
            return []
        last = self._entries[-1]
        earlier = reversed(self._entries[:-1] if "time" in last.values else ())
        together = itertools.takewhile(
            lambda e: (e.log, e.values.get("time")) == (last.log, last.values["time"]), earlier
        )
        return [*reversed([entry.values for entry in together]), last.values]

    def undo(self) -> list[dict[str, Any]]:
        """Take back the last step that stands, and return its decisions."""
        if not self._entries:
            return []
        with self._editing(self._entries[-1].log):
            if step := self.last_step():
                self._append(self._entries[-1].log, [{"undo": True}] * len(step))
                del self._entries[-len(step) :]
            for key in (key for values in step for key in _image_keys(values)):
                self._by_image[key].pop()
        return step

    def refresh(self) -> bool:
        """Read the logs again if another program has added to them, and say whether one has."""
        if has_changed := self._statuses != [file_status(str(each)) for each in self._logs]:
            self._load()
        return has_changed

    @contextmanager
    def _editing(self, log: Path) -> Iterator[None]:
        """Two review pages may share a log, so it is locked, and read again if the other has added to it."""
        with holding(log.with_name(f".{log.name}.lock"), FileError(log, "is locked by another retailkit"), wait_s=10):
            self._logs = sorted({*self._logs, log})
            self.refresh()
            self._statuses = []  # until the edit has succeeded
            yield
            self._statuses = [file_status(str(each)) for each in self._logs]

    def _append(self, log: Path, lines: Sequence[dict[str, Any]]) -> None:
        if log not in self._intact:
            _FORMAT.write_lines(log, {}, map(json_line, _read_log(log)))
            self._intact.add(log)
        append(log, b"".join(map(json_line, lines)), sync=True)

    def _load(self) -> None:
        self._statuses = [file_status(str(log)) for log in self._logs]
        self._intact: set[Path] = set()  # those known to end with a whole line
        self._entries: list[_Entry] = []
        for log in self._logs:
            standing, latest = list[_Entry](), 0.0
            for values in _read_log(log):
                if "undo" in values:
                    del standing[-1:]
                else:
                    latest = max(latest, stated if isinstance(stated := values.get("time"), int | float) else 0)
                    standing.append(_Entry(latest, log, values))
            self._entries += standing
        self._entries.sort(key=lambda entry: entry.time)
        self._by_image: dict[str | None, list[_Entry]] = {}
        for entry in self._entries:
            self._index(entry)

    def _index(self, entry: _Entry) -> None:
        for key in _image_keys(entry.values):
            self._by_image.setdefault(key, []).append(entry)

    def _merged(self, *keys: str | None) -> dict[str, Any]:
        entries = sorted((entry for key in keys for entry in self._by_image.get(key, ())), key=lambda e: e.time)
        return {key: value for entry in entries for key, value in entry.values.items()}

    def _pixel_hash(self, sample: Sample) -> str | None:
        with suppress(FileError):
            return pixel_hash(read_unchanged(self._folder / sample.file, sample.hash))
        return None


def _image_keys(values: dict[str, Any]) -> set[str]:
    return {str(values[key]) for key in ("hash", "pixel_hash") if key in values}


def _read_log(log: Path) -> list[dict[str, Any]]:
    started = log.exists() and b"\n" in log.read_bytes()
    return list(_FORMAT.read_lines(log, lambda line: _checked(json.loads(line)))) if started else []


def _checked(entry: Any) -> dict[str, Any]:
    match entry:
        case {"undo": True}:
            return entry
        case {"thresholds": [int() | float() as low, int() | float() as high]} if 0 < low < high:
            return entry
        case {"hash": str()}:
            label = entry.get("label", "unchanged")
            if (
                entry.get("difficulty", "easy") in DIFFICULTIES
                and isinstance(entry.get("rejected", True), bool)
                and isinstance(label, str)
                and label
            ):
                return entry
    raise ValueError("it is not a decision")
