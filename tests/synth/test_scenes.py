import cv2
import numpy as np
import pytest
from PIL import Image

from retailkit.data import Dataset, read_image
from retailkit.labels import read_labels
from retailkit.synth import Recipe, Synthesiser, replay
from tests.samples import contents, difference

GREEN, BLUE = (20, 220, 20), (0, 0, 200)


@pytest.fixture
def shop(tmp_path):
    """A green pack on white, the same with transparency, and a background of blue stripes."""
    for folder in "packs", "backgrounds":
        (tmp_path / folder).mkdir()
    pack = np.full((120, 70, 4), (*GREEN, 255), np.uint8)
    Image.fromarray(np.pad(pack[..., :3], ((20, 20), (30, 30), (0, 0)), constant_values=255)).save(
        tmp_path / "packs/white.png"
    )
    Image.fromarray(np.pad(pack, ((5, 40), (30, 3), (0, 0)))).save(tmp_path / "packs/clear.png")
    stripes = np.zeros((200, 300, 3), np.uint8)
    stripes[:, np.arange(300) % 8 < 4] = BLUE
    Image.fromarray(stripes).save(tmp_path / "backgrounds/stripes.png")
    return tmp_path


def is_pack(image):
    return image[..., 1].astype(int) > image[..., [0, 2]].max(2) + 40.0


def scene(shop, seed, **tables):
    recipe = Recipe.model_validate({"name": "x", **tables})
    return Synthesiser(recipe, backgrounds=shop / "backgrounds")(read_image(shop / "packs/white.png"), seed)


@pytest.mark.parametrize("more", ["", "[size]\npx = 200\n[padding]\nenabled = true\nscale = 0.7"])
def test_the_box_fits_the_pack_and_reaches_the_label_files(cli, shop, more):
    (shop / "bare.toml").write_text(f"[scene]\ngrip = 0.0\n{more}")
    command = "synth", "packs", "-o", "out", "--backgrounds", "backgrounds", "--recipe", "bare.toml", "--copies", 4
    cli(*command, "--format", "png", "--labels", "boxes")
    dataset = Dataset.open("out/bare")
    assert dataset.classes == ("clear", "white") and len(dataset) == 8
    for sample, labelled in zip(dataset, read_labels("boxes").images, strict=True):
        image = dataset.read(sample)
        left, top, width, height = cv2.boundingRect(is_pack(image).view(np.uint8))
        assert sample.fields["box"] == pytest.approx([left, top, left + width, top + height], abs=3)
        assert labelled.boxes[0].corners == pytest.approx(sample.fields["box"], abs=1)
        assert image[..., 0].max() < 130 and np.array_equal(replay("out/bare", sample), image)
    before = contents(shop / "out")
    assert cli(*command, "--format", "png", "--json").json["kept"] == 8 and contents(shop / "out") == before


def test_a_hand_comes_from_the_edge_of_the_picture_and_leaves_most_of_the_pack(shop):
    from_edge = 0
    for seed in range(10):
        bare, held = (scene(shop, seed, scene={"grip": grip, "light": 1.0}) for grip in (0.0, 1.0))
        assert 0.5 < is_pack(held).sum() / is_pack(bare).sum() < 0.999
        hand = difference(bare, held).max(2) > 20
        from_edge += hand.sum() > hand[1:-1, 1:-1].sum()
    assert from_edge >= 9


def test_the_blur_can_follow_the_pack_alone(shop):
    def stripes(still):
        image = scene(shop, 0, scene={"grip": 0.0, "span": 0.4, "still_background": still}, blur={"length": 40})
        return np.abs(np.diff(image[0, :, 2].astype(int))).mean(), np.abs(np.diff(image[..., 1].astype(int))).max()

    (sharp_stripes, edge), (blurred_stripes, _) = stripes(1.0), stripes(0.0)
    assert sharp_stripes > 4 * blurred_stripes and edge < 20


def test_what_cannot_be_cut_out_is_listed_and_missing_backgrounds_are_explained(cli, shop, source):
    result = cli("synth", source, "-o", "out", "--backgrounds", "backgrounds", "--json", code=1).json
    assert len(result["problems"]) == 6 and "cannot be cut out" in result["problems"][0]["cause"]
    assert "--backgrounds" in cli("synth", source, "-o", "other", "--recipe", "scene", code=2).stderr
    assert "only scenes have boxes" in cli("synth", source, "-o", "other", "--labels", "boxes", code=2).stderr
    assert cli("synth", "packs", "--preview", "--backgrounds", "backgrounds", "--json").json["sheet"]
