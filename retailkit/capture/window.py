"""A window with every camera and its boxes."""

import os
import subprocess
import sys
from contextlib import suppress

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.capture.take import RunningTake
from retailkit.imaging.sheets import write_text
from retailkit.labels.boxes import draw_boxes
from retailkit.video.frames import DamagedFrame

_TITLE = "retailkit capture"
_TILE_PX = 480  # the width of a camera's picture, so that three fit on a laptop's screen
_STOP_KEYS = (27, ord("q"))  # Esc and Q


def has_screen() -> bool:
    """Tried in another process, because Qt ends the one in which it cannot reach the screen."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        return False
    with suppress(subprocess.TimeoutExpired):
        trial = [sys.executable, "-c", "import cv2; cv2.namedWindow('retailkit')"]
        return subprocess.run(trial, capture_output=True, timeout=20).returncode == 0
    return False


def show(take: RunningTake) -> bool:
    """Draw the window, and say whether Esc or Q was pressed in it."""
    cv2.namedWindow(_TITLE, cv2.WINDOW_AUTOSIZE | cv2.WINDOW_GUI_NORMAL)
    cv2.imshow(_TITLE, cv2.cvtColor(_picture(take), cv2.COLOR_RGB2BGR))
    return cv2.waitKey(1) in _STOP_KEYS


def close() -> None:
    cv2.destroyAllWindows()
    cv2.waitKey(1)


def _picture(take: RunningTake) -> Image:
    columns, height = min(3, len(take.workers)), _TILE_PX * 9 // 16
    picture = np.zeros((-(-len(take.workers) // columns) * height + 56, columns * _TILE_PX, 3), np.uint8)
    for number, worker in enumerate(take.workers):
        tile = picture[number // columns * height :, number % columns * _TILE_PX :][:height, :_TILE_PX]
        if worker.shown:
            with suppress(DamagedFrame):
                frame, boxes = worker.shown
                side = min(_TILE_PX, height * max(frame.size_wh) // frame.size_wh[1])
                drawn = draw_boxes(frame.small(side), boxes, (), side, frame.size_wh[0])[:height]
                tile[: drawn.shape[0], : drawn.shape[1]] = drawn
        fault = worker.fault
        tile[:18] = (200, 0, 0) if fault else tile[:18] // 3
        write_text(tile, f"{worker.source.name}  {fault or f'{worker.fps():.0f} fps'}", (4, 13), (255, 255, 255))
    text = f"{take.phase().upper()}   {take.crops} crops"
    cv2.putText(picture, text, (12, len(picture) - 16), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 220, 80), 2, cv2.LINE_AA)
    return picture
