"""The synthesis recipes that give a discriminant its examples of a product."""

ANY_WAY_UP = {
    "extends": "scene",
    "scene": {
        "turn_deg": [-180, 180],
        "yaw_deg": [-30, 30],
        "pitch_deg": [-15, 30],
        "grip": 0.4,
        "piles": 0.9,
        "crates": 0.7,
    },
    "blur": {"length": [0, [0.01, 0.04]]},
}
"""Goods that lie on a counter or in a crate, beside those that the recipe `scene` shows upright in a hand."""
