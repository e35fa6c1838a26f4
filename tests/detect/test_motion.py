import cv2
import numpy as np
import pytest

from retailkit.demo.footage import Footage
from retailkit.demo.products import draw_front
from retailkit.detect import MotionDetector
from retailkit.labels.boxes import overlaps

PACK = cv2.resize(draw_front(4), (50, 90), interpolation=cv2.INTER_AREA)
SHELF = Footage(0, 0, 0, (480, 270), 1).shot(0).image
NOISE = np.random.default_rng(0).normal(0, 3, (540, 480, 3)).round().astype(np.int16)


def scene(x=None, arm=False):
    image = SHELF.copy()
    if x is not None:
        image[80:170, x : x + 50] = PACK
    if arm:
        image[160:, x + 15 : x + 35] = (200, 150, 120)
    return image


def run(frames):
    detector, rng = MotionDetector(), np.random.default_rng(0)
    noisy = (cv2.add(frame, NOISE[rng.integers(270) :][:270], dtype=cv2.CV_8U) for frame in frames)
    return [[box.corners for box in detector.detect(frame)] for frame in noisy]


def is_at(boxes, x, iou=0.7):
    return len(boxes) == 1 and overlaps(boxes, [(x, 80, x + 50, 170)]).max() > iou


@pytest.mark.parametrize("arm", [True, False])
def test_a_lifted_product_is_found_while_held_still_and_its_gap_is_not(arm):
    found = run([scene(100)] * 5 + [scene(x, arm) for x in range(110, 300, 10)] + [scene(300, arm)] * 60)
    assert not any(found[:5])
    assert all(is_at(boxes, 300) for boxes in found[-60:])


def test_a_product_that_creeps_from_its_place_in_the_first_frame_is_found():
    found = run([scene(x) for x in range(110, 260)])
    assert np.mean([is_at(boxes, x, 0.5) for x, boxes in enumerate(found, 110)][40:]) > 0.9


def test_a_product_that_is_gone_at_once_leaves_no_box():
    assert not any(run([scene(200)] * 2 + [scene()] * 5))


def test_a_product_that_is_put_down_is_no_longer_found():
    found = run([scene()] + [scene(200, True)] * 10 + [scene(200)] * 20)
    assert is_at(found[10], 200) and not any(found[11:])


def test_a_bare_hand_is_no_product():
    hand = scene()
    cv2.line(hand, (200, 270), (230, 130), (150, 98, 68), 30)
    assert not any(run([scene(), hand, hand]))


_LAMP = np.exp(-(((np.indices((270, 480)) - [[[100]], [[200]]]) / 120) ** 2).sum(axis=0))[..., None]


@pytest.mark.parametrize(
    "light",
    [
        lambda image: image * 0.5,
        lambda image: image * 1.5,
        lambda image: image + 45.0,
        lambda image: image - 45.0,
        lambda image: image * (1.2, 1, 0.75),
        lambda image: image * (1 + _LAMP * (0.5, 0.4, 0.2)),
        lambda image: image * (1 - 0.4 * _LAMP),
        lambda image: image * np.where(np.arange(480) < 220, 0.7, 1)[:, None],
        lambda image: np.roll(image, 1, axis=1),
    ],
)
def test_a_change_of_light_is_no_product_and_hides_none(light):
    found = run([scene()] * 3 + [light(scene())] * 20 + [light(scene(300))] * 3)
    assert not any(found[:-3]) and is_at(found[-1], 300)


def test_it_starts_afresh_after_the_camera_is_knocked():
    other = np.roll(SHELF, (9, 12), axis=(0, 1))
    held = other.copy()
    held[80:170, 200:250] = PACK
    found = run([scene()] * 3 + [other] * 30 + [held])
    assert not any(found[:-1]) and is_at(found[-1], 200)
