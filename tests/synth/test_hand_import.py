import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from retailkit import RetailkitError
from retailkit._core.files import shipped
from retailkit.data import Dataset
from retailkit.synth import HandBank, import_hands, synthesise
from retailkit.synth.hand_bank import crop_to_opaque
from retailkit.synth.hand_import import find_hands
from tests.labels.samples import make
from tests.samples import contents, difference, photo

BUILT_IN = sorted((shipped("assets") / "hands").iterdir())


def hand(number):
    return np.pad(np.array(Image.open(BUILT_IN[number])), ((20, 20), (0, 20), (0, 0)))


def over(rgba, background):
    alpha = rgba[..., 3:] / 255
    return (rgba[..., :3] * alpha + background * (1 - alpha)).astype(np.uint8)


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def imported(folder):
    return {sample.fields["origin"]: np.array(Image.open(folder / sample.file)) for sample in Dataset.open(folder)}


def test_all_four_kinds_give_the_hand_back(tmp_path):
    root = tmp_path / "in"
    shaded_green = np.linspace(0.35, 1, hand(3).shape[1])[:, None] * (40, 190, 70)
    save(hand(0), root / "elvis.png")
    save(over(hand(1), 90), root / "a.jpg")
    save(hand(1)[..., 3], root / "a_mask.png")
    save(over(hand(2), 200), root / "set/images/b.png")
    save((hand(2)[..., 3] > 128).astype(np.uint8), root / "set/masks/b.png")
    save(over(hand(3), shaded_green), root / "green.png")
    save(hand(4), root / "subject/take/00001.png")
    save(photo(), root / "subject/take/00001_energy.png")
    save(photo(), root / "subject/take/00001vis.png")
    assert import_hands(root, tmp_path / "out").problems == ()
    found = imported(tmp_path / "out")
    names = ["elvis.png", "a.jpg", "set/images/b.png", "green.png", "subject/take/00001.png"]
    assert set(found) == set(names)
    for number, name in enumerate(names):
        truth = crop_to_opaque(hand(number), "")
        got = Image.fromarray(crop_to_opaque(found[name], "")).resize(truth.shape[1::-1])
        assert difference(over(np.array(got), 128), over(truth, 128)).mean() < 6, name
    assert len(HandBank(tmp_path / "out")) == 5


def test_real_green_screens_leave_no_green(shared, tmp_path):
    result = import_hands(shared / "hands/green-screen", tmp_path / "out")
    assert (result.kept, result.problems) == (60, ())
    for pixels in imported(tmp_path / "out").values():
        opaque = pixels[pixels[..., 3] > 128].astype(int)
        assert 0.35 < len(opaque) / pixels[..., 3].size < 0.95
        assert (opaque[:, 1] <= opaque[:, [0, 2]].max(axis=1)).all()
        assert np.mean(opaque[:, 0] > opaque[:, 2]) > 0.4  # skin, not despilled screen; one has a long blue sleeve


def test_the_most_unlike_are_kept_and_a_rerun_changes_nothing(tmp_path):
    for number in range(4):
        for twin in range(1 if number else 20):
            save(
                hand(number) ^ np.uint8([twin % 4, twin // 4, 0, 0]),
                tmp_path / f"in/{number}-{twin}.png",
            )
    assert import_hands(tmp_path / "in", tmp_path / "out", count=9).kept == 9
    result = import_hands(tmp_path / "in", tmp_path / "out", count=4)
    assert sorted(name[0] for name in imported(tmp_path / "out")) == list("0123")
    before = contents(tmp_path)
    import_hands(tmp_path / "in", tmp_path / "out", count=4)
    assert contents(tmp_path) == before and result.sheet == tmp_path / "out-sheet.jpg"


def test_what_is_no_hand_is_listed(tmp_path):
    save(np.full((40, 40, 3), 200, np.uint8), tmp_path / "in/wall.png")
    save(np.zeros((9, 9, 4), np.uint8), tmp_path / "in/clear.png")
    for read in HandBank, lambda folder: import_hands(folder, tmp_path / "out"):
        with pytest.raises(RetailkitError, match="holds no"):
            read(tmp_path / "in")
    save(hand(0), tmp_path / "in/good.png")
    assert [problem.file for problem in import_hands(tmp_path / "in", tmp_path / "out").problems] == [
        "clear.png",
        "wall.png",
    ]
    assert len(HandBank(tmp_path / "in").problems) == 2


def test_a_bank_is_sent_to_a_worker_without_its_pixels_and_gives_the_same_hands(tmp_path):
    for path in BUILT_IN[:3]:
        shutil.copy(path, tmp_path)
    bank = HandBank(tmp_path)
    sent = pickle.dumps(bank)
    assert len(sent) < 5000
    assert (synthesise(photo(), rng=0, hands=pickle.loads(sent)) == synthesise(photo(), rng=0, hands=bank)).all()


def test_a_filtered_dataset_gives_its_hands_with_their_masks(tmp_path):
    for number in range(3):
        save(over(hand(number), 90), tmp_path / f"in/{number}.jpg")
        save(hand(number)[..., 3], tmp_path / f"in/{number}_mask.png")
    chosen = Dataset.open(tmp_path / "in").filter(lambda sample: sample.file in ("0.jpg", "2.jpg"))
    assert {sample.origin for sample in import_hands(chosen, tmp_path / "out").dataset} == {"0.jpg", "2.jpg"}
    with pytest.raises(RetailkitError, match="which the filter leaves out"):
        import_hands(chosen[:1], tmp_path / "out")
    assert len(HandBank(tmp_path / "out")) == 2


def test_hands_whose_source_is_gone_are_not_replaced_by_those_of_another(tmp_path):
    save(hand(0), tmp_path / "first/a.png")
    save(hand(1), tmp_path / "second/b.png")
    import_hands(tmp_path / "first", tmp_path / "out")
    (tmp_path / "first").rename(tmp_path / "moved")
    with pytest.raises(RetailkitError, match="was made from"):
        import_hands(tmp_path / "second", tmp_path / "out")
    assert set(imported(tmp_path / "out")) == {"a.png"}
    assert import_hands(tmp_path / "moved", tmp_path / "out").kept == 1


def test_the_built_in_hands_span_skin_tones():
    lightness = [np.median(pixels[pixels[..., 3] == 255][:, 0]) for pixels in map(hand, range(len(BUILT_IN)))]
    assert min(lightness) < 80 and max(lightness) > 200


def test_the_backgrounds_and_test_frames_of_ego2hands_are_no_hands(tmp_path):
    frame = "train/subject01_seq01/0001/subject01_seq01_0001"
    others = "backgrounds/wall.jpg", "eval/eval_seq1_imgs/0.png", "eval/eval_seq1_imgs/0_seg.png"
    make(tmp_path, dict.fromkeys([f"{frame}.png", f"{frame}_energy.png", *others]))
    assert [hand.file for hand in find_hands(tmp_path)] == [f"{frame}.png"]
