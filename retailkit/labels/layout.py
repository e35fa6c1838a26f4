"""Finds the image that a label belongs to."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from retailkit.imaging.images import IMAGE_SUFFIXES

_IMAGE_FOLDERS = frozenset({"images", "jpegimages"})
_LABEL_FOLDERS = frozenset({"labels", "annotations"})


class ImageIndex:
    """All paths are relative, with forward slashes. Letter case counts only where it tells two images apart."""

    def __init__(self, files: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._places: set[str] = set()
        for file in files:
            self._by_stem[_key(stem(file))].append(file)
            self._places.add(place_of(posixpath.dirname(file)))

    def for_label_file(self, label_file: str, named: str = "") -> list[str]:
        """Images with the label file's stem: beside it, in the matching `images/`, or anywhere if it lies apart."""
        own = posixpath.basename(label_file).rpartition(".")[0]
        folder, found = posixpath.dirname(label_file), self._by_stem.get(_key(own), [])
        place = place_of(folder)
        if place in self._places:
            found = [file for file in found if place_of(posixpath.dirname(file)) == place]
        if len(found) > 1:
            found = [file for file in found if posixpath.dirname(file) == folder] or found
            found = [file for file in found if stem(file) == own] or found
            found = [file for file in found if _key(posixpath.basename(file)) == _key(base_name(named))] or found
        return found

    def for_name(self, name: str, label_file: str) -> list[str]:
        """The images that best fit a path in a file of many images. It may be another machine's path."""
        wanted, home = _key(name).replace("\\", "/").split("/"), _key(label_file)
        found = self._by_stem.get(_key(stem(base_name(name))), [])
        found = [file for file in found if _key(posixpath.basename(file)) == wanted[-1]]

        def fit(file: str) -> tuple[bool, int, bool, int, bool]:
            parts, folder = _key(file).split("/"), posixpath.dirname(home)
            return (
                _key(file) == posixpath.normpath(posixpath.join(folder, *wanted)),
                _shared(parts[::-1], wanted[::-1]),
                place_of(posixpath.dirname(file)) == place_of(folder),
                _shared(parts, home.split("/")) + (len(parts) > 1 and parts[-2] in posixpath.basename(home)),
                posixpath.basename(file) == base_name(name),
            )

        if len(found) == 1 and place_of(posixpath.dirname(home)) in self._places - {""}:
            # A list that lies among images does not speak for a namesake in another folder.
            exact, shared, beside, *_ = fit(found[0])
            return found if exact or beside or shared > 1 or _key(found[0]).startswith(posixpath.dirname(home)) else []
        best = max(map(fit, found), default=None)
        return [file for file in found if fit(file) == best]


def stem(file: str) -> str:
    name = posixpath.basename(file)
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else posixpath.splitext(name)[0]


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def without_layout(file: str) -> str:
    """The path less any `images/` or `labels/`. Under `images/`, ultralytics would not find labels that lie beside."""
    *folders, name = file.split("/")
    return "/".join([*(part for part in folders if part.lower() not in _IMAGE_FOLDERS | _LABEL_FOLDERS), name])


def place_of(folder: str) -> str:
    """Equal for `images/train`, `labels/train` and `train`."""
    return _key(without_layout(f"{folder}/")).strip("/")


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _shared(first: list[str], second: list[str]) -> int:
    return next(
        (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(map(len, (first, second)))
    )
