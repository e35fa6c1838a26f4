"""Junk is dropped or named."""

import numpy as np
import pytest

from retailkit.capture import Rig
from retailkit.data import Dataset
from retailkit.labels import Box
from tests.capture.samples import video
from tests.samples import photo


@pytest.mark.parametrize("name", ["can", "tub"])
def test_a_take_that_motion_crops_badly_ends_with_the_better_command(cli, shared, name):
    options = "--detector", "motion", "--camera", shared / f"video/{name}.mp4", "--seconds", 4, "-o", "out"
    assert "use --detector open" in cli("capture", *options).stderr
    assert min(max(s.box[2] - s.box[0], s.box[3] - s.box[1]) for s in Dataset.open("out")) >= 47


class Fixed:
    classes = ("product",)

    def __init__(self, corners):
        self.detect = lambda _: [Box("product", corners, 0.9)]


def fixed_box_take(tmp_path, images, corners):
    with Rig([video(tmp_path / "a.avi", images)], tmp_path / "t", detector=Fixed(corners), standing=True) as rig:
        return rig.take("p")


def test_a_view_that_returns_is_saved_once(tmp_path):
    views = [np.roll(photo(seed, 200, 150), 60 * seed, axis=1) for seed in range(3)]
    result = fixed_box_take(tmp_path, views * 8, (20, 20, 120, 120))
    assert result.crops == 3 and not result.warnings


def test_scraps_and_darkness_are_named(tmp_path):
    result = fixed_box_take(tmp_path, [photo(seed, 200, 150) // 8 for seed in range(20)], (20, 20, 36, 36))
    assert (result.crops, result.cameras[0].scraps) == (0, 20)
    assert "add light" in result.warnings[0] and "move the camera closer" in result.warnings[1]
