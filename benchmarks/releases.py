"""Times each stage beside the same stage of an earlier commit, in turns. None may take over 10% longer.

python -m benchmarks.releases [--against e0164d7] [--products 24] [--rounds 3] [STAGE]...
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import scale
from benchmarks.harness import DATA, ROOT, Table, run

TRAINING = "--recipe demo --set warm_up.steps=40 --set training.steps=10"
STAGES = {
    "synth": "synth {data}/cartons/store -o {out}/levels --copies 2",
    "synth, small images": "synth {work}/source -o {out}/synth",
    "grade": "grade {work}/target",
    "split": "split {work}/target -o {out}/splits",
    "check": "check {work}/sides -o {out}",
    "match": "match {data}/cartons/catalogue {data}/cartons/shaken/easy -o {out}/matched",
    "labels convert": "labels convert {work}/frames -o {out}/voc --to voc",
    "labels crop": "labels crop {work}/frames -o {out}/crops",
    "capture": "capture --camera {data}/video/bottle-detection.mp4 --product bottle -o {out}/captured",
    "adapt": f"adapt --source {{data}}/cartons/store --target {{data}}/cartons/shaken {TRAINING} -o {{out}}/run",
}
REPEATED = ("synth, small images", "grade", "split", "check", "match")


def seconds(code: Path, line: str, work: Path) -> float:
    """With the package in the folder `code`."""
    start = f"import sys; sys.path.insert(0, {str(code)!r}); from retailkit.cli import main; main()"
    arguments = [word.format(data=DATA, work=work, out=work / "out") for word in shlex.split(line)]
    return run([sys.executable, "-c", start, *arguments], codes=(0, 1)).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", default=list(STAGES))
    parser.add_argument("--against", default="e0164d7")
    parser.add_argument("--products", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=3)
    given, table, times = parser.parse_args(), Table(), {}
    with tempfile.TemporaryDirectory() as scratch:
        work, earlier = Path(scratch), Path(scratch, "earlier")
        subprocess.run(["git", "archive", "-o", work / "earlier.tar", given.against], cwd=ROOT, check=True)
        shutil.unpack_archive(work / "earlier.tar", earlier)
        scale.generate(work, given.products, list(scale.COMMANDS))
        for copy in range(10):
            shutil.copytree(DATA / "labelimg/boards", work / f"frames/{copy}", copy_function=shutil.copyfile)
        os.environ["RETAILKIT_CACHE"] = str(work / "out/.cache")
        for code in [earlier, ROOT] * given.rounds:
            shutil.rmtree(work / "out", ignore_errors=True)
            (work / ".target-measures.bin").unlink(missing_ok=True)  # the cache of 0.2.0
            os.sync()
            for name in given.stages:
                for row in (name, f"{name}, again") if name in REPEATED else (name,):
                    times.setdefault(row, {}).setdefault(code, []).append(seconds(code, STAGES[name], work))
    for row, found in times.items():
        before, now = min(found[earlier]), min(found[ROOT])
        table.at_most(f"{row}: {now:.2f} s, over {before:.2f} s", now / before, 1.1)
    table.close()


if __name__ == "__main__":
    main()
