import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from retailkit import RetailkitError
from retailkit.labels import check_labels, read_labels
from tests.labels.samples import MILK, ROW, make, read, xml
from tests.samples import photo

CLASSES = {"classes.txt": "cola\nmilk\n"}
CREATEML = {
    "image": "a.jpg",
    "annotations": [{"label": "milk", "coordinates": {"x": 50, "y": 50, "width": 60, "height": 40}}],
}
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
    "annotations": [{"id": 1, "image_id": 7, "category_id": 90, "bbox": [20, 30, 60, 40]}],
    "categories": [{"id": 90, "name": "milk"}],
}


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": ROW, **CLASSES},
        {"a.txt": "\ufeff\r\n1.0\t0.25  0.5 0.3 0.4 0.93 \r\n\r\n", "classes.txt": "\ufeffcola \r\nmilk\r\n\r\n"},
        {"a.txt": ROW.encode("utf-16"), "classes.txt": "cola\nmilk".encode("utf-16")},
        {"A.TXT": "1 0,25 0,5 0,3 0,4", "Classes.txt": "cola\n\nmilk\n"},
        {"a.txt": "2,0.25,0.5,0.3,0.4", "classes.txt": "cola\n\nmilk\n"},
        {"a.txt": ROW, "data.yaml": "names:\n  0: no\n  1: milk\n", "README.txt": "2 products"},
        {"a.xml": xml(*MILK)},
        {
            "a.xml": "\ufeff\n<?xml version='1.0'?>"
            + xml(("milk", (20.2, "30.0", " 80 ", 70)), size=(0, 0), name="C:\\b.jpg")
        },
        {"a.xml": xml(*MILK).replace("<annotation>", "<annotation xmlns='urn:a'>")},
        {"a.json": json.dumps([CREATEML])},
        {"a.json": json.dumps(CREATEML)},
        {"all.json": json.dumps([CREATEML | {"image": "D:\\shop\\a.jpg"}], indent=1), "settings.json": "{}"},
        {"annotations/instances.json": json.dumps(COCO)},
        {"a.xml": xml(*MILK), "a.txt": ROW, "a.json": json.dumps([CREATEML]), **CLASSES},
    ],
)
def test_every_spelling_reads_as_the_clean_file(tmp_path, files):
    assert read(tmp_path, {"a.jpg": None, **files}) == ({"a.jpg": MILK}, [])


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/a.jpg", "labels/a.txt"),
        ("images/val/a.b.png", "labels/val/a.b.txt"),
        ("val/images/a.JPG", "val/labels/a.txt"),
        ("JPEGImages/a.jpg", "Annotations/a.xml"),
        ("frames/a.jpg", "saved/a.xml"),
    ],
)
def test_layouts(tmp_path, image, label):
    assert read(tmp_path, {image: None, label: ROW if "txt" in label else xml(*MILK), **CLASSES}) == ({image: MILK}, [])


def test_namesakes_in_other_folders_are_not_confused(tmp_path):
    files = {"images/train/a.jpg": None, "images/val/a.jpg": None, "labels/val/a.txt": ROW, "labels/train/a.txt": ""}
    assert read(tmp_path / "1", files | CLASSES) == ({"images/train/a.jpg": [], "images/val/a.jpg": MILK}, [])
    files = {"train/a.jpg": None, "val/a.jpg": None, "annotations/instances_val.json": json.dumps(COCO)}
    assert read(tmp_path / "2", files)[0] == {"train/a.jpg": [], "val/a.jpg": MILK}


def test_slightly_outside_is_clipped_without_a_word(tmp_path):
    boxes = read(tmp_path, {"a.jpg": None, "a.txt": "0 0.5 0.5 1.002 1.002", **CLASSES})
    assert boxes == ({"a.jpg": [("cola", (0, 0, 200, 100))]}, [])


def test_boxes_refer_to_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in "a.jpg", "b.jpg":
        Image.fromarray(photo(0, 100, 200)).save(tmp_path / name, exif=exif)
    boxes, problems = read(tmp_path, {"a.txt": ROW, "b.xml": xml(*MILK, size=(100, 200)), **CLASSES})
    assert boxes["a.jpg"] == MILK
    assert problems == ["b.xml: states the size 100×200, but b.jpg is 200×100; the labels may ignore its EXIF rotation"]


@pytest.mark.parametrize(
    ("files", "kept", "problem"),
    [
        ({"a.txt": ROW + "\n2 .5 .5 .1 .1", **CLASSES}, 1, "a.txt:3: the class id 2 is beyond classes.txt"),
        ({"a.txt": ROW + "-1 .5 .5 .1 .1", **CLASSES}, 1, "a.txt:2: the class id -1 is not"),
        ({"a.txt": ROW + "0 nan .5 .1 .1", **CLASSES}, 1, "a.txt:2: cx is 'nan'"),
        ({"a.txt": ROW + "0 50 50 20 20", **CLASSES}, 1, "a.txt:2: the values look like pixels"),
        ({"a.txt": ROW + "0 .1 .1 .5", **CLASSES}, 1, "a.txt:2: expected class"),
        ({"a.txt": ROW + ROW, **CLASSES}, 2, "a.txt:2: the milk box is a duplicate of that on line 1"),
        ({"a.txt": ROW}, 0, "a.txt: has no classes.txt"),
        ({"a.txt": "2 .5 .5 .1 .1", "classes.txt": "a\n\nb\nc"}, 0, "classes.txt:2: a blank line leaves"),
        ({"a.txt": ROW, "classes.txt": "콜라\n우유".encode("cp949")}, 0, "classes.txt:1: is not UTF-8 text; name its"),
        ({"a.xml": xml(*MILK, ("x", (5, 5, 5, 9)))}, 1, "a.xml:4: the x box has zero size"),
        ({"a.xml": xml(*MILK, ("x", (300, 5, 350, 9)))}, 1, "a.xml:4: the x box lies outside"),
        ({"a.xml": xml(("x", (100, 5, 250, 9)))}, 1, "a.xml:3: the x box lies partly outside"),
        ({"a.xml": xml(("x", (50, 5, 20, 9)))}, 1, "a.xml:3: the x box has its corners the wrong way"),
        ({"a.xml": xml(("", (1, 5, 20, 9)))}, 0, "a.xml:3: the class name is missing"),
        ({"a.xml": xml(*MILK, size=(400, 200))}, 1, "a.xml: states the size 400×200"),
        ({"a.xml": xml(*MILK)[:-20]}, 0, "a.xml:3: is not valid XML"),
        (
            {"a.xml": '<!DOCTYPE a [<!ENTITY b "milk">]>' + xml(("&b;", MILK[0][1]))},
            0,
            "a.xml: has XML entities",
        ),
        ({"a.xml": ('<!DOCTYPE a [<!ENTITY b "c">]>' + xml()).encode("utf-16")}, 0, "a.xml: has XML entities"),
        ({"a.xml": xml(*MILK), "a.txt": "0" + ROW[1:], **CLASSES}, 1, "a.txt: disagrees on a.jpg with a.xml"),
        ({"a.xml": xml(*MILK), "b.xml": xml(*MILK)}, 1, "b.xml: is an orphan"),
        ({"a.xml": xml(*MILK), "b.jpg": None}, 1, "b.jpg: is an orphan"),
        ({"a.txt": ROW, "a.png": None, **CLASSES}, 0, "a.txt: could be for a.jpg or a.png"),
        ({"a.xml": xml(("caf\xe9", MILK[0][1])).encode("cp1252")}, 0, "a.xml:3: is not valid XML"),
        ({"a.json": '[{"image":\n"a.jpg",]'}, 0, "a.json:2: is not valid JSON"),
        ({"a.json": json.dumps(CREATEML).replace("}}", "}}, {}")}, 1, "a.json: a.jpg: box 2: x is missing"),
        ({"all.json": json.dumps([CREATEML] * 2)}, 1, "all.json: labels a.jpg a second time"),
        (
            {"c.json": json.dumps(COCO | {"categories": []}, indent=0)},
            0,
            "c.json: a.jpg: annotation 1: the category",
        ),
    ],
)
def test_each_problem_has_its_file_and_line(tmp_path, files, kept, problem):
    boxes, problems = read(tmp_path, {"a.jpg": None, **files})
    assert len(boxes["a.jpg"]) == kept
    assert len(problems) == 1 and problems[0].startswith(problem), problems


def test_each_folder_is_read_with_its_own_class_list(tmp_path):
    files = {"1/a.jpg": None, "1/a.txt": ROW, "1/classes.txt": "cola\nmilk", "2/a.jpg": None, "2/a.txt": "0" + ROW[1:]}
    boxes, problems = read(tmp_path, files | {"2/classes.txt": "milk"})
    assert boxes == {"1/a.jpg": MILK, "2/a.jpg": MILK}
    assert problems[0].startswith("2/classes.txt:1: id 0 is 'milk' here but 'cola' in 1/classes.txt")


def test_a_legacy_encoding_is_read_once_named(tmp_path):
    files = {"a.jpg": None, "a.txt": ROW, "classes.txt": "콜라\r\n우유".encode("cp949")}
    assert read(tmp_path, files, encoding="cp949") == ({"a.jpg": [("우유", MILK[0][1])]}, [])


@pytest.mark.parametrize(
    ("declared", "saved", "given"),
    [("EUC-KR", "cp949", None), ("UTF-8", "utf-16", None), ("UTF-8", "cp949", "cp949"), ("UTF-8", "utf-8", "cp949")],
)
def test_xml_is_read_in_the_encoding_that_it_declares_or_is_given(tmp_path, declared, saved, given):
    text = f'<?xml version="1.0" encoding="{declared}"?>' + xml(("우유", MILK[0][1]))
    files = {"a.jpg": None, "a.xml": text.encode(saved)}
    assert read(tmp_path, files, encoding=given) == ({"a.jpg": [("우유", MILK[0][1])]}, [])


def test_xml_cannot_bring_in_another_file(tmp_path):
    (tmp_path / "names.dtd").write_text('<!ENTITY name "milk">')
    text = f'<!DOCTYPE annotation SYSTEM "{(tmp_path / "names.dtd").as_uri()}">' + xml(("&name;", MILK[0][1]))
    boxes, [problem] = read(tmp_path, {"a.jpg": None, "a.xml": text})
    assert boxes == {"a.jpg": []} and "has XML entities" in problem


def test_check_finds_copied_and_cut_off_images(tmp_path):
    data = (make(tmp_path, {"a.jpg": None}) / "a.jpg").read_bytes()
    make(
        tmp_path, {"b.jpg": data, "c.jpg": data[:-200], "d.jpg": data + bytes(9)} | {f"{n}.xml": xml() for n in "abcd"}
    )
    assert [str(problem)[:21] for problem in check_labels(tmp_path).problems] == [
        "c.jpg: is cut off or ",
        "b.jpg: is a duplicate",
    ]


_JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["images", "annotations", "categories", "id", "bbox", "image", "name"]), inner
        )
    ),
    max_leaves=12,
)


@settings(max_examples=40)
@given(st.sampled_from(["a.txt", "a.xml", "a.json", "data.yaml"]), st.binary(max_size=40) | _JSON.map(json.dumps))
def test_any_content_gives_labels_or_a_clear_error(tmp_path_factory, name, content):
    folder = make(tmp_path_factory.mktemp("any"), {"a.jpg": None, "a.txt": ROW, name: content})
    try:
        assert "a.jpg" in [image.file for image in read_labels(folder).images]
    except RetailkitError as error:
        assert str(folder) in str(error)


@pytest.mark.parametrize(
    ("name", "images", "boxes", "causes"),
    [
        ("boards", 149, 177, set()),
        ("bccd", 8, 115, {"zero size"}),
        ("raccoon", 0, 10, {"orphan"}),
        ("three-formats", 8, 57, {"orphan"}),
    ],
)
def test_real_folders(shared, name, images, boxes, causes):
    result = check_labels(shared / "labelimg" / name)
    assert (result.images, result.boxes) == (images, boxes)
    assert {next((cause for cause in causes if cause in p.cause), p.cause) for p in result.problems} == causes
