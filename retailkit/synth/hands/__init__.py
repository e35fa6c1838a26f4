"""Hands: their bank, importing them, and pasting them with a forearm."""
