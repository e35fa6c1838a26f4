"""What a project holds, what in it is outdated, and what to do next."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, open_packed
from retailkit.data.decisions import Decisions
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.errors import FileError, Problem, count, first_few
from retailkit.files import StrPath
from retailkit.measure.groups import take_of
from retailkit.project.project import Project
from retailkit.project.runs import CALIBRATION, MODEL, RUN, read_run, read_seen
from retailkit.split.assign import GONE, REJECTED
from retailkit.split.state import read_state
from retailkit.store.hashing import file_hash
from retailkit.store.paths import class_folder, free_name, name_key, relative_path

_LEAST_TAKES = 3


@dataclass(frozen=True)
class StatusPart:
    """A file or folder of the project. `outdated` says why it is, and `next` is what it needs, if anything."""

    name: str
    holds: str
    outdated: str | None = None
    next: str | None = None


@dataclass(frozen=True)
class StatusResult:
    """`parts` are in the order of the work, and `next` is what the first of them needs."""

    folder: Path
    parts: tuple[StatusPart, ...]
    next: str | None
    problems: tuple[Problem, ...]


def project_status(folder: StrPath = ".") -> StatusResult:
    """Describe the project that a folder lies in. It writes nothing, and decodes no image: `check_dataset` does."""
    project = Project.find(folder) if Path(folder).is_dir() else None
    if project is None:
        raise FileError(Path(folder).resolve(), "is in no project; start one with `retailkit init`")
    root, parts, problems = project.root, [], []
    readers: list[Callable[[], StatusPart]] = [partial(_settings, project), partial(_source, project)]
    readers += [partial(_level, root, path.parent) for path in sorted(root.glob(f"synth/*/{MANIFEST}"))]
    readers += [partial(_target, project), partial(_splits, root)]
    runs = sorted(root.glob(f"runs/*/{RUN}"), key=os.path.getmtime)
    classifiers = [path.parent for path in runs if b'"retailkit-detector-run"' not in path.read_bytes()[:80]]
    readers += [partial(_detector, root, path.parent) for path in runs if path.parent not in classifiers]
    readers += [partial(_run, root, run, run == classifiers[-1]) for run in classifiers]
    for read in readers:
        try:
            parts.append(read())
        except FileError as error:
            problems.append(error.problem(os.path.relpath(error.file, root)))
    if not classifiers:
        parts.append(StatusPart("runs/", "no classifier", next="retailkit adapt"))
    return StatusResult(root, tuple(parts), next((part.next for part in parts if part.next), None), tuple(problems))


def _open(folder: Path) -> Dataset:
    return open_packed(folder) if folder.exists() else Dataset(folder, (), ())


def _amount(dataset: Dataset, noun: str) -> str:
    return f"{count(len(dataset), noun)} of {count(len({s.label for s in dataset} - {None}), 'product')}"


def _present_hashes(dataset: Dataset) -> dict[str, str | None]:
    """By file. Only files that are newer than their manifest, or in none, are read."""
    manifest = dataset.root / MANIFEST
    written = manifest.stat().st_mtime_ns if manifest.is_file() else 0

    def present(file: str, listed: str | None) -> str | None:
        path = f"{dataset.root}/{file}"
        return listed if listed and os.path.exists(path) and os.stat(path).st_mtime_ns <= written else file_hash(path)

    return {sample.file: present(sample.file, sample.hash) for sample in dataset}


def _settings(project: Project) -> StatusPart:
    listed = f"{count(len(project.products()), 'product')} in products.csv"
    return StatusPart("retailkit.toml", f"{count(len(project.settings.cameras), 'camera')}; {listed}")


def _source(project: Project) -> StatusPart:
    photos = _open(project.root / "source")
    if not photos.samples:
        return StatusPart("source/", "no photos", next="put clean photos in source/<product>/")
    there = {name_key(sample.label or "") for sample in photos}
    lacking = [name for name in project.classes() if name_key(name) not in there]
    return StatusPart("source/", _amount(photos, "photo") + (f"; none of {first_few(lacking)}" if lacking else ""))


def _level(root: Path, folder: Path) -> StatusPart:
    about, level, name = read_header(folder / MANIFEST), _open(folder), f"synth/{folder.name}/"
    source = folder / str(about.get("source"))
    if about.get("stage") != "synth" or not source.is_dir():
        return StatusPart(name, _amount(level, "image"))
    made = {str(sample.fields.get("origin")): sample.fields.get("origin_hash") for sample in level}
    wanted = _present_hashes(_open(source))
    if not (changed := sum(made.get(file) != wanted.get(file) for file in made.keys() | wanted.keys())):
        return StatusPart(name, _amount(level, "image"))
    command = f"retailkit synth --level {folder.name}"
    copies = 1 + max((sample.fields.get("copy", 0) for sample in level), default=0)
    if folder.name not in ("E", "M", "MP", "H", "EP", "HP") or source.resolve() != (root / "source").resolve():
        command = f"repeat the `retailkit synth` that made {name}"
    elif copies > 1:
        command += f" --copies {copies}"
    return StatusPart(name, _amount(level, "image"), f"{count(changed, 'photo')} new, changed or gone", command)


def _target(project: Project) -> StatusPart:
    crops = _open(project.root / "target")
    takes: dict[str, set[str]] = {}
    for sample in crops:  # with no takes known, each image counts as one
        takes.setdefault(name_key(sample.label or ""), set()).add(take_of(sample) or sample.file)
    photographed = _open(project.root / "source").classes
    few = [
        name
        for name in merge_classes(project.classes(), photographed)
        if len(takes.get(name_key(name), ())) < _LEAST_TAKES
    ]
    holds = _amount(crops, "crop") if crops.samples else "no crops"
    if takes.keys() == {""}:
        return StatusPart("target/", f"{count(len(crops), 'unlabelled crop')}", next=_catalogue_hint(project.root))
    holds += f"; under {_LEAST_TAKES} takes of {first_few(few)}" if few and takes else ""
    few = [name for name in few if not (project.root / "splits" / "train" / name).is_dir()]  # it was split regardless
    if not few and crops.samples:
        return StatusPart("target/", holds)
    command = f"retailkit capture --product {shlex.quote(few[0]) if few else 'NAME'}"
    command += "" if project.settings.cameras else " --camera SRC"
    return StatusPart("target/", holds, next=command)


def _catalogue_hint(root: Path) -> str | None:
    """Unlabelled crops cannot be split, but can be learnt from."""
    return None if any(root.glob(f"runs/*/{RUN}")) else "retailkit adapt --target target --recipe catalogue"


def _splits(root: Path) -> StatusPart:
    state, crops = read_state(root / "splits"), _open(root / "target")
    if state is None:
        return StatusPart("splits/", "no split", next="retailkit split" if any(s.label for s in crops) else None)
    sides = [entry.subset for entry in state.entries if entry.placed]
    holds = ", ".join(f"{sides.count(side):,} {side}" for side in ("train", "val", "test"))
    entries, decisions, hashes = {e.hash: e for e in state.entries}, Decisions(crops.root), _present_hashes(crops)
    changed = len({entry.hash for entry in state.entries if entry.placed} - set(hashes.values()))
    for sample in crops:
        said, entry = decisions.of(hashes[sample.file]), entries.get(hashes[sample.file] or "")
        if (label := said.get("label", sample.label)) is None:
            continue
        changed += (
            entry is None
            or (entry.label, entry.difficulty) != (class_folder(label), said.get("difficulty", entry.difficulty))
            or (entry.placed if said.get("rejected") else entry.removed in (REJECTED, GONE))
        )
    if not changed:
        return StatusPart("splits/", holds)
    return StatusPart("splits/", holds, f"{count(changed, 'crop')} new, reviewed or gone", "retailkit split")


def _detector(root: Path, folder: Path) -> StatusPart:
    name = f"{folder.relative_to(root).as_posix()}/"
    if (folder / "metrics.json").is_file():
        return StatusPart(name, "a detector")
    return StatusPart(name, "an unfinished detector", next=f"repeat the `retailkit detector train` that began {name}")


def _run(root: Path, run: Path, latest: bool) -> StatusPart:
    """Only the latest run asks for anything."""
    record, name = read_run(run), run.relative_to(root).as_posix()
    done = {"scored": any(run.glob("evaluation-*.html")), "calibrated": (run / CALIBRATION).is_file()}
    done["exported"] = (run / "model.onnx").is_file()
    facts = [record["recipe"]["method"], count(len(record["classes"]), "product"), record["state"]]
    holds, outdated, command = ", ".join([*facts, *(word for word in done if done[word])]), None, None
    if not (run / MODEL).is_file():
        command = f"repeat the `retailkit adapt` that began {name}"
    elif unseen := sum(_unseen(run, record)):
        outdated, command = f"it has not seen {count(unseen, 'image')} of its folders", "retailkit adapt"
        if record["recipe"]["name"] == "catalogue":
            target, free = (
                relative_path(run / record["target"], root),
                free_name(run.parent, "catalogue", "", lambda _: False),
            )
            command += f" --target {shlex.quote(target)} --recipe catalogue -o runs/{free.name}"
        elif {name_key(s.label or "") for s in _open(root / "source")} - {"", *map(name_key, record["classes"])}:
            command += f" --start-from {shlex.quote(name)}"
    elif not done["scored"] and (root / "splits" / "test").is_dir():
        command = f"retailkit evaluate {shlex.quote(name)}"
    elif not done["exported"]:
        command = f"retailkit export {shlex.quote(name)}"
    elif done["calibrated"] and os.path.getmtime(run / CALIBRATION) > os.path.getmtime(run / "model.onnx"):
        outdated, command = "model.onnx is older than the calibration", f"retailkit export {shlex.quote(name)}"
    else:
        command = f"retailkit predict {shlex.quote(f'{name}/model.onnx')} IMAGES"
    return StatusPart(f"{name}/", holds, outdated, command if latest else None)


def _unseen(run: Path, record: dict[str, list[str]]) -> Iterator[int]:
    """For each folder that the run learnt from, the images there that are new to it."""
    known = set[str]().union(*read_seen(run).values())
    for folder in *record["sources"], *filter(None, [record.get("target")]):
        decisions = Decisions((run / str(folder)).resolve())
        digests = set(_present_hashes(_open(run / str(folder))).values()) - known
        yield sum(not decisions.of(digest).get("rejected") for digest in digests)
