"""What a split has to say: problems, warnings, and a page with what each product still needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import StageInput
from retailkit.data.results import DatasetResult
from retailkit.data.sample import DIFFICULTIES
from retailkit.errors import Problem, count, first_few
from retailkit.imaging.pages import embedded_image, render
from retailkit.imaging.sheets import evenly_spaced
from retailkit.match.designs import NO_PACKSHOT
from retailkit.measure.grade import notes
from retailkit.measure.takes import MIN_TAKES, take_of
from retailkit.split.assign import DEFAULT_QUOTA, FULL_CLASS, CropAssignment
from retailkit.split.state import AMBIGUOUS, JUNK, PARTS, REJECTED, SUBSETS, UNSELECTED, UNUSABLE, Entry

REPORT = "report.html"
AT_RANDOM = "drawn at random, as in the paper: a take may lie in several subsets, so test scores will be too high"
_MAX_LISTED_ALONE = 3  # products; a warning that more of them share is given once
_MIN_CROPS = 100  # of a product; fewer leave it under 20 to test on, and each mistake moves its score by over 5 points
_GOOD_TAKES = 5  # with which most of a product's crops are trained on
_BIN_PX = 2  # of blur, in a histogram
_BINS = 35  # the last takes all that is more blurred
_SHOWN = 16  # crops of each test set, which fill two rows
_RECORD = {
    "train": "record another take",
    "val": "record a short take more",
    "test/easy": "record a take that holds the product still and turns it slowly",
    "test/medium": "record a take that moves the product briskly",
    "test/hard": "record a take that shakes the product fast, in less light",
}
_NO_CROP = "there is no usable crop; record about five takes"
_REFILL = "test sets are frozen, so no recording refills the places of crops that left; split again with `test`"


@dataclass(frozen=True)
class SplitResult(DatasetResult):
    """`counts` and each row of `classes` are by part: "train", "val", "test/easy" and so on. `removed` lists the images
    that left the split in this run, with the reason. A count that was asked for and not met is among the `problems`.
    `designs` has such a row for each design, of the products whose crops show several.

    A detection set has the parts "train", "val" and "test", and its `classes` count boxes.
    """

    counts: dict[str, int]
    classes: dict[str, dict[str, int]]
    removed: tuple[Problem, ...]
    warnings: tuple[str, ...]
    report: Path
    designs: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)


class Standing(NamedTuple):
    """One product, by part. With no usable crop, nothing is `wanted`. `remedies` are for the parts that are short.

    `crops` counts the usable images, and `takes` the takes that they come from, a separate photo counting as one.
    `is_cut` says that one take lies in several subsets, and `is_filtered` that a filter left the whole product out.
    """

    label: str
    counts: dict[str, int]
    wanted: dict[str, int]
    remedies: dict[str, str]
    rejected: int
    crops: int
    takes: int
    is_cut: bool
    is_filtered: bool

    @property
    def is_thin(self) -> bool:
        """Whether it has too little to train and test on, even if it fills its share of every part."""
        return not self.is_filtered and (self.takes < MIN_TAKES or self.crops < _MIN_CROPS)

    @property
    def needs(self) -> list[str]:
        """What to do for it. A product that needs nothing is ready."""
        if not self.crops:
            return [] if self.is_filtered else [_NO_CROP]
        needs = []
        if self.takes < MIN_TAKES:
            needs.append(f"only {count(self.takes, 'take')}; record {count(_GOOD_TAKES - self.takes, 'more take')}")
        elif self.is_thin:
            needs.append(f"only {count(self.crops, 'crop')}; record more takes, for {_MIN_CROPS} crops or more")
        if self.is_cut:
            needs.append("one take lies in several subsets, so it will score too high; with more takes, split anew")
        return needs if self.is_thin else [*needs, *dict.fromkeys(self.remedies.values())]

    def shortfall(self, part: str) -> str:
        return f"{part} has {self.counts[part]:,} of {self.wanted[part]:,}; {self.remedies[part]}"


class Report:
    """`products` has the split's classes, and any other `names`."""

    def __init__(self, split: CropAssignment, names: Sequence[str]) -> None:
        self._split, self._entries = split, split.state.entries
        self._filled = Counter(entry.slot for entry in self._entries)
        self._by_label = defaultdict[str, list[Entry]](list)
        for entry in self._entries:
            self._by_label[entry.label].append(entry)
        self._takes = defaultdict[str, set[str]](set)
        for index, entry in split.present.items():
            if entry.removed not in UNUSABLE:
                self._takes[entry.label].add(take_of(split.measured.samples[index]) or entry.file)
        self.products = list(map(self._standing, merge_classes(split.state.classes, names)))
        self.totals = {part: sum(each.counts[part] for each in self.products) for part in PARTS}

    def _standing(self, label: str) -> Standing:
        split, entries = self._split, self._by_label[label]
        placed = Counter(entry.part for entry in entries if entry.placed)
        wanted = {part: split.quotas[label][part.partition("/")[0]] for part in PARTS if label in split.quotas}
        remedies = {}
        for part, number in wanted.items():
            is_default = split.settings.count_of(part) is None
            is_in_proportion = is_default and part == "train" and placed[part] and split.sizes[label] < FULL_CLASS
            is_frozen = is_default and self._filled[f"{part}/{label}"] >= number
            if placed[part] < number and not is_in_proportion:
                remedies[part] = _REFILL if is_frozen else _RECORD[part]
        return Standing(
            label,
            {part: placed[part] for part in PARTS},
            wanted,
            remedies,
            rejected=sum(entry.removed == REJECTED for entry in entries),
            crops=split.sizes[label],
            takes=len(self._takes[label]),
            is_cut=len({entry.subset for entry in entries if entry.placed and entry.cut}) > 1,
            is_filtered=not wanted and any(entry.removed == UNSELECTED for entry in entries),
        )

    def problems(self) -> Iterator[Problem]:
        """The counts that were asked for and not met, and the pictures that have several labels."""
        for each in self.products:
            asked = (part for part in each.remedies if self._split.settings.count_of(part) is not None)
            yield from (Problem(each.label, each.shortfall(part)) for part in asked)
        ambiguous = defaultdict[str, list[str]](list)
        for entry in self._split.present.values():
            if entry.removed == AMBIGUOUS:
                ambiguous[entry.label].append(entry.file)
        for label, files in ambiguous.items():
            others = first_few([other for other in ambiguous if other != label])
            yield Problem(
                label,
                f"{count(len(files), 'picture')}, such as {files[0]}, also lie under another label ({others}), "
                "and are left out; withdraw the wrong take, or correct the label in `retailkit review`",
            )

    def warnings(self) -> Iterator[str]:
        split, grades = self._split, self._split.grades
        if split.state.protocol == "paper":
            yield AT_RANDOM
        unlabelled = sum(item.label is None and not item.rejected for item in grades)
        if unlabelled:
            yield f"{unlabelled:,} unlabelled images are left out; label them in `retailkit review`"
        junk = [entry.file for entry in self._entries if entry.removed == JUNK]
        if junk:
            yield f"blank or tiny images are left out: {first_few(junk)}. To keep one, grade it in `retailkit review`"
        leaking = sum(str(entry.removed).startswith("leak") for entry in self._entries)
        if leaking:
            yield f"left out {count(leaking, 'image')} for repeating a source photo, or another subset's view or take"
        tested = {index: entry for index, entry in split.present.items() if entry.placed and entry.subset == "test"}
        regraded = [entry.file for index, entry in tested.items() if entry.difficulty != grades[index].difficulty]
        if regraded:
            yield (
                f"{count(len(regraded), 'test crop')} would get another difficulty now, but test sets are frozen: "
                f"{first_few(regraded)}. To move them, set their difficulty in `retailkit review`, or make a new split"
            )
        small = [quota["test"] for quota in split.quotas.values() if quota["test"] < DEFAULT_QUOTA["test"]]
        if small and split.settings.test is None:
            sizes = " to ".join(map(str, sorted({min(small), max(small)})))
            yield (
                f"{len(small)} of {len(split.quotas)} classes have a smaller split, with {sizes} to test for each "
                f"difficulty. Below {FULL_CLASS} images, a class is split in the proportion "
                "{train}:{val}:3×{test}. Test sets then stay that size until you give `test`".format(**DEFAULT_QUOTA)
            )
        yield from notes(grades)
        yield from self._design_warnings()
        yield from self._product_warnings()

    def _design_warnings(self) -> Iterator[str]:
        for (label, design), entries in self._split.later_designs.items():
            placed = Counter(entry.subset for entry in entries if entry.placed)
            asked = (subset for subset in reversed(SUBSETS) if self._split.quotas[label][subset])
            lacking = [subset for subset in asked if not placed[subset]]
            if design == NO_PACKSHOT:
                crops = f"{count(len(entries), 'crop')}, such as {entries[0].file}, match none of its packshots"
                remedy = "add its packshot to source/, or correct their label in `retailkit review`"
                yield f"{label}: {crops}, and are taken for a new design; {remedy}"
            elif lacking:
                remedy = f"record {count(len(lacking), 'more take')} of that pack"
                yield f"{label}: its design {design!r} has no crop in {' or '.join(lacking)}; {remedy}"

    def designs(self) -> dict[str, dict[str, dict[str, int]]]:
        """For each product with crops of several designs, the images that each has in each part."""
        found: dict[str, dict[str, dict[str, int]]] = {label: {} for label, _ in self._split.later_designs}
        for label, designs in found.items():
            for entry in sorted(self._by_label[label], key=lambda entry: entry.is_later):
                if entry.placed and entry.design:
                    designs.setdefault(entry.design, dict.fromkeys(PARTS, 0))[entry.part] += 1
        return found

    def _product_warnings(self) -> Iterator[str]:
        """A part that is short for lack of any image of its difficulty gets no warning, nor does a filtered class."""
        by_summary = defaultdict[str, dict[str, str]](dict)
        selected = [entry for entry in self._split.present.values() if entry.removed != UNSELECTED]
        for entry in selected:
            if entry.cut:
                how = "in the order of its names" if entry.time is None else "by time"
                how = "pack by pack" if entry.pack else f"{how}, with gaps"
                text = f"one take is cut {how}, and lies in several subsets"
                text += ". Its test figures will be too high; record more takes"
                by_summary[text][entry.label] = text
        parts = {"train", "val", *(f"test/{entry.difficulty}" for entry in selected)}
        for each in self.products:
            if not each.wanted and not each.is_filtered:
                by_summary[_NO_CROP][each.label] = _NO_CROP
            for part, remedy in each.remedies.items():
                if part in parts and self._split.settings.count_of(part) is None:
                    by_summary[f"{part} is short; {remedy}"][each.label] = each.shortfall(part)
        for summary, texts in by_summary.items():
            if len(texts) > _MAX_LISTED_ALONE:
                yield f"{count(len(texts), 'product')} ({first_few(list(texts))}): {summary}"
            else:
                yield from (f"{label}: {text}" for label, text in texts.items())

    def page(self, crops: StageInput, warnings: Sequence[str]) -> bytes:
        blur = {item.file: item.blur_348 for item in self._split.grades}
        placed = [entry for entry in self._split.present.values() if entry.placed]
        histograms = {}
        for subset in "train", "val", "test":
            bins = [min(int(blur[entry.file] / _BIN_PX), _BINS - 1) for entry in placed if entry.subset == subset]
            histograms[subset] = np.bincount(np.array(bins, int), minlength=_BINS).tolist()
        tested = {name: [entry for entry in placed if entry.part == f"test/{name}"] for name in DIFFICULTIES}
        return render(
            "split.html",
            name=crops.root.resolve().name,
            report=self,
            is_random=self._split.state.protocol == "paper",
            spare=sum(not entry.used and not entry.removed for entry in self._entries),
            warnings=warnings,
            blur=blur,
            histograms=histograms,
            bin_px=_BIN_PX,
            thresholds=crops.decisions.thresholds(),
            samples={name: evenly_spaced(entries, _SHOWN) for name, entries in tested.items()},
            removed=[entry for entry in self._entries if entry.used and entry.removed],
            embedded=lambda file: embedded_image(Path(crops.root, file)),
        )
