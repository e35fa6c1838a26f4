"""One answer for each pass, with a classifier that goes by colour."""

import numpy as np
import pytest

from retailkit import RetailkitError
from retailkit.pipeline import predict_video
from retailkit.predict import Classifier, ModelCard
from tests.capture.samples import clip, video
from tests.predict.samples import BLUE, RED, by_colour
from tests.samples import photo

CLASSIFIER = Classifier(ModelCard(("r", "b"), "source-only", "none", 8, 0.5, 4, barcodes=("01", "02")), by_colour)


def crossing(*colours):
    """After half a second of empty shelf, each pack crosses it in one second; a pause of half a second follows."""
    shelf, frames = photo(0, 320, 180) // 4 + 100, []
    for colour in colours:
        frames += [shelf] * 15
        for left in np.linspace(-60, 320, 30).astype(int):
            frames.append(shelf.copy())
            frames[-1][50:130, max(left, 0) : left + 60] = colour
    return [*frames, *[shelf] * 15]


def test_each_pass_is_one_row_even_of_one_product_twice(tmp_path):
    footage = video(tmp_path / "till.avi", crossing(RED, RED, BLUE))
    result = predict_video(CLASSIFIER, footage, detector="motion", annotated=tmp_path / "shown.mp4")
    assert [(each.label, each.barcode) for each in result.passes] == [("r", "01"), ("r", "01"), ("b", "02")]
    spans = [(each.start, each.end) for each in result.passes]
    assert np.allclose(spans, [(0.5, 1.5), (2, 3), (3.5, 4.5)], atol=0.25) and not result.problems
    changed = [
        np.abs(a.astype(int) - b).max() > 90 for a, b in zip(clip(footage), clip(*result.annotated), strict=True)
    ]
    assert changed[30] and not changed[5]
    assert [
        each.label for each in predict_video(CLASSIFIER, footage, detector="motion", min_confidence=0.8).passes
    ] == ["r", "r", None]
    with pytest.raises(RetailkitError, match="is there already"):
        predict_video(CLASSIFIER, footage, detector="motion", annotated=tmp_path / "shown.mp4")


def test_cameras_vote_together(tmp_path):
    cameras = [video(tmp_path / f"{number}.avi", crossing(colour)) for number, colour in enumerate((BLUE, RED))]
    result = predict_video(CLASSIFIER, cameras, detector="motion", annotated=tmp_path / "shown.mp4")
    assert [(each.label, each.cameras) for each in result.passes] == [("r", ("cam1", "cam2"))]
    assert [path.name for path in result.annotated] == ["shown-cam1.mp4", "shown-cam2.mp4"]
