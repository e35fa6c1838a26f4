"""Finds the review logs that speak of a folder's images, by following those images back to where they came from."""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from retailkit._core.paths import is_writable, sibling_path
from retailkit.data.manifest import MANIFEST, made_by
from retailkit.errors import FileError

LOG = ".retailkit-review.jsonl"
_LOG_BESIDE = "review.jsonl"  # `<dataset>-review.jsonl`: for a read-only dataset, and for every one up to 0.3.0
_SOURCE_COPIES = "retail71/*/train"  # the part of a split whose images are not its crops
_PASSES_IMAGES_ON = ("match", "split")


def lineage(folder: Path) -> list[Path]:
    """The dataset that holds a folder, then those from which its images came unchanged. The last is their origin."""
    chain = [_enclosing_dataset(folder.resolve())]
    while True:
        stage, source = _made_by(chain[-1])
        if stage not in _PASSES_IMAGES_ON or source is None or _enclosing_dataset(source) in chain:
            return chain
        chain.append(_enclosing_dataset(source))


def logs_to_write(folder: Path) -> list[Path]:
    """A log in each dataset that the images came through, the origin's first, so that any can be moved by itself."""
    logs = []
    for dataset in reversed(lineage(folder)):
        if is_writable(dataset):
            logs.append(dataset / LOG)
        elif dataset.exists() and is_writable(dataset.parent):
            logs.append(sibling_path(dataset, _LOG_BESIDE))
    return logs or [folder.resolve() / LOG]


def move_logs_inside(folder: Path) -> None:
    """Put the logs that lie beside a folder and its sources into them, where a later move cannot leave them behind."""
    for dataset in folder, *lineage(folder):
        beside = sibling_path(dataset, _LOG_BESIDE)
        can_move = is_writable(dataset) and is_writable(beside.parent) and not (dataset / LOG).exists()
        if can_move and _is_review_log(beside):
            shutil.move(beside, dataset / LOG)


def logs_to_read(folders: Sequence[Path], subfolders: Iterable[Path] = ()) -> list[Path]:
    """The logs, in or above these folders and their sources, of every dataset whose images have the same origin.

    `subfolders` are those that hold images; any of them may be a dataset with a history of its own.
    """
    related = {folder.resolve() for folder in folders}
    inner = {path for subfolder in subfolders for path in (subfolder.resolve(), *subfolder.resolve().parents)}
    waiting = [*related, *(path for path in inner - related if os.path.isfile(path / MANIFEST))]
    followed = set()
    while waiting:
        folder = waiting.pop()
        if folder not in followed:
            followed.add(folder)
            chain = lineage(folder)
            related.update(chain)
            stage, source = _made_by(chain[-1])
            waiting += [source] if stage == "synth" and source else []
    splits = [folder for folder in related if _made_by(folder)[0] == "split"]
    related |= {copies for split in splits for copies in split.glob(_SOURCE_COPIES)}
    matched = [Path(str(folder).removesuffix("-unmatched")) for folder in related if _made_by(folder)[0] == "match"]
    related |= {*matched, *(sibling_path(folder, "unmatched") for folder in matched)}
    related |= inner | {parent for folder in related for parent in folder.parents}
    inside = {folder / LOG for folder in related if os.path.isfile(folder / LOG)}

    places = {folder.parent for folder in (*related, *map(Path.absolute, folders))}
    places |= {place for split in splits for place in (split, split / "test")}  # release 0.2.0 wrote logs there
    beside = {log.resolve() for place in places for log in place.glob(f"?*-{_LOG_BESIDE}") if log.name != LOG}
    return sorted(inside | {log for log in beside if origin_of_log(log) in related and _is_review_log(log)})


def origin_of_log(log: Path) -> Path:
    """The dataset where the images that a log speaks of began."""
    return lineage(log.parent if log.name == LOG else log.with_name(log.name.removesuffix(f"-{_LOG_BESIDE}")))[-1]


def _is_review_log(path: Path) -> bool:
    """Another program's file may have the same name, as `code-review.jsonl` beside `code/` has."""
    with suppress(OSError), path.open("rb") as stream:
        return b'"retailkit-review"' in stream.read(4096)
    return False


def _enclosing_dataset(folder: Path) -> Path:
    """A class folder belongs to its dataset, and a subset of a split to that split."""
    for above in folder, *folder.parents:
        if above.match(_SOURCE_COPIES):
            return above
        stage, source = _made_by(above)
        is_dataset = stage not in (None, "split") and os.path.isfile(above / MANIFEST)
        if is_dataset or (stage == "split" and source):
            return above
    return folder


def _made_by(folder: Path) -> tuple[str | None, Path | None]:
    with suppress(FileError):  # another program's manifest, somewhere above
        return made_by(folder)
    return None, None
