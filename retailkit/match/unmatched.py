"""The crops that matching left, and moving those that review has labelled in among the matched ones."""

import posixpath
from dataclasses import replace
from pathlib import Path

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset
from retailkit.data.manifest import MANIFEST, made_by, read_header
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter, stage_copy
from retailkit.errors import Problem, count
from retailkit.store.paths import class_folder, free_name, sibling_path

_STAGE, _SUFFIX = "match", "-unmatched"


def match_folders(folder: Path) -> tuple[Path, Path] | None:
    """The matched and the unmatched folder, where this is either of them."""
    resolved = folder.resolve()
    matched = resolved.with_name(resolved.name.removesuffix(_SUFFIX) or "_") if resolved.name else resolved
    pair = matched, sibling_path(matched, _SUFFIX[1:])
    return pair if all(made_by(each)[0] == _STAGE for each in pair) else None


def catalogue_of(folder: Path) -> Path | None:
    """The packshots that a folder's images were matched against."""
    if (pair := match_folders(folder)) is None:
        return None
    return found if (found := pair[0] / read_header(pair[0] / MANIFEST)["catalogue"]).exists() else None


def _labelled(unmatched: Path) -> list[Sample]:
    return [sample for sample in Dataset.open(unmatched) if sample.review.label and sample.origin]


def waiting_notes(folder: Path) -> list[str]:
    """For a job that reads the matched folder."""
    if (pair := match_folders(folder)) and pair[0] == folder.resolve() and (waiting := _labelled(pair[1])):
        cause = f"were labelled in review, and are still in {pair[1].name}"
        return [f"{count(len(waiting), 'crop')} {cause}; match again, or start and stop `retailkit review`"]
    return []


def move_labelled(matched: Path, unmatched: Path) -> list[Problem]:
    """As matching again would. Each crop is listed in its new place before it leaves the old, so a kill loses none."""
    if not (waiting := _labelled(unmatched)):
        return []
    with DatasetWriter(matched, _STAGE) as new, DatasetWriter(unmatched, _STAGE) as old:
        new.describe(new.about, merge_classes(new.classes, (class_folder(str(sample.label)) for sample in waiting)))
        arrived, problems = {sample.origin for sample in new.samples()}, list[Problem]()
        for sample in waiting:
            stem, suffix = posixpath.splitext(posixpath.basename(sample.file))
            path = free_name(matched / class_folder(str(sample.label)), stem, suffix, lambda _: False)
            fields = {**sample.fields, "labelled_by": "review", "confidence": 1.0}
            line = replace(sample, file=path.relative_to(matched).as_posix(), fields=fields)
            refused = (
                [] if sample.origin in arrived else new.commit([stage_copy(new.root, line, unmatched / sample.file)])
            )
            problems += refused
            if not refused:
                old.remove(sample.file)
    return problems
