import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retailkit import RetailkitError
from retailkit.synth import Synthesiser, synthesise
from tests.samples import photo


@given(st.sampled_from(["E", "M", "MP", "H"]), st.integers(1, 40), st.integers(1, 40), st.integers(0, 999))
def test_any_size_works_and_the_input_is_left_alone(level, width, height, seed):
    image = photo(0, width, height)
    made = synthesise(image, level, rng=seed)
    assert made.shape == ((max(width, height),) * 2 if level == "MP" else (height, width)) + (3,)
    assert (image == photo(0, width, height)).all()


def test_the_rng_alone_decides():
    level = Synthesiser("M")
    made = level(photo(), np.random.default_rng(3))
    assert (made == pickle.loads(pickle.dumps(level))(Image.fromarray(photo()), 3)).all()
    assert (made != level(photo(), 4)).any() and (level(photo()) != level(photo())).any()


def test_draws_cover_both_ends_and_each_side_of_an_or_equally():
    level, rng = Synthesiser("E"), np.random.default_rng(0)
    drawn = [level.draw((100, 100), rng) for _ in range(2000)]
    lengths = Counter(params["blur"]["length_px"] for params in drawn)
    assert set(lengths) == {0, *range(5, 15)} and lengths[0] == pytest.approx(1000, abs=80)
    assert {len(params["hands"]) for params in drawn} == {1, 2}


def test_relative_lengths_grow_with_the_image(tmp_path):
    (tmp_path / "r.toml").write_text('[blur]\nlength = 0.1\nunit = "relative"')
    level = Synthesiser(tmp_path / "r.toml")
    lengths = [level.draw(size, np.random.default_rng())["blur"]["length_px"] for size in ((50, 100), (800, 600))]
    assert lengths == [10, 80]


@pytest.mark.parametrize("image", [photo() / 255, photo()[..., 0], photo().transpose(2, 0, 1)])
def test_other_arrays_are_refused(image):
    with pytest.raises(RetailkitError, match="expected a uint8 RGB image"):
        synthesise(image)


def test_a_dataloaders_workers_and_epochs_differ_and_follow_torchs_seed(source):
    torch = pytest.importorskip("torch", reason="needs the detect or adapt extra")
    from torchvision.datasets import ImageFolder

    folder = ImageFolder(source, Synthesiser("MP"))
    loader = torch.utils.data.DataLoader(folder, 1, sampler=[0] * 4, num_workers=2)

    def epoch():
        return [images.numpy().tobytes() for images, _ in loader]

    torch.manual_seed(0)
    first, second = epoch(), epoch()
    assert len({*first, *second}) == 8
    torch.manual_seed(0)
    assert epoch() == first
