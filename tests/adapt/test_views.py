import numpy as np
import pytest

from retailkit.adapt.domain import Domain, Example, LoadedImage
from retailkit.adapt.settings import ImageSettings
from retailkit.adapt.views import positive_view, random_crop, shuffle_patches, square_px
from retailkit.data import Sample
from retailkit.synth import Recipe, Synthesiser
from tests.samples import photo


@pytest.mark.parametrize(
    ("size", "patch", "side"), [(224, 16, 32), (224, 14, 28), (96, 1, 12), (112, 1, 16), (112, 14, 14), (160, 1, 20)]
)
def test_the_grid_is_the_nearest_to_7_by_7_that_fits(size, patch, side):
    assert square_px(size, patch) == side


def test_the_negative_view_moves_whole_squares_afresh_each_time():
    def squares(image):
        return [image[y : y + 32, x : x + 32].tobytes() for y in range(0, 96, 32) for x in range(0, 96, 32)]

    image, rng = photo(0, 96, 96), np.random.default_rng(0)
    first, second = (squares(shuffle_patches(image, 32, rng)) for _ in range(2))
    assert sorted(first) == sorted(squares(image)) and squares(image) != first != second


def test_crops_cover_the_area_asked_for_and_half_are_mirrored():
    ramp = np.stack([*np.meshgrid(np.arange(200), np.arange(100) * 2), np.zeros((100, 200))], 2).astype(np.uint8)
    settings, rng = ImageSettings(size_px=128, crop_area=(0.3, 0.5)), np.random.default_rng(0)
    crops = [random_crop(ramp, settings, rng).astype(int) for _ in range(200)]
    areas = [np.ptp(crop[..., 0]) * np.ptp(crop[..., 1]) / 200**2 for crop in crops]
    assert 0.28 < min(areas) < 0.32 and 0.47 < max(areas) < 0.51
    middle = random_crop(ramp, ImageSettings(size_px=128, crop_area=(0.25, 0.25), centred=True), rng)
    assert middle[..., :2].mean((0, 1)) == pytest.approx(99, abs=2)
    assert 80 < sum(crop[0, 0, 0] > crop[0, -1, 0] for crop in crops) < 120


def test_a_fifth_of_the_positive_views_are_grey_and_the_image_is_untouched():
    image, rng = photo(1, 64, 64), np.random.default_rng(0)
    views = [positive_view(image, ImageSettings(size_px=64), 1.0, 0.0, rng) for _ in range(150)]
    assert 18 < sum(not np.ptp(view, axis=2).any() for view in views) < 42
    assert np.array_equal(image, photo(1, 64, 64))


def test_a_level_made_on_the_fly_blurs_as_far_as_on_the_file():
    line = np.zeros((9, 100, 3), np.uint8)
    line[:, 50] = 255
    blur = Synthesiser(Recipe.model_validate({"name": "blur", "blur": {"length": 40}}))
    quarter_size = LoadedImage(None, Sample("a"), 9, 0.25, line)
    assert np.count_nonzero(Example(quarter_size, 0, blur).render(np.random.default_rng(0))[4, :, 0]) == 10


def test_each_epoch_holds_every_image_once():
    domain = Domain(Example(LoadedImage(None, Sample("a", hash=str(number)), 1, 1, None)) for number in range(10))
    drawn = [item for step in range(5) for item in domain.batch(4, step, (0,))]
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10)) and drawn[:10] != drawn[10:]
