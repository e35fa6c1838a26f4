"""Teaches a small detector from footage with no labels: the open-vocabulary one labels it, and a YOLOv5 learns."""
