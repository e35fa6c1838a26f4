"""Decoding, encoding and cutting out images. Internal."""
