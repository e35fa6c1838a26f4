"""Small labelled folders."""

from PIL import Image

from retailkit.labels import read_labels
from tests.samples import photo

ROW = "1 0.25 0.5 0.3 0.4\n"
"""In an image of 200×100, with the classes cola and milk, this is `MILK`."""
MILK = [("milk", (20, 30, 80, 70))]


def xml(*objects, size=(200, 100), name="a.jpg"):
    """Each object, (name, corners), is on a line of its own, from line 3."""
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    head = "<annotation>\n<filename>{}</filename><size><width>{}</width><height>{}</height></size>".format(name, *size)
    return "\n".join([head, *(box.format(label, *corners) for label, corners in objects), "</annotation>"])


def make(folder, files):
    """Text or bytes by name; None makes an image of 200×100."""
    for number, (name, content) in enumerate(files.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.fromarray(photo(number, 200, 100)).save(folder / name)
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def plain(image):
    return [(box.label, tuple(round(value) for value in box.corners)) for box in image.boxes]


def read(folder, files, **options):
    """The boxes by image, and the problems as text."""
    labels = read_labels(make(folder, files), **options)
    return {image.file: plain(image) for image in labels.images}, [str(problem) for problem in labels.problems]
