"""Short generated takes."""

import itertools
from functools import cache

import av
import cv2
import numpy as np

from retailkit.demo.footage import Footage
from retailkit.imaging.images import encode_image


@cache
def shots(camera=0, take=0, size=(480, 270), count=60):
    footage = Footage(0, take, camera, size, count / 30)
    return [footage.shot(number / 30) for number in range(count)]


@cache
def jpegs(camera=0):
    return [encode_image(shot.image) for shot in shots(camera)]


def video(path, images, codec="MJPG"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 30, images[0].shape[1::-1])
    for image in images:
        writer.write(image[..., ::-1])
    writer.release()
    return path


_ENCODED = {}


def take_video(path, camera=0, take=0, codec="MJPG"):
    key = camera, take, codec, path.suffix
    if key not in _ENCODED:
        _ENCODED[key] = video(path, [shot.image for shot in shots(camera, take)], codec).read_bytes()
    path.write_bytes(_ENCODED[key])
    return path


def clip(file, start=0, stop=None):
    """Some frames of a video, as RGB."""
    capture = cv2.VideoCapture(str(file))
    frames = itertools.takewhile(lambda frame: frame is not None, (capture.read()[1] for _ in itertools.count()))
    return [np.ascontiguousarray(frame[..., ::-1]) for frame in itertools.islice(frames, start, stop)]


def true_box(shared, name, frame):
    rows = np.loadtxt(shared / f"video/{name}-boxes.csv", delimiter=",", skiprows=1)
    return [np.interp(frame, rows[:, 0], column) for column in rows.T[1:]]


def h264(path, images, *, sound_s=0, aspect=None, rotation=0, stamps=None):
    """As cameras and phones write them. Only the first frame is a keyframe. `stamps` are in thirtieths of a second."""
    with av.open(str(path), "w") as container:
        picture = container.add_stream("libx264", 30, options={"g": "1000", "preset": "veryfast"})
        picture.height, picture.width = images[0].shape[:2]
        sound = container.add_stream("pcm_s16le", 8000, layout="mono") if sound_s else None
        if aspect:
            picture.codec_context.sample_aspect_ratio = aspect
        if rotation:
            picture.set_display_rotation(rotation)
        for image, stamp in zip(images, stamps or itertools.count(), strict=False):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = stamp
            container.mux(picture.encode(frame))
        container.mux(picture.encode(None))
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_s), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode(None)])
    return path
