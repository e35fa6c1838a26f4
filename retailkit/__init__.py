"""Build product-recognition datasets.

Pixel convention, everywhere: an image is a ``uint8`` NumPy array of shape (height, width, 3) in **RGB** order, upright
(EXIF rotation applied). x runs right and y down, and a box is (left, top, right, bottom) in pixels, measured to pixel
edges: the whole image is (0, 0, width, height).

`Dataset` and the main calls are at the top level. They and the subpackages are imported on first use.
"""

import lazy_loader

from retailkit.errors import Problem, RetailkitError

__version__ = "0.4.0"
__all__ = ["Problem", "RetailkitError", "__version__"]  # no more, since a star import must not need torch
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
