"""The dataset card, `README.md`, and its sheet of samples."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from retailkit import __version__
from retailkit._core.paths import shown_name
from retailkit._core.types import Pixels
from retailkit.data.sample import DIFFICULTIES
from retailkit.errors import FileError, count
from retailkit.imaging.images import read_image, shrink
from retailkit.imaging.sheets import TILE_PX, Tile, contact_sheet, evenly_spaced
from retailkit.labels.boxes import SHEET_IMAGES, boxes_sheet
from retailkit.measure.takes import is_captured
from retailkit.publish.contents import Contents, Item
from retailkit.publish.history import History
from retailkit.publish.layouts import BY_A_MODEL, Layout, Metadata, labelled_by
from retailkit.split.audit import LOOKED_FOR
from retailkit.split.state import read_state

CARD, SHEET, CHECKSUMS = "README.md", "samples-sheet.jpg", "SHA256SUMS"
_LABELLED_BY = {
    "capture": "named by the operator when the take was recorded",
    "folder": "labelled by their folders or by a list",
    "label file": "labelled by label files",
    "review": "labelled in review",
}
_SPLIT_BY = {
    "takes": "The images of one take, and any near-duplicates, stay in one subset, except as the leak audit says.",
    "paper": "The images were drawn at random, so neighbouring frames lie in several subsets.",
}


def samples_sheet(root: Path, written: Sequence[tuple[str, Item]], classes: Sequence[str]) -> Pixels | None:
    """Drawn from the published files, so that it shows no face that they do not."""
    if labelled := [replace(item.boxes, file=file) for file, item in written if item.boxes]:
        return boxes_sheet(root, evenly_spaced(labelled, SHEET_IMAGES), classes)
    tiles = []
    for label, file in evenly_spaced(sorted((str(item.sample.label), file) for file, item in written), 40):
        with suppress(FileError):
            tiles.append(Tile(shrink(read_image(root / file), TILE_PX), shown_name(label)))
    return contact_sheet(tiles) if tiles else None


def dataset_card(
    title: str, layout: Layout, history: History, licences: Mapping[str, str], commands: Iterable[str]
) -> bytes:
    """`commands` are those that make it from its sources."""
    contents, front_matter = layout.contents, layout.front_matter()
    needed = [*history.sources(), *(["a copy of recipes/"] if history.recipes() else [])]
    sections = {
        "Loading": [f"From inside this folder:\n\n```python\n{layout.loading}\n```", _METADATA],
        "Contents": _counts(contents),
        "How it was made": _method(contents, history),
        "Labels": _labels(contents),
        "Licences": _licences(history, licences),
        "Leak audit": _audit(contents),
        "Checksums": [f"`sha256sum -c {CHECKSUMS}` checks every file."],
        "Rebuilding": [
            f"With retailkit {__version__}, in a folder that holds {_text(', '.join(needed))}:",
            "\n".join(f"    {line}" for line in commands),
        ],
    }
    parts = [f"---\n{yaml.safe_dump(front_matter, allow_unicode=True, sort_keys=False)}---"] if front_matter else []
    kind = "with boxes of" if contents.has_boxes else "of"
    parts += [
        f"# {_text(title)}",
        f"{count(len(contents.items), 'image')} {kind} {count(len(contents.classes), 'class')}.",
    ]
    parts.append(f"![Samples]({SHEET})")
    for heading, paragraphs in sections.items():
        parts += [f"## {heading}", *paragraphs]
    return ("\n\n".join(parts) + "\n").encode(errors="replace")


_METADATA = (
    "Class ids are the same in every subset. Each subset's `metadata.jsonl` gives its images' `barcode`, `category`, "
    "`take`, `camera`, `difficulty`, `origin`, `labelled_by`, `synthetic` and `level`, and the product's `box` as "
    "left, top, right, bottom: in the camera's frame for a crop, and otherwise in the image. What is not known is "
    "empty, or -1."
)


def _text(text: object) -> str:
    """Users' text, which must not become markup."""
    return re.sub(r"[\\`*_\[\]<>|&#~$]", lambda match: f"\\{match[0]}", " ".join(str(text).split()))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *(list(map(_text, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _counts(contents: Contents) -> Iterator[str]:
    subsets, items = contents.subsets, contents.items
    kinds = Counter[tuple[str | None, str]](
        ("synthetic" if item.sample.is_synthetic else item.sample.difficulty, item.subset) for item in items
    )
    kinds.update(("all", item.subset) for item in items)
    rows = ([kind, *(kinds[kind, subset] for subset in subsets)] for kind in ("all", *DIFFICULTIES, "synthetic"))
    yield _table(["Images", *subsets], (row for row in rows if any(row[1:])))
    by_class = Counter(
        (label, item.subset)
        for item in items
        for label in ([box.label for box in item.boxes.boxes] if item.boxes else [item.sample.label])
    )
    yield _table(
        ["Id", "Boxes of" if contents.has_boxes else "Class", *subsets],
        (
            [at, shown_name(name), *(by_class[name, each] for each in subsets)]
            for at, name in enumerate(contents.classes)
        ),
    )


def _method(contents: Contents, history: History) -> Iterator[str]:
    captured = [item.sample for item in contents.items if not item.sample.is_synthetic and is_captured(item.sample)]
    levels = Counter(map(Metadata(contents).level, (item for item in contents.items if item.sample.is_synthetic)))
    if captured:
        takes, cameras = ({getattr(sample, key) for sample in captured} for key in ("take", "camera"))
        yield (
            f"{count(len(captured), 'image')} came from {count(len(takes), 'take')} of {count(len(cameras), 'camera')}."
            + (
                ""
                if contents.has_boxes
                else " A detector found the product in each frame, so their boxes are model-labelled."
            )
        )
    if others := len(contents.items) - len(captured) - levels.total():
        yield f"retailkit did not capture {others:,} of the images, and has no record of how they were taken."
    if state := read_state(contents.root):
        yield f"{_SPLIT_BY[state.protocol]} Difficulty is graded by the estimated motion blur, or set in review."
    for level, number in levels.items():
        settings = f", with the settings in `recipes/{level}.toml`" if level in history.recipes() else ""
        yield f"{count(number, 'image')} of the level {_text(level)} were synthesised from clean photos{settings}."
    yield "The images are upright sRGB. Their EXIF data, such as the place where a photo was taken, has been removed."
    if contents.faces is None:
        yield "Any faces were left as they are."
    else:
        obscured, printed = count(len(contents.faces.obscured_in), "image"), len(contents.faces.printed_in)
        yield f"A model looked for faces, and they are obscured in {obscured}. Printed ones are kept in {printed:,}."


def _labels(contents: Contents) -> Iterator[str]:
    kinds = Counter(
        f"model-labelled, by {BY_A_MODEL[by]}" if by in BY_A_MODEL else _LABELLED_BY.get(by, f"labelled by {by}")
        for by in map(labelled_by, contents.items)
    )
    yield _table(["Images", "How"], ((number, how) for how, number in kinds.most_common()))


def _licences(history: History, licences: Mapping[str, str]) -> Iterator[str]:
    terms = dict.fromkeys(history.sources(), "Not stated; ask the publisher before you use it") | dict(licences)
    if any(record.stage == "synth" and not (record.arguments or {}).get("hands") for record in history.records):
        terms["retailkit's built-in hands"] = "MIT"
    yield _table(["Source", "Licence, as the project states it"], terms.items())


def _audit(contents: Contents) -> Iterator[str]:
    if len(contents.subsets) < 2:
        yield "There is one subset, so there was nothing to audit."
        return
    for note in contents.cut_takes:
        yield f"**The subsets are not independent:** {_text(note)}."
    if contents.leaks:
        yield f"**The audit found {count(contents.leaks, 'image')} that leak into another subset.** {LOOKED_FOR}"
    else:
        yield f"The audit found {'nothing else' if contents.cut_takes else 'no leak'}. {LOOKED_FOR}"
    if contents.barred:
        yield f"It kept {count(contents.barred, 'image')} out of the training set for showing a held-out view."
