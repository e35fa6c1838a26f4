"""Builds the manual's pictures and its site."""
