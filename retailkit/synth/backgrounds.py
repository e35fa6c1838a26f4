"""The photos on which scenes are set."""

from pathlib import Path
from typing import Any

from retailkit.data.dataset import open_images
from retailkit.errors import FileError
from retailkit.files import StrPath, read_bytes
from retailkit.imaging.images import Pixels, decode_image, shrink
from retailkit.store.hashing import content_hash

_KEPT_PX, _KEPT = 1024, 48


class Backgrounds:
    """Known by content, so that renaming one changes no image. Those that cannot be read are listed in `problems`."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self._paths: dict[str, Path] = {}
        self._kept: dict[str, Pixels] = {}
        problems, dataset = [], open_images(folder)
        for path in map(dataset.path, dataset):
            try:
                decode_image(data := read_bytes(path), path)
                self._paths.setdefault(content_hash(data), path.absolute())
            except FileError as error:
                problems.append(error.problem(str(path)))
        if not self._paths:
            raise FileError(folder, f"holds no background that can be read; for one, {problems[0]}")
        self.problems, self.hashes = tuple(problems), sorted(self._paths)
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
