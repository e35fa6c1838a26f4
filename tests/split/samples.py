"""Small datasets of crops, whose blur is known from their names."""

import zlib

import cv2
import numpy as np

from retailkit.data import Dataset, DatasetWriter
from retailkit.data.images import encode_image
from retailkit.pipeline.demo_products import draw_front

_PRINT = cv2.resize(draw_front(2), (176, 176), interpolation=cv2.INTER_AREA)
BLURS = {"easy": 1, "medium": 6, "hard": 25}


def crop(seed, difficulty="easy"):
    """Sharp print over patches of colour that are unlike any other seed's."""
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    patches = cv2.resize(rng.integers(0, 256, (7, 7, 3), np.uint8), (176, 176), interpolation=cv2.INTER_NEAREST)
    return cv2.blur(
        cv2.addWeighted(patches, 0.5, np.roll(_PRINT, rng.integers(176, size=2), (0, 1)), 0.5, 0),
        (BLURS[difficulty], 1),
    )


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
