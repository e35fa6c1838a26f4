"""The demo: a drawn shop, taken through every stage. Internal."""
