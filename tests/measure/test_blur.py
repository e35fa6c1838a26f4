import csv

import cv2
import numpy as np
import pytest

from benchmarks.grade import rank_correlation, smear
from retailkit.data import Dataset
from retailkit.data.decisions import Decisions
from retailkit.data.sample import Sample
from retailkit.demo.products import draw_front
from retailkit.measure import estimate_blur, grade_dataset
from retailkit.measure.grade import grade
from retailkit.measure.measurements import Measurements
from retailkit.synth.steps.blur import motion_blur
from tests.samples import contents
from tests.split.samples import add_take

PACK = cv2.resize(draw_front(3), (348, 348), interpolation=cv2.INTER_CUBIC)


def noisy(image, sigma):
    return (image + np.random.default_rng(0).normal(0, sigma, image.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("angle", [0, 0.5, 1.57, 2.4])
@pytest.mark.parametrize("sigma", [0, 12])
def test_more_blur_scores_higher_in_any_direction_and_noise_is_not_sharp(angle, sigma):
    sharp, medium, hard = (estimate_blur(noisy(smear(PACK, length, angle), sigma)) for length in (0, 13, 44))
    assert sharp < 6 <= medium < 22 <= hard


def test_a_plain_white_pack_is_not_blurred_until_it_is():
    pack = np.full((348, 260, 3), 120, np.uint8)
    pack[30:-30, 25:-25] = np.linspace(225, 250, 210)[:, None]
    assert estimate_blur(noisy(pack, 2)) < 6 < estimate_blur(noisy(smear(pack, 30, 0), 2))
    assert estimate_blur(noisy(np.full_like(pack, 240), 3)) == 0


@pytest.mark.parametrize("scale", [1, 4])
@pytest.mark.parametrize("colour", [(200, 30, 40), (30, 90, 200)])
def test_an_upright_plain_pack_with_no_noise_is_sharp(scale, colour):
    pack = np.full((160, 120, 3), 255, np.uint8)
    pack[12:-12, 22:-22] = colour
    pack[60:90, 22:-22] = 240
    assert estimate_blur(pack.repeat(scale, 0).repeat(scale, 1)) * 348 / (160 * scale) < 6


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (40, 33)])
def test_any_size_works(shape):
    assert 0 <= estimate_blur(cv2.resize(PACK, shape)) < 250


def test_blur_is_in_the_images_own_pixels():
    blurred = noisy(smear(PACK, 14, 1), 0)
    assert estimate_blur(cv2.resize(blurred, (1044, 1044))) == pytest.approx(3 * estimate_blur(blurred), rel=0.15)


def test_the_shaken_cartons(shared):
    added = {
        row["file"]: float(row["blur_px"])
        for row in csv.DictReader((shared / "cartons/shaken-lengths.csv").read_text().split())
    }
    shaken = Dataset.open(shared / "cartons/shaken")
    assert {sample.file for sample in shaken} == added.keys()
    images = grade_dataset(shaken[::2], workers=1).images
    assert rank_correlation([image.blur_px for image in images], [added[image.file] for image in images]) > 0.95
    assert np.mean([image.file.startswith(image.difficulty) for image in images]) > 0.93


def test_sharp_footage_has_no_hard_images_unless_thirds_are_asked_for(cli, tmp_path):
    before = contents(add_take(tmp_path / "t", "cola", "a", 6, ["easy"]))
    result = cli("grade", "t", "--json")
    assert (
        result.json["counts"] == {"easy": 6, "medium": 0, "hard": 0} and "no image is medium or hard" in result.stderr
    )
    assert set(cli("grade", "t", "--thirds", "--json").json["counts"].values()) == {2}
    assert contents(tmp_path / "t") == before
    (tmp_path / "t/cola/a-0-easy.jpg").write_bytes(b"")  # the cache must notice
    assert len(cli("grade", "t", "--json", code=1).json["images"]) == 5


def test_only_the_selected_images_are_graded(source):
    milk = Dataset.open(source).filter(label="milk")
    assert [image.file for image in grade_dataset(milk).images] == [sample.file for sample in milk]


def graded(tmp_path, blurs, speeds=None):
    fields = [{"take": "t", "speed": speed} for speed in speeds or [None] * len(blurs)]
    measured = Measurements(
        [Sample("a", "cola", "h", line) for line in fields], np.full(len(blurs), 348), np.array(blurs), None, None, []
    )
    return [item.blur_348 for item in grade(measured, Decisions(tmp_path))]


def test_a_products_sharpest_crops_set_its_zero_unless_they_are_blurred(tmp_path):
    assert graded(tmp_path, [5.0] * 12 + [13])[-2:] == [0, 12]
    assert graded(tmp_path, [12.0] * 12 + [13])[-2:] == [12, 13]


def test_speed_refines_an_estimate_and_stands_in_for_a_missing_one(tmp_path):
    blurs, speeds = [*range(10, 40, 2), 30, np.nan, 30], [*range(100, 400, 20), 200, 250, 0]
    assert graded(tmp_path, blurs, speeds)[-3:] == [26.5, 25, 30]


def test_a_soft_product_at_rest_is_sharp(tmp_path):
    assert graded(tmp_path, [12.0] * 8 + [20], [0] * 8 + [300])[-2:] == [0, 16]


def test_a_float_or_grey_image_has_the_blur_of_its_rgb():
    image = motion_blur(np.random.default_rng(0).integers(0, 256, (25, 25, 3), np.uint8).repeat(8, 0).repeat(8, 1), 20)
    grey = image[..., 1]
    assert estimate_blur(image / 255) == estimate_blur(image) > 10
    assert estimate_blur(grey) == estimate_blur(np.dstack([grey] * 3)) > 10
