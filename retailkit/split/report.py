"""What a split has to say: warnings, problems, and what each product still needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retailkit._core.paths import shown_name
from retailkit.data.classes import merge_classes
from retailkit.data.sample import DIFFICULTIES
from retailkit.errors import Problem, count, first_few
from retailkit.imaging.pages import embedded_image, render
from retailkit.imaging.sheets import evenly_spaced
from retailkit.measure.grade import Grade, notes
from retailkit.split.assign import Assignment
from retailkit.split.layouts import Placed
from retailkit.split.state import (
    AMBIGUOUS,
    DEFAULT,
    FULL_CLASS,
    JUNK,
    REJECTED,
    Entry,
    Quota,
    Requested,
    Shortfall,
    State,
    shortfalls,
)

_LISTED_ALONE = 3


@dataclass(frozen=True)
class Standing:
    """One product in the split. With no usable crop, it has no `quota`."""

    label: str
    counts: Counter[str]
    quota: Quota | None
    rejected: int
    shortfalls: list[Shortfall]


def standings(state: State, result: Assignment, products: Sequence[str], requested: Requested) -> list[Standing]:
    """For every product, those with no crop included."""
    members, filled = defaultdict[str, list[Entry]](list), defaultdict[str, Counter[str]](Counter)
    for entry in state.entries:
        members[entry.label].append(entry)
        if entry.slot:
            subset, difficulty, label = entry.slot.split("/", 2)
            filled[label][f"{subset}/{difficulty}"] += 1
    return [
        Standing(
            label,
            Counter(entry.part for entry in members[label] if entry.placed),
            quota := result.quotas.get(label),
            sum(entry.removed == REJECTED for entry in members[label]),
            list(shortfalls(members[label], filled[label], quota, requested)) if quota else [],
        )
        for label in merge_classes(state.classes, products)
    ]


def split_problems(products: Sequence[Standing], result: Assignment) -> Iterator[Problem]:
    """The counts that were asked for and not met, and the pictures that have several labels."""
    yield from (Problem(each.label, str(short)) for each in products for short in each.shortfalls if short.requested)
    ambiguous = defaultdict[str, list[Entry]](list)
    for entry in result.present.values():
        if entry.removed == AMBIGUOUS:
            ambiguous[entry.label].append(entry)
    for label, entries in ambiguous.items():
        others = first_few([other for other in ambiguous if other != label])
        yield Problem(
            label,
            f"{count(len(entries), 'picture')}, such as {entries[0].file}, also lie under another label ({others}), "
            "and are left out; withdraw the wrong take, or correct the label in `retailkit review`",
        )


def product_warnings(products: Sequence[Standing], result: Assignment, grades: Sequence[Grade]) -> Iterator[str]:
    """A warning that many products share is given once."""
    shared, present = defaultdict[str, dict[str, str]](dict), {item.difficulty for item in grades}
    for entry in result.present.values():
        if entry.cut:
            how = "in the order of its names" if entry.time is None else "by time"
            text = f"one take is cut {how}, with gaps, and lies in several subsets"
            text += ". Its test figures will be too high; record more takes"
            shared[text][entry.label] = text
    for each in products:
        if each.quota is None:
            text = "there is no usable crop; record about five takes"
            shared[text][each.label] = text
        for short in each.shortfalls:
            if not short.requested and ("/" not in short.part or short.part.partition("/")[2] in present):
                shared[f"{short.part} is short; {short.remedy}"][each.label] = str(short)
    for summary, texts in shared.items():
        if len(texts) > _LISTED_ALONE:
            yield f"{count(len(texts), 'product')} ({first_few(list(texts))}): {summary}"
        else:
            yield from (f"{label}: {text}" for label, text in texts.items())


def split_warnings(state: State, result: Assignment, grades: Sequence[Grade], requested: Requested) -> Iterator[str]:
    if state.protocol == "paper":
        yield "drawn at random, as in the paper: a take may lie in several subsets, so test scores will be too high"
    if unlabelled := sum(item.label is None and not item.rejected for item in grades):
        yield f"{unlabelled:,} unlabelled images are left out; label them in `retailkit review`"
    if junk := [entry.file for entry in state.entries if entry.removed == JUNK]:
        yield f"blank or tiny images are left out: {first_few(junk)}. To keep one, grade it in `retailkit review`"
    if leaking := sum(str(entry.removed).startswith("leak") for entry in state.entries):
        yield f"{leaking:,} images are left out because they repeat a view or a take in another subset"
    tested = (
        (entry, grades[index]) for index, entry in result.present.items() if entry.placed and entry.subset == "test"
    )
    if regraded := [item.file for entry, item in tested if entry.difficulty != item.difficulty]:
        yield (
            f"{count(len(regraded), 'test crop')} would get another difficulty now, but test sets are frozen: "
            f"{first_few(regraded)}. To move them, set their difficulty in `retailkit review`, or make a new split"
        )
    small = [quota for quota in result.quotas.values() if quota.test < DEFAULT.test]
    if small and requested.test is None:
        sizes = " to ".join(map(str, sorted({min(q.test for q in small), max(q.test for q in small)})))
        yield (
            f"{len(small)} of {len(result.quotas)} classes have a smaller split, with {sizes} to test for each "
            f"difficulty. Below {FULL_CLASS} images, a class is split in the proportion "
            f"{DEFAULT.train}:{DEFAULT.val}:3×{DEFAULT.test}. Test sets then stay that size until you give `test`"
        )
    yield from notes(grades)


REPORT = "report.html"
_BIN_PX, _BINS, _SAMPLES, _LISTED = 2, 35, 16, 300


def draw_report(
    source: Path,
    products: Sequence[Standing],
    parts: Mapping[str, Sequence[Placed]],
    grades: Sequence[Grade],
    thresholds: tuple[float, float],
    state: State,
    warnings: Sequence[str],
) -> bytes:
    blur = {item.file: item.blur_348 for item in grades}
    histograms = {}
    for subset in "train", "val", "test":
        bins = [min(int(blur[e.file] / _BIN_PX), _BINS - 1) for e in state.entries if e.placed and e.subset == subset]
        histograms[subset] = np.bincount(np.array(bins, int), minlength=_BINS).tolist()
    samples = {
        name: [(embedded_image(crop.original), crop) for crop in evenly_spaced(parts[f"test/{name}"], _SAMPLES)]
        for name in DIFFICULTIES
    }
    removed = [entry for entry in state.entries if entry.used and entry.removed]
    return render(
        "split.html",
        name=source.resolve().name,
        products=products,
        blur=blur,
        shown_name=shown_name,
        totals={part: len(images) for part, images in parts.items()},
        spare=sum(not entry.used and not entry.removed for entry in state.entries),
        histograms=histograms,
        bin_px=_BIN_PX,
        thresholds=thresholds,
        samples=samples,
        warnings=warnings[:_LISTED],
        warning_count=len(warnings),
        removed=sorted(removed, key=lambda entry: entry.file)[:_LISTED],
        removed_count=len(removed),
    )
