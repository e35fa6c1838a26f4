"""A sheet of source photos beside what each recipe makes of them."""

from collections.abc import Sequence
from pathlib import Path

from retailkit.data.dataset import open_images
from retailkit.data.files import StrPath
from retailkit.data.images import shrink
from retailkit.errors import FileError, Problem
from retailkit.report.sheet import Tile, contact_sheet, save_sheet, spread
from retailkit.synth.bank import HandBank, as_bank
from retailkit.synth.job import Recipes, resolve_recipes
from retailkit.synth.naming import image_rng
from retailkit.synth.recipe import LEVELS, draw_identity
from retailkit.synth.transform import Synthesiser

_ROWS, _TILE_PX = 6, 200


def preview(
    source: StrPath,
    out: StrPath,
    recipes: Recipes = LEVELS,
    *,
    pad: bool = False,
    hands: StrPath | HandBank | None = None,
    seed: int = 0,
) -> tuple[Path, Sequence[Problem]]:
    """Write only `out/preview-sheet.jpg`, from the very images that `synthesise_dataset` would make.

    Returns its path, and the photos and hands that could not be read.
    """
    chosen, dataset, bank = resolve_recipes(recipes, pad), open_images(source), as_bank(hands)
    tiles, problems = [], list(bank.problems)
    for sample in spread(dataset.samples, _ROWS):
        try:
            image = dataset.read(sample)
        except FileError as error:
            problems.append(error.problem(sample.file))
            continue
        tiles.append(Tile(shrink(image, _TILE_PX), f"O  {sample.label or sample.file}"))
        for recipe in chosen:
            made = Synthesiser(recipe, bank)(image, image_rng(seed, sample.file, draw_identity(recipe), 0))
            tiles.append(Tile(shrink(made, _TILE_PX), recipe.name))
    if not tiles:
        raise FileError(source, f"none of the photos tried could be read ({problems[-1]})")
    return save_sheet(contact_sheet(tiles, 1 + len(chosen), _TILE_PX), Path(out), "preview"), tuple(problems)
