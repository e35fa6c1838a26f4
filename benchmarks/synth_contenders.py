"""What `retailkit synth --level M` is timed against: `python -m benchmarks.synth_contenders NAME SRC OUT HANDS`."""

import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks import plain_synthesis as plain
from retailkit.synth import Synthesiser
from retailkit.synth.hand_bank import crop_to_opaque
from retailkit.synth.picture import Picture

RNG = np.random.default_rng(0)


def floor(level: Synthesiser):
    return lambda image: image


def paper(level: Synthesiser):
    hands = {h.file: crop_to_opaque(cv2.imread(str(level.hands.folder / h.file), -1), h.file) for h in level.hands}

    def apply(image):
        picture = Picture(image, level.assets)
        for hand in level.recipe.hands.draw(picture, RNG):
            image = plain.paste(image, hands[hand["file"]], hand)
        return plain.noise(plain.blur(image, level.recipe.blur.draw(picture, RNG)["length_px"]), 5, RNG)

    return apply


def albumentations(level: Synthesiser):
    import inspect

    import albumentations as peer

    key = "blur_range" if "blur_range" in inspect.signature(peer.MotionBlur).parameters else "blur_limit"
    straight = {"angle_range": (0, 0), "direction_range": (0, 0), "allow_shifted": False, "p": 1}
    blur = peer.OneOf([peer.MotionBlur(**{key: span}, **straight) for span in ((5, 13), (25, 39))], p=1)
    steps = peer.Compose([blur, peer.GaussNoise(std_range=(5 / 255, 5 / 255), per_channel=True, p=1)], seed=0)

    def apply(image):
        picture, hands = Picture(image, level.assets), level.recipe.hands
        picture.will_be_blurred = True
        hands.render(picture, hands.draw(picture, RNG))
        return steps(image=picture.image)["image"]

    return apply


if __name__ == "__main__":
    name, source, out, hands = sys.argv[1:]
    cv2.setNumThreads(1)
    step = {"floor": floor, "paper": paper, "albumentations": albumentations}[name](Synthesiser("M", hands))
    for folder in sorted(Path(source).iterdir()):
        Path(out, folder.name).mkdir(parents=True)
        for path in sorted(folder.iterdir()):
            pixels = step(cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_COLOR))
            with open(f"{out}/{folder.name}/{path.name}", "wb") as stream:
                stream.write(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])[1])
