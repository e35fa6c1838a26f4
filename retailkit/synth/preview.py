"""A sheet of source photos beside what each recipe makes of them."""

from collections.abc import Sequence
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.types import StrPath
from retailkit.data.dataset import as_catalogue, open_input
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_packshot, shrink
from retailkit.imaging.sheets import Tile, contact_sheet, evenly_spaced, save_sheet
from retailkit.synth.dataset_synthesis import Recipes, resolve_recipes
from retailkit.synth.hand_bank import HandBank, as_bank
from retailkit.synth.picture import Picture
from retailkit.synth.recipe import LEVELS, draw_identity
from retailkit.synth.scenes.backgrounds import as_backgrounds
from retailkit.synth.scenes.packs import Packshots
from retailkit.synth.source_boxes import read_source_boxes
from retailkit.synth.transform import Synthesiser, make_padded
from retailkit.synth.worker import image_rng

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
    allow_imports: Sequence[str] = (),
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
        allow_imports: The modules from which the steps that a recipe names may be imported.

    Returns:
        The sheet's path, and the photos and hands that could not be read.

    Raises:
        RetailkitError: A recipe is wrong, or no photo can be read.
    """
    chosen, dataset, bank = resolve_recipes(recipes, pad), open_input(source), as_bank(hands)
    backdrops = as_backgrounds(backgrounds)
    has_scenes = bool(backgrounds) or any(recipe.scene.enabled for recipe in chosen)
    catalogue = Packshots(as_catalogue(open_input(source, required=False)) if has_scenes else None)
    synthesisers = [
        Synthesiser(recipe, bank, backdrops, catalogue=catalogue, allow_imports=allow_imports) for recipe in chosen
    ]
    tiles, problems = [], [*bank.problems, *(backdrops.problems if backdrops else ())]
    boxes = read_source_boxes(dataset).boxes
    for sample in evenly_spaced(dataset.samples, _ROWS):
        try:
            image = decode_packshot(data := read_bytes(dataset.path(sample)), sample.file)
            made = [
                Picture(image, each.assets, content_hash(data), source_box=boxes.get(sample.file))
                for each in synthesisers
            ]
            for each, picture in zip(synthesisers, made, strict=True):
                picture.image = make_padded(each, picture, image_rng(seed, sample.file, draw_identity(each.recipe), 0))
        except FileError as error:
            problems.append(error.problem(sample.file))
            continue
        tiles.append(Tile(shrink(image, _TILE_PX), f"O  {sample.label or sample.file}"))
        tiles += [
            Tile(shrink(p.image, _TILE_PX), f"{recipe.name}  {p.products[0].visible:.0%} visible")
            for p, recipe in zip(made, chosen, strict=True)
        ]
    if not tiles:
        raise FileError(source, f"none of the photos tried could be read ({problems[-1]})")
    return save_sheet(contact_sheet(tiles, 1 + len(chosen), _TILE_PX), Path(out), "preview"), tuple(problems)
