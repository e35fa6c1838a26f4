"""The demo's time, as far as the base install takes it and in full.

python -m benchmarks.demo
"""

import tempfile

from benchmarks.harness import RETAILKIT, Table, run

if __name__ == "__main__":
    table = Table()
    for name, flags, most_s in (
        ("To the published dataset", ["--no-training"], 60),
        ("To an exported classifier", [], 300),
    ):
        with tempfile.TemporaryDirectory() as folder:
            table.at_most(f"{name}, s", run([*RETAILKIT, "demo", folder, *flags]).seconds, most_s)
    table.close()
