"""How research datasets name their images and classes: `path label` lists, and Retail-71's `category.txt`."""

import re
from collections.abc import Sequence
from pathlib import Path

from retailkit.data.classes import CLASSES, read_classes
from retailkit.data.limits import require_image_limit
from retailkit.data.sample import Sample
from retailkit.errors import FileError
from retailkit.files import read_text
from retailkit.imaging.images import IMAGE_SUFFIXES
from retailkit.store.paths import clean_name, stays_inside

LIST_SUFFIXES = (".txt", ".list", ".lst")
CATEGORIES = "category.txt"
_LINE = re.compile(rf'"?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:[\s,;]+(.*))?', re.IGNORECASE)


def read_categories(folder: Path, class_folders: Sequence[str]) -> dict[str, str]:
    """Names for the folders 001, 002, …, in id order; or nothing, where the folder has no `category.txt` that fits."""
    if not class_folders or not all(name.isdecimal() for name in class_folders) or not (folder / CATEGORIES).is_file():
        return {}
    names = {f"{number:03}": name for number, name in enumerate(read_classes(folder / CATEGORIES), 1)}
    return names if names.keys() >= set(class_folders) else {}


def read_image_list(path: Path) -> tuple[Path, list[Sample], list[str]]:
    """The folder that the paths start at (the list's, or the one above), the samples, and the classes in id order.

    A path from another machine counts from the first of its folders that is found there. A label that is a number is
    named by `classes.txt` or `category.txt`, or else by its images' folder if that tells the classes apart.
    """
    rows: dict[str, tuple[int, str | None]] = {}
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := _LINE.fullmatch(line)):
            # Empty cells; or, before any image, a title or a header, which holds nothing like a path.
            if not line.strip(',;" \t') or not (rows or re.search(r"[/\\]|\.\w", line)):
                continue
            raise FileError(path, "expected an image's path, and then its label", number)
        label = re.sub(r"^0*(\d+)(\.0)?$", r"\1", clean_name(match[2] or "").strip('"')) or None
        if (first := rows.setdefault(match[1].replace("\\", "/"), (number, label)))[1] != label:
            raise FileError(path, f"the image has another label on line {first[0]}; keep one", number)
    if not rows:
        raise FileError(path, "lists no images")
    require_image_limit(len(rows), path, "lists")
    root, skipped = _find_root(path, list(rows))
    labels: dict[str, str | None] = {}
    for written, (number, label) in rows.items():
        file = "/".join(part for part in written.removeprefix(skipped).split("/") if part != ".")
        if not stays_inside(file):
            raise FileError(path, f"{written!r} leads outside {root}", number)
        labels[file] = label
    names = _names(path, labels)
    samples = [Sample(file, None if label is None else names.get(label, label)) for file, label in labels.items()]
    return root, samples, list(names.values())


def _find_root(path: Path, files: Sequence[str]) -> tuple[Path, str]:
    for file in files[:50]:
        parts = file.split("/")
        for start in range(len(parts)):
            for root in path.parent, path.absolute().parent.parent:
                if stays_inside("/".join(parts[start:])) and root.joinpath(*parts[start:]).is_file():
                    return root, "".join(f"{part}/" for part in parts[:start])
    raise FileError(path, f"its images, such as {files[0]}, are neither below its folder nor below the one above")


def _names(path: Path, labels: dict[str, str | None]) -> dict[str, str]:
    used = {label for label in labels.values() if label is not None}
    if not used or not all(label.isdecimal() for label in used):
        return {}
    for names in path.with_name(CLASSES), path.with_name(CATEGORIES), path.absolute().parent.parent / CATEGORIES:
        if names.is_file():
            by_id = {str(index): name for index, name in enumerate(read_classes(names))}
            if beyond := used - by_id.keys():
                raise FileError(path, f"the label {min(beyond)} is beyond {names.name}, whose ids count from 0")
            return by_id
    pairs = {(label, f"/{file}".split("/")[-2]) for file, label in labels.items() if label is not None}
    distinct = len(pairs) == len(used) == len({folder for _, folder in pairs if folder})
    return {label: dict(pairs)[label] if distinct else label for label in sorted(used, key=int)}
