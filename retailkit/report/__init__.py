"""Pictures and pages for people, made from plain values. Internal."""

__all__: list[str] = []
