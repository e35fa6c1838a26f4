"""The crops under review: what is known and decided about each, and the page's filters."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from retailkit.clean.findings import Finding, load_findings
from retailkit.data.dataset import DatasetLike, StageInput
from retailkit.data.lineage import move_logs_inside
from retailkit.data.opening import open_input, path_of, require_images, with_unselected
from retailkit.data.sample import DIFFICULTIES, NO_DECISION
from retailkit.match.unmatched import match_folders
from retailkit.measure.grade import Grade, grade, graded
from retailkit.measure.measurements import Measurements
from retailkit.measure.takes import take_of, track_of

_CONFIDENT = 0.95  # matches from here on are not ranked by their confidence


def open_for_review(source: DatasetLike) -> tuple[StageInput, set[str]]:
    """The dataset, and the files to show. The output of `match` comes with its unmatched crops.

    A selection comes with the rest of its dataset, which is not shown, since grades and copies are judged within all.
    """
    if path_of(source).is_dir():
        move_logs_inside(path_of(source))
    dataset = open_input(source, reviewed=False, required=False)
    shown = dataset.samples
    pair = match_folders(dataset.root)
    if dataset.is_selection:
        dataset = with_unselected(require_images(dataset))
    elif pair and pair[0] == dataset.root.resolve():
        prefix = Path(os.path.relpath(pair[1], pair[0])).as_posix()
        unmatched = open_input(pair[1], reviewed=False, required=False)
        shown += tuple(replace(sample, file=f"{prefix}/{sample.file}") for sample in unmatched)
        dataset = replace(dataset, samples=shown)
    dataset.decisions.identify(dataset.samples)
    return require_images(dataset), {sample.file for sample in shown}


class Crops:
    """A crop's id is its index in the measurements."""

    def __init__(self, dataset: StageInput, measured: Measurements, shown: Set[str]) -> None:
        self.samples, self._measured, self._decisions = measured.samples, measured, dataset.decisions
        findings = load_findings(dataset.root)
        self._findings = [findings.get((sample.file, sample.hash)) for sample in self.samples]
        self._by_file = {sample.file: index for index, sample in enumerate(self.samples)}
        self._shown = [index for file, index in self._by_file.items() if file in shown]
        self._by_hash = defaultdict[str | None, list[int]](list)
        for index, sample in enumerate(self.samples):
            self._by_hash[sample.hash].append(index)
        self._by_track = defaultdict[object, list[int]](list)
        for index in self._shown:
            self._by_track[track_of(self.samples[index])].append(index)
        self._takes = list(map(take_of, self.samples))
        self._cameras = [sample.camera for sample in self.samples]
        self.grades = grade(measured, self._decisions)
        self._decided = list(map(self._decisions.of, self.samples))
        self._shows: dict[str, Callable[[int], object]] = {
            "all": lambda _: True,
            "suspects": self._suspicion,
            "unlabelled": lambda index: self.grades[index].label is None,
            "unreviewed": lambda index: self._decided[index] is NO_DECISION,
            "reviewed": lambda index: self._decided[index] is not NO_DECISION,
        }

    def regrade(self) -> list[int]:
        """Bring all up to date, and return those whose decision has changed."""
        before, self._decided = self._decided, list(map(self._decisions.of, self.samples))
        self.grades = grade(self._measured, self._decisions)
        return [index for index, pair in enumerate(zip(before, self._decided, strict=True)) if pair[0] != pair[1]]

    def update(self, step: Iterable[Mapping[str, Any]]) -> list[int]:
        """Bring the crops of some decisions, and any identical files, up to date; and return them."""
        hashes = [None if "copy" in values else values.get("hash") for values in step]
        if not all(found in self._by_hash for found in hashes):  # the thresholds, copies, or other metadata now
            return self.regrade()
        ids = [index for found in dict.fromkeys(hashes) for index in self._by_hash[found]]
        for index in ids:
            sample, old = self.samples[index], self.grades[index]
            self._decided[index] = self._decisions.of(sample)
            self.grades[index] = graded(sample, self._decided[index], old.blur_px, old.blur_348, old.estimated)
        return ids

    def track(self, index: int) -> list[int]:
        track = track_of(self.samples[index])
        return [index] if track is None else self._by_track[track]

    def summary(self) -> dict[str, Any]:
        return {
            "shelves": Counter((self.grades[index].label or "", _shelf(self.grades[index])) for index in self._shown),
            "shows": {name: sum(map(bool, map(test, self._shown))) for name, test in self._shows.items()},
            "takes": sorted(filter(None, {self._takes[index] for index in self._shown})),
            "cameras": sorted(filter(None, {self._cameras[index] for index in self._shown})),
        }

    def order(self, filters: Mapping[str, Any]) -> list[int]:
        """The ids that pass the filters; None lets all pass. Unreviewed crops come first: suspects, the worst first,
        then those with a doubtful label from matching, then the nearest to a threshold of blur."""
        low, high = (math.log(value + 1) for value in self._decisions.thresholds())

        def doubt(index: int) -> tuple[bool, float, float, float]:
            blur, finding = math.log(self.grades[index].blur_348 + 1), self._suspicion(index)
            confidence = min(self._match_confidence(index) or 1, _CONFIDENT)
            is_reviewed = self._decided[index] is not NO_DECISION
            return is_reviewed, -finding.score if finding else 0, confidence, min(abs(blur - low), abs(blur - high))

        shelf, show = filters["shelf"], filters.get("show", "all")
        shelves = [shelf]
        if shelf == "all":
            shelves = [*DIFFICULTIES, "rejected"] if show in ("suspects", "reviewed") else [*DIFFICULTIES]
        ids = [
            index
            for index in filter(self._shows[show], self._shown)
            if filters["label"] in (None, self.grades[index].label or "")
            and filters.get("take") in (None, self._takes[index])
            and filters.get("camera") in (None, self._cameras[index])
            and _shelf(self.grades[index]) in shelves
        ]
        return sorted(ids, key=doubt)

    def describe(self, index: int) -> dict[str, Any]:
        sample, item, finding = self.samples[index], self.grades[index], self._findings[index]
        matched = sample.fields.get("guesses")
        guesses = [*(finding.guesses if finding else ()), *(matched if isinstance(matched, list) else ())]
        guesses = [finding.suggested, *guesses] if finding and finding.suggested else guesses
        original = self._by_file.get(finding.original) if finding and finding.original else None
        return {
            **{key: getattr(item, key) for key in ("file", "label", "blur_348", "difficulty", "rejected")},
            "id": index,
            "hash": sample.hash,
            "reviewed": self._decided[index] is not NO_DECISION,
            "relabelled": sample.label != item.label,
            "match": self._match_confidence(index),
            "take": self._takes[index],
            "camera": self._cameras[index],
            "track": len(self.track(index)),
            "suspect": finding and finding.suspect,
            "reason": finding and finding.reason,
            "original": None if original is None else self.samples[original].hash,
            "guesses": list(dict.fromkeys(map(str, guesses)))[:3],
        }

    def _suspicion(self, index: int) -> Finding | None:
        finding = self._findings[index]
        return finding if finding and finding.suspect else None

    def _match_confidence(self, index: int) -> float | None:
        """None unless the crop's label is from matching, and nobody has changed it."""
        sample = self.samples[index]
        from_matching = sample.fields.get("labelled_by") in ("match", "track") and not self._decided[index].label
        return sample.confidence if from_matching else None


def _shelf(item: Grade) -> str:
    return "rejected" if item.rejected else item.difficulty
