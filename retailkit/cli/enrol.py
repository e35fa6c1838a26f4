from pathlib import Path
from typing import Annotated

from retailkit.cli.options import argument, option, out_option
from retailkit.cli.terminal import Command, as_command, at_most
from retailkit.errors import count

_PAIRS_LISTED = 20


@as_command
def enrol(
    command: Command,
    model: Annotated[Path, argument("MODEL", "An exported model.")],
    catalogue: Annotated[Path, argument("CATALOGUE", "Packshots or a few crops of each product to add or replace.")],
    out: Annotated[Path, out_option("NEW_MODEL", "The file to write.")],
    seed: Annotated[int, option("N", "The random seed for the scenes.", min=0)] = 0,
) -> None:
    """Add products to an exported model, with no training."""
    from retailkit.predict import enrol_products

    result = enrol_products(model, catalogue, out, seed=seed, progress=command.progress)
    lines = [f"Note: {note}" for note in result.notes]
    lines += at_most([f"Warning: {new} may be taken for {other}." for new, other in result.close], _PAIRS_LISTED)
    if result.close:
        lines.append("Training tells such products apart better: see `retailkit adapt --start-from`.")
    done = f"Added {count(len(result.added), 'product')} and replaced {len(result.replaced):,}."
    command.finish(result, [*lines, f"{done} {out} has {len(result.classes):,}."], result.problems)
