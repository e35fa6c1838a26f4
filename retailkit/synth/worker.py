"""Makes every wanted image of one source photo, from one decode."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from retailkit.data.sample import Sample
from retailkit.data.writer import Staged, stage
from retailkit.errors import FileError, Problem
from retailkit.files import read_bytes
from retailkit.imaging.images import ImageFormat, Pixels, decode_image, decode_with_alpha, encode_image
from retailkit.store.hashing import content_hash, file_hash
from retailkit.synth.backgrounds import Backgrounds
from retailkit.synth.bank import HandBank
from retailkit.synth.naming import image_rng, output_file
from retailkit.synth.padding import pad
from retailkit.synth.recipe import Recipe, draw_identity
from retailkit.synth.transform import Synthesiser, padding_params

# What is true of a source photo, and not of an image made from it.
_NOT_CARRIED = frozenset({"blur_px", "difficulty"})


class Task(NamedTuple):
    """A source photo, and the manifest lines that its outputs have now, by (recipe, copy)."""

    file: str
    label: str | None
    fields: dict[str, Any]
    stem: str
    lines: dict[tuple[int, int], bytes]


class Outcome(NamedTuple):
    staged: list[tuple[int, Staged]]
    kept: int
    problem: Problem | None


def settings_digest(recipe: Recipe, hands: HandBank, backgrounds: Backgrounds | None, seed: int) -> str:
    """What a manifest line holds as `settings`. An image whose digest is the same need not be made again."""
    used = f"{hands.hash} {backgrounds.hash}" if backgrounds else hands.hash if recipe.uses_hands else None
    return content_hash(f"{draw_identity(recipe)} {padding_params(recipe)} {used} {seed}".encode())[:16]


class Worker:
    def __init__(
        self,
        source: str,
        folders: Sequence[str],
        recipes: Sequence[Recipe],
        hands: HandBank,
        backgrounds: Backgrounds | None,
        copies: int,
        seed: int,
        format: ImageFormat,
    ) -> None:
        self.source, self.folders, self.copies, self.seed, self.format = source, folders, copies, seed, format
        self.synthesisers = [Synthesiser(recipe, hands, backgrounds) for recipe in recipes]
        self.decode = decode_with_alpha if backgrounds else decode_image
        self.paddings = [padding_params(recipe) for recipe in recipes]
        # Recipes that differ only in padding share their drawing and rendering.
        self.alike: dict[str, list[int]] = {}
        for index, recipe in enumerate(recipes):
            self.alike.setdefault(draw_identity(recipe), []).append(index)
        self.settings = [settings_digest(recipe, hands, backgrounds, seed) for recipe in recipes]

    def __call__(self, task: Task) -> Outcome:
        staged: list[tuple[int, Staged]] = []
        try:
            self._make(task, staged)
        except FileError as error:
            return Outcome(staged, 0, error.problem(task.file))
        return Outcome(staged, self.copies * len(self.folders) - len(staged), None)

    def _make(self, task: Task, staged: list[tuple[int, Staged]]) -> None:
        data = read_bytes(f"{self.source}/{task.file}")
        known = {key: value for key, value in task.fields.items() if key not in _NOT_CARRIED and key != "params"}
        known |= {"origin": task.file, "origin_hash": content_hash(data)}
        image: Pixels | None = None
        for copy in range(self.copies):
            file = output_file(task.stem, copy, self.format)
            for identity, indices in self.alike.items():
                plain: Pixels | None = None
                for index in indices:
                    fields = known | {"copy": copy, "settings": self.settings[index]}
                    if self._is_current(task.lines.get((index, copy)), index, task.label, fields):
                        continue
                    if image is None:
                        image = self.decode(data, task.file)
                    if plain is None:
                        rng = image_rng(self.seed, task.file, identity, copy)
                        params = self.synthesisers[index].draw((image.shape[1], image.shape[0]), rng)
                        plain, box = self.synthesisers[index].unpadded(image, params)
                    padding = self.paddings[index]
                    encoded = encode_image(pad(plain, **padding) if padding else plain, self.format)
                    fields["params"] = params | {"padding": padding}
                    if box is not None:  # a scene is square, so padding only shrinks it about its middle
                        middle, scale = len(plain) / 2, padding["scale"] if padding else 1
                        fields["box"] = [round(middle + (edge - middle) * scale) for edge in box.tolist()]
                    staged.append((index, stage(self.folders[index], file, task.label, encoded, fields)))

    def _is_current(self, line: bytes | None, index: int, label: str | None, fields: dict[str, Any]) -> bool:
        if line is not None:
            with suppress(ValueError):
                old = Sample.from_line(line)
                drawn = ("params", "box") if self.synthesisers[index].backgrounds else ("params",)
                same = old.label == label and old.fields == fields | {key: old.fields.get(key) for key in drawn}
                return same and file_hash(f"{self.folders[index]}/{old.file}") == old.hash
        return False
