"""What the benchmarks share: the data, peers' environments, timed processes and the table of results."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("RETAILKIT_SHARED", ROOT.parent / "shared")) / "data"
RETAILKIT = [sys.executable, "-m", "retailkit"]
QUIET_PEERS = {"NO_ALBUMENTATIONS_UPDATE": "1", "ALBUMENTATIONS_NO_TELEMETRY": "1", "ALBUMENTATIONS_OFFLINE": "1"}
# Each benchmark starts with empty caches, and leaves the user's alone.
_CACHE = tempfile.TemporaryDirectory()
os.environ["RETAILKIT_CACHE"] = _CACHE.name
_ALSO_NEEDS = {"albumentationsx": ("torch==2.13.0",), "cleanlab": ("cleanlab[datalab]", "cleanvision")}


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def run(command: list, cores: int | None = None, codes: tuple[int, ...] = (0,)) -> Run:
    """Time a command. `peak_mb` is the largest resident size of any one of its processes."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    started = time.perf_counter()
    process = subprocess.Popen(
        [str(part) for part in command],
        cwd=ROOT,
        env=os.environ | QUIET_PEERS,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in codes:
        sys.exit(f"{command} ended with {process.returncode}:\n{output}")
    return Run(time.perf_counter() - started, usage.ru_maxrss / 1024, output)


def peer_python(package: str) -> Path:
    """The interpreter of an environment that holds one peer beside retailkit. It is made on first use."""
    folder = ROOT / f".venv-{package}"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", package, *_ALSO_NEEDS.get(package, ()), "-e", ROOT], check=True
        )
        (folder / "ready").touch()
    return python


def version(python: Path | str, package: str) -> str:
    return run([python, "-c", f"from importlib.metadata import version; print(version({package!r}))"]).output.strip()


class Table:
    """Prints each figure beside its target. `close` exits with 1 if any was missed."""

    def __init__(self) -> None:
        self.missed = False
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")

    def figure(self, name: str, value: float | str) -> None:
        print(f"{name:<62}{value if isinstance(value, str) else f'{value:.4g}':>10}", flush=True)

    def at_least(self, name: str, value: float, target: float) -> None:
        self._row(name, value, f">= {target:g}", value >= target)

    def at_most(self, name: str, value: float, target: float) -> None:
        self._row(name, value, f"<= {target:g}", value <= target)

    def close(self) -> None:
        sys.exit(int(self.missed))

    def _row(self, name: str, value: float, target: str, met: bool) -> None:
        self.missed |= not met
        print(f"{name:<62}{value:>10.4g}   target {target:<8} {'met' if met else 'MISSED'}", flush=True)


def run_parts(parts: dict[str, Callable[[Path, Table], None]], description: str) -> None:
    """The command line of a script that takes a working folder and the names of the parts to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments, table = parser.parse_args(), Table()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        parts[name](arguments.folder.absolute(), table)
    table.close()
