import pytest

from retailkit.capture import CameraReport, CameraSettings
from retailkit.capture.probe import list_devices, shortfalls
from retailkit.errors import hide_passwords
from retailkit.video.sources import Source
from tests.labels.samples import make


def test_devices_are_listed_by_their_port(tmp_path):
    for number in range(4):
        make(tmp_path / f"sys/class/video4linux/video{number}", {"name": "C920\n", "index": f"{number % 2}\n"})
    (tmp_path / "dev/v4l/by-path").mkdir(parents=True)
    (tmp_path / "dev/v4l/by-path/usb-0:2-video-index0").symlink_to("../../video2")
    paths = [device.path.removeprefix(str(tmp_path)) for device in list_devices(tmp_path)]
    assert paths == ["/dev/video0", "/dev/v4l/by-path/usb-0:2-video-index0"]


@pytest.mark.parametrize(
    ("format", "fps", "causes"), [("MJPG", 29.7, []), ("YUYV", 5, ["needs 124 MB/s"]), ("MJPG", 15, ["dim light"])]
)
def test_a_devices_shortfall_is_explained(format, fps, causes):
    source = Source(CameraSettings(name="a", source=0), "device", "0")
    found = shortfalls(source, CameraReport("a", "0", (1920, 1080), format, fps))
    assert all(cause in text for cause, text in zip(causes, found, strict=True))


@pytest.mark.parametrize(
    "rest", ["me:se/c@ret@host/1", "host/1?u=me&p=secret", "host/user=me_password=secret_channel=1"]
)
def test_passwords_are_hidden_wherever_they_stand(rest):
    assert "host" in (shown := hide_passwords(f"rtsp://{rest}")) and "ret" not in shown
