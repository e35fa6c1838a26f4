"""Makes a synthetic image again from its manifest line."""

from pathlib import Path

from retailkit.data.manifest import MANIFEST, read_header
from retailkit.data.sample import Sample
from retailkit.errors import FileError
from retailkit.files import StrPath, read_bytes
from retailkit.imaging.images import Pixels, decode_image, decode_with_alpha
from retailkit.store.hashing import content_hash
from retailkit.store.paths import stays_inside
from retailkit.synth.bank import HandBank
from retailkit.synth.recipe import Recipe
from retailkit.synth.transform import Synthesiser


def replay(
    dataset: StrPath,
    line: Sample | str | bytes,
    *,
    source: StrPath | None = None,
    hands: StrPath | HandBank | None = None,
    backgrounds: StrPath | None = None,
) -> Pixels:
    """Make a synthetic image again from its manifest line. Its own file is not read.

    Args:
        dataset: The folder of one level.
        line: A line of its manifest, or that line's `Sample`.
        source: The photos, if they have moved.
        hands: The hands, if they have moved.
        backgrounds: The backgrounds, if they have moved.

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
    path = Path(source or Path(dataset) / header["source"]) / origin
    data = read_bytes(path)
    if content_hash(data) != sample.origin_hash:
        raise FileError(path, f"has changed since {sample.file} was made from it")
    if hands is None and header.get("hands"):
        hands = Path(dataset) / header["hands"]
    if backgrounds is None and header.get("backgrounds"):
        backgrounds = Path(dataset) / header["backgrounds"]
    image = (decode_with_alpha if "scene" in sample.fields["params"] else decode_image)(data, path)
    return Synthesiser(Recipe(name="replay"), hands, backgrounds).render(image, sample.fields["params"])
