import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from retailkit.data import parallel_map
from tools.hands.render import render
from tools.hands.skeleton import GRIPS, Array, pose

# A camera mostly sees the back of a gripping hand, or its thumb side.
ROLLS_DEG = (0, 25, 55, -25, 80, 10, 40, 150, -50, 110, 175)


def draw(number: int) -> tuple[str, Array]:
    rng = np.random.default_rng(number)
    grip = list(GRIPS)[number % len(GRIPS)]
    darkness = number * 0.618034 % 1  # spread evenly, whatever the count
    roll = ROLLS_DEG[number % len(ROLLS_DEG)] + rng.normal(0, 7)
    return f"{number:02}-{grip}.webp", render(pose(grip, rng), roll, darkness, rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draw the built-in hands.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=len(GRIPS) * len(ROLLS_DEG))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, pixels in parallel_map(draw, range(arguments.count)):
        Image.fromarray(pixels).save(arguments.folder / name, quality=92, method=6)
