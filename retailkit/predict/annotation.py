"""Writes a camera's footage again, with the boxes and their labels drawn on it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from retailkit._core.opencv import cv2
from retailkit._core.writing import pending_file
from retailkit.detect.faces import FaceDetector, YuNet
from retailkit.detect.key_frames import LookAhead
from retailkit.errors import FileError
from retailkit.imaging.images import shrink
from retailkit.imaging.sharing import obscured
from retailkit.labels.boxes import Box, draw_boxes
from retailkit.video.frames import DamagedFrame
from retailkit.video.sources import Source, replay

_SIDE_PX = 1280


def write_annotated(
    source: Source, boxes: Mapping[int, Sequence[Box]], classes: Sequence[str], path: Path, faces: FaceDetector | None
) -> None:
    """`boxes` are by the frame's index. `faces` finds those to obscure. The MPEG-4 file appears once it is whole."""
    followed = LookAhead(replay(source), faces) if faces else None
    times = [frame.time_s for frame in replay(source)]
    fps = (len(times) - 1) / (times[-1] - times[0]) if times[-1] > times[0] else source.settings.fps
    path.parent.mkdir(parents=True, exist_ok=True)
    with pending_file(path) as pending:
        writer, written = cv2.VideoWriter(), 0
        for frame in replay(source):
            with suppress(DamagedFrame):
                image = shrink((followed.without_faces(frame) if followed else frame).pixels(), _SIDE_PX)
                if isinstance(faces, YuNet):  # it is fast enough to catch a face that shows between two key frames
                    image = obscured(image, faces.look(image).faces[:, :4])
                drawn = draw_boxes(image, boxes.get(frame.index, ()), classes, _SIDE_PX, frame.size_wh[0])
                if not written:
                    size_wh = drawn.shape[1], drawn.shape[0]
                    writer.open(pending, cv2.VideoWriter.fourcc(*"mp4v"), round(fps, 2), size_wh)
                writer.write(cv2.cvtColor(cv2.resize(drawn, size_wh), cv2.COLOR_RGB2BGR))
                written += 1
        writer.release()
        if cv2.VideoCapture(pending).get(cv2.CAP_PROP_FRAME_COUNT) != written:  # OpenCV reports no failed write
            raise FileError(path, "could not be written whole; free some space and run the same command again")
