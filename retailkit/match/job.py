"""`match_images`: labels a folder of images from a catalogue."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, open_images, open_packshots
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter, require_same_source, require_separate, stage_link
from retailkit.errors import Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.labels.boxes import LabelFormat
from retailkit.labels.listed_boxes import write_listed_boxes
from retailkit.labels.reading import require_format
from retailkit.match.catalogue import Catalogue
from retailkit.match.findings import find_all
from retailkit.match.propagation import propagate_along_tracks
from retailkit.match.scoring import SearchedImage, score_images
from retailkit.measure.groups import track_of
from retailkit.parallel.map import Progress, choose_workers
from retailkit.report.sheet import save_dataset_sheet
from retailkit.store.hashing import file_hash
from retailkit.store.paths import folder_name, relative_path, sibling_path

_BATCH = 200
# What capture calls `box` and `confidence` is about the camera's frame.
_RENAMED = {"box": "frame_box", "confidence": "frame_confidence"}


@dataclass(frozen=True)
class MatchedImage:
    """`label` is None where matching abstains. `by` is "match", or "track" for a label from other crops of the track,
    which has no `box`."""

    file: str
    label: str | None
    confidence: float
    box: tuple[int, int, int, int] | None
    by: str | None


@dataclass(frozen=True)
class MatchResult:
    """`unmatched` is the folder of images with no label. `unseen` are the products that were found in no image."""

    folder: Path
    unmatched: Path
    sheet: Path | None
    images: tuple[MatchedImage, ...]
    unseen: tuple[str, ...]
    problems: tuple[Problem, ...]


def match_images(
    catalogue: StrPath,
    images: StrPath,
    out: StrPath,
    *,
    min_confidence: float = 0.5,
    labels: StrPath | None = None,
    to: LabelFormat = "voc",
    classes: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> MatchResult:
    """Write the images that show a catalogue product to `out/<product>/`, and the rest to `<out>-unmatched/`.

    `catalogue` has a folder of packshots per product, or one file named for each. The images' own folder names play no
    part. `labels` is a folder that gets the boxes as labelImg files, in the format `to`. `classes` fixes the first ids.
    `scheduler` is the address of a Dask cluster to work on.
    """
    if not 0 < min_confidence <= 1:
        raise RetailkitError(f"the least confidence is a number above 0, up to 1, not {min_confidence}")
    require_format(to)
    pool = choose_workers(workers, scheduler, catalogue, images)
    root, rest = Path(out), sibling_path(Path(out), "unmatched")
    for given in catalogue, images:
        require_separate(Path(given), root)
        require_separate(Path(given), rest)
    packshots, dataset = open_packshots(catalogue), open_images(images)
    with ExitStack() as stack:
        writers = [stack.enter_context(DatasetWriter(folder, "match")) for folder in (root, rest)]
        for writer in writers:
            require_same_source(writer, dataset.root)
            source = relative_path(dataset.root, writer.root)
            known = merge_classes(classes, writer.classes, packshots.classes) if writer.root == root else ()
            writer.describe({"source": source, "catalogue": relative_path(packshots.root, writer.root)}, known)

        prepared = Catalogue.read(packshots, pool, progress)
        problems, samples, seen = list(prepared.problems), [], []
        paths = [dataset.path(sample).absolute() for sample in dataset]
        for sample, path, found in zip(dataset, paths, find_all(prepared, paths, root, pool, progress), strict=True):
            if isinstance(found, Problem):
                problems.append(replace(found, file=sample.file))
            else:
                samples.append(replace(sample, hash=found.hash))
                seen.append(SearchedImage(path, found, track_of(sample)))
        matches = propagate_along_tracks(
            score_images(prepared, seen, pool, progress), [s.track for s in seen], min_confidence
        )
        matched = [
            MatchedImage(sample.file, *match)
            if match.confidence >= min_confidence
            else MatchedImage(sample.file, None, match.confidence, None, None)
            for sample, match in zip(samples, matches, strict=True)
        ]
        lines = _lines(samples, matched)
        for writer in writers:
            problems += _store(writer, dataset, [s for s in lines if (s.label is not None) == (writer.root == root)])
    if labels is not None:
        problems += write_listed_boxes([root], Path(labels), to)
    found_names = {image.label for image in matched}
    unseen = tuple(name for name in packshots.classes if name not in found_names)
    return MatchResult(
        root, rest, save_dataset_sheet(root, writers[0].files()), tuple(matched), unseen, tuple(problems)
    )


def _lines(samples: Sequence[Sample], matched: Sequence[MatchedImage]) -> list[Sample]:
    """Each image as the output lists it. Files keep their names; those that share one get a number."""
    lines, taken, numbers = [], set(), Counter[str]()
    for sample, image in zip(samples, matched, strict=True):
        file = posixpath.join(folder_name(image.label) if image.label else "", posixpath.basename(sample.file))
        stem, suffix = posixpath.splitext(file)
        while file.casefold() in taken:
            numbers[stem] += 1
            file = f"{stem}~{numbers[stem] + 1}{suffix}"
        taken.add(file.casefold())
        renamed = {} if "labelled_by" in sample.fields else _RENAMED
        fields = {renamed.get(key, key): value for key, value in sample.fields.items()}
        # A synthetic image stays tied to the photo that it was made from.
        fields |= {"origin": sample.file, "origin_hash": sample.fields.get("origin_hash", sample.hash)}
        fields |= {"labelled_by": image.by, "confidence": image.confidence, "box": image.box}
        lines.append(Sample(file, image.label, sample.hash, fields))
    return lines


def _store(writer: DatasetWriter, dataset: Dataset, lines: Sequence[Sample]) -> list[Problem]:
    wanted = {sample.file for sample in lines}
    cause = "is no longer matched so, but was edited, so it stays; move it away"
    problems = [
        Problem(str(writer.root / f), cause) for f in writer.files() if f not in wanted and not writer.remove(f)
    ]
    stale = [s for s in lines if writer.line(s.file) != s.to_line() or file_hash(writer.root / s.file) != s.hash]
    for start in range(0, len(stale), _BATCH):
        batch = stale[start : start + _BATCH]
        problems += writer.commit([stage_link(writer.root, s, dataset.root / s.fields["origin"]) for s in batch])
    return problems
