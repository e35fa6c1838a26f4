import json
import signal

import pytest

from retailkit import RetailkitError
from retailkit.measure import grade_dataset
from retailkit.review import ReviewServer
from tests.review.samples import decide, send
from tests.samples import contents
from tests.split.samples import add_take


@pytest.fixture
def target(tmp_path):
    return add_take(tmp_path / "target", "cola", "a", 6)


def test_other_sites_and_other_files_are_refused(target, tmp_path):
    with ReviewServer(target) as server:
        url, undo = server.url, {"any": 1}
        assert url.startswith("http://127.0.0.1:") and send(url, "/image/0")[1][:2] == b"\xff\xd8"
        for headers in (
            {"Host": "shop.example"},
            {"Origin": "http://shop.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert send(url, "/image/0", **headers)[0] == send(url, "/api/undo", undo, **headers)[0] == 403
        assert send(url, "/api/undo", undo, **{"Content-Type": "text/plain"})[0] == 400
        for path in "/image/18", "/image/-1", "/image/../manifest.jsonl", "/../target/classes.txt", "/split.html":
            assert send(url, path)[0] == 404
        assert [
            decide(url, 0, **change)
            for change in ({"difficulty": "odd"}, {"label": " "}, {"rejected": 1}, {"hash": "x", "rejected": True})
        ] == [400] * 4
        with pytest.raises(RetailkitError, match="already being reviewed"), ReviewServer(target):
            pass
    assert not (tmp_path / "target-review.jsonl").exists()


def test_decisions_outlive_a_kill_a_torn_line_and_a_rename(spawn, target, tmp_path):
    before, process = contents(target), spawn("review", target, "--json")
    url = json.loads(process.stdout.readline())["url"]
    assert decide(url, 0, label="../tea") == decide(url, 0, difficulty="hard") == decide(url, 1, rejected=True) == 200
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert contents(target) == before
    with open(tmp_path / "target-review.jsonl", "ab") as log:
        log.write(b'{"hash":"cut o')
    (target / "cola/a-0-easy.jpg").rename(target / "cola/a-0-renamed.jpg")
    assert grade_dataset(target).images[1].rejected
    with ReviewServer(target) as server:
        assert send(server.url, "/api/undo", {"any": 1})[1]["undone"]["rejected"] is True
    first, second = grade_dataset(target).images[:2]
    assert (first.label, first.difficulty, first.reviewed, second.rejected) == ("%2E.%2Ftea", "hard", True, False)


def test_borderline_comes_first_and_decisions_move_the_thresholds(target):
    grades = grade_dataset(target).images
    with ReviewServer(target) as server:
        order = send(server.url, "/api/order", {"label": "cola", "shelf": "all"})[1]["ids"]
        assert grades[order[0]].difficulty != "easy" and grades[order[-1]].blur_348 == 0 and len(order) == 18
        assert "needs 10 reviewed" in send(server.url, "/api/recalibrate", {"any": 1})[1]["error"]
        for index, item in enumerate(grades):  # a reviewer who can read the medium ones
            decide(server.url, index, difficulty="hard" if "hard" in item.file else "easy")
        low, high = send(server.url, "/api/recalibrate", {"any": 1})[1]["thresholds"]
    assert max(item.blur_348 for item in grades if "medium" in item.file) < low < high
    add_take(target, "cola", "later", 6)
    assert grade_dataset(target).counts["medium"] <= 2
