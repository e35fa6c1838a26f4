import shutil

import numpy as np
import pytest

from retailkit._core.hashing import file_hash
from retailkit.clean import clean_dataset
from retailkit.clean.cleaning import _by_track
from retailkit.clean.findings import Finding, load_findings
from retailkit.data import Dataset, Sample, read_image
from retailkit.data.decisions import Decisions
from retailkit.demo.products import draw_front
from retailkit.review import ReviewServer
from tests.match.samples import NAMES, in_shop, packshot, save
from tests.review.samples import send
from tests.samples import contents


def suspects(result):
    return {image.file.partition("/")[2]: (image.suspect, image.suggested) for image in result.images if image.suspect}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    for number, name in enumerate(NAMES[:3]):
        front = draw_front(number)
        for seed in range(12):
            save(in_shop(front, 20 * number + seed)[0], folder / name / f"{chr(97 + seed)}{number}x.jpg")
    return folder


@pytest.fixture
def photos(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "photos")


def test_planted_faults_are_found_with_no_backbone_and_shown_in_review(cli, photos):
    first, second = (photos / name for name in NAMES[:2])
    (first / "a0x.jpg").rename(second / "wrong.jpg")
    save(read_image(first / "b0x.jpg")[:, ::-1], first / "mirrored.jpg")
    save(read_image(first / "c0x.jpg")[:6, :6], first / "tiny.jpg")
    save(np.full((200, 200, 3), 80, np.uint8), first / "blank.jpg")
    (first / "broken.jpg").write_bytes(b"no image")
    before, result = contents(photos), cli("clean", photos, "--backbone", "none", "--json", code=1).json
    after = contents(photos)
    del after[".retailkit-suspects.jsonl"]
    assert after == before
    assert [problem["file"] for problem in result["problems"]] == [f"{NAMES[0]}/broken.jpg"]
    assert {i["file"].partition("/")[2]: (i["suspect"], i["suggested"]) for i in result["images"] if i["suspect"]} == {
        "wrong.jpg": ("label", NAMES[0]),
        "mirrored.jpg": ("duplicate", None),
        "tiny.jpg": ("junk", None),
        "blank.jpg": ("junk", None),
    }
    assert len(result["images"]) == 39 and all((i["score"] >= 0.5) == bool(i["suspect"]) for i in result["images"])
    with ReviewServer(photos) as server:
        ids = send(server.url, "/api/order", {"label": None, "shelf": "all", "show": "suspects"})[1]["ids"]
        shown = send(server.url, "/api/crops", {"ids": ids})[1]["crops"]
    assert [crop["file"] for crop in shown] == [image["file"] for image in result["images"][:4]]
    Decisions(photos).add({"hash": file_hash(second / "wrong.jpg"), "label": NAMES[1]})
    assert "wrong.jpg" not in suspects(clean_dataset(photos, backbone="none"))


def test_a_catalogue_finds_the_wrong_label_among_few_photos(photos, tmp_path):
    for number, name in enumerate(NAMES[:3]):
        save(packshot(draw_front(number)), tmp_path / "catalogue" / f"{name}.png")
    for path in photos.glob("*/[c-z]*"):
        path.unlink()
    (photos / NAMES[0] / "a0x.jpg").rename(photos / NAMES[1] / "wrong.jpg")
    assert suspects(clean_dataset(photos, backbone="none")) == {}
    result = clean_dataset(photos, catalogue=tmp_path / "catalogue", backbone="none")
    assert suspects(result) == {"wrong.jpg": ("label", NAMES[0])}


@pytest.mark.parametrize("pattern", ["*/a0x.jpg", f"{NAMES[0]}/*"])
def test_one_image_or_unlabelled_ones_can_be_cleaned(photos, tmp_path, pattern):
    (tmp_path / "flat").mkdir()
    files = [shutil.copy(path, tmp_path / "flat") for path in photos.glob(pattern)]
    assert [image.suspect for image in clean_dataset(tmp_path / "flat", backbone="none").images] == [None] * len(files)


def test_a_selection_is_cleaned_by_itself_and_keeps_the_findings_of_the_rest(source):
    shutil.copy(source / "cola/0.jpg", source / "cola/again.jpg")
    clean_dataset(source, backbone="none")
    milk = Dataset.open(source).filter(label="milk")
    assert {image.file for image in clean_dataset(milk, backbone="none").images} == {sample.file for sample in milk}
    assert "cola/again.jpg" in [finding.file for finding in load_findings(source).values() if finding.suspect]


@pytest.mark.parametrize("is_readable", [False, True])
def test_a_folder_with_nothing_to_learn_from_is_reported(tmp_path, is_readable):
    for name, level in ("cola", 50), ("milk", 200):
        save(np.full((40, 40, 3), level, np.uint8), tmp_path / "photos" / name / "0.png")
        if not is_readable:
            (tmp_path / "photos" / name / "0.png").write_bytes(name.encode())
    result = clean_dataset(tmp_path / "photos", backbone="none")
    assert (result.counts["junk"], len(result.problems)) == ((2, 0) if is_readable else (0, 2))


def test_a_track_overrules_one_of_its_crops():
    samples = [Sample(str(number), fields={"take": "a", "track": 1}) for number in range(10)]
    findings = [Finding("0", "cola", "label", 0.9, "milk"), Finding("1", "tea"), *[Finding("2", "cola")] * 8]
    assert [(f.suspect, f.suggested) for f in _by_track(samples, findings)[:3]] == [
        (None, None),
        ("label", "cola"),
        (None, None),
    ]


def test_a_backbone_finds_another_object_among_real_photos(shared, tmp_path):
    pytest.importorskip("timm")
    store = Dataset.open(shared / "cartons/store")
    for name in store.classes[0:7:3]:
        (tmp_path / name).mkdir()
        for sample in store.filter(label=name)[:10]:
            shutil.copyfile(store.path(sample), tmp_path / sample.file)
    shutil.copyfile(min(shared.glob("backgrounds/*.jpg")), tmp_path / store.classes[0] / "fruit.jpg")
    found = suspects(clean_dataset(tmp_path, workers=1))
    assert found.pop("fruit.jpg") == ("junk", None) and len(found) <= 2


def test_the_findings_move_with_their_folder(source, tmp_path):
    shutil.copy(source / "cola/0.jpg", source / "cola/again.jpg")
    clean_dataset(source, backbone="none")
    with ReviewServer(source.rename(tmp_path / "moved")) as server:
        ids = send(server.url, "/api/order", {"label": None, "shelf": "all", "show": "suspects"})[1]["ids"]
        suspects = {crop["file"]: crop["suspect"] for crop in send(server.url, "/api/crops", {"ids": ids})[1]["crops"]}
    assert suspects["cola/again.jpg"] == "duplicate"
