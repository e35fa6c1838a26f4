"""A sheet of source photos beside what each recipe makes of them."""

from collections.abc import Sequence
from pathlib import Path

from retailkit.data.dataset import open_images
from retailkit.errors import FileError, Problem
from retailkit.files import StrPath, read_bytes
from retailkit.imaging.images import decode_image, decode_with_alpha, shrink
from retailkit.report.sheet import Tile, contact_sheet, evenly_spaced, save_sheet
from retailkit.synth.backgrounds import as_backgrounds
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
    backgrounds: StrPath | None = None,
    seed: int = 0,
) -> tuple[Path, Sequence[Problem]]:
    """Draw a sheet of some photos beside the very images that `synthesise_dataset` would make of them.

    Args:
        source: The clean photos.
        out: The folder that gets `preview-sheet.jpg`.
        recipes: Levels by name, TOML files or `Recipe`s.
        pad: Whether to centre each image on a black square, which makes M into MP.
        hands: A folder of RGBA cut-outs or a `HandBank`. The default is the built-in hands.
        backgrounds: A folder of photos. Each packshot is then cut out and set in a scene on one of them.
        seed: Decides everything that is random.

    Returns:
        The sheet's path, and the photos and hands that could not be read.

    Raises:
        RetailkitError: A recipe is wrong, or no photo can be read.
    """
    chosen, dataset, bank = resolve_recipes(recipes, pad), open_images(source), as_bank(hands)
    backdrops = as_backgrounds(backgrounds)
    synthesisers = [Synthesiser(recipe, bank, backdrops) for recipe in chosen]
    tiles, problems = [], [*bank.problems, *(backdrops.problems if backdrops else ())]
    for sample in evenly_spaced(dataset.samples, _ROWS):
        try:
            image = (decode_with_alpha if backdrops else decode_image)(read_bytes(dataset.path(sample)), sample.file)
            made = [each(image, image_rng(seed, sample.file, draw_identity(each.recipe), 0)) for each in synthesisers]
        except FileError as error:
            problems.append(error.problem(sample.file))
            continue
        tiles.append(Tile(shrink(image, _TILE_PX), f"O  {sample.label or sample.file}"))
        tiles += [Tile(shrink(picture, _TILE_PX), recipe.name) for picture, recipe in zip(made, chosen, strict=True)]
    if not tiles:
        raise FileError(source, f"none of the photos tried could be read ({problems[-1]})")
    return save_sheet(contact_sheet(tiles, 1 + len(chosen), _TILE_PX), Path(out), "preview"), tuple(problems)
