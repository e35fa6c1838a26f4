"""Predictions from video: capture's detectors find each pass of a product, and a classifier names it."""
