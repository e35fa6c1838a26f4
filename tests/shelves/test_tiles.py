"""Finding the packs of a whole frame with a detector that sees only large things."""

import cv2
import numpy as np

from retailkit.detect.fusion import fuse, without_slivers
from retailkit.detect.tiles import LIKELY, find_packs
from retailkit.labels.boxes import overlaps


def coarse_look(image):
    """Packs that are within a fiftieth of the picture run together, as they do in a network's patches."""
    joined = cv2.morphologyEx(image[..., 0].copy(), cv2.MORPH_CLOSE, np.ones((len(image) // 50 | 1,) * 2, np.uint8))
    _, _, stats, _ = cv2.connectedComponentsWithStats(joined)
    return np.reshape([[x, y, x + w, y + h, 0.1] for x, y, w, h, _ in stats[1:]], (-1, 5))


def test_small_packs_are_found_once_each_in_tiles():
    image = np.zeros((1200, 1200, 3), np.uint8)
    blocks = [(x, y) for x in range(20, 1100, 200) for y in range(20, 1100, 200)]
    true = [(x + a, y + b, x + a + 64, y + b + 64) for x, y in blocks for a in (0, 84) for b in (0, 84)]
    for left, top, right, bottom in true:
        image[top:bottom, left:right] = 255
    assert len(coarse_look(image)) < len(true) / 2
    packs = find_packs(coarse_look, image)
    packs = packs[packs[:, 4] >= LIKELY]
    assert len(packs) == len(true) and overlaps(true, packs[:, :4]).max(axis=1).min() > 0.5
    assert not len(find_packs(coarse_look, np.zeros_like(image)))


def test_a_box_around_two_facings_gives_way_to_them_but_not_to_a_logo():
    group, logo = [0, 0, 200, 100, 0.9], [330, 20, 370, 50, 0.8]
    packs = [[0, 0, 100, 100, 0.6], [100, 0, 200, 100, 0.6], [300, 0, 400, 100, 0.9]]
    fused = fuse([np.array([group, logo, *packs])])
    assert sorted(fused.round(3).tolist()) == packs


def test_a_sliver_at_the_edge_is_left_out_and_a_narrow_pack_inside_is_not():
    row = [[left, 50, left + 100, 200, 0.9] for left in range(40, 600, 110)]
    narrow, most_of_one, sliver = [700, 50, 730, 200, 0.9], [740, 50, 820, 200, 0.9], [0, 50, 30, 200, 0.9]
    kept = without_slivers(np.array([*row, narrow, most_of_one, sliver]), (820, 300))
    assert kept.tolist() == [*row, narrow, most_of_one]
