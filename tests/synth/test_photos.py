"""Hands and blur are sized to the product in a photo that has a background."""

import json

import numpy as np
import pytest
from PIL import Image

from retailkit.data import Dataset, read_image
from retailkit.labels.convert import write_listed_boxes
from retailkit.project.outputs import examine, read_record
from retailkit.synth import preview, replay, synthesise, synthesise_dataset
from tests.samples import photo
from tests.synth.test_levels import GREEN, SHARP, green

SHARP_M = {"extends": "M", **SHARP}
CORNER = (150, 10, 190, 80)


def in_shop(box, size_wh=(200, 150)):
    image = photo(1, *size_wh) // np.uint8([1, 2, 1])
    image[box[1] : box[3], box[0] : box[2]] = GREEN
    return image


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def saved(folder, image):
    (folder / "cola").mkdir(parents=True)
    Image.fromarray(image).save(folder / "cola/a.png")
    return folder


def write_voc(source, **boxes):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (f"<object><name>{n}</name><bndbox>{corners.format(*box)}</bndbox></object>" for n, box in boxes.items())
    (source / "cola/a.xml").write_text(f"<annotation><filename>a.png</filename>{''.join(objects)}</annotation>")


def level(source, recipe=SHARP_M, copies=1):
    result = synthesise_dataset(source, source.parent / "out", recipe, copies=copies, format="png", workers=1)
    assert not result.problems
    return Dataset.open(*result.datasets.values())


@pytest.mark.parametrize("box", [(75, 25, 125, 125), (45, 30, 95, 130)])
def test_an_unlabelled_product_is_found_and_stays_in_view(tmp_path, box):
    made = level(saved(tmp_path / "source", in_shop(box)), copies=20)
    shown = np.array([green(made.read(sample)) / area(box) for sample in made])
    assert shown.min() > 0.3 and shown.mean() < 0.9
    assert np.abs([sample.visible for sample in made] - shown).mean() < 0.12
    assert (replay(made.root, made[0]) == made.read(made[0])).all()
    boxes = write_listed_boxes([made.root], tmp_path / "boxes", "voc")
    assert len(boxes.problems) == 20 and not list((tmp_path / "boxes").rglob("*.xml"))


@pytest.mark.parametrize(("size_wh", "least"), [((200, 150), 0.3), ((200, 170), 0.2)])
def test_the_middle_of_an_image_of_any_shape_stays_in_view(size_wh, least):
    box = 70, 35, 130, 125
    assert min(green(synthesise(in_shop(box, size_wh), SHARP_M, rng=seed)) for seed in range(20)) > least * area(box)


def test_a_label_file_gives_the_product_and_a_corrected_one_outdates_the_level(tmp_path):
    source = saved(tmp_path / "source", in_shop(CORNER))
    write_voc(source, shelf=(1, 1, 140, 140), cola=CORNER)
    made = level(source, copies=20)
    shown = [green(made.read(sample)) / area(CORNER) for sample in made]
    assert min(shown) > 0.48 and np.mean(shown) < 0.85
    assert [sample.visible for sample in made] == pytest.approx(shown, abs=0.04)
    assert (made[0].box, made[0].fields["box_by"]) == (CORNER, "label")
    before = read_image(preview(source, tmp_path, SHARP_M)[0])
    record = read_record(made.root)
    assert not examine(record, [], tmp_path)[0]

    write_voc(source, cola=(10, 10, 60, 90))
    assert examine(record, [], tmp_path)[0]
    assert level(source)[0].box == (10, 10, 60, 90)
    assert (read_image(preview(source, tmp_path, SHARP_M)[0]) != before).any()


@pytest.mark.parametrize(
    ("fields", "box"),
    [
        ({"labelled_by": "match", "box": CORNER, "crop": [500, 0, 700, 150]}, CORNER),
        ({"box": [650, 10, 690, 80], "crop": [500, 0, 700, 150]}, CORNER),
        ({"labelled_by": "track", "box": None, "frame_box": [650, 10, 690, 80], "crop": [500, 0, 700, 150]}, CORNER),
        ({"box": [20, 30, 220, 180]}, (0, 0, 200, 150)),  # as `labels crop` writes it
        ({"box": CORNER}, CORNER),
    ],
)
def test_a_manifests_box_is_read_in_the_frame_that_it_is_about(tmp_path, fields, box):
    made = level(source := saved(tmp_path / "source", in_shop(CORNER)))
    header = (made.root / "manifest.jsonl").read_text().splitlines()[0]
    header = {key: value for key, value in json.loads(header).items() if key in ("format", "version")}
    lines = header, {"file": "cola/a.png", "label": "cola", **fields}
    (source / "manifest.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    assert level(source)[0].box == box


def test_a_damaged_label_file_is_named(tmp_path):
    source = saved(tmp_path / "source", in_shop(CORNER))
    (source / "cola/a.xml").write_text("<annotation><obj")
    assert "cola/a.xml" in " ".join(synthesise_dataset(source, tmp_path / "out", "E", workers=1).notes)


@pytest.mark.parametrize(("size_wh", "keys"), [((90, 200), {}), ((200, 200), {"tight_crops": True})])
def test_a_tight_crop_is_the_product(tmp_path, size_wh, keys):
    assert level(saved(tmp_path / "source", photo(0, *size_wh)), SHARP_M | keys)[0].box == (0, 0, *size_wh)


@pytest.mark.parametrize(("height", "length_px"), [(75, 15), (150, 30), (500, 30), (1500, 90)])
def test_the_levels_blur_follows_a_crop_of_unusual_size(tmp_path, height, length_px):
    made = level(saved(tmp_path / "source", photo(0, 30, height)), {"extends": "M", "blur": {"length": 30}})
    assert made[0].fields["params"]["blur"]["length_px"] == length_px


def test_training_on_the_fly_uses_the_label_file(tmp_path):
    pytest.importorskip("torch", reason="needs the adapt extra")
    from retailkit.adapt.domain import Example, ImageLoader
    from retailkit.synth import Synthesiser

    write_voc(source := saved(tmp_path / "source", in_shop(CORNER)), cola=CORNER)
    [loaded] = ImageLoader(75, 1, 1, None).read_labelled(Dataset.open(source))
    item = Example(loaded, 0, Synthesiser(SHARP_M))
    shown = [green(item.render(np.random.default_rng(seed))) / (area(CORNER) / 4) for seed in range(20)]
    assert min(shown) > 0.4 and np.mean(shown) < 0.8
