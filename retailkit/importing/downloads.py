"""Downloads a photo, within a size limit and with a few more tries where the fault may pass."""

import time
from http.client import HTTPException, IncompleteRead
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from retailkit import __version__
from retailkit.errors import FileError

_PAUSES_S = (0.5, 2, 5)
_TIMEOUT_S = 30
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


def is_address(photo: str) -> bool:
    return photo.lower().startswith(("http://", "https://"))


def download(address: str, max_mb: float) -> bytes:
    if "@" in address.split("/")[2]:
        raise FileError(address, "needs a login, which is not sent; download the photo yourself, and give its path")
    for pause_s in *_PAUSES_S, 0:
        try:
            return _fetch(address, max_mb)
        except HTTPError as error:
            cause = f"the server answered {error.code} {error.reason}"
            if error.code not in _WORTH_RETRYING:
                break
        except ValueError as error:
            raise FileError(address, "is not a valid address; correct it") from error
        except (OSError, HTTPException) as error:
            cause = str(getattr(error, "reason", error)) or type(error).__name__
        time.sleep(pause_s)
    raise FileError(address, f"could not be downloaded ({cause}); the same command tries again")


def _fetch(address: str, max_mb: float) -> bytes:
    limit = int(max_mb * 1e6)
    request = Request(quote(address, "%/:?#[]@!$&'()*+,;="), headers={"User-Agent": f"retailkit/{__version__}"})
    with urlopen(request, timeout=_TIMEOUT_S) as response:
        if (response.length or 0) > limit or len(data := response.read(limit + 1)) > limit:
            raise FileError(address, f"is larger than {max_mb:g} MB; raise `max_mb` to take it")
        if response.length:
            raise IncompleteRead(data, response.length)
        return data
