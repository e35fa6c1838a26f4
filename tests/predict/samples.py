import numpy as np

from retailkit.predict.classifier import ClassifierOutput

RED, BLUE = (230, 0, 25), (100, 0, 155)


def by_colour(views):
    chances = views.mean((1, 2))[:, [0, 2]] / 255
    return ClassifierOutput(chances, chances, np.full(len(views), -1.0))
