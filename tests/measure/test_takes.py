from retailkit.measure.measurements import thumbnail
from retailkit.measure.takes import group_by_take
from tests.split.samples import crop


def test_takes_are_found_by_manifest_time_and_name():
    takes = [
        ["IMG_20181228_101826.jpg", "left/2018-12-28 10.18.33.jpg", "IMG_20181228_101841.jpg"],
        ["IMG_20181228_101915.jpg"],
        ["cola1_cam1_9.jpg", "cola1_cam2_10.jpg"],
        ["cola2_cam1_9.jpg"],
        ["z.jpg", "y.jpg"],
    ]
    fields = {"z.jpg": {"take": "t", "time": 1}, "y.jpg": {"take": "t", "time": 2}}
    assert group_by_take(sorted(file for take in takes for file in take), fields, lambda _: None) == takes


def test_numbered_names_are_a_take_only_if_they_say_video_or_look_like_one():
    def takes(pattern, alike):
        files = [pattern.format(number) for number in range(8)]
        looks = {file: thumbnail(crop(0 if alike else file)) for file in files}
        return len(group_by_take(files, {}, looks.get))

    assert takes("cola/can_{}.jpg", True) == takes("cola/{:04}.png", True) == takes("cola/frame_{}.jpg", False) == 1
    assert takes("cola/can_{}.jpg", False) == takes("cola/IMG_{:04}.JPG", True) == 8


def test_roboflows_suffix_is_set_aside():
    files = [f"train/images/{v}_mp4-000{n}_jpg.rf.{hash((v, n)) % 16**16:032x}.jpg" for v in "ab" for n in range(4)]
    assert group_by_take(files, {}, lambda _: None) == [files[:4], files[4:]]
