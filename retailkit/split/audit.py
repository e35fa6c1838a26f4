"""Looks for leaks in any split, whoever made it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.types import Progress
from retailkit.data.dataset import Dataset, DatasetLike, StageInput
from retailkit.data.lists import LIST_SUFFIXES, read_label_table
from retailkit.data.opening import open_input, path_of
from retailkit.data.sample import Sample
from retailkit.data.subsets import Subset, subset_named, subsets_by_folder
from retailkit.errors import FileError, Problem, count, first_few
from retailkit.labels.frames import detection_labels
from retailkit.labels.overlap import FrameSearch
from retailkit.measure.duplicates import RepeatSearch
from retailkit.measure.measurements import measure_images
from retailkit.measure.takes import PACK, group_keys
from retailkit.split.state import SUBSETS

LOOKED_FOR = (
    "Between subsets, it looked for the same file, take or original; frames of one video; Roboflow's siblings; "
    "the same view shifted or blurred; and copies that are mirrored, rotated, grey, cropped or letterboxed. "
    "Between frames with boxes, it also looked for shared tracks, and views that overlap on the same packs."
)

Subsets = dict[str, list[Subset]]
"""Those of each file that has any. Lists can put a file in several."""


@dataclass(frozen=True)
class Leak:
    """`other` is in the more protected subset: test before val before train."""

    file: str
    other: str
    cause: str

    def problem(self) -> Problem:
        """This leak as a problem of its `file`."""
        return Problem(self.file, f"leaks: it is {self.cause} {self.other}")


def audit_split(folder: DatasetLike, *, workers: int | None = None, progress: Progress | None = None) -> list[Leak]:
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
    dataset, subsets = with_subsets(open_input(folder, reviewed=False, required=False))
    if not is_split(subsets):
        raise FileError(path_of(folder), "is not a split: it needs two of train, val and test, as folders or lists")
    measured = measure_images(dataset, workers=workers, progress=progress, blur=False)
    return find_leaks(FrameSearch(measured, detection_labels(dataset), workers, progress), subsets)


def with_subsets(dataset: StageInput) -> tuple[StageInput, Subsets]:
    """The subsets go by the names of folders, or else by lists. The dataset gets any image that only these name."""
    by_folder = subsets_by_folder((sample.file for sample in dataset), dataset.classes)
    subsets = {file: [subset] for file, subset in by_folder.items()}
    lists = [path for path in sorted(path_of(dataset).glob("*")) if subset_named(path.stem) and _is_image_list(path)]
    if is_split(subsets) or len(lists) < 2:
        return dataset, subsets
    known = {sample.file: sample for sample in dataset}
    subsets = {}
    for path in lists:
        listed = Dataset.open(path, reviewed=False)
        for sample in listed:
            file = Path(os.path.relpath(listed.path(sample), dataset.root)).as_posix()
            if file in known or not dataset.is_selection:
                known.setdefault(file, Sample(file, sample.label))
                subsets.setdefault(file, []).append(subset_named(path.stem) or "train")
    return replace(dataset, samples=tuple(known[file] for file in sorted(known))), subsets


def _is_image_list(path: Path) -> bool:
    return path.suffix.lower() in LIST_SUFFIXES and (path.suffix.lower() != ".csv" or bool(read_label_table(path, [])))


def is_split(subsets: Subsets) -> bool:
    return len({subset for listed in subsets.values() for subset in listed}) > 1


def find_leaks(search: RepeatSearch, subsets: Subsets, cut_files: Set[str] = frozenset()) -> list[Leak]:
    """One leak for each image that has any. `cut_files` are of takes that were cut, though no manifest says so."""
    samples = search.measured.samples
    members = {index: subsets.get(sample.file, ()) for index, sample in enumerate(samples)}
    cut = {index for index, sample in enumerate(samples) if sample.fields.get("cut") or sample.file in cut_files}
    leaks = leaks_across(samples, search, members, cut)
    return [Leak(samples[index].file, samples[other].file, cause) for index, (other, cause) in sorted(leaks.items())]


def cut_take_notes(samples: Iterable[Sample], subsets: Subsets, cut_files: Set[str] = frozenset()) -> list[str]:
    """`find_leaks` passes a take that `split` had to cut by time, but its subsets are not independent."""
    spread = defaultdict[str | None, set[Subset]](set)
    how = "by time, with gaps"
    for sample in samples:
        if sample.fields.get("cut") or sample.file in cut_files:
            how = "pack by pack" if "frame_boxes" in sample.fields else how
            spread[sample.label].update(subsets.get(sample.file, ()))
    products = [label for label, found in spread.items() if len(found) > 1]
    named = list(filter(None, products))
    which = f"for {count(len(named), 'product')} ({first_few(named)}), " if named else ""
    cut = f"{which}one take is cut {how}, and lies in several subsets"
    return [f"{cut}, so validation and test scores will be too high"] if products else []


def leaks_across(
    samples: Sequence[Sample], search: RepeatSearch, members: Mapping[int, Sequence[Subset | None]], cut: Set[int]
) -> dict[int, tuple[int, str]]:
    """For each image that leaks: one that it leaks into, in a more protected subset, and how.

    `members` has the subsets of the images to compare. Those of takes that were `cut` by time lie in several by design.
    """
    by_subset = [[index for index, own in members.items() if subset in own] for subset in SUBSETS]
    found = dict(_sharing_a_key(samples, by_subset, cut))
    for rank in 1, 2:
        guarded = [index for indices in by_subset[:rank] for index in indices]
        for query, other, how in search.pairs(by_subset[rank], guarded, lambda query, _: query in found):
            found[query] = other, how
    return found


def _sharing_a_key(
    samples: Sequence[Sample], by_subset: Sequence[Sequence[int]], cut: Set[int]
) -> Iterator[tuple[int, tuple[int, str]]]:
    """An image's closest key comes last, so that it is the one reported."""
    guarded: dict[str, int] = {}
    for indices in by_subset:
        own: dict[str, int] = {}
        for index in indices:
            for key in reversed(list(group_keys(samples[index]))):
                own.setdefault(key, index)
                other = guarded.get(key)
                if other is not None and not key.startswith("take "):
                    is_same = samples[index].hash == samples[other].hash
                    shared = "pack" if key.startswith(PACK) else "original"
                    yield index, (other, "the same file as" if is_same else f"of the same {shared} as")
                elif other is not None and not _may_lie_apart(samples[index], index in cut, other in cut):
                    yield index, (other, f"of the same {key} as")
        guarded = own | guarded


def _may_lie_apart(sample: Sample, is_cut: bool, other_is_cut: bool) -> bool:
    """Two images of one take. A take of many products is cut for some of them, and the rest of it stays whole."""
    return (is_cut or other_is_cut) if "frame_boxes" in sample.fields else (is_cut and other_is_cut)
