"""Small domains of coloured, striped products, and a recipe that learns them in a second or two."""

import numpy as np
from PIL import Image

from retailkit._core.hashing import content_hash

COLOURS = {"cola": (200, 40, 40), "milk": (40, 60, 200), "tea": (40, 180, 60), "soap": (220, 210, 40)}
RECIPE = """
extends = "demo"
mix = "O"
[network]
bottleneck = 16
[images]
size_px = 32
[warm_up]
steps = 20
batch = 12
[training]
steps = 6
batch = 8
[sdat]
discriminator = 8
[dcc]
cluster_every = 3
cdd_images = 2
cluster_step = 1
"""
BRIEF = {"warm_up.steps": 0, "training.steps": 2, "training.batch": 4}  # for a run that need not learn


def write_domain(folder, names=("cola", "milk", "tea"), count=6, seed=0, haze=0):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            rng = np.random.default_rng([seed, number, *COLOURS[name]])
            image = np.add(COLOURS[name], rng.normal(haze, 12, (48, 40, 3)))
            image[:: 3 + list(COLOURS).index(name)] *= 0.5
            Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def write_shop(folder):
    write_domain(folder / "photos")
    write_domain(folder / "crops", seed=1, haze=15)
    for seed, difficulty in enumerate(("easy", "medium", "hard"), 2):
        write_domain(folder / "test" / difficulty, count=3, seed=seed, haze=15)
    (folder / "tiny.toml").write_text(RECIPE)
    return folder


def adapt(*more, out="run", target="crops"):
    return "adapt", "--source", "photos", "--target", target, "--recipe", "tiny.toml", "-o", out, *more


def briefly(*more, **places):
    return adapt(*(f"--set={key}={value}" for key, value in BRIEF.items()), *more, **places)


def weights(run):
    return content_hash((run / "model.safetensors").read_bytes())
