"""Camera and light: a posed hand becomes an RGBA picture."""

import numpy as np

from retailkit._core.opencv import cv2
from tools.hands import surface
from tools.hands.skeleton import Array, Skeleton, point, turn
from tools.hands.skin import dress, ramp

SIDE_PX = 320
_OVERSAMPLE = 1.5


def render(hand: Skeleton, roll_deg: float, darkness: float, rng: np.random.Generator) -> Array:
    """`roll_deg` turns the hand about its arm: 0 shows its back, 90 the thumb's side and 180 the palm."""
    view = turn(1, rng.uniform(-30, -4) * np.cos(np.radians(roll_deg))) @ turn(0, roll_deg)
    joints = [joint for digit in hand.digits for bone in digit for joint in (bone.start, bone.end)]
    joints += [hand.arm_axis * hand.arm_length + point(0, y, z) for y in (-26, 26) for z in (-18, 18)]
    seen = view @ np.stack(joints, axis=1)
    low, high = seen.min(axis=1) - 22, seen.max(axis=1) + 22
    step_mm = float((high - low)[:2].max()) / SIDE_PX / _OVERSAMPLE
    x, y = np.meshgrid(np.arange(low[0], high[0], step_mm), np.arange(high[1], low[1], -step_mm))
    origins = (view.T @ np.stack([x.ravel(), y.ravel(), np.full(x.size, high[2] + 40)])).astype(np.float32)
    points, hit = surface.march(hand, origins, -view[2], float(high[2] - low[2]) + 80)
    points = points[:, hit]
    normals = surface.gradient(hand, points)
    skin = dress(hand, points, normals, darkness, rng)

    def picture(values: Array) -> Array:
        flat = np.zeros(x.size, np.float32)
        flat[hit] = values
        return flat.reshape(x.shape)

    down, right = (slope.ravel()[hit] / step_mm for slope in np.gradient(picture(skin.relief)))
    facing = view @ normals
    facing[:2] += np.clip(np.stack([-right, down]), -0.6, 0.6) * facing[2]
    facing /= np.linalg.norm(facing, axis=0)

    light = point(*rng.normal(0, 0.5, 2), 1)
    light /= np.linalg.norm(light)
    lit = surface.sunlight(hand, points + normals * 1.5, view.T @ light)
    ambient = surface.openness(hand, points, normals)
    # Red light travels furthest under the skin, so it wraps further round and fills the shadows.
    wrap, bleed = point(0.42, 0.24, 0.2)[:, None], point(0.75, 1.1, 1.2)[:, None]
    direct = np.clip((light @ facing + wrap) / (1 + wrap), 0, 1) * lit**bleed * np.sqrt(ambient)
    colour = skin.colour * (0.72 * direct + 0.3 * ambient**bleed * (0.45 + 0.55 * facing[2]))
    halfway = light + point(0, 0, 1)
    glint = np.clip(halfway @ facing / np.linalg.norm(halfway), 0, 1)
    colour += skin.gloss * lit * ambient * rng.uniform(0.02, 0.05) * (glint**26 + 0.35 * glint**5)
    srgb = 255 * np.clip(colour * rng.uniform(0.82, 1.05), 0, 1) ** (1 / 2.2)

    cut = seen[0, -4:].mean()
    alpha = ramp(x.ravel()[hit], cut, cut + 5)
    planes = np.dstack([picture(plane * alpha) for plane in (*srgb, np.full_like(alpha, 255))])
    soft = cv2.GaussianBlur(planes, (0, 0), 0.85)
    small: Array = cv2.resize(soft, None, fx=1 / _OVERSAMPLE, fy=1 / _OVERSAMPLE, interpolation=cv2.INTER_AREA)
    small[..., :3] *= 255 / np.maximum(small[..., 3:], 1e-3)
    return np.clip(small + 0.5, 0, 255).astype(np.uint8)
