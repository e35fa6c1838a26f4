"""`retailkit hands import` on an Ego2Hands-like tree of 180,000 small hands, and then synthesis with a full bank."""

import argparse
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import DATA, RETAILKIT, Table, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=180_000)
    files = parser.parse_args().files
    hands = [cv2.imread(str(path), -1) for path in sorted((DATA / "hands" / "rgba").iterdir())]
    rng, table = np.random.default_rng(0), Table()
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(files):
            folder = Path(scratch, "tree", f"subject{number // 8000}", f"sequence{number // 1000}")
            folder.mkdir(parents=True, exist_ok=True)
            turn = cv2.getRotationMatrix2D((150, 100), rng.uniform(0, 360), 0.25) - [(0, 0, 102), (0, 0, 60)]
            cv2.imwrite(str(folder / f"{number}.png"), cv2.warpAffine(hands[number % len(hands)], turn, (96, 80)))
            os.link(folder / f"{number}.png", folder / f"{number}_energy.png")
        done = run([*RETAILKIT, "hands", "import", f"{scratch}/tree", "-o", f"{scratch}/bank"])
        table.figure(f"importing {files:,} hands of 96×80, s", done.seconds)
        table.at_most("largest process, MB", done.peak_mb, 300)

        Path(scratch, "large").mkdir()
        for number in range(392):
            cv2.imwrite(f"{scratch}/large/{number}.png", cv2.resize(hands[number % len(hands)], (900 + number, 700)))
        options = ["--level", "M", "--hands", f"{scratch}/large", "--workers", 2]
        done = run([*RETAILKIT, "synth", DATA / "cartons" / "store", "-o", f"{scratch}/out", *options])
        table.at_most("synthesis with 392 hands of about 800 px: largest process, MB", done.peak_mb, 300)
    table.close()


if __name__ == "__main__":
    main()
