"""What a person decided about crops in review: a log beside the dataset, to which lines are only added."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

from retailkit.data.sample import Sample
from retailkit.errors import FileError
from retailkit.store.paths import sibling_path
from retailkit.store.records import json_line, require_version

Difficulty = Literal["easy", "medium", "hard"]
DIFFICULTIES: tuple[Difficulty, ...] = get_args(Difficulty)
FORMAT, VERSION = "retailkit-review", 1
THRESHOLDS = (6.0, 22.0)
"""Where medium and hard begin, at the reference size: in the gaps between up to 4 px, 8 to 18, and 26 or more."""


def review_log(dataset: Path) -> Path:
    return sibling_path(dataset, "review.jsonl")


class Decisions:
    """Crops are known by their content hash, so a decision outlives regrading, renaming, and withdrawing a take."""

    def __init__(self, dataset: Path) -> None:
        self.path = review_log(dataset)
        self._standing: list[dict[str, Any]] = []
        self._by_hash: dict[str, list[dict[str, Any]]] = {}
        *lines, last = self.path.read_bytes().split(b"\n") if self.path.exists() else [b""]
        self._whole_bytes = sum(len(line) + 1 for line in lines)
        for number, line in enumerate([*lines, last], 1):
            try:
                if line.strip():
                    self._read(json.loads(line), number)
                self._whole_bytes += len(last) if number > len(lines) else 0
            except ValueError as error:
                if number <= len(lines):  # a torn last line was never confirmed to the reviewer
                    raise FileError(self.path, f"damaged line ({error}); mend or delete that line", number) from None

    def of(self, digest: str | None) -> dict[str, Any]:
        """Any of `difficulty`, `label` and `rejected`."""
        entries = self._by_hash.get(digest or "", ())
        return {key: value for entry in entries for key, value in entry.items() if key not in ("hash", "file")}

    def corrected(self, sample: Sample) -> Sample | None:
        """With the label that it was given, or None where it was rejected. The sample must have its hash."""
        said = self.of(sample.hash)
        return None if said.get("rejected") else replace(sample, label=said.get("label", sample.label))

    def thresholds(self) -> tuple[float, float]:
        set_here = (tuple(entry["thresholds"]) for entry in reversed(self._standing) if "thresholds" in entry)
        return next(set_here, THRESHOLDS)

    def add(self, entry: dict[str, Any]) -> None:
        """Raises ValueError for what is no decision. It is on the disk when this returns."""
        _check(entry)
        with open(self.path, "a+b") as stream:
            stream.truncate(self._whole_bytes)
            stream.seek(max(self._whole_bytes - 1, 0))
            start = {b"": json_line({"format": FORMAT, "version": VERSION}), b"\n": b""}.get(stream.read(1), b"\n")
            stream.write(data := start + json_line(entry))
            stream.flush()
            os.fsync(stream.fileno())
        self._whole_bytes += len(data)
        self._apply(entry)

    def undo(self) -> dict[str, Any] | None:
        """Take back the last decision that stands, and return it."""
        last = self._standing[-1] if self._standing else None
        if last:
            self.add({"undo": True})
        return last

    def _read(self, entry: Any, number: int) -> None:
        if number > 1:
            _check(entry)
            self._apply(entry)
        elif isinstance(entry, dict) and entry.get("format") == FORMAT:
            require_version(self.path, entry.get("version"), VERSION)
        else:
            raise FileError(self.path, "is not a retailkit review; move it away", 1)

    def _apply(self, entry: dict[str, Any]) -> None:
        if "undo" not in entry:
            self._standing.append(entry)
            self._by_hash.setdefault(entry.get("hash", ""), []).append(entry)
        elif self._standing:
            self._by_hash[self._standing.pop().get("hash", "")].pop()


def _check(entry: Any) -> None:
    match entry:
        case {"undo": True}:
            return
        case {"thresholds": [int() | float() as low, int() | float() as high]} if 0 < low < high:
            return
        case {"hash": str()}:
            label = entry.get("label", "unchanged")
            if (
                entry.get("difficulty", "easy") in DIFFICULTIES
                and isinstance(entry.get("rejected", True), bool)
                and isinstance(label, str)
                and label
            ):
                return
    raise ValueError("it is not a decision")
