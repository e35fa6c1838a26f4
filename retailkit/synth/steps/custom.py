"""Users' own steps and Albumentations transforms. No code is imported for one without the user's consent."""

import copy
import json
import os
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from inspect import isclass, isfunction, ismodule
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from retailkit._core.opencv import cv2
from retailkit._core.settings import Settings
from retailkit.errors import RetailkitError
from retailkit.imaging.conversion import as_rgb
from retailkit.labels.boxes import pixel_box
from retailkit.synth.picture import Picture, instance_of
from retailkit.synth.steps import Step, random_int


class CustomStep(Settings):
    """How a recipe or manifest names a step: `use` is its class, as "module:Name", and `settings` its keywords."""

    use: str = Field(pattern=r"^[\w.]+:[\w.<>]+$", description='a class, as "module:Name"')
    settings: dict[str, Any] = Field({}, description="a table of its keywords")

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def key(self) -> str:
        return json.dumps([self.use, self.settings], sort_keys=True)


class StepLoader:
    """Makes the steps that are named. `given` ones are at hand; others must come from modules that are `allowed`."""

    def __init__(self, given: Sequence[object], allowed: Sequence[str]) -> None:
        self.given = tuple(map(_describe, given))
        self._steps = {named.key: _as_step(step) for named, step in zip(self.given, given, strict=True)}
        self._allowed = (allowed,) if isinstance(allowed, str) else tuple(allowed)

    def __getitem__(self, named: CustomStep) -> Step:
        if named.key not in self._steps:
            self._steps[named.key] = _as_step(self._build(named))
        return self._steps[named.key]

    def _build(self, named: CustomStep) -> object:
        module = named.use.partition(":")[0]
        if not any(f"{module}.".startswith(f"{allowed}.") for allowed in self._allowed):
            remedy = f"if you trust it, allow that with `allow_imports='{module}'`"
            raise RetailkitError(f"the step {named.use} would run the code of the module {module}; {remedy}")
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
        try:
            kind = resolve_name(named.use)
            if not isinstance(kind, type) or not (hasattr(kind, "render") or _is_albumentations(kind)):
                raise TypeError("it is neither a class with `draw` and `render` nor an Albumentations transform")
            if "__class_fullname__" in named.settings:
                return resolve_name("albumentations:from_dict")({"transform": copy.deepcopy(named.settings)})
            return kind(**named.settings)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise RetailkitError(f"the step {named.use} cannot be made: {error}") from error


def render_custom(step: Step, picture: Picture, params: Any) -> None:
    picture.products = picture.products  # found now, while the image still has the source's size
    step.render(picture, params)
    picture.image = as_rgb(picture.image)


def code_files(steps: Sequence[object]) -> list[Path]:
    """The files of the modules that define some steps, and of any others of the user's that those have imported."""
    installed = [
        Path(__file__).parents[2],
        *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    ]
    waiting = [type(step).__module__ for step in steps]
    files: dict[str, Path] = {}
    while waiting:
        module = sys.modules.get(waiting.pop())
        file = Path(getattr(module, "__file__", None) or "")
        if module and module.__name__ not in files and file.is_file() and not any(map(file.is_relative_to, installed)):
            files[module.__name__] = file
            used = [value for value in vars(module).values() if ismodule(value) or isclass(value) or isfunction(value)]
            waiting += [value.__name__ if ismodule(value) else value.__module__ for value in used]
    return sorted(files.values())


class _AlbumentationsStep:
    """It also moves the products' masks, from which their boxes follow."""

    def __init__(self, transform: Any) -> None:
        is_composed = type(transform).__name__ == "Compose"
        self._transform = transform if is_composed else resolve_name("albumentations:Compose")([transform])

    def draw(self, picture: Picture, rng: np.random.Generator) -> int:
        return random_int(rng, (0, 2**31 - 1))

    def render(self, picture: Picture, params: int) -> None:
        masks = np.zeros((2 * len(picture.products), *picture.image.shape[:2]), np.uint8)
        for product, box, shown in zip(picture.products, masks[::2], masks[1::2], strict=True):
            left, top, right, bottom = pixel_box(tuple(product.box), picture.size_wh)
            box[top:bottom, left:right] = 255
            shown[:] = 255 if product.mask is None else cv2.resize(product.mask, picture.size_wh)
        self._transform.set_random_seed(params)
        result = self._transform(image=picture.image.copy(), masks=masks)
        picture.image, picture.layers = result["image"], None
        moved = [np.ascontiguousarray(mask) for mask in result["masks"]]
        picture.products = [
            replace(product, box=instance_of(box, picture.size_wh).box, mask=shown)
            for product, box, shown in zip(picture.products, moved[::2], moved[1::2], strict=True)
        ]


def _is_albumentations(step: object) -> bool:
    return hasattr(step, "set_random_seed")


def _as_step(step: Any) -> Step:
    return _AlbumentationsStep(step) if _is_albumentations(step) else step


def _describe(step: Any) -> CustomStep:
    if _is_albumentations(step):
        settings = resolve_name("albumentations:to_dict")(step)["transform"]
    elif hasattr(step, "draw") and hasattr(step, "render"):
        settings = step.model_dump(mode="json") if isinstance(step, BaseModel) else vars(step)
    else:
        raise RetailkitError(
            f"{step!r} is not a step: it needs `draw` and `render`, or to be an Albumentations transform"
        )
    use = f"{type(step).__module__}:{type(step).__qualname__}"
    try:
        return CustomStep(use=use, settings=json.loads(json.dumps(settings)))
    except TypeError as error:
        raise RetailkitError(f"the settings of {step!r} cannot be recorded as JSON ({error})") from error
