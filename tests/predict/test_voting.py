import numpy as np
import pytest

from retailkit._core.hashing import file_hash
from retailkit.data import Dataset
from retailkit.data.decisions import Decisions
from retailkit.data.writer import DatasetWriter
from retailkit.imaging.images import encode_image, read_image
from retailkit.predict import Classifier, ModelCard, predict_images
from tests.predict.samples import BLUE, RED, by_colour


@pytest.fixture
def labels(tmp_path):
    """Labels crops given as (take, camera, track, time, colour), with a classifier that goes by colour."""

    def predict(vote, *crops):
        with DatasetWriter(tmp_path / "crops", "capture") as writer:
            for number, (*known, colour) in enumerate(crops):
                fields = dict(zip(("take", "camera", "track", "time"), known, strict=True))
                writer.add(f"{number}.png", None, encode_image(np.full((8, 8, 3), colour, np.uint8), "png"), fields)
        classifier = Classifier(ModelCard(("r", "b"), "source-only", "none", 8, 1, 4), by_colour)
        return "".join(image.label for image in predict_images(classifier, tmp_path / "crops", vote=vote).images)

    return predict


def test_a_sure_crop_outvotes_doubtful_ones_of_its_track_only(labels):
    crops = [("a", "left", 1, 0, RED), ("a", "left", 1, 1, BLUE), ("a", "left", 1, 2, BLUE)]
    crops += [("a", "left", 2, 3, BLUE), ("b", "left", 1, 0, BLUE), ("a", "left", None, 1, BLUE)]
    assert (labels(None, *crops), labels("track", *crops)) == ("rbbbbb", "rrrbbb")


def test_cameras_vote_together_only_on_what_they_saw_at_one_time(labels):
    crops = [("a", "left", 1, 0, RED), ("a", "left", 1, 2, RED), ("a", "right", 1, 1, BLUE), ("a", "right", 2, 5, BLUE)]
    assert (labels("track", *crops), labels("cameras", *crops)) == ("rrbb", "rrrb")


def test_two_products_in_one_view_are_not_mixed(labels):
    crops = [("a", "left", 1, time, RED) for time in (0, 2)] + [("a", "left", 2, time, BLUE) for time in (0, 2)]
    assert labels("cameras", *crops, ("a", "right", 1, 1, BLUE)) == "rrbbb"


def test_one_products_folder_votes_by_the_manifest_above_it(tmp_path):
    with DatasetWriter(tmp_path, "capture") as writer:
        for number, colour in enumerate((RED, BLUE)):
            data = encode_image(np.full((8, 8, 3), colour, np.uint8), "png")
            writer.add(f"cola/{number}.png", "cola", data, {"take": "a", "camera": "left", "track": 1})
    classifier = Classifier(ModelCard(("r", "b"), "source-only", "none", 8, 1, 4), by_colour)
    assert [image.label for image in predict_images(classifier, tmp_path / "cola", vote="track").images] == ["r", "r"]
    red, blue = sorted(tmp_path.glob("cola/*"))
    assert classifier(str(blue)).label == "b" and classifier([]) == []
    assert [answer.label for answer in classifier([red, read_image(blue)] * 20)] == ["r", "b"] * 20


def test_only_the_selected_images_are_predicted(source):
    Decisions(source).add({"hash": file_hash(source / "cola/0.jpg"), "rejected": True})
    classifier = Classifier(ModelCard(("r", "b"), "source-only", "none", 8, 1, 4), by_colour)
    milk = Dataset.open(source).filter(label="milk")
    assert [image.file for image in predict_images(classifier, milk).images] == [sample.file for sample in milk]
    assert "cola/0.jpg" in [image.file for image in predict_images(classifier, source).images]
