"""Pairs the frames of two sets of labels, such as a model's and the true ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from retailkit._core.fingerprint import file_hashes
from retailkit._core.paths import name_key
from retailkit.data.layouts import manifest_fields
from retailkit.errors import Problem, count, first_few
from retailkit.labels.boxes import LabelledImage, LabelSet
from retailkit.labels.convert import without_suffix
from retailkit.labels.label_files import stem, without_layout
from retailkit.measure.measurements import similarity
from retailkit.measure.takes import thumbnails_in

_SAME_PICTURE = 0.9  # the least similarity of a frame and a copy that was encoded again


class Pairing(NamedTuple):
    """`predicted` has the counterpart of each true frame that has one, by the true frame's file."""

    predicted: dict[str, LabelledImage]
    problems: list[Problem]
    notes: list[str]


def pair_frames(predicted: LabelSet, truth: LabelSet) -> Pairing:
    """By content, else by path, else by a name that is unique on both sides. Suffixes do not count."""
    free = {image.file: image for image in predicted.images}
    wanted = {image.file: image for image in truth.images if image.label_file}
    their_hashes, true_hashes = _hashes(predicted), _hashes(truth)
    found = Pairing({}, [], [])
    by_content = their_hashes.__getitem__, true_hashes.__getitem__
    for their_keys, true_keys in by_content, (_path, _path), (_name, _name):
        theirs = _by_key(free, their_keys)
        for key, files in _by_key(wanted, true_keys).items():
            if len(files) == len(theirs[key]) == 1 and files[0] in wanted and theirs[key][0] in free:
                true, other = wanted.pop(files[0]), free.pop(theirs[key][0])
                cause = _mismatch(predicted, other, truth, true, by_name=their_keys in (_path, _name))
                if cause:
                    found.problems.append(Problem(true.file, f"is not scored: {predicted.root / other.file} {cause}"))
                else:
                    found.predicted[true.file] = other
    cause = f"is not scored: no frame of {predicted.root} has its content, or its name alone"
    found.problems.extend(Problem(file, cause) for file in wanted)
    if free:
        unscored = count(len(free), "predicted frame")
        found.notes.append(f"there are no true labels for {unscored}: {first_few(list(free))}")
    return found


def _hashes(labels: LabelSet) -> dict[str, set[str]]:
    """Of each image, and of the one that it was copied from."""
    files, fields = [image.file for image in labels.images], manifest_fields(labels.root)
    own = zip(files, file_hashes(labels.root, files), strict=True)
    return {file: set(filter(None, (digest, fields.get(file, {}).get("origin_hash")))) for file, digest in own}


def _path(file: str) -> list[str]:
    return [name_key(without_suffix(without_layout(file))).lower()]


def _name(file: str) -> list[str]:
    return [name_key(stem(file)).lower()]


def _by_key(files: Iterable[str], keys: Callable[[str], Iterable[str]]) -> defaultdict[str, list[str]]:
    grouped = defaultdict(list)
    for file in files:
        for key in keys(file):
            grouped[key].append(file)
    return grouped


def _mismatch(
    predicted: LabelSet, other: LabelledImage, truth: LabelSet, true: LabelledImage, by_name: bool
) -> str | None:
    if other.size_wh is None:
        return "is missing or unreadable, and its labels do not state its size"
    if true.size_wh not in (None, other.size_wh):
        return "has another size, {}×{}".format(*other.size_wh)
    if by_name:
        first, second = thumbnails_in(predicted.root)(other.file), thumbnails_in(truth.root)(true.file)
        if first is not None and second is not None and similarity(first, second) < _SAME_PICTURE:
            return "has its name, but is another picture"
    return None
