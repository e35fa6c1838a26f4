"""Draws the built-in hands: `python -m tools.hands assets/hands`.

A jointed skeleton is posed, wrapped in a signed distance field, ray-marched and shaded. No photo is used.
"""
