"""Images that were put into a split's folders by hand, where they could undo its separation."""

from collections import defaultdict
from pathlib import Path

from retailkit._core.fingerprint import file_hashes
from retailkit.data.dataset import Dataset
from retailkit.data.sample import Sample
from retailkit.data.subsets import Subset
from retailkit.data.writer import JOURNAL, DatasetWriter
from retailkit.errors import FileError
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.measure.repeats import RepeatSearch
from retailkit.split.audit import open_split
from retailkit.split.leaks import leaks_across
from retailkit.split.state import Entry, State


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
