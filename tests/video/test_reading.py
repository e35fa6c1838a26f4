"""Videos are read as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from retailkit import RetailkitError
from retailkit.data import Dataset
from retailkit.video.sources import find_sources, play
from tests.capture.samples import h264, video
from tests.samples import difference, photo

IMAGES = [np.roll(photo(0, 96, 64), number, axis=1) for number in range(60)]
HLG, PQ = 18, 16


def read(path):
    said = []
    return list(play(*find_sources([path]), said.append)), said


def hdr_video(path, transfer, signals):
    """One frame of grey stripes, with these values from 0 to 1."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 30, width=16 * len(signals), height=16, pix_fmt="yuv444p10le")
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9
        rgb = np.tile(np.repeat(signals, 16)[None, :, None] * 65535, (16, 1, 3)).astype(np.uint16)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb48le")), *stream.encode(None)])
    return path


@pytest.mark.parametrize(("transfer", "grey", "white"), [(HLG, 0.436, 0.75), (PQ, 0.410, 0.58)])
def test_hdr_grey_is_mid_grey_and_highlights_are_not_clipped(tmp_path, transfer, grey, white):
    """The signals are those of 36.5 and 203 nits: an 18% grey card and white paper."""
    [frame], _ = read(hdr_video(tmp_path / "a.mkv", transfer, [0, grey, white, white + 0.06]))
    black, card, paper, brighter = frame.pixels()[8, 8::16].mean(axis=1)
    assert black < 2 and card == pytest.approx(118, abs=3) and 235 < paper < brighter - 5


def test_a_phones_hlg_video_is_cropped_in_its_true_colours(cli, shared):
    cli("capture", "--detector", "motion", "--camera", shared / "cases/hlg-phone-video/take.mov", "-o", "out")
    crops = Dataset.open("out")
    pixels = crops.read(crops[len(crops) // 2]).reshape(-1, 3)
    for colour in (220, 30, 30), (20, 60, 200):  # the two halves of the pack
        assert (difference(pixels, np.array(colour)).max(axis=1) <= 8).mean() > 0.1


@pytest.mark.parametrize("rotation", [0, 90, -90, 180])
def test_pixels_are_made_square_and_the_picture_upright(tmp_path, rotation):
    frames, _ = read(h264(tmp_path / "a.mp4", IMAGES[:2], aspect=Fraction(2), rotation=rotation))
    assert difference(frames[0].pixels(), np.rot90(IMAGES[0].repeat(2, axis=1), rotation // 90)).mean() < 10


def test_frames_have_the_files_own_times(tmp_path):
    frames, said = read(h264(tmp_path / "a.mp4", IMAGES[:4], stamps=[30, 33, 45, 90]))
    assert [frame.time_s for frame in frames] == [0, 0.1, 0.5, 2] and not said


def test_a_longer_sound_track_is_no_damage(tmp_path):
    frames, said = read(h264(tmp_path / "a.mkv", IMAGES, sound_s=4))
    assert len(frames) == 60 and not said


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_file_that_is_cut_off_gives_its_whole_frames_and_says_so(tmp_path, name):
    path = video(tmp_path / name, IMAGES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, [cause] = read(path)
    assert "cut off" in cause and 20 < len(frames) < 35
    assert all(difference(frame.pixels(), IMAGES[frame.index]).mean() < 10 for frame in frames)


def test_a_file_with_no_picture_is_named(tmp_path):
    with av.open(str(tmp_path / "sound.mkv"), "w") as container:
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        silence.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000, layout="mono").encode(silence))
    with pytest.raises(RetailkitError, match=r"sound\.mkv: is not a video"):
        read(tmp_path / "sound.mkv")
