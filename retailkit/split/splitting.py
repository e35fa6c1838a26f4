"""Grades a dataset, splits it, and writes the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from retailkit._core.paths import class_folder, sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.data.dataset import Dataset, DatasetLike, StageInput, dataset_notes, open_input, path_of
from retailkit.data.layouts import manifest_fields
from retailkit.data.output import OutputFolder
from retailkit.data.results import DatasetResult, cached_result
from retailkit.data.sample import Sample
from retailkit.detect.faces import open_face_detector
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.pages import save_page
from retailkit.match.unmatched import waiting_notes
from retailkit.measure.grade import Grade, grade
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.measure.takes import with_named_takes
from retailkit.privacy.faces import Faces, Picture, find_faces
from retailkit.project.class_ids import number_classes
from retailkit.project.details import ProductDetails
from retailkit.project.inputs import WHOLE, dataset_input, dataset_paths, details_input
from retailkit.project.stages import Stage
from retailkit.split import retail71
from retailkit.split.assign import Assignment, assign
from retailkit.split.audit import require_no_misplaced_images
from retailkit.split.layouts import Placed, carry_label_files, datasets_in, named, write_part
from retailkit.split.report import REPORT, draw_report, product_warnings, split_problems, split_warnings, standings
from retailkit.split.state import GONE, PARTS, REJECTED, Requested, State, read_state, write_state


@dataclass(frozen=True)
class SplitResult(DatasetResult):
    """`counts` and each row of `classes` are by part: "train", "val", "test/easy" and so on. `removed` lists the images
    that left the split in this run, with the reason. A count that was asked for and not met is among the `problems`."""

    counts: dict[str, int]
    classes: dict[str, dict[str, int]]
    removed: tuple[Problem, ...]
    warnings: tuple[str, ...]
    report: Path


def split_dataset(
    folder: DatasetLike,
    out: StrPath,
    *,
    train: int | None = None,
    val: int | None = None,
    test: int | None = None,
    thirds: bool = False,
    protocol: Literal["takes", "paper"] | None = None,
    layout: Literal["plain", "retail71"] | None = None,
    mixes: Sequence[str] = (),
    source: StrPath | None = None,
    synth: StrPath | None = None,
    products: Sequence[str] = (),
    keep_faces: bool = False,
    link: bool = False,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> SplitResult:
    """Split a labelled dataset, or add its new images to the split that is there. No image ever changes subset.

    Counts, `protocol`, `layout` and `mixes` that are not given stay as they were in `out`.

    Args:
        folder: The crops.
        out: Gets `train`, `val` and `test/<difficulty>`.
        train: The number of training images for each class.
        val: The number of validation images for each class.
        test: The number of test images for each class and difficulty.
        thirds: Whether to make a third of each product's images easy, medium and hard, however sharp they are.
        protocol: "takes" keeps related images together. "paper" draws at random, and leaks.
        layout: "plain" or "retail71".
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
    if protocol not in (None, "takes", "paper") or layout not in (None, "plain", "retail71"):
        raise RetailkitError("the protocol is takes or paper, and the layout plain or retail71")
    root = Path(out)
    given: dict[str, Any] = {"folder": path_of(folder), "train": train, "val": val, "test": test, "thirds": thirds}
    given |= {"protocol": protocol, "layout": layout, "mixes": list(mixes), "seed": seed}
    given |= {"products": list(products)} if products else {}
    given |= {"link": True} if link else {}
    given |= {"keep_faces": True} if keep_faces else {}
    reads = STAGE.paths_read(root, given)
    if layout == "retail71" or (root / "retail71").is_dir():
        given |= {"source": source and Path(source), "synth": synth and Path(synth)}
        reads += [path for photos in (source, synth) if photos for path in dataset_paths(photos)]
    job = partial(_split, folder, root, given, workers, progress)
    return cached_result(job, folder, SplitResult, given, reads, [root], repeated=partial(replace, removed=()))


STAGE = Stage(
    "split",
    split_dataset,
    "folder",
    inputs={"folder": (*WHOLE, "difficulties", "thresholds")},
    positional=("folder",),
    settings=("train", "val", "test", "thirds", "protocol", "layout", "source", "synth", "keep_faces", "seed"),
    follows=("products",),
    has_class_ids=True,
    words=retail71.mix_words,
)


def _split(
    source: DatasetLike, root: Path, given: dict[str, Any], workers: int | None, progress: Progress | None
) -> SplitResult:
    """`given` has the arguments of `split_dataset`."""
    folder, requested = given["folder"], Requested(given["train"], given["val"], given["test"])
    dataset = open_input(source, root, reviewed=False)
    decisions = dataset.decisions
    is_retail71 = "source" in given
    with OutputFolder(root, "split", dataset.root, keep_outdated=True, handed_on=is_retail71) as output:
        state = _open_state(root, given["protocol"], given["layout"], given["mixes"])
        levels = retail71.open_levels(state.mixes, given.get("source"), given.get("synth"), root)
        detector = open_face_detector() if state.layout == "retail71" and not given.get("keep_faces") else None
        reviewed = dataset.reviewed()
        further = [dataset_input(level.root, WHOLE, root) for level in levels.values()]
        further += details_input(dataset.root, reviewed.classes)
        record = STAGE.record(root, given | {"folder": reviewed}, further=further)
        others = _unselected(dataset, state)
        whole = replace(dataset, samples=tuple(sorted([*dataset, *others], key=lambda sample: sample.file)))
        measured = with_named_takes(measure_images(whole if others else dataset, workers=workers, progress=progress))
        grades = grade(measured, decisions, given["thirds"])
        if not any(item.label for item in grades):
            raise FileError(
                folder, "has no labelled image that can be read; put each product's images in a folder of its own"
            )
        before = [entry for entry in state.entries if entry.placed]
        result = assign(state, measured, grades, requested, given["seed"], {sample.file for sample in others})
        classes = _update_classes(state, root, [dataset, *levels.values()])
        for entry in state.entries:  # `match` leaves a rejected crop out of its output
            if entry.removed == GONE and decisions.of(Sample(entry.file, hash=entry.hash)).rejected:
                entry.removed = REJECTED
        placed = {index: entry for index, entry in result.present.items() if entry.is_guarded}
        require_no_misplaced_images(root, state, measured, placed)
        record.save()
        write_state(root, state)  # first, so that an interrupted run is finished to the same plan

        parts, problems = _parts(dataset, measured, grades, result), list(measured.problems)
        keep = {str(sample.hash) for sample in measured.samples} | {
            e.hash for e in state.entries if e.removed == REJECTED
        }
        keep |= {str(sample.hash) for level in levels.values() for sample in level.rejected}
        notes: list[str] = []
        if state.layout == "retail71":
            held = [index for index, entry in placed.items() if entry.subset != "train"]
            sources, barred = retail71.clear_sources(levels, measured, held, workers)
            images = [image for group in (*parts.values(), *sources.values()) for image in group]
            pictures = [
                Picture(image.original.absolute(), replace(image.sample, label=image.label)) for image in images
            ]
            packshots = [given["source"]] if given.get("source") else []
            faces = find_faces(dataset.root, pictures, packshots, detector, workers, progress) if detector else Faces()
            notes += faces.notes()
            problems += [*barred, *retail71.write_layout(output, parts, sources, state.mixes, classes, keep, faces)]
        else:
            folders = {name: name for name in (*classes, *state.quotas)}
            for part in PARTS:
                problems += write_part(root / part, parts[part], folders, keep, root, link=given.get("link", False))
            files = ((part, *pair) for part in PARTS for pair in named(parts[part], folders, flat_jpegs=False))
            originals = {f"{part}/{file}": image.sample.file for part, file, image in files}
            problems += carry_label_files(dataset.root, originals, output)

        products = standings(state, result, given.get("products", ()), requested)
        table = {each.label: {part: each.counts[part] for part in PARTS} for each in products if each.quota}
        problems += split_problems(products, result)
        warnings = [*split_warnings(state, result, grades, requested), *product_warnings(products, result, grades)]
        warnings += [*notes, *dataset_notes(dataset), *waiting_notes(dataset.root)]
        shown = [*warnings, *map(str, problems)]
        page = draw_report(dataset.root, products, parts, grades, decisions.thresholds(), state, shown)
        if state.layout == "retail71":  # the folder is handed on, and the report shows the crops as they were taken
            output.remove(REPORT)
            beside = sibling_path(root, "report")
            report = save_page(page, beside.parent, beside.name)
        else:
            output.write(REPORT, page)
            report = root / REPORT
        replace(record, datasets=datasets_in(root)).finish(problems)
    removed = tuple(Problem(entry.file, entry.removed) for entry in before if entry.removed)
    counts = {part: len(parts[part]) for part in PARTS}
    return SplitResult(root, counts, table, removed, tuple(warnings), report, problems=tuple(problems))


def _unselected(dataset: StageInput, state: State) -> list[Sample]:
    """The images that a selection leaves out. They show what belongs together, and what must not be trained on."""
    if not dataset.is_selection:
        return []
    whole: DatasetLike | None = dataset.opened_from
    if whole is None:  # a program put it together, so only the split knows of other images
        there = {entry.file: entry.label for entry in state.entries if (dataset.root / entry.file).is_file()}
        fields = manifest_fields(dataset.root) if there else {}
        whole = Dataset(
            dataset.root, tuple(Sample(f, label, None, fields.get(f, {})) for f, label in there.items()), ()
        )
    selected = {sample.file for sample in dataset}
    return [sample for sample in open_input(whole, reviewed=False, required=False) if sample.file not in selected]


def _update_classes(state: State, root: Path, datasets: Sequence[Dataset]) -> list[str]:
    """`datasets` are the crops and any levels. A class that has lost its id loses its quota too."""
    labels = {entry.label for entry in state.entries}
    listed = [class_folder(name) for dataset in datasets for name in dataset.classes]
    listed += [label for label in state.quotas if label in labels]
    used = labels | {class_folder(sample.label) for level in datasets[1:] for sample in level if sample.label}
    state.classes = list(number_classes(root, datasets[0].root, listed, used, earlier=state.classes))
    state.quotas = {label: quota for label, quota in state.quotas.items() if label in state.classes}
    return state.classes


def _open_state(root: Path, protocol: str | None, layout: str | None, mixes: Sequence[str]) -> State:
    state = read_state(root)
    if state is None:
        if taken := [
            name
            for name in ("train", "val", "test", "retail71")
            if (root / name).is_dir() and any((root / name).iterdir())
        ]:
            raise FileError(
                root / taken[0], "holds files of which this split has no record; choose another output folder"
            )
        state = State(protocol or "takes", layout or "plain")
    for what, given, fixed in ("protocol", protocol, state.protocol), ("layout", layout, state.layout):
        if given not in (None, fixed):
            raise FileError(root, f"is a split with the {what} {fixed}, and is frozen; choose another output folder")
    if state.layout == "retail71":
        state.mixes = sorted({*state.mixes, *map(retail71.digits, mixes)}) or ["0"]
    elif mixes:
        raise RetailkitError("`mixes` goes with `layout='retail71'`")
    return state


def _parts(
    dataset: Dataset, measured: Measurements, grades: Sequence[Grade], result: Assignment
) -> dict[str, list[Placed]]:
    parts: dict[str, list[Placed]] = {part: [] for part in PARTS}
    details = ProductDetails(dataset.root, dataset)
    for index, entry in result.present.items():
        if entry.placed:
            graded = grades[index].blur_px, entry.difficulty, entry.cut
            sample = details.added_to(measured.samples[index], entry.label)
            parts[entry.part].append(Placed(dataset.root, sample, entry.label, "", *graded))
    return parts
