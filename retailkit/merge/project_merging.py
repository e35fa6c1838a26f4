"""`merge_project`: plans what another project brings, and then writes it in an order that a kill cannot harm."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from retailkit._core.hashing import file_hash
from retailkit._core.provenance import PROVENANCE, Provenance
from retailkit._core.records import RecordFormat
from retailkit._core.types import Progress, StrPath
from retailkit._core.writing import holding
from retailkit.data.dataset import StageInput
from retailkit.data.layouts import SPLIT_FILE
from retailkit.data.manifest import made_by
from retailkit.data.output import OutputFolder
from retailkit.data.results import Result
from retailkit.errors import FileError, Problem, RetailkitError, count, first_few
from retailkit.merge.arrivals import CROPS, PACKSHOTS, WITHDRAWN, FolderMerge, open_folder
from retailkit.merge.conflicts import Conflict, Conflicts
from retailkit.merge.product_pairing import ProductPairing
from retailkit.merge.subset_merging import SubsetMerge
from retailkit.project.class_ids import change_products, project_register
from retailkit.project.outputs import arguments_now
from retailkit.project.project import PROJECT_FILE, STATE, Project, require_project
from retailkit.project.register import ProductRegister
from retailkit.split.splitting import split_dataset
from retailkit.split.state import FRAMES, State, read_state, write_state

_RECORD = f"{STATE}/merge.json"
_FORMAT = RecordFormat("merge", "delete it")
_FOLDERS = PACKSHOTS, CROPS, WITHDRAWN


@dataclass(frozen=True)
class MergeResult(Result):
    """What a merge brought into the project in `folder`; or, unless it `is_done`, what it would bring.

    Attributes:
        products: The number of products that are new here.
        photos: The same for the images of `source/`.
        crops: The same for those of `target/`, withdrawn ones included.
        records: The crops that were here already, and got their capture records.
        decisions: The review decisions that are new here.
        subsets: The crops that got their subset from the other project.
        conflicts: What the projects disagree on, less what an earlier merge has settled.
    """

    folder: Path
    is_done: bool
    products: int
    photos: int
    crops: int
    records: int
    decisions: int
    subsets: int
    conflicts: tuple[Conflict, ...]


def merge_project(
    other: StrPath,
    folder: StrPath = ".",
    *,
    prefer: Literal["ours", "theirs"] | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> MergeResult:
    """Bring in another project's products, packshots and crops, with their capture records, reviews and subsets.

    A test image of either project stays out of `train`, with its take and its near-duplicates. `other` is only read.

    Args:
        other: The folder of the other project.
        folder: The project that gets them, or a folder in it.
        prefer: Whose name, category, label or decision holds in a conflict. With None, any conflict stops the merge
            before it changes anything, and is a problem.
        dry_run: Whether only to say what would be done.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done in a step, and their total.

    Returns:
        What was brought, and the conflicts. `build_project` then brings the other outputs up to date.

    Raises:
        RetailkitError: Either is no project, they are the same, or this one is being written.

    Examples:
        >>> _ = retailkit.import_products("range.csv", "theirs"), retailkit.Project.create("ours")
        >>> [merge_project("theirs", "ours").products for _ in range(2)]
        [1, 0]
    """
    if prefer not in (None, "ours", "theirs"):
        raise RetailkitError(f"`prefer` is ours or theirs, not {prefer!r}")
    if not (Path(other) / PROJECT_FILE).is_file():
        raise FileError(other, f"is no project, since it has no {PROJECT_FILE}; give the other project's own folder")
    project, theirs = require_project(folder), Project.open(other)
    if project.root.resolve() == theirs.root.resolve():
        raise FileError(other, "is this very project; give the other one")
    plan = _Plan(project, theirs, prefer == "theirs", workers, progress)
    result = plan.result()
    if result.conflicts and not prefer:
        cause = f"has {count(len(result.conflicts), 'conflict')} with this project, so nothing was changed"
        remedy = "correct them, or go on with `prefer='ours'` or `prefer='theirs'`"
        return replace(result, problems=(*result.problems, Problem(str(other), f"{cause}; {remedy}")))
    if dry_run:
        return result
    split = plan.write()
    result = plan.result()
    return replace(result, is_done=True, problems=result.problems + split.problems, notes=result.notes + split.notes)


class _Plan:
    """Making one writes nothing."""

    def __init__(
        self, ours: Project, theirs: Project, prefers_theirs: bool, workers: int | None, progress: Progress | None
    ) -> None:
        self._project, self._other, self._workers, self._progress = ours, theirs, workers, progress
        root = ours.root
        self._record = _FORMAT.read(root / _RECORD, "settled", "finished") if (root / _RECORD).exists() else {}
        self._conflicts = Conflicts(set(self._record.get("settled", ())), prefers_theirs)
        own, other = ([open_folder(side.root, name) for name in _FOLDERS] for side in (ours, theirs))
        self._register = project_register(ours)
        self._before = _with_classes_of(own, self._register)
        self._products = ProductPairing(
            self._before, _with_classes_of(other, project_register(theirs)), self._conflicts
        )
        self._folders = [FolderMerge(*pair, self._products, self._conflicts) for pair in zip(own, other, strict=True)]
        packshots, crops, _ = self._folders

        self._split, self._their_split = _split_of(root), _split_of(theirs.root)
        self._state_hash = file_hash(self._split / SPLIT_FILE)
        self._state, their_state = read_state(self._split) or State("takes", "plain"), read_state(self._their_split)
        self._subsets = 0
        if their_state and FRAMES not in (their_state.layout, self._state.layout):
            subsets = SubsetMerge(self._state, their_state, self._products, crops, self._conflicts)
            subsets.bring_settings(packshots)
            subsets.leave_out_leaks(workers, progress)
            self._subsets = len(subsets.taken_over)

    def result(self) -> MergeResult:
        packshots, *crops = self._folders
        return MergeResult(
            self._project.root,
            is_done=False,
            products=self._products.added,
            photos=len(packshots.new),
            crops=sum(len(each.new) for each in crops),
            records=sum(len(each.records) for each in crops),
            decisions=sum(len(each.decisions) for each in self._folders),
            subsets=self._subsets,
            conflicts=tuple(self._conflicts.found),
            problems=tuple(problem for each in self._folders for problem in each.problems),
            notes=(*self._products.notes, *self._notes()),
        )

    def _notes(self) -> list[str]:
        brought, notes = {*_FOLDERS, self._their_split.name}, []
        folders = (path for path in sorted(self._other.root.iterdir()) if path.is_dir() and any(path.iterdir()))
        left = [f"{path.name}/" for path in folders if path.name not in brought and not path.name.startswith(".")]
        if left:
            notes.append(f"the other project's {first_few(left)} are not brought")
        own = dict(self._project.settings.licences)
        for name, terms in self._other.settings.licences:
            if name in _FOLDERS and terms != own.get(name):
                notes.append(f"the other project's {name}/ is under the licence {terms!r}; see to it in {PROJECT_FILE}")
        return notes

    def write(self) -> Result:
        """Products and subsets come before the images, so that no job can meet an image without them. Returns what the
        split has to say."""
        root = self._project.root
        changes_products = list(map(vars, self._products.register.products)) != list(map(vars, self._before.products))
        brings_images = any(each.new or each.records or each.decisions for each in self._folders)
        is_unfinished = not self._record.get("finished", True)
        if not (changes_products or brings_images or self._subsets or self._conflicts.found or is_unfinished):
            return Result()
        (root / STATE).mkdir(exist_ok=True)
        with holding(root / STATE / "merge.lock", FileError(root, "is being merged into by another retailkit; wait")):
            settled = sorted(self._conflicts.settled)
            with ExitStack() as stack:
                writers = [each.open_writer(stack) for each in self._folders]
                _FORMAT.write(root / _RECORD, {"settled": settled, "finished": False})
                _, notes = change_products(self._project, self._merged_products, "products-before-merge")
                if self._subsets:
                    self._write_subsets()
                for each, writer in zip(self._folders, writers, strict=True):
                    each.write(writer, self._progress)
            has_subsets = (self._their_split / SPLIT_FILE).exists() and (self._split / SPLIT_FILE).exists()
            result = self._split_again() if has_subsets else Result()
            settled = sorted({*settled, *(conflict.key for conflict in self._conflicts.found)})
            _FORMAT.write(root / _RECORD, {"settled": settled, "finished": True})
        return replace(result, notes=(*notes, *result.notes))

    def _merged_products(self, register: ProductRegister) -> ProductRegister:
        if register.products != self._register.products:
            raise FileError(self._project.root, "had its products changed meanwhile; merge again")
        return self._products.register

    def _write_subsets(self) -> None:
        """Until it is made again, the split counts as unfinished, and no job trains on it."""
        source = (self._split.exists() and made_by(self._split)[1]) or self._project.root / CROPS
        with OutputFolder(self._split, "split", source, keep_outdated=True, has_moved=True) as output:
            if file_hash(self._split / SPLIT_FILE) != self._state_hash:
                raise FileError(self._split, "was split again meanwhile; merge again")
            replace(self._split_record(), finished=False).save()
            write_state(output.root, self._state)

    def _split_record(self) -> Provenance:
        """That of a first split, where there is none."""
        with suppress(FileError):
            return Provenance.read(self._split / f"{PROVENANCE}.json")
        root = self._project.root
        arguments: dict[str, Any] = {"folder": root / CROPS, "source": root / PACKSHOTS, "synth": root / "synth"}
        arguments |= {"seed": self._project.settings.seed, "products": list(self._products.register.classes)}
        return Provenance(self._split, "split", arguments, [], follows=["products"])

    def _split_again(self) -> Result:
        record = self._split_record()
        if record.arguments is None:
            return Result(notes=(f"{self._split} was made from a filter; split again to finish it",))
        options: dict[str, Any] = {"out": self._split, "workers": self._workers, "progress": self._progress}
        try:
            split = split_dataset(**arguments_now(record), **options)
        except RetailkitError as error:
            return Result(problems=(Problem(str(self._split), f"could not be made again: {error}"),))
        # What a product lacks is no fault of the merge.
        problems = tuple(problem for problem in split.problems if problem.file not in split.classes)
        notes = [f"these images left the split: {first_few(list(map(str, split.removed)))}"] if split.removed else []
        notes.append(f"{split.report} shows the new split, and what each product lacks")
        return Result(problems=problems, notes=tuple(notes))


def _with_classes_of(folders: list[StageInput], register: ProductRegister) -> ProductRegister:
    """With every class that an image has, by its folder or from review."""
    labels = {label for each in folders for s in each for label in (s.label, each.decisions.of(s).label) if label}
    listed = [name for each in folders for name in each.classes if name in labels]
    return register.with_unlisted(name for name in (*listed, *sorted(labels)) if not register.find(name))


def _split_of(root: Path) -> Path:
    """`splits/`; or where there is no such split, one of the crops under another name."""
    others = (path.parent for path in sorted(root.glob(f"*/{SPLIT_FILE}")))
    of_crops = (folder for folder in others if made_by(folder)[1] == (root / CROPS).resolve())
    return root / "splits" if (root / "splits" / SPLIT_FILE).exists() else next(of_crops, root / "splits")
