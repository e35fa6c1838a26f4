"""Pictures and pages for people, made from plain values. Internal."""
