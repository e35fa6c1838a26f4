"""Boxes in labelImg's formats (YOLO, Pascal VOC, CreateML), in COCO, and as other labelling tools export them. Names
are imported on first use, so that the command line can list the formats quickly."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
