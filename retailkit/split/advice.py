"""What a split has to say: warnings, problems, and what each product still needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from retailkit.data.classes import merge_classes
from retailkit.errors import Problem, count, first_few
from retailkit.measure.grade import Grade, notes
from retailkit.split.assign import Assignment
from retailkit.split.quotas import DEFAULT, FULL_CLASS, Quota, Requested, Shortfall, shortfalls
from retailkit.split.state import AMBIGUOUS, JUNK, REJECTED, Entry, State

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
