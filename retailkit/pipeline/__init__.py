"""Jobs that join several stages. Each is imported on first use, since together they import every stage."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
