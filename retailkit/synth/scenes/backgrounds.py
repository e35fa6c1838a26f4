"""The photos on which scenes are set."""

from pathlib import Path
from typing import Any

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels, StrPath
from retailkit.data.dataset import open_input
from retailkit.data.manifest import made_by
from retailkit.errors import FileError, first_few
from retailkit.imaging.images import decode_image, shrink

_KEPT_PX, _KEPT = 1024, 48


class Backgrounds:
    """Known by content, so that renaming one changes no image. Those that cannot be read are listed in `problems`.

    Of the whole frames that capture saved, only the first of each take counts. `hashes` are those to draw from: a
    frame in which capture found a product is not, but can still be read for a replay.
    """

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self._paths: dict[str, Path] = {}
        self._kept: dict[str, Pixels] = {}
        problems, dataset = [], open_input(folder)
        is_captured, empty = made_by(self.folder)[0] == "capture frames", set()
        if is_captured:
            dataset = dataset.filter(lambda sample: sample.fields.get("frame") == 0)
        for sample in dataset:
            path = dataset.path(sample)
            try:
                decode_image(data := read_bytes(path), path)
                self._paths.setdefault(content_hash(data), path.absolute())
                if not (is_captured and sample.fields.get("boxes")):
                    empty.add(content_hash(data))
            except FileError as error:
                problems.append(error.problem(str(path)))
        if not self._paths:
            raise FileError(folder, f"holds no background that can be read; see {first_few(list(map(str, problems)))}")
        self.problems, self.hashes = tuple(problems), sorted(empty)
        self.hash = content_hash("".join(self.hashes).encode())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    def read(self, digest: str) -> Pixels:
        if digest not in self._kept:
            if digest not in self._paths or content_hash(data := read_bytes(self._paths[digest])) != digest:
                raise FileError(self.folder, f"has no background with the hash {digest}; was one changed or removed?")
            if len(self._kept) == _KEPT:
                self._kept.popitem()
            self._kept[digest] = shrink(decode_image(data, self._paths[digest]), _KEPT_PX)
        return self._kept[digest]


def as_backgrounds(given: StrPath | Backgrounds | None) -> Backgrounds | None:
    return given if given is None or isinstance(given, Backgrounds) else Backgrounds(given)


def photo_window(photo: Pixels, window: list[float], size_px: int) -> Pixels:
    side = max(1, round(window[0] * min(photo.shape[:2])))
    left, top = (
        round(fraction * (length - side)) for fraction, length in zip(window[1:], photo.shape[1::-1], strict=True)
    )
    how = cv2.INTER_AREA if side > size_px else cv2.INTER_LINEAR
    return cv2.resize(photo[top : top + side, left : left + side], (size_px, size_px), interpolation=how)
