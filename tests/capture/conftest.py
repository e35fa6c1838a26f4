import pytest

from benchmarks.mjpeg_server import Camera
from tests.capture.samples import jpegs


@pytest.fixture
def capture(cli):
    """Runs `retailkit capture` with the motion detector, and gives its JSON."""
    return lambda *options, code=0: cli("capture", "--detector", "motion", "--json", *options, code=code).json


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
