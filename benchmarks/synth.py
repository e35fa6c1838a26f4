"""Level M on the store photos, and scenes of the packshots, against the floor, the plain version and the peers.

Each contender is a process of its own, pinned to its cores, run on the photos once and on several copies of them.
The difference, per added image, leaves start-up out. Rounds are interleaved, and each contender's median is reported.

Pasting the hands costs about as much as the JPEG codec, mostly in OpenCV's bilinear warp. Nearest-neighbour sampling
saves under a tenth of the total and roughens outlines, and a compiled kernel would burden the base install.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import DATA, RETAILKIT, Table, peer_python, run, version

HANDS = DATA / "hands" / "rgba"
SCENES = 27  # of each of the 20 packshots, for 531 photos
PEERS = ("albumentations", "albumentationsx")


def lay_out(folder: Path, times: int) -> int:
    photos = sorted((DATA / "cartons" / "store").glob("*/*.jpg"))
    for photo in photos:
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        for number in range(times):
            shutil.copyfile(photo, folder / photo.parent.name / f"{number}-{photo.name}")
    return len(photos) * times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--floor-only", action="store_true", help="Time only level M and scenes, against the floor.")
    arguments = parser.parse_args()

    def ours(workers):
        options = ["--level", "M", "--hands", HANDS, "--workers", workers]
        return lambda source, out: [*RETAILKIT, "synth", source, "-o", out, *options]

    def scenes(source, out):
        """About as many as there are photos in `source`, every one of them blurred."""
        recipe = Path(source).with_name("blurred.toml")
        recipe.write_text('extends = "scene"\nblur.length = [[0.01, 0.06], [0.06, 0.15]]')
        options = ["--recipe", recipe, "--copies", SCENES * int(Path(source).name), "--workers", 1]
        return [*RETAILKIT, "synth", DATA / "cartons" / "catalogue", "-o", out, *options]

    def other(name, python=sys.executable):
        return lambda source, out: [python, "-m", "benchmarks.synth_contenders", name, source, out, HANDS]

    # Command, cores, and copies of the photos in the long run: the slow ones need fewer for a steady figure.
    contenders = {
        "floor": (other("floor"), 1, 9),
        "retailkit": (ours(1), 1, 9),
        "retailkit, two workers": (ours(2), 2, 9),
        "scenes": (scenes, 1, 3),
        "plain": (other("paper"), 1, 2),
    }
    if arguments.floor_only:
        contenders = {name: contenders[name] for name in ("floor", "retailkit", "scenes")}
    else:
        contenders |= {peer: (other("albumentations", peer_python(peer)), 1, 3) for peer in PEERS}
    timings, peak_mb = {name: [] for name in contenders}, 0.0
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {times: lay_out(Path(scratch, str(times)), times) for times in (1, 2, 3, 9)}
        for turn in range(arguments.rounds):
            for number, (name, (command, cores, times)) in enumerate(contenders.items()):
                runs = []
                for copies in 1, times:
                    os.sync()  # so that nobody pays for writing out another's files
                    runs.append(run(command(f"{scratch}/{copies}", f"{scratch}/out-{turn}-{number}-{copies}"), cores))
                timings[name].append(1000 * (runs[1].seconds - runs[0].seconds) / (sizes[times] - sizes[1]))
                peak_mb = max(peak_mb, runs[1].peak_mb) if name.startswith("retailkit") else peak_mb

    table, ms = Table(), {name: median(values) for name, values in timings.items()}
    for name, values in timings.items():
        shown = f"{name} {version(peer_python(name), name)}" if name in PEERS else name
        table.figure(f"{shown}, ms per image ({min(values):.2f} to {max(values):.2f})", ms[name])
    table.at_most("time against the floor", ms["retailkit"] / ms["floor"], 2.5)
    table.at_most("time of a scene against the floor", ms["scenes"] / ms["floor"], 7)
    if arguments.floor_only:
        table.close()
    table.at_least("speed against the plain version", ms["plain"] / ms["retailkit"], 6)
    table.at_least("speed against the faster peer", min(ms[peer] for peer in PEERS) / ms["retailkit"], 2.5)
    table.at_least("two workers against one", ms["retailkit"] / ms["retailkit, two workers"], 1.8)
    table.at_most("--help, s", median(run([*RETAILKIT, "--help"]).seconds for _ in range(9)), 0.3)
    table.at_most("largest process, MB", peak_mb, 300)
    table.close()


if __name__ == "__main__":
    main()
