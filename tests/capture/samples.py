"""Short generated takes."""

from functools import cache

import cv2

from retailkit.demo.footage import Footage
from retailkit.imaging.images import encode_image


@cache
def shots(camera=0, take=0, size=(480, 270), count=60):
    footage = Footage(0, take, camera, size, count / 30)
    return [footage.shot(number / 30) for number in range(count)]


@cache
def jpegs(camera=0):
    return [encode_image(shot.image) for shot in shots(camera)]


def video(path, images, codec="MJPG"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 30, images[0].shape[1::-1])
    for image in images:
        writer.write(image[..., ::-1])
    writer.release()
    return path


def take_video(path, camera=0, take=0, codec="MJPG"):
    return video(path, [shot.image for shot in shots(camera, take)], codec)
