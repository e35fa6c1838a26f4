"""Linking and tracking, on drawn footage in which the key frames' boxes are known."""

from dataclasses import replace

import cv2
import numpy as np

from retailkit.labels.boxes import overlaps
from retailkit.video.frames import Frame
from retailkit.video.key_frames import Detections, find_key_frames
from retailkit.video.linking import all_passes, handled_passes, matching_passes
from tests.samples import photo

SIZE = np.array([320, 240, 320, 240])
SHELF = photo(0, 320, 240) // 2
STANDING = [250, 10, 300, 60]


def swung(number, y=90):
    """Back and forth in less than a second, so that a straight line between key frames would miss it."""
    x = round(120 + 60 * np.sin(number / 4))
    return [x, y, x + 50, y + 60]


def key_frames(paths, count=60, missed=()):
    """`paths` give each held product's box in a frame, or None. The detector is blind in the frames `missed`."""
    looked = []

    class DrawnFrame(Frame):
        def pixels(self, window=None):
            looked.append(self.index)
            return super().pixels(window)

    def boxes_in(number):
        return [path(number) for path in paths if path(number)]

    def frame(number):
        image = SHELF.copy()
        for seed, (left, top, right, bottom) in enumerate([STANDING, *boxes_in(number)], 1):
            blocks = np.random.default_rng(seed).integers(0, 255, (6, 5, 3), np.uint8)
            image[top:bottom, left:right] = cv2.resize(blocks, (right - left, bottom - top))
        return DrawnFrame(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), number, number / 30)

    def look(_):
        held = np.array([[*box, 0.2] for box in boxes_in(looked[-1]) if looked[-1] not in missed]).reshape(-1, 5)
        return Detections(np.vstack([[*STANDING, 0.9], held]), held + (30, 30, 30, 30, 0), np.zeros((0, 5)))

    return find_key_frames(map(frame, range(count)), look), looked


def least_iou(found, path):
    return min(overlaps(box.corners * SIZE, path(number))[0, 0] for number, box in found.boxes.items())


def test_a_swung_product_is_followed_between_and_across_missed_key_frames():
    keys, looked = key_frames([swung], missed=range(15, 35))
    [found] = handled_passes(keys)
    assert len(looked) == 7 and list(found.boxes) == list(range(60)) and least_iou(found, swung) > 0.6
    assert 5 in found.sure and 25 not in found.sure
    assert len(all_passes(keys)) == 2


def test_two_held_products_are_two_passes():
    paths = [swung, lambda number: swung(number + 9, 170)]
    first, second = sorted(handled_passes(key_frames(paths)[0]), key=lambda found: found.boxes[0].corners[1])
    assert least_iou(first, paths[0]) > 0.6 and least_iou(second, paths[1]) > 0.6


def test_a_product_that_comes_twice_makes_two_passes_and_an_idle_shelf_costs_nothing():
    keys, looked = key_frames([lambda number: swung(number) if number % 120 < 35 else None], 160)
    assert [(min(found.boxes), max(found.boxes)) for found in handled_passes(keys)] == [(0, 34), (120, 154)]
    assert not [number for number in looked if 40 < number < 120]


def test_packs_that_follow_each_other_across_the_picture_are_a_pass_each():
    def carried_past(number):
        x = 8 * (number % 40)
        return [x, 90, x + 50, 150] if x <= 270 else None

    found = handled_passes(key_frames([carried_past], 115)[0])
    assert [min(each.boxes) for each in found] == [0, 40, 80]
    assert all(least_iou(each, carried_past) > 0.6 for each in found)


def test_a_touched_product_that_never_moves_is_no_pass():
    assert handled_passes(key_frames([lambda _: swung(0)])[0]) == []


def test_a_camera_that_finds_nothing_takes_what_moves_while_another_has_a_pass():
    def nudged(number):
        """As a camera sees a product that comes straight towards it."""
        x = round(120 + 3 * np.sin(number / 4))
        return [x, 90, x + 50, 150]

    keys, _ = key_frames([nudged])
    keys = [replace(key, seen=key.seen._replace(hands=np.zeros((0, 5)))) for key in keys]
    seen_elsewhere = handled_passes(key_frames([lambda number: swung(number) if number <= 40 else None])[0])
    assert handled_passes(keys) == []
    [found] = matching_passes(keys, seen_elsewhere)
    assert least_iou(found, nudged) > 0.8 and (found.start_s, found.end_s) == (0, 40 / 30)
    assert matching_passes(key_frames([lambda _: swung(0)])[0], seen_elsewhere) == []  # it only stands there
