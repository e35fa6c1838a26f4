"""Looks for leaks in any split, whoever made it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.fingerprint import file_hashes
from retailkit._core.types import Pixels, Progress, StrPath
from retailkit.data.dataset import Dataset, open_input
from retailkit.data.lists import LIST_SUFFIXES, read_label_table
from retailkit.data.sample import Sample
from retailkit.data.subsets import Subset, subset_named, subsets_by_folder
from retailkit.data.writer import JOURNAL, DatasetWriter
from retailkit.errors import FileError, Problem, count, first_few
from retailkit.imaging.images import read_image, shrink
from retailkit.imaging.sheets import TILE_PX, Tile, contact_sheet, evenly_spaced
from retailkit.measure.duplicates import RepeatSearch
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.measure.takes import group_keys, with_named_takes
from retailkit.split.state import SUBSETS, Entry, State

_PAIRS_SHOWN = 60
LOOKED_FOR = (
    "Between subsets, it looked for the same file, take or original; frames of one video; Roboflow's siblings; "
    "the same view shifted or blurred; and copies that are mirrored, rotated, grey, cropped or letterboxed."
)


@dataclass(frozen=True)
class Leak:
    """`other` is in the more protected subset: test before val before train."""

    file: str
    other: str
    cause: str

    def problem(self) -> Problem:
        """This leak as a problem of its `file`."""
        return Problem(self.file, f"leaks: it is {self.cause} {self.other}")


def audit_split(folder: StrPath, *, workers: int | None = None, progress: Progress | None = None) -> list[Leak]:
    """Look for leaks in any split, whoever made it.

    Args:
        folder: It has two of train, val and test, as subfolders or as `path label` lists.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        One leak for each image that has any.

    Raises:
        RetailkitError: The folder is no split.
    """
    dataset, subsets = open_split(Path(folder))
    if not is_split(subsets):
        raise FileError(folder, "is not a split: it needs two of train, val and test, as folders or lists")
    return find_leaks(measure_images(dataset, workers=workers, progress=progress, blur=False), subsets)


def open_split(root: Path) -> tuple[Dataset, dict[str, list[Subset]]]:
    """The dataset, and the subsets of those of its files that have any. A list can put a file on several."""
    dataset = open_input(root, reviewed=False, required=False)
    by_folder = subsets_by_folder((sample.file for sample in dataset), dataset.classes)
    subsets = {file: [subset] for file, subset in by_folder.items()}
    named = (path for path in sorted(root.glob("*")) if subset_named(path.stem))
    lists = [path for path in named if path.suffix.lower() in LIST_SUFFIXES]
    lists = [path for path in lists if path.suffix.lower() != ".csv" or read_label_table(path, [])]
    if is_split(subsets) or len(lists) < 2:
        return dataset, subsets
    known, subsets = {sample.file: sample for sample in dataset}, defaultdict(list)
    for path in lists:
        listed = Dataset.open(path, reviewed=False)
        for sample in listed:
            file = Path(os.path.relpath(listed.path(sample), root)).as_posix()
            known.setdefault(file, Sample(file, sample.label))
            subsets[file] += filter(None, [subset_named(path.stem)])
    return Dataset(root, tuple(known[file] for file in sorted(known)), dataset.classes), dict(subsets)


def is_split(subsets: dict[str, list[Subset]]) -> bool:
    return len({subset for listed in subsets.values() for subset in listed}) > 1


def find_leaks(measured: Measurements, subsets: dict[str, list[Subset]]) -> list[Leak]:
    """One leak for each image that has any."""
    measured, members = with_named_takes(measured), defaultdict[Subset, list[int]](list)
    for index, sample in enumerate(measured.samples):
        for subset in subsets.get(sample.file, ()):
            members[subset].append(index)
    cut = {index for index, sample in enumerate(measured.samples) if sample.fields.get("cut")}
    leaks = leaks_across(measured.samples, RepeatSearch(measured), members, cut)
    return [
        Leak(measured.samples[index].file, measured.samples[other].file, cause)
        for index, (other, cause) in sorted(leaks.items())
    ]


def cut_take_notes(samples: Iterable[Sample], subsets: Mapping[str, Sequence[Subset]]) -> list[str]:
    """`find_leaks` passes a take that `split` had to cut by time, but its subsets are not independent."""
    spread = defaultdict[str, set[Subset]](set)
    for sample in samples:
        if sample.fields.get("cut"):
            spread[str(sample.label)].update(subsets.get(sample.file, ()))
    products = [label for label, found in spread.items() if len(found) > 1]
    if not products:
        return []
    cut = f"for {count(len(products), 'product')} ({first_few(products)}), one take is cut by time, with gaps"
    return [f"{cut}, and lies in several subsets, so validation and test scores will be too high"]


def leaks_sheet(root: Path, leaks: Sequence[Leak]) -> Pixels:
    tiles = []
    for leak in evenly_spaced(leaks, _PAIRS_SHOWN):
        with suppress(FileError):
            tiles += [Tile(shrink(read_image(root / file), TILE_PX), file) for file in (leak.file, leak.other)]
    return contact_sheet(tiles, 6, 220)


Members = Mapping[Subset, Sequence[int]]


def leaks_across(
    samples: Sequence[Sample], search: RepeatSearch, members: Members, cut: Set[int]
) -> dict[int, tuple[int, str]]:
    """For each image that leaks: one that it leaks into, in a more protected subset, and how. `cut` are the images of
    takes that were cut by time, which lie in several subsets by design."""
    found = dict(_sharing_a_key(samples, members, cut))
    for rank, subset in enumerate(SUBSETS[1:], 1):
        guarded = [index for other in SUBSETS[:rank] for index in members.get(other, ())]
        for query, other, how in search.pairs(members.get(subset, ()), guarded, lambda query, _: query in found):
            found[query] = other, how
    return found


def _sharing_a_key(samples: Sequence[Sample], members: Members, cut: Set[int]) -> Iterator[tuple[int, tuple[int, str]]]:
    guarded: dict[str, int] = {}
    for subset in SUBSETS:
        own: dict[str, int] = {}
        for index in members.get(subset, ()):
            for key in reversed(
                list(group_keys(samples[index]))
            ):  # the closest key last, so that it is the one reported
                own.setdefault(key, index)
                if (other := guarded.get(key)) is None:
                    continue
                if not key.startswith("take "):
                    same = samples[index].hash == samples[other].hash
                    yield index, (other, "the same file as" if same else "of the same original as")
                elif index not in cut or other not in cut:
                    yield index, (other, f"of the same {key} as")
        guarded = own | guarded


def require_no_misplaced_images(root: Path, state: State, crops: Measurements, placed: dict[int, Entry]) -> None:
    """Refuse to go on while an image that `split` did not write is one of the crops, or leaks into another subset.

    `placed` has the entries of the crops that are to be in the split, by their index in `crops`. Files of ours that no
    longer decode, or that changed with their crop, are removed, to be written again.
    """
    for journal in root.rglob(JOURNAL):
        with DatasetWriter(journal.parent, "split"):  # lists the files of a run that was killed
            pass
    on_disk, subsets = open_split(root)
    hashes = file_hashes(root, [sample.file for sample in on_disk])
    strays = [s for s, found in zip(on_disk, hashes, strict=True) if s.hash != found and s.file in subsets]
    if not strays:
        return
    listed = {sample.file for sample in strays if sample.hash}
    measured = measure_images(Dataset(root, tuple(strays), ()), blur=False)
    for file in listed.intersection(problem.file for problem in measured.problems):
        (root / file).unlink()

    entries, count = {entry.hash: entry for entry in state.entries}, len(crops.samples)
    present = {sample.hash for sample in crops.samples}
    members: dict[Subset, list[int]] = defaultdict(list)
    for index, stray in enumerate(measured.samples, count):
        if (entry := entries.get(stray.hash or "")) is None:
            members[subsets[stray.file][0]].append(index)
        elif stray.file in listed and not (entry.placed and entry.subset != subsets[stray.file][0]):
            if stray.hash in present:  # the crop was edited in place, which reached here through a hard link
                (root / stray.file).unlink()
        elif not _is_in_place(stray, subsets[stray.file][0], entry, state):
            place = entry.part if entry.placed else "no subset"
            raise _misplaced(root / stray.file, f"is the crop {entry.file}, which belongs in {place}")
    if not members or state.protocol == "paper":
        return
    for index, entry in placed.items():
        members[entry.subset or "train"].append(index)
    both, cut = crops + measured, {index for index, entry in placed.items() if entry.cut}
    cut |= {index for index, stray in enumerate(measured.samples, count) if stray.fields.get("cut")}
    for index, (other, cause) in leaks_across(both.samples, RepeatSearch(both), members, cut).items():
        if max(index, other) >= count:
            crop, stray = both.samples[min(index, other)], both.samples[max(index, other)]
            raise _misplaced(root / stray.file, f"is {cause} {crop.file}, in another subset")


def _is_in_place(stray: Sample, subset: Subset, entry: Entry, state: State) -> bool:
    """As is one whose manifest line was cut off."""
    in_its_folder = state.layout != "plain" or stray.file.startswith(f"{entry.part}/{entry.label}/")
    return entry.placed and entry.subset == subset and in_its_folder


def _misplaced(path: Path, cause: str) -> FileError:
    remedy = "move it back or out of the split, and change labels and difficulties in `retailkit review`"
    return FileError(path, f"was put here by hand, and {cause}; {remedy}")
