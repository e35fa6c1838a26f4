import numpy as np

from retailkit.demo.products import draw_front
from retailkit.match.templates import AveragedTemplate, Template


def flavour(colour):
    """A plain pack with its brand's logo, as RGBA."""
    pack = np.full((160, 120, 4), (*colour, 255), np.uint8)
    pack[20:70, 15:105, :3] = draw_front(0)[50:100, 30:120]
    return pack


def test_a_logo_alone_does_not_make_a_pack_in_other_colours_a_match():
    red, blue = flavour((200, 30, 30)), flavour((30, 60, 200))
    averaged = AveragedTemplate.of(Template(red), [red, red, blue])
    assert averaged.score(red) > 0.5 and averaged.score(blue) < 0.1
