"""`split_dataset`: grades a dataset, splits it, and writes the result."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from retailkit._core.paths import class_folder, resolves_inside, sibling_path
from retailkit._core.provenance import Provenance
from retailkit._core.types import Progress, StrPath
from retailkit.data.classes import class_folders
from retailkit.data.dataset import Dataset, DatasetLike, StageInput
from retailkit.data.layouts import manifest_fields
from retailkit.data.opening import dataset_notes, open_input, path_of, with_unselected
from retailkit.data.output import OutputFolder
from retailkit.data.results import cached_result
from retailkit.data.sample import PackedFields, Sample
from retailkit.detect.faces import open_face_detector
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.pages import save_page
from retailkit.labels.boxes import LabelSet
from retailkit.labels.frames import is_detection_set, labels_of
from retailkit.match.unmatched import waiting_notes
from retailkit.measure.duplicates import RepeatSearch
from retailkit.measure.grade import grade
from retailkit.measure.measurements import measure_images
from retailkit.measure.takes import group_keys, with_named_takes
from retailkit.privacy import Faces, ImageFile, find_faces
from retailkit.project.details import ProductDetails
from retailkit.project.inputs import IMAGES, WHOLE, dataset_input, dataset_paths, details_input, file_input
from retailkit.project.stages import Stage
from retailkit.split.assign import CropAssignment
from retailkit.split.designs import Designs, open_packshots, packshot_folder
from retailkit.split.frame_splitting import split_frames
from retailkit.split.layouts import (
    LEVELS,
    Parts,
    SplitWriter,
    datasets_in,
    in_class_folders,
    require_no_misplaced_images,
)
from retailkit.split.report import REPORT, Report, SplitResult
from retailkit.split.resuming import follow_products, open_state, update_classes
from retailkit.split.state import FRAMES, GONE, PARTS, REJECTED, SplitSettings, State, write_state

_RETIRED = "its product is retired"


def split_dataset(
    folder: DatasetLike,
    out: StrPath,
    *,
    train: int | None = None,
    val: int | None = None,
    test: int | None = None,
    thirds: bool = False,
    protocol: Literal["takes", "paper"] | None = None,
    layout: Literal["plain", "retail71", "frames"] | None = None,
    mixes: Sequence[str] = (),
    source: DatasetLike | None = None,
    synth: StrPath | None = None,
    products: Sequence[str] = (),
    keep_faces: bool = False,
    link: bool = False,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> SplitResult:
    """Split a labelled dataset, or add its new images to the split that is there. No image ever changes subset.

    Counts, `protocol`, `layout` and `mixes` that are not given stay as they were in `out`. For a detection set, the
    counts are of frames in all, and by default 15% each validate and test.

    Args:
        folder: The crops, or frames with label files. Those that a filter leaves out leave the split, and keep their
            subsets for a later run.
        out: Gets `train`, `val` and `test/<difficulty>`; or for frames, `train`, `val` and `test`.
        train: The number of training images for each class.
        val: The number of validation images for each class.
        test: The number of test images for each class and difficulty.
        thirds: Whether to make a third of each product's images easy, medium and hard, however sharp they are.
        protocol: "takes" keeps related images together. "paper" draws at random, and leaks.
        layout: "plain", "retail71", or "frames" for a detection set. The default is the first or the last, as fits.
        mixes: For the Retail-71 layout: the mixes of levels, such as "O+E+MP".
        source: For the Retail-71 layout: the clean photos.
        synth: For the Retail-71 layout: the folder of levels.
        products: Names that the report lists even where they have no crop, as from a project's product list.
        keep_faces: For the Retail-71 layout: whether to leave faces as they are. If not, they are obscured.
        link: For the plain layout: whether to make hard links instead of copies. Editing one edits the original too.
        seed: Decides everything that is random.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        The counts, what left the split, and warnings. A count that was given and not met is a problem.

    Raises:
        RetailkitError: No image has a label, an image in `out` was misplaced by hand, or `out` holds something else
            or is being written.

    Examples:
        >>> list(split_dataset("crops", "splits").counts)
        ['train', 'val', 'test/easy', 'test/medium', 'test/hard']
        >>> retailkit.split.audit_split("splits")
        []
    """
    if min(number or 0 for number in (train, val, test)) < 0:
        raise RetailkitError("the counts must be 0 or more")
    if protocol not in (None, "takes", "paper") or layout not in (None, "plain", "retail71", FRAMES):
        raise RetailkitError("the protocol is takes or paper, and the layout plain, retail71 or frames")
    root = Path(out)
    if resolves_inside(path_of(folder), root):
        raise FileError(root, f"would be written over the input {path_of(folder)}; choose another output folder")
    is_retail71 = layout == "retail71" or (root / "retail71").is_dir()
    source, synth = (source, Path(synth) if synth else None) if is_retail71 else (None, None)
    settings = SplitSettings(
        train, val, test, thirds, protocol, layout, list(mixes), source, synth, keep_faces, link, seed
    )
    reads = STAGE.paths_read(root, {"folder": folder})
    photo_folders = source, synth, packshot_folder(path_of(folder))
    reads += [path for photos in photo_folders if photos is not None for path in dataset_paths(path_of(photos))]
    job = partial(_split, folder, root, settings, list(products), workers, progress)
    if isinstance(source, Dataset):  # no file shows how it was filtered, so the result cannot be cached
        return job()
    arguments = settings, list(products)
    return cached_result(job, folder, SplitResult, arguments, reads, [root], repeated=partial(replace, removed=()))


STAGE = Stage(
    "split",
    split_dataset,
    "folder",
    inputs={"folder": (*WHOLE, "difficulties", "thresholds")},
    positional=("folder",),
    settings=("train", "val", "test", "thirds", "protocol", "layout", "source", "synth", "keep_faces", "seed"),
    follows=("products",),
    has_class_ids=True,
    words=lambda out, arguments: [word for mix in arguments.get("mixes", ()) for word in ("--mix", mix)],
)


def _split(
    folder: DatasetLike,
    root: Path,
    settings: SplitSettings,
    products: list[str],
    workers: int | None,
    progress: Progress | None,
) -> SplitResult:
    crops = open_input(folder, root, reviewed=False)
    is_handed_on = settings.layout == "retail71" or (root / "retail71").is_dir()
    labels = labels_of(crops)
    with OutputFolder(root, "split", crops.root, keep_outdated=True, handed_on=is_handed_on) as output:
        state = open_state(root, settings, FRAMES if is_detection_set(crops, labels) else "plain")
        if state.layout == FRAMES:
            record = _record(root, crops.reviewed(), labels, {}, replace(settings, layout=FRAMES), [])
            return split_frames(crops, labels, output, state, settings, record, workers, progress)
        is_retail71 = state.layout == "retail71"
        levels = {digit: _open_level(digit, settings, root) for digit in sorted(set("".join(state.mixes)))}
        detector = open_face_detector() if is_retail71 and not settings.keep_faces else None
        reviewed = crops.reviewed()
        record = _record(root, reviewed, labels, levels, settings, products)
        packshots = open_packshots(crops.root)
        if packshots is not None:
            record = replace(record, inputs=[*record.inputs, dataset_input(packshots, (*IMAGES, "names"), root)])

        merged = follow_products(state, crops)
        placed_before = [entry for entry in state.entries if entry.placed]
        retired = {sample.file for sample in reviewed.retired}
        split, problems = _assign(crops, retired, merged, packshots, state, settings, workers, progress)
        update_classes(state, root, crops, list(levels.values()))
        require_no_misplaced_images(root, split)
        record.save()
        write_state(root, state)  # first, so that an interrupted run is finished to the same plan

        parts, faces = _parts(crops, split), Faces()
        disposable = split.disposable()
        if is_retail71:
            sources = _clear_levels(levels, split, problems, workers)
            disposable |= {str(sample.hash) for level in levels.values() for sample in level.rejected}
            disposable |= {str(image.sample.hash) for images in sources.values() for image in images}
            if detector:
                pictures = [image for images in (*parts.values(), *sources.values()) for image in images]
                printed = [] if settings.source is None else [settings.source]
                faces = find_faces(crops.root, pictures, printed, detector, workers, progress)
            writer = SplitWriter(output, state.classes, disposable, faces=faces)
            problems += writer.write_retail71(parts, sources, state.mixes)
        else:
            named = {part: in_class_folders(images, class_folders(state.classes)) for part, images in parts.items()}
            problems += SplitWriter(output, state.classes, disposable, settings.link).write_plain(named, labels)

        report = Report(split, products)
        problems += report.problems()
        warnings = *report.warnings(), *faces.notes(), *dataset_notes(crops), *waiting_notes(crops.root)
        page = _save_report(output, report.page(crops, [*warnings, *map(str, problems)]), beside=is_retail71)
        replace(record, datasets=datasets_in(root)).finish(problems)
    counts = {part: len(images) for part, images in parts.items()}
    classes = {each.label: each.counts for each in report.products if each.wanted}
    removed = tuple(Problem(e.file, _RETIRED if e.file in retired else e.removed) for e in placed_before if e.removed)
    return SplitResult(root, counts, classes, removed, warnings, page, report.designs(), problems=tuple(problems))


def _record(
    root: Path,
    crops: StageInput,
    labels: LabelSet,
    levels: Mapping[str, StageInput],
    settings: SplitSettings,
    products: list[str],
) -> Provenance:
    source = None if settings.source is None else levels.get("0", path_of(settings.source))
    arguments = vars(settings) | {"folder": crops, "source": source} | ({"products": products} if products else {})
    further = [dataset_input(level, WHOLE, root) for level in levels.values()]
    further += [file_input(labels.root)] if labels.images else []
    return STAGE.record(root, arguments, further=[*further, *details_input(crops.root, crops.classes)])


def _open_level(digit: str, settings: SplitSettings, root: Path) -> StageInput:
    level = LEVELS[int(digit)]
    if level == "O":
        if settings.source is None:
            raise RetailkitError("the Retail-71 layout holds the clean photos too; give their folder as `source`")
        return open_input(settings.source, root)
    folder = (settings.synth or Path("synth")) / level
    if settings.synth is None or not folder.is_dir():
        remedy = f"run `retailkit synth --level {level}`, and give its output folder as `synth`"
        raise FileError(folder, f"is needed for a mix, and is not there; {remedy}")
    return open_input(folder, root)


def _assign(
    crops: StageInput,
    retired: set[str],
    merged: set[str] | None,
    packshots: Dataset | None,
    state: State,
    settings: SplitSettings,
    workers: int | None,
    progress: Progress | None,
) -> tuple[CropAssignment, list[Problem]]:
    """Also returns the crops that cannot be read. Those that a filter leaves out, or that are `retired`, are measured
    too, since they show what belongs together, and what must not be trained on."""
    whole = with_unselected(crops, _still_there(crops.root, state)) if crops.is_selection else crops
    unselected = {sample.file for sample in whole} - {sample.file for sample in crops} | retired
    measured = with_named_takes(measure_images(whole, workers=workers, progress=progress))
    grades = grade(measured, crops.decisions, settings.thirds)
    if not any(item.label and item.file not in unselected for item in grades):
        remedy = "put each product's images in a folder of its own"
        raise FileError(path_of(crops), f"has no labelled image that can be read; {remedy}")
    designs = Designs(packshots, crops, workers) if packshots else None
    photos = measure_images(packshots, workers=workers, progress=progress) if packshots else None
    split = CropAssignment(state, settings, measured, grades, unselected, designs, photos, merged)
    for entry in state.entries:  # `match` leaves a rejected crop out of its output
        if entry.removed == GONE and crops.decisions.of(Sample(entry.file, hash=entry.hash)).rejected:
            entry.removed = REJECTED
    return split, [problem for problem in measured.problems if problem.file not in unselected]


def _still_there(root: Path, state: State) -> Iterator[Sample]:
    """The images of earlier runs."""
    fields = manifest_fields(root) if state.entries else {}
    there = (entry for entry in state.entries if (root / entry.file).is_file())
    yield from (Sample(entry.file, entry.label, fields=fields.get(entry.file, {})) for entry in there)


def _parts(crops: Dataset, split: CropAssignment) -> Parts:
    """The crops of each part, with the label and fields of their manifest lines."""
    parts: dict[str, list[ImageFile]] = {part: [] for part in PARTS}
    details = ProductDetails(crops.root, crops)
    redesigned = {label for label, _ in split.later_designs}
    for index, entry in split.present.items():
        if entry.placed:
            sample = split.measured.samples[index]
            sample = details.added_to(replace(sample, fields=dict(sample.fields)), entry.label)
            fields = {**sample.fields, "blur_px": split.grades[index].blur_px, "difficulty": entry.difficulty}
            fields |= {"cut": True} if entry.cut else {}
            fields |= {"design": entry.design} if entry.design and entry.label in redesigned else {}
            listed = Sample(sample.file, entry.label, sample.hash, PackedFields(fields))
            parts[entry.part].append(ImageFile(crops.path(sample), listed))
    return parts


def _clear_levels(
    levels: Mapping[str, Dataset], split: CropAssignment, problems: list[Problem], workers: int | None
) -> Parts:
    """Each level's labelled images, less those that are, or were made from, a held-out view, which are `problems`."""
    held_out = [index for index, entry in split.guarded().items() if entry.subset != "train"]
    barred = {key for index in held_out for key in group_keys(split.measured.samples[index])}
    cleared: dict[str, list[ImageFile]] = {digit: [] for digit in levels}
    for digit, level in levels.items():
        samples, prefix = list(level), f"{LEVELS[int(digit)]}_"
        if digit == "0":
            photos = measure_images(level, workers=workers, blur=False)
            samples, prefix = photos.samples, ""
            problems += photos.problems
            among = [len(samples) + index for index in held_out]
            pairs = RepeatSearch(photos + split.measured).pairs(range(len(samples)), among, lambda *_: False)
            barred |= {str(samples[index].hash) for index, *_ in pairs}
        for sample in samples:
            if not barred.isdisjoint(group_keys(sample)):
                problems.append(Problem(str(level.path(sample)), "shows a held-out view, so it is left out of train/"))
            elif sample.label is not None:
                folder, name = posixpath.split(sample.file)
                listed = replace(sample, file=posixpath.join(folder, prefix + name), label=class_folder(sample.label))
                cleared[digit].append(ImageFile(level.path(sample), listed))
    return cleared


def _save_report(output: OutputFolder, page: bytes, beside: bool) -> Path:
    """It lies `beside` a split that is handed on, because it shows the crops as they were taken."""
    if not beside:
        output.write(REPORT, page)
        return output.root / REPORT
    output.remove(REPORT)
    place = sibling_path(output.root, "report")
    return save_page(page, place.parent, place.name)
