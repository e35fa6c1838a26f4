"""Follows the tutorial word for word, for the manual's pictures."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"


def follow_tutorial(folder: Path) -> Iterator[tuple[str, str]]:
    """Run each block of commands, from where the one before left off. Yields it with what it printed."""
    text = (DOCS / "tutorial.md").read_text("utf-8")
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        done = subprocess.run(
            ["bash", "-ec", f"{{\n{block}}} 2>&1\npwd"], cwd=folder, stdout=subprocess.PIPE, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{block}ended with {done.returncode}:\n{done.stdout}")
        *printed, last = done.stdout.splitlines()
        folder = Path(last)
        yield block, "\n".join(printed)
