"""Makes a synthetic image again from its manifest line."""

from collections.abc import Sequence
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.paths import stays_inside
from retailkit._core.types import Pixels, StrPath
from retailkit.data.dataset import open_input
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.data.sample import Sample
from retailkit.errors import FileError
from retailkit.imaging.images import decode_packshot, decode_with_alpha, rgb_profiles_ignored
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.picture import Picture
from retailkit.synth.recipe import Recipe
from retailkit.synth.scenes.earlier import is_earlier_scene
from retailkit.synth.scenes.packs import Packshots
from retailkit.synth.transform import Synthesiser, render_picture


def replay(
    dataset: StrPath,
    line: Sample | str | bytes,
    *,
    source: StrPath | None = None,
    hands: StrPath | HandBank | None = None,
    backgrounds: StrPath | None = None,
    steps: Sequence[object] = (),
    allow_imports: Sequence[str] = (),
) -> Pixels:
    """Make a synthetic image again from its manifest line. Its own file is not read.

    Args:
        dataset: The folder of one level.
        line: A line of its manifest, or that line's `Sample`.
        source: The photos, if they have moved.
        hands: The hands, if they have moved.
        backgrounds: The backgrounds, if they have moved.
        steps: The steps of your own that made it, if they are at hand.
        allow_imports: The modules from which any others may be imported.

    Returns:
        The pixels as they were before encoding. Another OpenCV version may round a hand differently.

    Raises:
        RetailkitError: The line is no synthetic image's, or an input has changed since.
    """
    manifest = Path(dataset) / MANIFEST
    if not manifest.is_file():
        raise FileError(manifest, "no such file; give one level's folder, such as out/M")
    header = read_header(manifest)
    try:
        sample = line if isinstance(line, Sample) else Sample.from_line(line)
    except ValueError as error:
        raise FileError(manifest, f"the line given is not an image's ({error})") from error
    origin = sample.origin
    if "params" not in sample.fields or not origin or not stays_inside(origin):
        raise FileError(sample.file, "is not a synthetic image: its line lacks `params`, or an `origin` in the source")
    root = Path(source or Path(dataset) / header["source"])
    path = root / origin
    data = read_bytes(path)
    if content_hash(data) != sample.origin_hash:
        raise FileError(path, f"has changed since {sample.file} was made from it")
    if hands is None and header.get("hands"):
        hands = Path(dataset) / header["hands"]
    if backgrounds is None and header.get("backgrounds"):
        backgrounds = Path(dataset) / header["backgrounds"]
    params = sample.fields["params"]
    scene = params.get("scene") or {}
    shows_others = scene.get("clutter") or len(scene.get("products", ())) > 1
    with rgb_profiles_ignored("visible" not in sample.fields):  # a line from before 0.3
        image = (decode_with_alpha if is_earlier_scene(params) else decode_packshot)(data, path)
        catalogue = Packshots(open_input(root, reviewed=False, required=False) if shows_others else None)
        synthesiser = Synthesiser(
            Recipe(name="replay"), hands, backgrounds, catalogue=catalogue, steps=steps, allow_imports=allow_imports
        )
        return render_picture(synthesiser, Picture(image, synthesiser.assets, sample.origin_hash), params).image
