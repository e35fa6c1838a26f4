import cv2
import numpy as np
import pytest
from PIL import Image

from retailkit.data import Dataset, read_image
from retailkit.errors import RetailkitError
from retailkit.imaging.cut_outs import GUESSED, NO_BACKDROP, SEVERAL, cut_out
from retailkit.imaging.images import encode_image
from retailkit.synth import replay, synthesise_dataset
from retailkit.synth.scenes.packs import Pack
from tests.samples import photo

RED = (200, 30, 30)
OUTLINES = {
    "bag": [(50, 30), (150, 30), (140, 60), (140, 140), (150, 170), (50, 170), (60, 140), (60, 60)],
    "box": [(60, 30), (140, 30), (140, 170), (60, 170)],
    "bottle": [(90, 20), (110, 20), (110, 60), (130, 80), (130, 180), (70, 180), (70, 80), (90, 60)],
}


def drawn(shape="bag", colour=RED):
    """A pack with a label on white, and its mask."""
    mask = cv2.fillPoly(np.zeros((200, 200), np.uint8), [np.array(OUTLINES[shape])], 255)
    image = np.where(mask[..., None], np.uint8(colour), np.uint8(255))
    image[95:135, 80:120] = (20, 40, 150)
    return image, mask


def iou(alpha, mask):
    return np.sum((alpha > 128) & (mask > 0)) / np.sum((alpha > 128) | (mask > 0))


def as_jpeg(image):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 92])[1], cv2.IMREAD_COLOR)


@pytest.mark.parametrize("shape", OUTLINES)
@pytest.mark.parametrize("colour", [RED, (245, 245, 245)], ids=["red", "white"])
@pytest.mark.parametrize(
    "borders",
    [
        [],
        [((2, 2, 2, 2), 235)],
        [((1, 1, 1, 1), 225), ((12, 12, 12, 12), 255)],
        [((0, 1, 0, 1), 0)],
        [((0, 0, 40, 40), 244)],
        [((24, 24, 24, 24), 240)],
    ],
    ids=["plain", "frame", "frame with margin", "edge", "padding at the sides", "padding all round"],
)
def test_the_outline_and_shape_are_found_inside_any_border(shape, colour, borders):
    image, mask = drawn(shape, colour)
    for widths, level in borders:
        image = cv2.copyMakeBorder(image, *widths, cv2.BORDER_CONSTANT, value=(level,) * 3)
        mask = cv2.copyMakeBorder(mask, *widths, cv2.BORDER_CONSTANT, value=0)
    alpha, doubt = cut_out(as_jpeg(image))
    assert iou(alpha, mask) > 0.93 and doubt is None
    assert Pack(as_jpeg(image)).shape == shape


@pytest.mark.parametrize(("shape", "on_the_floor"), [("box", True), ("bag", False)])
def test_a_shadow_is_left_out(shape, on_the_floor):
    image, mask = drawn(shape)
    floor = cv2.ellipse(np.zeros_like(mask), (125, 160), (55, 20), 0, 0, 360, 255, -1)
    shade = cv2.GaussianBlur(floor if on_the_floor else np.roll(mask, (5, 5), (0, 1)), (0, 0), 5) / 255 * (mask == 0)
    image = (image * (1 - 0.4 * shade[..., None])).astype(np.uint8)
    assert iou(cut_out(image).alpha, mask) > 0.95 and Pack(image).shape == shape


@pytest.mark.parametrize(
    "outline",
    [
        [(40, 30), (160, 30), (135, 170), (65, 170)],
        [(72, 20), (128, 20), (140, 42), (140, 150), (100, 180), (60, 150), (60, 42)],
    ],
    ids=["tub", "carton seen from a corner"],
)
def test_a_pack_that_narrows_at_its_ends_is_neither_a_bag_nor_loose(outline):
    assert Pack(cv2.fillPoly(np.full((200, 200, 3), 255, np.uint8), [np.array(outline)], RED)).shape == "box"


def test_a_badge_or_a_second_view_is_left_out_and_raises_a_doubt():
    image, mask = drawn()
    badged = cv2.circle(image.copy(), (178, 40), 15, (0, 150, 0), -1)
    twice = np.hstack([image, cv2.resize(image, (140, 200))])
    for packshot, wanted in (badged, mask), (twice, np.pad(mask, ((0, 0), (0, 140)))):
        alpha, doubt = cut_out(packshot)
        assert iou(alpha, wanted) > 0.95 and doubt == SEVERAL


def test_a_pack_as_white_as_its_background_is_guessed_from_its_print():
    image, mask = drawn("box", (255, 255, 255))
    image[30:45, 60:141] = image[155:171, 60:141] = RED
    alpha, doubt = cut_out(image)
    assert iou(alpha, mask) > 0.95 and doubt == GUESSED


def test_a_white_bottle_with_blurred_edges_is_not_taken_for_a_shadow():
    image, mask = drawn("bottle", (244, 244, 244))
    assert iou(cut_out(cv2.GaussianBlur(image, (0, 0), 2)).alpha, mask) > 0.9


def test_a_tight_crop_is_cut_out_and_transparency_is_kept():
    image, mask = drawn("bottle")
    image[175:, :76] = image[175:, 125:] = 255
    assert iou(cut_out(image[20:181, 70:131]).alpha, mask[20:181, 70:131]) > 0.93
    assert np.array_equal(cut_out(np.dstack([np.zeros_like(image), mask])).alpha, mask)


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 3), (9, 9), (64, 64)])
def test_a_picture_without_a_product_cannot_be_cut_out(size):
    for blank in np.full((*size, 3), 255, np.uint8), np.zeros((*size, 4), np.uint8), np.zeros((*size, 3), np.uint8):
        assert cut_out(blank) == (None, NO_BACKDROP)


def test_real_bags_match_their_masks(shared):
    for mask in sorted(shared.glob("snacks/masks/*.png"))[::8]:
        image = read_image(shared / "snacks/catalogue" / mask.stem / "packshot.jpg")
        assert iou(cut_out(image).alpha, read_image(mask)[..., 0]) > 0.95, mask


@pytest.fixture
def catalogue(tmp_path):
    folder = tmp_path / "packs"
    folder.mkdir()
    Image.fromarray(drawn()[0]).save(folder / "bag.png")
    Image.fromarray(cv2.circle(drawn()[0], (178, 40), 15, (0, 150, 0), -1)).save(folder / "offer.png")
    return folder


def test_a_preview_of_scenes_shows_and_names_the_doubtful_cut_outs_first(cli, catalogue):
    (catalogue / "broken.jpg").write_bytes(encode_image(photo())[:100])
    result = cli("synth", catalogue, "-o", "out", "--recipe", "scene", "--preview", "--json", code=1)
    assert result.json["doubtful"] == {"offer.png": SEVERAL} and len(result.json["problems"]) == 1
    assert "such as offer.png" in result.stderr and "transparent PNG" in result.stderr
    tiles = np.array_split(read_image(result.json["cut_outs_sheet"]).astype(int), 3, axis=1)
    assert [(tile[..., 1] - tile[..., 0] > 100).any() for tile in tiles] == [True, False, False]  # the green badge


def test_a_scene_replays_with_the_cut_outs_that_made_it_and_older_ones_are_made_again(catalogue, tmp_path):
    recipe = {"name": "bare", "scene": {"enabled": True, "size_px": 64, "grip": 0.0}}
    level = synthesise_dataset(catalogue, tmp_path / "out", recipe, format="png").dataset
    assert all(np.array_equal(replay(level, sample), level.read(sample)) for sample in level)
    manifest = level.root / "manifest.jsonl"
    lines = manifest.read_text()
    assert '"version":2' in lines.splitlines()[0]  # which release 0.3 refuses
    with pytest.raises(RetailkitError, match="upgrade retailkit"):
        replay(level, lines.splitlines()[-1].replace('"cut_outs":2', '"cut_outs":3'))
    manifest.write_text(lines.replace(',"cut_outs":2', ""))
    assert not any(np.array_equal(replay(level, sample), level.read(sample)) for sample in Dataset.open(level.root))
    assert synthesise_dataset(catalogue, tmp_path / "out", recipe, format="png").written == 2
