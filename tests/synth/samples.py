import numpy as np

from retailkit.synth import Picture
from retailkit.synth.picture import WHOLE_PICTURE
from retailkit.synth.transform import make


def drawn_params(synthesiser, size_wh, rng):
    """The `params` of an image that its product fills."""
    picture = Picture(np.zeros((size_wh[1], size_wh[0], 3), np.uint8), synthesiser.assets, source_box=WHOLE_PICTURE)
    return make(synthesiser, picture, rng)
