"""Draws a pack in depth, and the hand that holds it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.hand_pasting import draw_glove, dressed
from retailkit.synth.layers import alpha_over, scaled_colour
from retailkit.synth.scenes.crumpling import crumpled
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.steps import Params, random_item, uniform

CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
# Each further face's corners, among the front's four and the back's four, and its shade.
_FACES = {
    "left": ([4, 0, 3, 7], 0.8),
    "right": ([1, 5, 6, 2], 0.8),
    "top": ([4, 5, 1, 0], 1),
    "bottom": ([3, 2, 6, 7], 0.6),
}
_HAND_LAYER_PX = 174  # a hand is drawn at half the size of a usual scene, and then enlarged


def posed(pack: Pack, pose: Params, size_px: int) -> tuple[Image, Array]:
    """The pack on a premultiplied layer of the picture's size, and its front's corners there, as complex numbers
    clockwise from its top left."""
    front = pack.pixels(pose["span"] * size_px)
    if pose.get("crumple"):
        front = crumpled(front, pack.shape, *pose["crumple"])
    front = lit(front, pose["light"], pose["glare"])
    yaw, pitch = pose["yaw"], pose["pitch"]
    is_round = pack.shape == "bottle" or (pack.shape == "box" and pose["curved"] and len(front) > front.shape[1])
    if is_round:
        front, yaw = curved(front, yaw, pitch), 0
    elif pack.shape == "loose":  # it is as wide from any side
        yaw, pitch = yaw / 3, pitch / 3
    half_width, half_height = np.divide(front.shape[1::-1], 2 * max(front.shape[:2]))
    half_depth = pose["depth"] * min(half_width, half_height) if pack.shape == "box" and not is_round else 0
    face = (CORNERS + 2 * np.reshape(pose["corner_shifts"], (4, 2))) * (half_width, half_height)
    points = np.vstack([np.column_stack([face, np.full(4, z)]) for z in (-half_depth, half_depth)])
    x, y, z = rotation(yaw, pitch) @ points.T
    seen = (x + 1j * y) / (1 + z / pose["distance"]) * np.exp(-1j * math.radians(pose["roll"]))
    apparent_size = max(np.abs(seen[:, None] - seen).max() / math.hypot(2 * half_width, 2 * half_height), 0.5)
    seen = (seen - seen.mean()) * pose["span"] / apparent_size
    seen = (seen + complex(*pose["centre"])) * size_px

    layer = np.zeros((size_px, size_px, 4), np.uint8)
    for side, corners in box_faces(front, seen, pose["printed_sides"]) if half_depth else ():
        _paste(layer, side, corners)
    _paste(layer, front, seen[:4])
    return layer, seen[:4]


def rotation(yaw_deg: float, pitch_deg: float) -> Array:
    (cy, sy), (cp, sp) = ((math.cos(math.radians(a)), math.sin(math.radians(a))) for a in (yaw_deg, pitch_deg))
    return np.array([(1, 0, 0), (0, cp, -sp), (0, sp, cp)]) @ np.array([(cy, 0, sy), (0, 1, 0), (-sy, 0, cy)])


def box_faces(front: Image, seen: Array, printed: bool) -> Iterator[tuple[Image, Array]]:
    """The further faces that show, each with its corners. `seen` are the front's four corners and the back's four."""
    points = seen.tolist()
    for name, (corners, shade) in _FACES.items():
        if _area([points[corner] for corner in corners]) > 4:
            yield scaled_colour(_face(front, name, printed), (shade,) * 3), seen[corners]


def _area(corners: Sequence[complex]) -> float:
    """Above 0 for a face that is turned to the camera."""
    return ((corners[2] - corners[0]).conjugate() * (corners[3] - corners[1])).imag / 2


def _face(front: Image, name: str, printed: bool) -> Image:
    """No packshot shows every face. A side repeats the front or only its colours, and a top or bottom the nearest
    print."""
    height, width = front.shape[:2]
    if name in ("left", "right"):
        if printed:
            return front
        colours = cv2.resize(front, (3, 12), interpolation=cv2.INTER_AREA)
        return cv2.resize(colours, (width // 2 + 1, height // 2 + 1))
    rows = slice(height // 30, height // 6 + 1) if name == "top" else slice(-(height // 6) - 1, height - height // 30)
    strip = front[rows, width // 8 : width - width // 8]
    return cv2.cvtColor(cv2.cvtColor(cv2.cvtColor(strip, cv2.COLOR_mRGBA2RGBA), cv2.COLOR_RGBA2RGB), cv2.COLOR_RGB2RGBA)


def _paste(layer: Image, face: Image, corners: Array) -> None:
    """Only the part of the layer that the face touches is warped."""
    left, top = (max(int(values.min()) - 1, 0) for values in (corners.real, corners.imag))
    right, bottom = (max(int(values.max()) + 2, 0) for values in (corners.real, corners.imag))
    area = layer[top:bottom, left:right]
    if area.size:
        area[:] = alpha_over(area, warped_onto(face, corners - complex(left, top), area.shape[1::-1]))


def warped_onto(face: Image, corners: Array, size_wh: Sequence[int]) -> Image:
    """A new layer, on which the face is stretched between the corners."""
    right, bottom = face.shape[1] - 0.5, face.shape[0] - 0.5
    here = np.array([(-0.5, -0.5), (right, -0.5), (right, bottom), (-0.5, bottom)], np.float32)
    there = np.array([(corner.real - 0.5, corner.imag - 0.5) for corner in corners.tolist()], np.float32)
    return cv2.warpPerspective(face, cv2.getPerspectiveTransform(here, there), size_wh)


def lit(face: Image, light: Sequence[float], glare: Sequence[float] | None = None) -> Image:
    """`light` is the gain at each corner, and `glare` a highlight's x, y, radius and strength."""
    size = face.shape[1::-1]
    gains = np.full((4, 4), 128.0)
    gains[:, :3] *= np.array(light)[:, None]
    shaded = cv2.multiply(face, cv2.resize(gains.clip(0, 255).astype(np.uint8).reshape(2, 2, 4), size), scale=1 / 128)
    if glare:
        x, y, radius, strength = glare
        across, down = (np.exp(-(((np.linspace(0, 1, 16) - at) / radius) ** 2)) for at in (x, y))
        shine = cv2.resize((255 * strength * np.outer(down, across)).astype(np.uint8), size)
        shaded = cv2.add(shaded, cv2.merge([shine, shine, shine, np.zeros_like(shine)]))
    return cv2.min(shaded, cv2.merge([cv2.extractChannel(face, 3)] * 4))


def curved(face: Image, yaw_deg: float, pitch_deg: float) -> Image:
    """The label moves round a cylinder, and its rows bow when seen from above. Past its edge it is mirrored."""
    height, width = face.shape[:2]
    radii = np.maximum(face[..., 3].sum(1, dtype=np.float32, keepdims=True) / 510, 1)
    x = np.arange(width, dtype=np.float32) - (width - 1) / 2
    angles = np.arcsin((x / radii).clip(-1, 1))
    across = np.where(np.abs(x) < radii - 1, (radii - 1) * np.sin(angles + np.float32(math.radians(yaw_deg))), x)
    bow = width / 2 * math.sin(math.radians(pitch_deg))
    rows = np.arange(height + round(abs(bow)), dtype=np.float32)[:, None] + min(bow, 0)
    down = rows - np.float32(bow) * np.sqrt(np.maximum(1 - (2 * x / width) ** 2, 0))
    columns = np.take_along_axis(across, down.clip(0, height - 1).astype(np.intp), 0) + (width - 1) / 2
    return cv2.remap(face, columns.astype(np.float32), down.astype(np.float32), cv2.INTER_LINEAR)


def draw_grip(bank: HandBank, gloves: float, rng: np.random.Generator) -> Params:
    return {
        "hand": random_item(rng, bank).hash,
        "angle_deg": uniform(rng, (-15, 195)),  # where the arm comes from, clockwise from the pack's right
        "length": uniform(rng, (0.7, 1.1)),  # the hand's, over the pack's longer side
        "reach": uniform(rng, (0.5, 1.3)),  # the fingers', over the way from the pack's edge to its middle
        "flip": rng.random() < 0.5,
        "tone": uniform(rng, (-0.3, 0.2)),
        "glove": draw_glove(gloves, rng),
        "fingertips": rng.random() < 0.6,
    }


def pack_axes(corners: Array, way: complex) -> tuple[complex, complex, float]:
    """The sums of a pack's top and bottom edges and of its two sides, and how far its edge lies in a direction."""
    across = corners[1] - corners[0] + corners[2] - corners[3]
    down = corners[3] - corners[0] + corners[2] - corners[1]
    return across, down, min(abs(across) / max(abs(way.real), 1e-6), abs(down) / max(abs(way.imag), 1e-6)) / 4


def warp_similar(sprite: Image, origin: complex, step: complex, side_px: int, border: int) -> Image:
    """A square layer on which the sprite's first pixel lies at `origin`, and the next one in its row a `step` on."""
    matrix = np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
    return cv2.warpAffine(np.ascontiguousarray(sprite), matrix, (side_px, side_px), borderMode=border)


def gripped(pack: Image, corners: Array, grip: Params, bank: HandBank) -> tuple[Image, Mask]:
    """A pack's layer with the hand added, and the alpha of the hand's part in front. `corners` are as from `posed`."""
    size_px, zoom = len(pack), min(1, _HAND_LAYER_PX / len(pack))
    corners = corners * zoom
    way = np.exp(1j * math.radians(grip["angle_deg"]))
    across, down, to_edge = pack_axes(corners, way)
    outward = way * across / (abs(across) or 1)
    length_px = grip["length"] * max(abs(across), abs(down), 2) / 2
    arm = dressed(bank.arm(grip["hand"], length_px), grip["tone"], grip["glove"])
    hand, axis = (arm.pixels[::-1], len(arm.pixels) - 1 - arm.axis_px) if grip["flip"] else (arm.pixels, arm.axis_px)
    width, step = hand.shape[1], -outward * length_px / (hand.shape[1] - arm.wrist_px)

    def warped(sprite: Image, tips_at: complex, step: complex, border: int = cv2.BORDER_REPLICATE) -> Image:
        return warp_similar(sprite, tips_at - step * (sprite.shape[1] + 1j * axis), step, round(size_px * zoom), border)

    tips_at = corners.mean() + outward * to_edge * (1 - grip["reach"])
    near_side = np.clip((axis - np.arange(len(hand))) / len(hand) * 20, 0, 1)[:, None, None]
    behind, front = warped(hand, tips_at, step), warped((hand * near_side).astype(np.uint8), tips_at, step)
    if grip["fingertips"] and abs(way.real) > 0.5:
        tips = hand[:, -max(2, (width - arm.wrist_px) // 5) :]
        side = math.copysign(1, way.real) * across / (abs(across) or 1)
        fade = np.clip(np.arange(tips.shape[1]) / tips.shape[1] * 4, 0, 1)[:, None]
        far_edge = corners.mean() - side * (abs(across) / 4 - 0.6 * tips.shape[1] * abs(step))
        far_tips = warped((tips * fade).astype(np.uint8), far_edge, side * abs(step), cv2.BORDER_CONSTANT)
        front = alpha_over(front, far_tips)
    # The contact shadow is a soft copy of the hand's front part, in black and on the pack alone.
    alpha, soft_px = cv2.extractChannel(front, 3), max(3, round(length_px / 12))
    on_pack = cv2.resize(cv2.extractChannel(pack, 3), alpha.shape)
    shadow = cv2.multiply(cv2.blur(alpha, (soft_px, soft_px)), on_pack, scale=0.7 / 255)
    front[..., 3] = cv2.max(alpha, shadow)
    behind, front = (cv2.resize(part, (size_px, size_px)) for part in (behind, front))
    return alpha_over(alpha_over(behind, pack), front), alpha
