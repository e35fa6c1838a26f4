"""Decides which faces must not leave a project: all but those that are printed on products."""
