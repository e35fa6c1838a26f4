import json

import cv2
import numpy as np
import pytest
from PIL import Image

from retailkit.data import Dataset
from retailkit.data.opening import as_catalogue
from retailkit.errors import RetailkitError
from retailkit.labels import read_labels
from retailkit.labels.frames import require_product_photos
from retailkit.synth import Synthesiser, load_recipe, replay
from retailkit.synth.picture import Picture
from retailkit.synth.polygons import mask_polygons
from retailkit.synth.recipe import recipe_table
from retailkit.synth.scenes.canvas import Camera, Canvas, Placement
from retailkit.synth.scenes.crumpling import crumpled
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.transform import make

RED, GREEN = (250, 0, 0), (0, 250, 0)
KINDS = "shelf", "counter"


def packshot(shape, colour):
    rows, columns = np.mgrid[-1:1:90j, -1:1:90j]
    solid = {
        "box": np.abs(columns) < 0.6,
        "bag": np.abs(columns) < 0.6 + 0.15 * rows**2,
        "bottle": np.abs(columns) < np.where(rows < -0.5, 0.12, 0.35),
        "loose": np.hypot(rows, columns) < 0.9,
    }[shape]
    return np.pad(solid[..., None] * np.array((*colour, 255), np.uint8), ((4, 4), (4, 4), (0, 0)))


@pytest.fixture
def packs(tmp_path):
    (tmp_path / "packs").mkdir()
    for shape, colour in ("box", (0, 0, 250)), ("bag", (250, 250, 0)), ("bottle", (0, 250, 250)):
        Image.fromarray(packshot(shape, colour)).save(tmp_path / f"packs/{shape}.png")
    for name, kind in zip(("aisle", "till"), KINDS, strict=True):
        (tmp_path / f"{name}.toml").write_text(f'extends = "{kind}"\n{kind}.size_px = 160')
    return tmp_path / "packs"


def frame(kind, source, seed, catalogue=None, **keys):
    synthesiser = Synthesiser({kind: {"size_px": 200, **keys}}, catalogue=catalogue)
    picture = Picture(source, synthesiser.assets)
    make(synthesiser, picture, np.random.default_rng(seed))
    return picture


def repainted(kind, shape, seed, catalogue=None, **keys):
    """A frame, and the pixels that change with its own product's colour."""
    red, green = (frame(kind, packshot(shape, colour), seed, catalogue, **keys) for colour in (RED, GREEN))
    return red, np.abs(red.image[..., 0].astype(int) - green.image[..., 0])


@pytest.mark.parametrize("kind", KINDS)
def test_masks_and_boxes_are_those_of_the_pixels(packs, kind):
    for seed, shape in enumerate(["box", "bag", "bottle", "loose"]):
        picture, change = repainted(kind, shape, seed, packs)
        assert picture.products[0].label is None and len(picture.products) > 1
        assert sum(product.mask > 0 for product in picture.products).max() == 1
        for product in picture.products:
            left, top, width, height = cv2.boundingRect(product.mask)
            assert product.box.tolist() == [left, top, left + width, top + height] and 0.3 <= product.visible <= 1
            if product.label is None:
                assert (change[product.mask > 0] > 0).mean() > 0.99
            else:  # its soft edge lets through what is behind
                assert (change[cv2.erode(product.mask, np.ones((5, 5))) > 0] > 20).sum() == 0


def test_a_visible_fraction_is_what_the_hands_leave():
    fractions = []
    for seed in range(6):
        bare, (held, change) = (
            frame("counter", packshot("box", RED), seed, products=1, hands=0, glare=0.0),
            repainted("counter", "box", seed, products=1, hands=1, glare=0.0),
        )
        [whole], [product] = bare.products, held.products
        assert product.visible / whole.visible == pytest.approx(product.mask.sum() / whole.mask.sum())
        assert (product.mask[change > 140] > 0).all() and change.max() > 140
        fractions.append(product.visible)
    assert min(fractions) < 0.9


def test_the_edge_hides_a_pack_and_one_behind_another_needs_to_stand_clear():
    pack = Pack(np.pad(np.full((40, 40, 4), 255, np.uint8), ((4, 4), (4, 4), (0, 0))))
    canvas = Canvas(np.zeros((200, 200, 3), np.uint8), Camera((200, 200), 40, 0j, np.eye(3), 1))
    behind, in_front = [(0.5, -1.5), (0.75, 1.5)], [(0, -1.5), (0, 1.5), (2.5, 0), (-2.8, 0)]
    for x, y in behind + in_front:
        canvas.place(Placement(pack, (x, y, 0), (1, 1, 0), np.eye(3), [1] * 4, (0, 0), is_behind=(x, y) in behind))
    assert [(product.box.tolist(), product.visible) for product in canvas.finish(pack, 0.3)] == [
        ([80, 20, 120, 60], 1),
        ([120, 140, 150, 180], 0.75),
        ([80, 140, 120, 180], 1),
        ([180, 80, 200, 120], 0.5),
    ]


@pytest.mark.parametrize(
    ("kind", "keys"), [("shelf", {"rows": [1, 10], "sold_out": 1.0}), ("counter", {"span": [0.1, 0.6]})]
)
def test_the_own_product_shows_at_any_angle_and_in_any_shape(kind, keys):
    tilts = dict.fromkeys(("yaw_deg", "pitch_deg", "roll_deg"), (-40, 40))
    for seed in range(15):
        source = np.full([(3, 90, 3), (90, 3, 3), (40, 40, 3)][seed % 3], RED, np.uint8)
        picture = frame(kind, source, seed, size_px=64, aspect=[0.25, 4], **tilts, **keys)
        assert picture.products[0].mask.any() and max(picture.size_wh) == 64


def test_frames_have_boxes_but_no_class_and_replay(cli, packs):
    command = "synth", "packs", "-o", "out", "--recipe", "aisle.toml", "--recipe", "till.toml", "--level", "E"
    cli(*command, "--format", "png", "--labels", "boxes")
    labelled = {image.file: image.boxes for image in read_labels("boxes").images}
    for level in "aisle", "till":
        frames = Dataset.open(f"out/{level}")
        assert [sample.fields["products"][0]["label"] for sample in frames] == ["bag", "bottle", "box"]
        for sample in frames:
            assert sample.label is None and np.array_equal(replay(frames.root, sample), frames.read(sample))
            listed = [(product["label"], tuple(product["box"])) for product in sample.fields["products"]]
            assert [(box.label, box.corners) for box in labelled[f"{level}/{sample.file}"]] == listed
    assert {sample.label for sample in Dataset.open("out")} == {None, "bag", "bottle", "box"}
    for folder in "out/aisle", "boxes/aisle":
        with pytest.raises(RetailkitError, match="many products"):
            as_catalogue(Dataset.open(folder))
    with pytest.raises(RetailkitError, match="labels crop"):  # which `adapt` asks
        require_product_photos(Dataset.open("boxes"))
    assert cli(*command, "--format", "png", "--json").json["kept"] == 9
    Image.fromarray(packshot("loose", RED)).save(packs / "new.png")
    assert cli(*command, "--format", "png", "--json").json["kept"] == 3


def test_a_counter_on_a_photo_gets_coco_masks(cli, packs):
    (packs.parent / "photos").mkdir()
    Image.new("RGB", (90, 60), (250, 0, 250)).save("photos/top.png")
    cli("synth", "packs", "-o", "out", "--recipe", "till.toml", "--backgrounds", "photos", "--masks")
    frames, coco = Dataset.open("out/till"), json.loads((packs.parent / "out-labels/annotations.json").read_text())
    assert np.mean([(image[..., 0] > 2.0 * image[..., 1]).mean() for image in map(frames.read, frames)]) > 0.3
    assert len(coco["annotations"]) == sum(len(sample.fields["products"]) for sample in frames)
    for annotation in coco["annotations"]:
        points = np.concatenate(annotation["segmentation"]).reshape(-1, 2)
        assert [*points.min(0), *np.ptp(points, axis=0)] == pytest.approx(annotation["bbox"], abs=1)


def test_a_polygon_leaves_out_a_hole():
    mask = np.zeros((40, 60), np.uint8)
    mask[5:35, 10:40] = mask[0, 50] = 255
    mask[10:20, 15:25] = 0
    areas = [cv2.contourArea(np.float32(piece).reshape(-1, 2)) for piece in mask_polygons(mask, (60, 40))]
    assert sorted(areas) == [1, 800]


def test_a_bag_crumples_and_a_box_hardly():
    face = np.full((60, 40, 4), (120, 120, 120, 255), np.uint8)
    bag, box, bottle = (
        np.abs(crumpled(face, shape, 1, 3) - face.astype(int)).mean() for shape in ("bag", "box", "bottle")
    )
    assert bag > 3 * box > bottle == 0
    flat, bent = (Synthesiser({"scene": {"enabled": True, "grip": 0.0, "crumple": value}}) for value in (0.0, 1.0))
    assert not np.array_equal(*(scenes(packshot("bag", RED), 0) for scenes in (flat, bent)))


def test_a_recipe_has_one_kind_of_scene():
    with pytest.raises(RetailkitError, match="only one of scene, shelf and counter"):
        load_recipe({"extends": "counter", "shelf": {"rows": 3}})
    counter = load_recipe({"extends": "counter", "shelf": {"enabled": False, "rows": 3}})
    assert load_recipe(recipe_table(counter)) == counter and not counter.shelf.enabled
