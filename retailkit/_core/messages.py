"""Jobs say how they are going through `logging`: progress at INFO, and what the user must see at WARNING."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("retailkit")

Listener = Callable[[str], None]


class _ListeningHandler(logging.Handler):
    def __init__(self, listener: Listener) -> None:
        super().__init__(logging.INFO)
        self._listener = listener

    def emit(self, record: logging.LogRecord) -> None:
        self._listener(record.getMessage())


@contextmanager
def messages_to(listener: Listener | None) -> Iterator[None]:
    """Give the library's messages to a function for a while, as the command line and a call's `say` ask."""
    if listener is None:
        yield
        return
    handler = _ListeningHandler(listener)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
