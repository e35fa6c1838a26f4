"""A camera's frame, decoded only as far as it is needed."""

from dataclasses import dataclass

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.imaging.images import encode_image, jpeg_size

Window = tuple[int, int, int, int]
"""The left, top, right and bottom of a part of a frame, in pixels."""

_REDUCED = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    1: cv2.IMREAD_COLOR,
}


class DamagedFrame(Exception):
    """A JPEG that cannot be decoded. The jobs count it and go on."""


def whole_jpeg(packet: bytes) -> bytes | None:
    """The JPEG in a packet of MJPEG, or None for half of one, which decoders pass off as a frame."""
    end = packet.rfind(b"\xff\xd9")
    return packet[: end + 2] if end > packet.rfind(b"\xff\xda") and jpeg_size(packet) else None


@dataclass(slots=True)
class Frame:
    """`data` is the camera's own JPEG where it sends those, else BGR pixels as OpenCV gives them.

    Most frames yield no crop, and finding that out takes only a small picture, which a JPEG gives at a third of the
    cost.
    """

    data: bytes | Image
    index: int = 0
    time_s: float = 0
    _bgr: Image | None = None

    @property
    def size_wh(self) -> tuple[int, int]:
        if not isinstance(self.data, bytes):
            return self.data.shape[1], self.data.shape[0]
        size_wh = jpeg_size(self.data)
        if not size_wh:
            raise DamagedFrame
        return size_wh

    def pixels(self, window: Window | None = None) -> Image:
        """RGB at full resolution."""
        left, top, right, bottom = window or (0, 0, *self.size_wh)
        return cv2.cvtColor(self._decode(1)[top:bottom, left:right], cv2.COLOR_BGR2RGB)

    def small(self, side_px: int, window: Window | None = None) -> Image:
        """RGB, with the window's longer side from `side_px` to twice that, unless it is smaller to begin with."""
        left, top, right, bottom = window or (0, 0, *self.size_wh)
        longer = max(right - left, bottom - top)
        by = next((by for by in _REDUCED if longer >= by * side_px), 1) if isinstance(self.data, bytes) else 1
        part = self._decode(by)[top // by : -(-bottom // by), left // by : -(-right // by)]
        while max(part.shape[:2]) >= 2 * side_px and min(part.shape[:2]) > 1:  # halving is OpenCV's quickest way down
            part = cv2.resize(part, (part.shape[1] // 2, part.shape[0] // 2))
        return cv2.cvtColor(part, cv2.COLOR_BGR2RGB)

    def jpeg(self) -> bytes:
        return self.data if isinstance(self.data, bytes) else encode_image(self.pixels())

    def repeats(self, other: "Frame | None") -> bool:
        """A working sensor never gives the same frame twice."""
        if other is None or isinstance(self.data, bytes) or isinstance(other.data, bytes):
            return other is not None and type(self.data) is type(other.data) and self.data == other.data
        return np.array_equal(self.data[::16], other.data[::16]) and np.array_equal(self.data, other.data)

    def _decode(self, by: int) -> Image:
        if not isinstance(self.data, bytes):
            return self.data
        if by == 1 and self._bgr is not None:
            return self._bgr
        decoded = cv2.imdecode(np.frombuffer(self.data, np.uint8), _REDUCED[by] | cv2.IMREAD_IGNORE_ORIENTATION)
        if decoded is None:
            raise DamagedFrame
        if by == 1:
            self._bgr = decoded
        return decoded
