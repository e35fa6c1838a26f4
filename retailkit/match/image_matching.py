"""`match_images`: labels a folder of images from a catalogue."""

import itertools
import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retailkit._core.hashing import file_hash
from retailkit._core.parallel import choose_workers
from retailkit._core.paths import folder_name, relative_path, sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.opening import as_catalogue, open_input, path_of
from retailkit.data.results import DatasetResult
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter, copy_all, remove_all, require_same_source, require_separate
from retailkit.errors import Problem, RetailkitError
from retailkit.imaging.sheets import save_dataset_sheet
from retailkit.labels.boxes import LabelFormat
from retailkit.labels.convert import write_listed_boxes
from retailkit.labels.formats import WRITTEN_FORMATS, label_format
from retailkit.match.scoring import Match, find_matches
from retailkit.match.search import Catalogue
from retailkit.project.class_ids import number_classes
from retailkit.project.details import ProductDetails
from retailkit.project.inputs import LABELLED, details_input
from retailkit.project.stages import Stage
from retailkit.video.votes import vote_on_labels, voters

# What capture calls `box` and `confidence` is about the camera's frame.
_RENAMED = {"box": "frame_box", "confidence": "frame_confidence"}
_MIN_SUPPORT = 0.9  # the confidences of a track's matches must add up to this, for its other crops to follow
_MAJORITY = 0.8  # and this fraction of that sum must be for one product


@dataclass(frozen=True)
class MatchedImage:
    """`label` is None where matching abstains. `by` is "match", "review", or "track" for a label from other crops of
    the track, which has no `box`.
    """

    file: str
    label: str | None
    confidence: float
    box: tuple[int, int, int, int] | None
    by: str | None


@dataclass(frozen=True)
class MatchResult(DatasetResult):
    """`unmatched` is the folder of images with no label. `unseen` are the products that were found in no image."""

    unmatched: Path
    sheet: Path | None
    images: tuple[MatchedImage, ...]
    unseen: tuple[str, ...]


def match_images(
    catalogue: DatasetLike,
    images: DatasetLike,
    out: StrPath,
    *,
    min_confidence: float = 0.5,
    labels: StrPath | None = None,
    to: LabelFormat = "voc",
    classes: Sequence[str] = (),
    link: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> MatchResult:
    """Label images by finding a catalogue's packshots in them.

    The images' own folder names play no part. Labels from review override matches, and rejected images are left out.

    Args:
        catalogue: A folder of packshots for each product, or one file named for each.
        images: Crops or photos. Like the catalogue, they are a dataset, a filtered one, or a path.
        out: Gets the labelled images as `<product>/`. The rest go to `<out>-unmatched`.
        min_confidence: Below this confidence an image gets no label.
        labels: A folder that gets the boxes as label files, beside copies of the images.
        to: The label format: "voc", "yolo", "createml" or "coco".
        classes: Class names that are to have the first ids, as from a project's product list.
        link: Whether to make hard links instead of copies. Editing such an image edits the original too.
        workers: The number of processes. The default is one for each core.
        scheduler: The address of a Dask cluster to work on instead.
        progress: Receives the number of items done, and their total.

    Returns:
        Each image's label, confidence and box, and the products that were never found. Its `dataset` has the
        labelled images.

    Raises:
        RetailkitError: No packshot can be matched, there are no images, or `out` holds something else or is being
            written.

    Examples:
        >>> {image.label for image in match_images("catalogue", "photos/tea", "matched").images}
        {'tea'}
    """
    if not 0 < min_confidence <= 1:
        raise RetailkitError(f"the minimum confidence is a number above 0, up to 1, not {min_confidence}")
    label_format(to, WRITTEN_FORMATS)
    classes = [classes] if isinstance(classes, str) else classes
    pool = choose_workers(workers, scheduler, path_of(catalogue), path_of(images))
    root, rest = Path(out), sibling_path(Path(out), "unmatched")
    for given, folder in itertools.product((catalogue, images), (root, rest)):
        require_separate(path_of(given), folder)
    given_packshots = open_input(catalogue)
    packshots, dataset = as_catalogue(given_packshots), open_input(images, root)
    arguments: dict[str, Any] = {"catalogue": given_packshots, "images": dataset, "classes": list(classes)}
    arguments["min_confidence"] = min_confidence
    arguments |= {"link": True} if link else {}
    reviewed_labels = sorted({sample.review.label for sample in dataset if sample.review.label})
    listed = merge_classes(packshots.classes, reviewed_labels)
    record = STAGE.record(root, arguments, further=details_input(packshots.root, listed))
    with ExitStack() as stack:
        writers = [stack.enter_context(DatasetWriter(folder, "match")) for folder in (root, rest)]
        for writer in writers:
            require_same_source(writer, dataset.root)
        record.save()
        used = [*(sample.label for sample in packshots), *reviewed_labels]
        ids = number_classes(root, packshots.root, listed, used, earlier=writers[0].classes, first=classes)
        for writer, known in zip(writers, (ids, ()), strict=True):
            source = relative_path(dataset.root, writer.root)
            writer.describe({"source": source, "catalogue": relative_path(packshots.root, writer.root)}, known)

        matches, problems = find_matches(Catalogue.read(packshots, pool, progress), dataset, pool, progress)
        samples = [sample for sample in dataset if sample.file in matches]
        matches |= _along_tracks(samples, matches, min_confidence)
        matched = [_decide(sample, matches[sample.file], min_confidence) for sample in samples]
        details = ProductDetails(packshots.root, packshots)
        lines = [details.added_to(line) for line in _lines(samples, matched, matches)]
        for writer in writers:
            own = [line for line in lines if (line.label is not None) == (writer.root == root)]
            problems += _store(writer, dataset, own, link)
        record.finish(problems)
    if labels is not None:
        problems += write_listed_boxes([root], Path(labels), to).problems
    found_names = {image.label for image in matched}
    sought = {sample.label for sample in packshots} if given_packshots.is_selection else set(packshots.classes)
    unseen = tuple(name for name in packshots.classes if name in sought - found_names)
    sheet = save_dataset_sheet(root, writers[0].files())
    return MatchResult(root, rest, sheet, tuple(matched), unseen, problems=tuple(problems))


STAGE = Stage(
    "match",
    match_images,
    "dataset",
    inputs={"catalogue": (*LABELLED, "names"), "images": ("images", "names", "fields", "reviewed labels")},
    positional=("catalogue", "images"),
    settings=("min_confidence",),
    follows=("classes",),
    has_class_ids=True,
    beside=("unmatched",),
)


def _along_tracks(samples: Sequence[Sample], matches: dict[str, Match], min_confidence: float) -> dict[str, Match]:
    """A track whose sure matches agree gives their product to its other crops. One whose matches disagree may have
    jumped between two products, and gives nothing."""
    changed = {}
    for track in voters(samples, "track"):
        crops = {samples[index].file: matches[samples[index].file] for index in track}
        sure = {file: match for file, match in crops.items() if match.confidence >= min_confidence}
        if not sure:
            continue
        product, fraction = vote_on_labels([(str(match.product), match.confidence) for match in sure.values()])
        agreeing = {file: match.confidence for file, match in sure.items() if match.product == product}
        if sum(agreeing.values()) >= _MIN_SUPPORT and fraction >= _MAJORITY:
            confidence = round(fraction * max(agreeing.values()), 4)
            for file in crops.keys() - agreeing.keys():
                changed[file] = Match(product, confidence, None, crops[file].guesses, "track")
    return changed


def _decide(sample: Sample, match: Match, min_confidence: float) -> MatchedImage:
    """A label from review overrides the match."""
    label = sample.review.label
    if label:
        return MatchedImage(sample.file, label, 1.0, match.box if match.product == label else None, "review")
    if match.confidence >= min_confidence:
        return MatchedImage(sample.file, match.product, match.confidence, match.box, match.by)
    return MatchedImage(sample.file, None, match.confidence, None, None)


def _lines(samples: Sequence[Sample], matched: Sequence[MatchedImage], matches: dict[str, Match]) -> list[Sample]:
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
        fields = {renamed.get(key, key): value for key, value in sample.relabelled(image.label).fields.items()}
        # A synthetic image stays tied to the photo that it was made from.
        fields |= {"origin": sample.file, "origin_hash": sample.origin_hash or sample.hash}
        fields |= {"labelled_by": image.by, "confidence": image.confidence, "box": image.box}
        fields["guesses"] = list(matches[sample.file].guesses)
        lines.append(Sample(file, image.label, sample.hash, fields))
    return lines


def _store(writer: DatasetWriter, dataset: Dataset, lines: Sequence[Sample], link: bool) -> list[Problem]:
    leaving = sorted(set(writer.files()) - {sample.file for sample in lines})
    present = {sample.hash for sample in (*dataset, *dataset.rejected)} - {None}
    for file in leaving:  # an image that was edited in place has changed here too, if this is a hard link
        if file_hash(writer.root / file) in present:
            (writer.root / file).unlink()
    problems = remove_all(writer, leaving)
    stale = (s for s in lines if writer.line(s.file) != s.to_line() or file_hash(writer.root / s.file) != s.hash)
    return [*problems, *copy_all(writer, ((sample, dataset.root / str(sample.origin)) for sample in stale), link=link)]
