"""Reviews images through the page's own routes."""

import http.client
import json

from retailkit.review import ReviewServer


def send(url, path, body=None, **headers):
    connection = http.client.HTTPConnection(url.split("/")[2])
    connection.request(
        "GET" if body is None else "POST",
        path,
        body and json.dumps(body),
        {"Content-Type": "application/json"} | headers,
    )
    response = connection.getresponse()
    data = response.read()
    return response.status, json.loads(data) if data.startswith(b"{") else data


def decide(url, index, **change):
    return send(url, "/api/change", {"ids": [index], "new": True, **change})[0]


def review(folder, name, **change):
    """Decide about the image whose path ends with `name`."""
    with ReviewServer(folder) as server:
        shelves = (send(server.url, "/api/order", {"label": None, "shelf": shelf})[1] for shelf in ("all", "rejected"))
        ids = [index for shelf in shelves for index in shelf["ids"]]
        pages = (send(server.url, "/api/crops", {"ids": ids[at : at + 60]})[1] for at in range(0, len(ids), 60))
        [index] = [crop["id"] for page in pages for crop in page["crops"] if f"/{crop['file']}".endswith(f"/{name}")]
        assert decide(server.url, index, **change) == 200


def undo(folder):
    with ReviewServer(folder) as server:
        return send(server.url, "/api/undo", {"any": 1})[1]["undone"]


def add_comment(path, in_place=False):
    """A metadata edit, as by `wrjpgcom`."""
    data = path.read_bytes()
    if not in_place:
        path.unlink()
    path.write_bytes(data[:2] + b"\xff\xfe\x00\x07hello" + data[2:])
