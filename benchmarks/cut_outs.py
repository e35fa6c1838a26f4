"""Cut-outs of the snacks' packshots against their true masks, as they are and as web shops spoil them.

python -m benchmarks.cut_outs [--first-half] [--old]

SAM is not used for doubtful cut-outs: it raises their IoU only from 0.921 to 0.925, at 25 s a packshot.
"""

import argparse
import time
from functools import partial

import numpy as np

from benchmarks.harness import DATA, Table
from retailkit._core.opencv import cv2
from retailkit.data import read_image
from retailkit.imaging.cut_outs import cut_out
from retailkit.imaging.images import shrink
from retailkit.synth.old_cut_outs import RULES_OF_0_3

SIDE_PX = 512  # at which scenes cut a packshot out
MIN_IOU = 0.9


def bordered(image, mask, widths, level):
    """`widths` are those of the top, bottom, left and right."""
    image = cv2.copyMakeBorder(image, *map(int, widths), cv2.BORDER_CONSTANT, value=(int(level),) * 3)
    return image, cv2.copyMakeBorder(mask, *map(int, widths), cv2.BORDER_CONSTANT, value=0)


def untouched(image, mask, rng):
    return image, mask


def faint_frame(image, mask, rng):
    framed = bordered(image, mask, [rng.integers(1, 7)] * 4, rng.integers(215, 248))
    return bordered(*framed, [rng.choice([0, 0, 6, 30])] * 4, 255)


def edge_of_one_pixel(image, mask, rng):
    return bordered(image, mask, rng.permutation(4) < rng.integers(1, 5), rng.choice([0, 128, 200, 230]))


def padding(image, mask, rng):
    """In another white, on two sides or all four. Either the padding or the packshot is the darker one."""
    widths, level = rng.integers(20, 160) * rng.choice([(1, 1, 0, 0), (0, 0, 1, 1), (1,) * 4]), rng.integers(235, 251)
    if rng.random() < 0.5:
        return bordered(image, mask, widths, level)
    return bordered(cv2.convertScaleAbs(image, alpha=level / 255), mask, widths, 255)


def badge(image, mask, rng):
    image, mask = bordered(image, mask, (0, 0, 0, 160), 255)
    centre = image.shape[1] - 80, int(rng.integers(80, 700))
    return cv2.circle(image, centre, 70, rng.integers(0, 220, 3).tolist(), -1), mask


def second_view(image, mask, rng):
    back = cv2.resize(image[:, ::-1], None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)
    image, mask = bordered(image, mask, (0, 0, 0, back.shape[1]), 255)
    image[-len(back) :, -back.shape[1] :] = back
    return image, mask


def floor_shadow(image, mask, rng):
    image, mask = bordered(image, mask, [60] * 4, 255)
    left, top, width, height = cv2.boundingRect(mask)
    centre, radii = (left + width * 3 // 4, top + height), (width * 2 // 3, 35)
    return shaded(image, mask, cv2.ellipse(np.zeros_like(mask), centre, radii, 0, 0, 360, 255, -1), rng)


def drop_shadow(image, mask, rng):
    image, mask = bordered(image, mask, [60] * 4, 255)
    return shaded(image, mask, np.roll(mask, rng.integers(0, 25, 2), (0, 1)), rng)


def shaded(image, mask, shadow, rng):
    shade = cv2.GaussianBlur(shadow, (0, 0), rng.uniform(8, 20)) / 255 * rng.uniform(0.2, 0.5) * (mask < 128)
    return (image * (1 - shade[..., None])).astype(np.uint8), mask


def tight_crop(image, mask, rng):
    left, top, width, height = cv2.boundingRect(mask)
    return tuple(np.ascontiguousarray(each[top : top + height, left : left + width]) for each in (image, mask))


def small_and_compressed(image, mask, rng):
    image, mask = (shrink(each, 250) for each in (image, mask))
    return compressed(image, 70), mask


def compressed(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


BORDERS = faint_frame, edge_of_one_pixel, padding
FLAWS = untouched, *BORDERS, badge, second_view, floor_shadow, drop_shadow, tight_crop, small_and_compressed


def score(product, flaw, method):
    """The IoU, whether the cut-out is in doubt, and its seconds."""
    image = read_image(product / "packshot.jpg")
    mask = cv2.imread(str(DATA / "snacks/masks" / f"{product.name}.png"), cv2.IMREAD_GRAYSCALE)
    image, mask = flaw(image, mask, np.random.default_rng(list(product.name.encode())))
    image = shrink(image if flaw is untouched else compressed(image, 90), SIDE_PX)
    true = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_AREA) > 127
    started = time.process_time()
    alpha, doubt = method(image)
    seconds = time.process_time() - started
    found = np.ones_like(true) if alpha is None else alpha > 127
    return (found & true).sum() / (found | true).sum(), doubt is not None, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-half", action="store_true", help="only the products on which settings are chosen")
    parser.add_argument("--old", action="store_true", help="the cut-outs of release 0.3")
    options, table = parser.parse_args(), Table()
    products = sorted((DATA / "snacks/catalogue").iterdir())
    half, method = len(products) // 2, RULES_OF_0_3.cut_out if options.old else cut_out
    for flaw in FLAWS:
        scores = [score(product, flaw, method) for product in (products[:half] if options.first_half else products)]
        ious, in_doubt, seconds = np.array(scores).T
        name = flaw.__name__.replace("_", " ").capitalize()
        row = partial(table.at_least, target=95) if flaw in (untouched, *BORDERS) else table.figure
        row(f"{name}: IoU of {MIN_IOU} or more, %", 100 * np.mean(ious >= MIN_IOU))
        if not options.first_half:
            table.figure("  the second half", 100 * np.mean(ious[half:] >= MIN_IOU))
        table.figure("  mean IoU", ious.mean())
        table.figure("  in doubt", in_doubt.sum())
        table.figure("  wrong, and not in doubt", np.sum((ious < MIN_IOU) & (in_doubt == 0)))
        table.figure("  ms a packshot", 1000 * seconds.mean())
    table.close()


if __name__ == "__main__":
    main()
