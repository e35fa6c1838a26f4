"""XML in the encoding that it declares, and the lines of its elements, for messages."""

import re
from xml.etree import ElementTree

from retailkit._core.files import decode_text
from retailkit.errors import FileError

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""")


class XmlDocument:
    def __init__(self, data: bytes, file: str, encoding: str | None, remedy: str) -> None:
        declared = _DECLARED.match(data)
        self._text = text = decode_text(
            data, file, encoding or _known(declared[1].decode() if declared else None), remedy
        )
        if (at := text.find("<!ENTITY")) >= 0:
            raise FileError(file, "declares XML entities, which are refused; remove them", text.count("\n", 0, at) + 1)
        body = text.lstrip()
        try:
            self.root = ElementTree.fromstring(body)
        except ElementTree.ParseError as error:
            line = error.position[0] + text.count("\n", 0, len(text) - len(body))
            cause = f"is not valid XML ({str(error).split(':')[0]}); correct it or save it again"
            raise FileError(file, cause, line) from None
        if self.root.tag.startswith("{"):
            for element in self.root.iter():
                element.tag = element.tag.rpartition("}")[2]

    def lines(self, tag: str) -> dict[ElementTree.Element, int]:
        """Every element with a tag, in order, and its line."""
        matches = re.finditer(rf"<!--.*?-->|<{tag}[\s>/]", self._text, re.DOTALL)
        starts = (match.start() for match in matches if match[0][1] != "!")
        found, line, counted = {}, 1, 0
        for element in self.root.iter(tag):
            start = next(starts, counted)
            line, counted = line + self._text.count("\n", counted, start), start
            found[element] = line
        return found


def _known(encoding: str | None) -> str | None:
    try:
        return encoding if encoding and "a".encode(encoding) else None
    except LookupError:
        return None
