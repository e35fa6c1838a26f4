"""OpenCV, imported in one place so that a missing system library is reported with its remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

try:
    import cv2
except ImportError as error:
    if "cannot open shared object file" not in str(error):
        raise
    raise ImportError(
        f"OpenCV needs a system library that this machine lacks ({error}).\n"
        "  Debian, Ubuntu:  apt-get install libgl1 libglib2.0-0 libxcb1\n"
        "  Fedora, RHEL:    dnf install mesa-libGL glib2 libxcb\n"
        "  Without root:    pip uninstall -y opencv-python && pip install --force-reinstall opencv-python-headless",
        name="cv2",
    ) from error

__all__ = ["cv2", "single_threaded"]


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep OpenCV to one core for a while. On small images its own threads cost more than they save."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
