"""Fetches the published weights that training starts from."""

import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

from retailkit._core.writing import write_atomic
from retailkit.errors import RetailkitError

MIRROR_VARIABLE = "RETAILKIT_YOLO_WEIGHTS"
_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


def fetch_pretrained(model: str, folder: Path) -> Path:
    """The anchor-free weights of a model such as "yolov5m", trained on COCO, downloaded once into `folder`."""
    path = folder / f"{model}u.pt"
    if not path.exists():
        address = f"{os.environ.get(MIRROR_VARIABLE, _RELEASE).rstrip('/')}/{path.name}"
        try:
            with urllib.request.urlopen(address, timeout=20) as response:
                data = response.read()
            if not data.startswith(b"PK"):
                raise ValueError("the answer is not a checkpoint")
        except (OSError, HTTPException, ValueError) as error:
            raise RetailkitError(
                f"the pretrained {path.name} could not be downloaded ({error}); fetch it elsewhere and give it as "
                "`model`, or use `scratch` to start from random weights"
            ) from error
        write_atomic(path, data)
    return path
