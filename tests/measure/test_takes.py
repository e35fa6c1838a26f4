from retailkit.measure.takes import group_by_take


def test_takes_are_found_by_manifest_time_and_name():
    takes = [
        ["IMG_20181228_101826.jpg", "left/2018-12-28 10.18.33.jpg", "IMG_20181228_101841.jpg"],
        ["IMG_20181228_101915.jpg"],
        ["cola1_cam1_9.jpg", "cola1_cam2_10.jpg"],
        ["cola2_cam1_9.jpg"],
        ["z.jpg", "y.jpg"],
    ]
    fields = {"z.jpg": {"take": "t", "time": 1}, "y.jpg": {"take": "t", "time": 2}}
    assert group_by_take(sorted(file for take in takes for file in take), fields) == takes
