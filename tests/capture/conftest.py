import pytest

from benchmarks.mjpeg_server import Camera
from tests.capture.samples import jpegs


@pytest.fixture
def camera(monkeypatch):
    """Starts network cameras on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    started = []

    def start(number=0, frames=None):
        started.append(Camera(frames or jpegs(number)))
        return started[-1]

    yield start
    for server in started:
        server.close()
