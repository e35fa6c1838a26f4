"""Labels as tools other than labelImg export them. Every image is 200×100, and its box is `MILK`."""

import json

import pytest
import yaml

from retailkit.labels import convert_labels, read_labels
from tests.labels.samples import MILK, ROW, make, read, xml

CLASSES = {"classes.txt": "cola\nmilk"}
CVAT = '<annotations><version>1.1</version>\n<image name="a.jpg" width="200" height="100">\n{}</image></annotations>'
ROTATION = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes></object>"


def coco(*categories, **box):
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 2, "bbox": [20, 30, 60, 40]} | box],
        "categories": [{"id": 2, "name": "milk", "supercategory": "drinks"}, *categories],
    }
    return {"all.json": json.dumps(document)}


def labelme(kind, *points):
    return {
        "a.json": json.dumps(
            {"shapes": [{"label": "milk", "shape_type": kind, "points": points}], "imagePath": "a.jpg"}
        )
    }


def label_studio(image, **value):
    region = {"original_width": 200, "original_height": 100, "value": value}
    annotations = [{"result": [region, {"value": {"choices": ["sharp"]}}]}, {"result": [], "was_cancelled": True}]
    return {"project-1.json": json.dumps([{"data": {"image": image}, "annotations": annotations}])}


PERCENT = {"x": 10, "y": 30, "width": 30, "height": 40, "rectanglelabels": ["milk"]}
EXPORTS = {
    "YOLO polygon": CLASSES | {"a.txt": "1 0.1 0.5 0.2 0.3 0.4 0.5 0.4 0.7 0.1 0.7"},
    "YOLO triangle": CLASSES | {"a.txt": "1 0.1 0.3 0.4 0.3 0.2 0.7"},
    "YOLO oriented box and confidence": CLASSES | {"a.txt": "1 0.1 0.3 0.4 0.3 0.4 0.7 0.1 0.7 0.93"},
    "YOLO track id": CLASSES | {"a.txt": f"{ROW.strip()} 12"},
    "YOLO confidence and track id": CLASSES | {"a.txt": f"{ROW.strip()} 0.8 1"},
    "Darknet labels": {"_darknet.labels": "cola\nmilk", "a.txt": ROW},
    "numbered classes": {"classes.txt": "0 cola\n1 milk", "a.txt": ROW},
    "a YAML of any name": {"shop.yaml": "names:\n  0: cola\n  1: milk", "args.yaml": "lr: 1", "a.txt": ROW},
    "rotated COCO": coco(bbox=[30, 20, 40, 60], attributes={"rotation": 90.0}),
    "rotated VOC": {"a.xml": xml(("milk", (30, 20, 70, 80))).replace("</object>", ROTATION)},
    "LabelMe rectangle": labelme("rectangle", [80, 70], [20, 30]),
    "LabelMe polygon": labelme("polygon", [20, 30], [80, 40], [50, 70]),
    "CVAT box": {
        "annotations.xml": CVAT.format('<box label="milk" xtl="20" ytl="30" xbr="80" ybr="70"/><tag label="x"/>')
    },
    "CVAT rotated box": {
        "job.xml": CVAT.format('<box label="milk" xtl="30" ytl="20" xbr="70" ybr="80" rotation="270"/>')
    },
    "CVAT polygon": {"annotations.xml": CVAT.format('<polygon label="milk" points="20,30;80,40;50,70"/>')},
    "CVAT ellipse": {"annotations.xml": CVAT.format('<ellipse label="milk" cx="50" cy="50" rx="30" ry="20"/>')},
    "CVAT mask": {"annotations.xml": CVAT.format('<mask label="milk" left="20" top="30" width="60" height="40"/>')},
    "Label Studio upload": label_studio("/data/upload/1/1a2b3c4d-a.jpg", **PERCENT),
    "Label Studio rotated": label_studio(
        "/data/local-files/?d=shop/%61.jpg", **PERCENT | {"x": 40, "width": 20, "height": 60, "rotation": 90}
    ),
    "Label Studio polygon": label_studio("s3://b/a.jpg", points=[[10, 30], [40, 30], [20, 70]], polygonlabels=["milk"]),
    "Label Studio JSON-MIN": {"min.json": json.dumps([{"image": "a.jpg", "annotation_id": 3, "label": [PERCENT]}])},
    "SKU-110K": {"annotations/test.csv": "a.jpg,20,30,80,70,milk,200,100", "results.csv": b"epoch,caf\xe9\n1,2"},
    "SKU-110K, from a spreadsheet": {"test.csv": "Shelf 4\n\na.jpg,20,30,80,70,milk,200,100,"},
    "RetinaNet": {"boxes.csv": "/elsewhere/a.jpg,20,30,80,70,milk"},
    "TensorFlow": {
        "_annotations.csv": "filename;width;height;class;xmin;ymin;xmax;ymax\r\na.jpg;200;100;milk;20;30;80;70"
    },
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_gives_the_box(tmp_path, export):
    assert read(tmp_path, {"a.jpg": None} | EXPORTS[export]) == ({"a.jpg": MILK}, [])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": ROW, "classes.txt": "1 cola\n2 milk"}, "YOLO's ids count from 0"),
        ({"a.txt": ROW, "data.yaml": "kpt_shape: [4, 2]\nnames: [cola, milk]"}, "pose dataset"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, 'export "CVAT for images"'),
        ({"annotations.xml": CVAT.format('<box label="milk" xtl="20"/>')}, "annotations.xml:3: a.jpg: ytl is missing"),
        ({"boxes.csv": "image,x,y,w,h\na.jpg,1,2,3,4"}, "does not give its boxes by their corners"),
        (label_studio("a.jpg", rle=[1, 2], brushlabels=["milk"], labels=["milk"]), "a brush or an ellipse is not read"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, files, message):
    boxes, problems = read(tmp_path, {"a.jpg": None} | files)
    assert boxes == {"a.jpg": []} and any(message in problem for problem in problems)


def test_a_track_id_is_no_confidence_and_a_polygon_may_end_at_the_edge(tmp_path):
    rows = f"{ROW.strip()} 1\n{ROW.strip()} 1.0\n0 0.5 0.5 1 0.5 1 1 0.5 1"
    [image] = read_labels(make(tmp_path, CLASSES | {"a.jpg": None, "a.txt": rows})).images
    assert [box.confidence for box in image.boxes] == [None, 1, None] and image.boxes[2].corners == (100, 50, 200, 100)


@pytest.mark.parametrize("files", [coco(bbox=[0.1, 0.3, 0.3, 0.4]), {"a.xml": xml(("milk", (0.1, 0.3, 0.4, 0.7)))}])
def test_fractions_in_place_of_pixels_are_read_and_reported(tmp_path, files):
    boxes, [problem] = read(tmp_path, {"a.jpg": None} | files)
    assert boxes == {"a.jpg": MILK} and "from 0 to 1" in problem


def test_roboflows_parent_category_takes_no_id(tmp_path):
    parent, unused = (
        {"id": 0, "name": "drinks", "supercategory": "none"},
        {"id": 1, "name": "cola", "supercategory": "drinks"},
    )
    assert read_labels(make(tmp_path, {"a.jpg": None} | coco(parent, unused))).classes == ("cola", "milk")


def test_a_crowd_keeps_its_mark_or_its_loss_is_told(cli, tmp_path):
    make(tmp_path / "d", {"a.jpg": None} | coco(iscrowd=1))
    assert "iscrowd" in cli("labels", "convert", "d", "-o", "coco", "--to", "coco").stderr
    assert json.loads((tmp_path / "coco/annotations.json").read_text())["annotations"][0]["iscrowd"] == 1
    assert "cannot mark boxes as crowd" in cli("labels", "convert", "d", "-o", "voc", "--to", "voc").stderr


def test_two_class_lists_that_disagree_are_a_problem_whichever_is_used(tmp_path):
    files = {"data.yaml": "names: [milk, cola]", "train/images/a.jpg": None, "train/labels/a.txt": ROW} | CLASSES
    for classes in None, tmp_path / "data.yaml":
        [problem] = read(tmp_path, files, classes=classes)[1]
        assert "data.yaml: id 0 is 'milk' here but 'cola' in classes.txt" in problem


def test_in_an_ultralytics_dataset_an_image_with_no_label_file_is_background(tmp_path):
    images = dict.fromkeys(["train/images/a.jpg", "train/images/empty.jpg", "test/images/unlabelled.jpg"])
    labels = read_labels(make(tmp_path, images | {"data.yaml": "names: [cola, milk]", "train/labels/a.txt": ROW}))
    assert [(len(image.boxes), image.sound) for image in labels.images] == [(0, False), (1, True), (0, True)]
    assert [problem.file for problem in labels.problems] == ["test/images/unlabelled.jpg"]


def test_lost_boxes_never_become_background(cli, tmp_path):
    faulty = {"a.txt": "7 0.2 0.5 0.3 0.4", "b.xml": xml(*MILK, size=(400, 200)), "c.txt": "1 0.2 0.5 0 0"}
    make(tmp_path / "d", {f"{name}.jpg": None for name in "abcde"} | CLASSES | faulty | {"d.txt": ROW, "e.txt": ""})
    assert "get no labels until" in cli("labels", "convert", "d", "-o", "out", "--to", "yolo", code=1).stderr
    assert sorted(path.stem for path in tmp_path.glob("out/?.txt")) == ["d", "e"]
    assert (tmp_path / "out/train.list").read_text().split() == ["./d.jpg", "./e.jpg"]
    assert len(cli("labels", "check", "out", "--json", code=1).json["problems"]) == 3


def test_the_data_yaml_keeps_each_take_on_one_side(tmp_path):
    stems = [f"{video}_mp4-{frame:04}" for video in "abcde" for frame in range(4)]
    make(tmp_path / "d", CLASSES | {f"{stem}.jpg": None for stem in stems} | {f"{stem}.txt": ROW for stem in stems})
    convert_labels(tmp_path / "d", tmp_path / "out", "yolo")
    document = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    train, val = (
        {line[2] for line in (tmp_path / "out" / document[key]).read_text().split()} for key in ("train", "val")
    )
    assert document["names"] == {0: "cola", 1: "milk"} and (len(train), len(val), len(train | val)) == (4, 1, 5)
