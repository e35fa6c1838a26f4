"""`retailkit merge`: brings another project into this one."""

from pathlib import Path
from typing import Any

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, at_most
from retailkit.errors import count

_LISTED = 30  # conflicts of each kind, so that a take's many images hide no choice that is to be made


@cli.command("merge", "../colleague --dry-run", "../colleague --prefer ours")
@cli.argument("other", "OTHER", "The other project's folder. It is only read.")
@cli.out_option("PROJECT", "The project that gets it. [default: this one]")
@cli.choice("--prefer", of=("ours", "theirs"), help="Whose side holds in a conflict. [default: stop and show them]")
@cli.flag("--dry-run", help="Only show what would be brought, and the conflicts.")
@cli.WORKERS
def merge(terminal: Terminal, other: Path, out: Path | None, **options: Any) -> None:
    """Bring in another project, with its reviews and subsets.

    Products are paired by barcode, and then by name. A test image of either project stays out of train.
    """
    result = rk.merge_project(other, out or ".", progress=terminal.progress, **options)
    choices = [conflict for conflict in result.conflicts if not conflict.outcome]
    others = [conflict for conflict in result.conflicts if conflict.outcome]
    terminal.show(*at_most(choices, _LISTED), *at_most(others, _LISTED))
    numbers = {"product": result.products, "photo": result.photos, "crop": result.crops}
    numbers |= {"missing capture record": result.records, "review decision": result.decisions}
    parts = [count(number, noun) for noun, number in numbers.items() if number]
    parts += [f"the subsets of {count(result.subsets, 'crop')}"] if result.subsets else []
    if not parts:
        terminal.finish(result, f"{other} has nothing that this project lacks.")
    brought = f"{'Brought' if result.is_done else 'It would bring'} {', '.join(parts)}."
    terminal.finish(result, brought, "Next: retailkit build" if result.is_done else None, most_problems=_LISTED)
