"""Small datasets of crops, whose blur is known from their names."""

import zlib
from functools import lru_cache

import cv2
import numpy as np

from retailkit.data import Dataset, DatasetWriter
from retailkit.imaging.images import encode_image

BLURS = {"easy": 1, "medium": 6, "hard": 25}


def crop(seed, difficulty="easy"):
    """Discs of every size, which have a photo's mix of coarse and fine detail, unlike any other seed's."""
    return cv2.blur(_discs(str(seed)), (BLURS[difficulty], 1))


@lru_cache(400)
def _discs(seed):
    rng, image = np.random.default_rng(zlib.crc32(seed.encode())), np.zeros((176, 176, 3), np.uint8)
    for number, (x, y, *colour) in enumerate(rng.integers(0, (176, 176, 256, 256, 256), (400, 5)).tolist(), 1):
        cv2.circle(image, (x, y), round(90 / number**0.62), colour, -1, cv2.LINE_AA)
    return image


def add_take(folder, label, take, each=4, difficulties=tuple(BLURS)):
    with DatasetWriter(folder, "capture") as writer:
        writer.describe({"takes": [*writer.about.get("takes", []), take]}, dict.fromkeys([*writer.classes, label]))
        for frame, difficulty in enumerate(name for name in difficulties for _ in range(each)):
            fields = {"take": take, "camera": f"cam{frame % 3}", "time": frame / 4}
            writer.add(
                f"{label}/{take}-{frame}-{difficulty}.jpg", label, encode_image(crop((take, frame), difficulty)), fields
            )
    return folder


def places(split):
    """{image name: its part, such as test/easy}."""
    return {s.file.rpartition("/")[2]: s.file.rsplit("/", 2)[0] for s in Dataset.open(split)}
