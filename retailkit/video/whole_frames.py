"""Reads photos and videos as one series of whole frames."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.paths import folder_name
from retailkit._core.types import Image, Progress
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.folders import scan
from retailkit.data.lists import LIST_SUFFIXES
from retailkit.data.opening import as_one_image, open_input
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import IMAGE_SUFFIXES, shrink
from retailkit.video import recording
from retailkit.video.frames import DamagedFrame, Frame
from retailkit.video.key_frames import FLOW_SIDE_PX, changed_pixels, optical_flow
from retailkit.video.sources import VIDEO_SUFFIXES, Source, find_footage, fingerprint, numbers_in_order, play

Footage = Source | Dataset

_TIME_AND_PLACE = ("take", "camera", "video", "frame", "time")  # a manifest's keys
_STEP = 0.15  # of the picture; the camera moves this far from one kept frame to the next, so a pack is in several
_LONGEST_S = 1.0  # between kept frames, while something changes
_CHANGED_FRACTION = 0.003  # of the picture, which is about one small pack


class WholeFrame(NamedTuple):
    """`fields` are for a manifest. `path` is that of a photo; a video's frame has none, and a made-up `file`."""

    file: str
    pixels: Image
    fields: dict[str, Any]
    path: Path | None = None


def open_footage(footage: DatasetLike | Sequence[DatasetLike]) -> list[Footage]:
    """A source for each video and recorded camera, and a dataset for each photo and folder of photos. A folder may
    hold many videos or recordings, and photos too."""
    found: list[Footage] = []
    for given in [footage] if isinstance(footage, str | os.PathLike | Dataset) else footage:
        if isinstance(given, Dataset):
            found.append(open_input(given))
        elif Path(given).is_file() and Path(given).suffix.lower() in (*IMAGE_SUFFIXES, *LIST_SUFFIXES):
            found.append(open_input(as_one_image(Path(given))))
        elif Path(given).is_dir() and not recording.is_recording(Path(given)):
            videos = [source for path in _videos_in(Path(given)) for source in find_footage([path])]
            photos = open_input(given, required=not videos)
            found += [*videos, photos] if photos else videos
        else:
            found += find_footage([Path(given)])
    return found


def _videos_in(folder: Path) -> Iterator[Path]:
    for inner in scan(folder).walk():
        here = folder / inner.prefix(folder)
        yield from [here] if recording.is_recording(here) else ()
        yield from (here / name for name in inner.others if name.lower().endswith(VIDEO_SUFFIXES))


def whole_frames(footage: Footage, problems: list[Problem], progress: Progress | None = None) -> Iterator[WholeFrame]:
    """Every photo, or the `spaced_frames` of a video. What cannot be read is added to `problems`."""
    if isinstance(footage, Dataset):
        yield from _photos(footage, problems, progress)
        return
    take = take_name(footage)
    frames = play(footage, lambda cause: problems.append(Problem(footage.shown, cause)), progress)
    for frame in spaced_frames(frames):
        fields = dict(zip(_TIME_AND_PLACE, (take, footage.name, footage.video, frame.index, frame.time_s), strict=True))
        yield WholeFrame(frame_name(footage, take, frame), frame.pixels(footage.window(frame)), fields)


def _photos(photos: Dataset, problems: list[Problem], progress: Progress | None) -> Iterator[WholeFrame]:
    for done, sample in enumerate(sorted(photos, key=lambda sample: numbers_in_order(sample.file)), 1):
        try:
            pixels = photos.read(sample)
        except FileError as error:
            problems.append(error.problem(sample.file))
            continue
        fields = {key: sample.fields[key] for key in _TIME_AND_PLACE if key in sample.fields}
        fields |= {"origin": sample.file, "origin_hash": sample.hash}
        yield WholeFrame(sample.file, pixels, fields, photos.path(sample))
        if progress:
            progress(done, len(photos))


def take_name(source: Source) -> str:
    if source.kind == "recording":
        return recording.read_info(Path(source.place).parent).take
    return distinct_name(Path(source.place).stem, fingerprint(source))


def frame_name(source: Source, take: str, frame: Frame) -> str:
    return f"{take}/{source.name}_{frame.index:06}.jpg"


def distinct_name(name: str, identity: str) -> str:
    return f"{folder_name(name[:50])}-{identity[:8]}"


def spaced_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The sharpest frame of each step of the camera, or of each second, unless it shows nothing new."""
    kept: Image | None = None
    for frame, small in _sharpest_of_steps(frames):
        if kept is None or kept.shape != small.shape or changed_pixels(kept, small).mean() > _CHANGED_FRACTION:
            kept = small
            yield frame


def _sharpest_of_steps(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Image]]:
    sharpest: list[tuple[Frame, Image]] = []
    travel, start_s = 0.0, 0.0
    for frame, small, shift in camera_shifts(frames):
        travel += shift
        if travel > _STEP or frame.time_s - start_s >= _LONGEST_S:
            yield from sharpest
            sharpest, travel, start_s = [], 0, frame.time_s
        sharpest = [max([*sharpest, (frame, small)], key=lambda each: cv2.Laplacian(each[1], cv2.CV_32F).var())]
    yield from sharpest


def camera_shifts(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Image, float]]:
    """Each frame, a small copy, and how far most of it has moved since the last, as a fraction of its sides."""
    last = None
    for frame in frames:
        try:
            small = shrink(frame.small(FLOW_SIDE_PX), FLOW_SIDE_PX)
        except DamagedFrame:
            continue
        flow = optical_flow(small if last is None else last, small)[::8, ::8]
        yield frame, small, float(np.median((np.abs(flow) / small.shape[1::-1]).max(axis=2)))
        last = small
