"""Correcting boxes, through the page's own routes."""

import pytest

from retailkit.data import Dataset
from retailkit.data.writer import DatasetWriter
from retailkit.labels import read_labels
from retailkit.review import ReviewServer
from tests.labels.frames import COLA, MILK, UNKNOWN, write_boxes, write_frames
from tests.match.samples import save
from tests.review.samples import decide, send
from tests.samples import photo


@pytest.fixture
def frames(tmp_path):
    return write_frames(tmp_path / "frames", ["a.jpg", "b.jpg", "c.jpg"])


def shown(url, **filters):
    listed = send(url, "/api/frames/order", {"show": "all"} | filters)[1]["frames"]
    return {named["file"]: send(url, "/api/frames/frame", named)[1] for named in listed}


def edit(url, frame, name, **details):
    return send(url, "/api/frames/edit", frame | {"edit": name, **details})[0]


def test_a_frame_is_model_labelled_until_every_box_is_checked(frames):
    write_boxes(frames / "b.jpg", [])
    (frames / "c.xml").unlink()
    with ReviewServer(frames) as server:
        assert list(shown(server.url)) == ["c.jpg", "a.jpg", "b.jpg"]
        assert edit(server.url, shown(server.url)["a.jpg"], "accept", box=1) == 200
        first = read_labels(frames).images[0]
        assert first.model_labelled and first.boxes[0] == COLA and first.boxes[1].origin == "review"
        assert not shown(server.url, show="checked")
        assert [edit(server.url, frame, "accept_frame") for frame in shown(server.url).values()] == [200] * 3
        assert not shown(server.url, show="unchecked")
    assert [(len(i.boxes), i.model_labelled) for i in read_labels(frames).images] == [
        (2, False),
        (0, False),
        (0, False),
    ]


def test_a_track_stays_within_its_take_and_the_manifest_names_the_packshots(frames, tmp_path):
    save(photo(), tmp_path / "catalogue/green-tea.png")
    with DatasetWriter(tmp_path / "out", "label") as writer:
        writer.describe({"catalogue": "../catalogue"}, ["cola", "green-tea", "unknown"])
        for file, take in {"a.jpg": "one", "b.jpg": "one", "c.jpg": "two"}.items():
            writer.add(file, None, (frames / file).read_bytes(), {"take": take})
            write_boxes(writer.root / file, [COLA, UNKNOWN])
    with ReviewServer(writer.root) as server:
        assert send(server.url, "/packshot/green-tea")[0] == 200
        assert edit(server.url, shown(server.url)["a.jpg"], "relabel_track", box=1, label="Green Tea", new=True) == 200
        seconds = [(sample.boxes[1].label, sample.boxes[1].origin) for sample in Dataset.open(writer.root)]
        assert seconds == [("green-tea", "review"), ("green-tea", "track"), ("unknown", "detector")]
    with ReviewServer(writer.root) as server:
        assert send(server.url, "/api/frames/undo", {"any": 1})[1]["count"] == 2
    assert {sample.boxes for sample in Dataset.open(writer.root)} == {(COLA, UNKNOWN)}


def test_stale_and_senseless_edits_are_refused(frames):
    (frames / "d.jpg").write_text("no image")
    with ReviewServer(frames) as server:
        url = server.url
        a, b, c = shown(url).values()
        assert [problem.file for problem in server.problems] == ["d.jpg"]
        assert edit(url, a, "delete", box=0) == 200
        assert edit(url, a, "delete", box=0) == edit(url, b | {"hash": c["hash"]}, "accept_frame") == 409
        write_boxes(frames / "b.jpg", [MILK], model_labelled=False)  # as labelImg would
        assert edit(url, b, "accept_frame") == 409
        for name, details in (
            ("delete", {"box": -1}),
            ("accept", {"box": 2}),
            ("relabel", {"box": 0, "label": "tea"}),
            ("relabel", {"box": 0, "label": " ", "new": True}),
            ("place", {"box": 0, "corners": [200, 0, 300, 50]}),
            ("draw", {"label": "cola", "corners": [0, 0, 50]}),
        ):
            assert edit(url, c, name, **details) == 400
        (frames / "c.jpg").write_bytes((frames / "a.jpg").read_bytes()[:-9])
        assert edit(url, c, "accept_frame") == 400 and send(url, f"/full/{c['hash']}")[0] == 404
    assert [sample.boxes for sample in Dataset.open(frames)[:2]] == [(UNKNOWN,), (MILK,)]


def test_photos_in_class_folders_have_both_pages(tmp_path):
    photos = write_frames(tmp_path / "photos", ["cola/a.jpg", "cola/b.jpg"])
    with ReviewServer(photos, workers=1) as server:
        assert b"review-frames.js" in send(server.url, "/")[1] and b"review-crops.js" in send(server.url, "/crops")[1]
        assert decide(server.url, 0, rejected=True) == 200
        [rejected] = shown(server.url, show="rejected").values()
        assert edit(server.url, rejected, "accept_frame") == 400
        assert edit(server.url, rejected, "reject", rejected=False) == 200
    assert len(Dataset.open(photos)) == 2
