"""Grades a dataset, splits it, and writes the result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, open_images
from retailkit.data.decisions import Decisions, review_log
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.measure.grade import Grade, grade, notes
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.parallel.map import Progress
from retailkit.split import retail71
from retailkit.split.assign import Assignment, assign
from retailkit.split.layouts import Placed, write_part
from retailkit.split.quotas import DEFAULT, FULL_CLASS, PARTS, Requested, shortfalls
from retailkit.split.report import REPORT, draw_report
from retailkit.split.state import Entry, State, read_state, write_state
from retailkit.store.paths import class_folder
from retailkit.store.results import unless_done
from retailkit.store.writer import open_output


@dataclass(frozen=True)
class SplitResult:
    """`counts` and each row of `classes` are by part: "train", "val", "test/easy" and so on. `removed` lists the images
    that left the split in this run, with the reason. A count that was asked for and not met is among the `problems`."""

    folder: Path
    counts: dict[str, int]
    classes: dict[str, dict[str, int]]
    removed: tuple[Problem, ...]
    warnings: tuple[str, ...]
    report: Path
    problems: tuple[Problem, ...]


def split_dataset(
    folder: StrPath,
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
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> SplitResult:
    """Split a labelled dataset into `out`, or add its new images to the split that is there.

    Counts are per class, and `test` is per difficulty. Counts, `protocol`, `layout` and `mixes` that are not given stay
    as they were in `out`. The Retail-71 layout also needs the clean photos, `source`, and the folder of levels,
    `synth`.
    """
    requested, root = Requested(train, val, test), Path(out)
    if min(count or 0 for count in requested) < 0:
        raise RetailkitError("the counts must be 0 or more")
    if protocol not in (None, "takes", "paper") or layout not in (None, "plain", "retail71"):
        raise RetailkitError("the protocol is takes or paper, and the layout plain or retail71")
    photos = tuple(None if path is None else Path(path) for path in (source, synth))
    options = _Options(requested, thirds, protocol, layout, tuple(mixes), photos[0], photos[1], seed)
    reads = [folder, review_log(Path(folder))]
    if layout == "retail71" or (root / "retail71").is_dir():
        reads += filter(None, photos)
    job = partial(_split, folder, root, options, workers, progress)
    return unless_done(job, SplitResult, options, reads, [root], again=partial(replace, removed=()))


class _Options(NamedTuple):
    requested: Requested
    thirds: bool
    protocol: str | None
    layout: str | None
    mixes: tuple[str, ...]
    source: Path | None
    synth: Path | None
    seed: int


def _split(
    folder: StrPath, root: Path, options: _Options, workers: int | None, progress: Progress | None
) -> SplitResult:
    dataset, requested = open_images(folder, packed=True), options.requested
    with open_output(root, "split", dataset.root, keep_outdated=True) as output:
        state = _open_state(root, options.protocol, options.layout, options.mixes)
        levels = retail71.open_levels(state.mixes, options.source, options.synth)
        measured, decisions = measure_images(dataset, workers=workers, progress=progress), Decisions(dataset.root)
        grades = grade(measured, decisions, options.thirds)
        if not any(item.label for item in grades):
            raise FileError(
                folder, "has no labelled image that can be read; put each product's images in a folder of its own"
            )
        before = [entry for entry in state.entries if entry.placed]
        result = assign(state, measured, grades, requested, options.seed)
        named = (*dataset.classes, *state.quotas, *(name for level in levels.values() for name in level.classes))
        state.classes = classes = list(merge_classes(state.classes, map(class_folder, named)))
        write_state(root, state)  # first, so that an interrupted run is finished to the same plan

        parts, problems = _parts(dataset, measured, grades, result), list(measured.problems)
        keep = {str(sample.hash) for sample in measured.samples}
        folders = {name: name for name in (*classes, *state.quotas)}
        for part in ("val",) if state.layout == "retail71" else PARTS:
            problems += write_part(root / part, parts[part], folders, keep, root)
        if state.layout == "retail71":
            held = [index for index, entry in result.present.items() if entry.placed and entry.subset != "train"]
            sources, barred = retail71.clear_sources(levels, measured, held, workers)
            problems += [*barred, *retail71.write_layout(output, parts, sources, state.mixes, classes, keep)]

        counted = Counter((entry.label, entry.part) for entry in state.entries if entry.placed)
        table = {name: {part: counted[name, part] for part in PARTS} for name in classes if name in result.quotas}
        missed, short = _shortfalls(result, grades, requested)
        problems += missed
        warnings = [*_warnings(state, result, grades, requested), *short]
        shown = [*warnings, *map(str, problems)]
        output.write(REPORT, draw_report(dataset.root, table, parts, grades, decisions.thresholds(), state, shown))
    removed = tuple(Problem(entry.file, entry.removed) for entry in before if entry.removed)
    counts = {part: len(parts[part]) for part in PARTS}
    return SplitResult(root, counts, table, removed, tuple(warnings), root / REPORT, tuple(problems))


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
        raise RetailkitError("--mix goes with --layout retail71")
    return state


def _parts(
    dataset: Dataset, measured: Measurements, grades: Sequence[Grade], result: Assignment
) -> dict[str, list[Placed]]:
    parts: dict[str, list[Placed]] = {part: [] for part in PARTS}
    for index, entry in result.present.items():
        if entry.placed:
            graded = grades[index].blur_px, entry.difficulty, entry.cut
            parts[entry.part].append(Placed(dataset.root, measured.samples[index], entry.label, "", *graded))
    return parts


def _warnings(state: State, result: Assignment, grades: Sequence[Grade], requested: Requested) -> Iterator[str]:
    if state.protocol == "paper":
        yield "drawn at random, as in the paper: a take may lie in several subsets, so test scores will be too high"
    if unlabelled := sum(item.label is None and not item.rejected for item in grades):
        yield f"{unlabelled:,} unlabelled images are left out; label them in `retailkit review`"
    if leaking := sum(str(entry.removed).startswith("leak") for entry in state.entries):
        yield f"{leaking:,} images are left out because they repeat a view or a take in another subset"
    small = [quota for quota in result.quotas.values() if quota.test < DEFAULT.test]
    if small and requested.test is None:
        sizes = " to ".join(map(str, sorted({min(q.test for q in small), max(q.test for q in small)})))
        yield (
            f"{len(small)} of {len(result.quotas)} classes have a smaller split, with {sizes} to test for each "
            f"difficulty. Below {FULL_CLASS} images, a class is split in the proportion "
            f"{DEFAULT.train}:{DEFAULT.val}:3×{DEFAULT.test}. Test sets then stay that size until you give --test"
        )
    yield from notes(grades)


def _shortfalls(result: Assignment, grades: Sequence[Grade], requested: Requested) -> tuple[list[Problem], list[str]]:
    """Each class's problems, where a count was asked for and not met; and its warnings."""
    problems, warnings = [], []
    present = {item.difficulty for item in grades}
    members: dict[str, list[Entry]] = {label: [] for label in result.quotas}
    for entry in result.present.values():
        members.get(entry.label, []).append(entry)
    for label, entries in members.items():
        if cut := [entry for entry in entries if entry.cut]:
            how = "in the order of its names" if all(entry.time is None for entry in cut) else "by time"
            cause = f"one take is cut {how}, with gaps, and lies in several subsets"
            warnings.append(f"{label}: {cause}. Its test figures will flatter; record more takes")
        for part, text, given in shortfalls(entries, result.quotas[label], requested):
            if given:
                problems.append(Problem(label, text))
            elif "/" not in part or part.partition("/")[2] in present:
                warnings.append(f"{label}: {text}")
    return problems, warnings
