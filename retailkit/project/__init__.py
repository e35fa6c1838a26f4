"""A project's settings, products and training runs. Internal."""
