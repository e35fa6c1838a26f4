"""A run's folder, and its `run.json`. See docs/formats.md."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retailkit.errors import FileError
from retailkit.files import read_bytes
from retailkit.store.atomic import write_atomic
from retailkit.store.records import require_version

VERSION = 1
RUN = "run.json"
MODEL = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"
METRICS = "metrics.jsonl"
SEEN = "seen.json"
CALIBRATION = "calibration.json"
TENSORBOARD = "tensorboard"


def write_record(path: Path, values: Mapping[str, Any]) -> None:
    """A JSON file whose format is named after the file."""
    record = {"format": f"retailkit-{path.stem}", "version": VERSION, **values}
    write_atomic(path, (json.dumps(record, indent=1) + "\n").encode())


def read_record(path: Path, *keys: str) -> dict[str, Any]:
    """As written, with at least these keys."""
    try:
        record = json.loads(read_bytes(path))
    except ValueError:
        record = None
    if not isinstance(record, dict) or record.pop("format", None) != f"retailkit-{path.stem}":
        raise FileError(path, "is damaged, or was not written by `retailkit adapt`; copy it again, or train anew")
    require_version(path, record.pop("version", None), VERSION)
    if missing := [key for key in keys if key not in record]:
        raise FileError(path, f"lacks {missing[0]!r}; copy it again, or train anew")
    return record


def read_run(folder: Path) -> dict[str, Any]:
    if not (folder / RUN).is_file():
        cause = f"has no {RUN}" if folder.is_dir() else "no such folder"
        raise FileError(folder, f"{cause}; give a folder that `retailkit adapt` wrote")
    return read_record(folder / RUN, "recipe", "classes", "seed", "data", "sources", "state")


def read_seen(folder: Path) -> dict[str, set[str]]:
    """The hashes and takes that a run learnt from, `with_labels` and `without_labels`."""
    record = read_record(folder / SEEN, "with_labels", "without_labels")
    return {kind: set(record[kind]) for kind in ("with_labels", "without_labels")}


def weights_file(folder: Path) -> Path | None:
    """The finished model, or else the last healthy checkpoint."""
    return next((folder / name for name in (MODEL, CHECKPOINT) if (folder / name).is_file()), None)
