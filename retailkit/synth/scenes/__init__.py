"""The parts of a scene: packs, their poses, grips and backgrounds."""
